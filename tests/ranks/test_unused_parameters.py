"""Parameters that some ranks or steps do not use, with `no_sync` and loss scaling in the mix."""

import contextlib
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import oarlock as ol
import oarlock.distributed as dist
from oarlock import nn

from ..support import assert_close, default_dtype, mlp
from .support import RANK, SIZE, assert_same_bits, assert_same_gradients, rows, several_ranks


class Routed(nn.Layer):
    """Blocks of one width. A route says which to apply, in which order, perhaps twice or none at all."""

    def __init__(self, width=3, hidden=(2, 4, 3), seed=0):
        super().__init__()
        self.blocks = nn.LayerList(mlp(width, inner, width, seed=10 * seed + k) for k, inner in enumerate(hidden))

    def forward(self, x, route):
        for index in route:
            x = x + self.blocks[index](x)
        return {"out": [x]}


def loss_of(model, rank, route, width=3, seed=0):
    return model(rows(rank, width, seed), route)["out"][0].square().mean()


class Pass(NamedTuple):
    routes: list  # One for each rank.
    local: bool
    weights: list | None  # For scale_loss.


class Case(NamedTuple):
    width: int
    hidden: list
    bucket_bytes: tuple
    steps: list  # The passes of each step, and how gradients are cleared after it.


@st.composite
def cases(draw):
    def for_each_rank(strategy):
        return st.lists(strategy, min_size=SIZE, max_size=SIZE)

    hidden = draw(st.lists(st.integers(1, 20), min_size=1, max_size=5))
    routes = for_each_rank(st.lists(st.integers(0, len(hidden) - 1), max_size=3))
    weights = st.none() | for_each_rank(st.integers(0, 3))
    early, last = (st.builds(Pass, routes, local, weights) for local in (st.booleans(), st.just(False)))
    step = st.tuples(st.lists(early, max_size=2), last, st.sampled_from(["zero", "none", "keep"]))
    sizes = st.sampled_from([0, 40, 200, 1000, 2**20])
    return Case(
        draw(st.integers(1, 6)), hidden, draw(st.tuples(sizes, sizes)), draw(st.lists(step, min_size=1, max_size=4))
    )


def check(case):
    with default_dtype("float64"):
        sizes = [size / 2**20 for size in case.bucket_bytes]
        replica = ol.DataParallel(Routed(case.width, case.hidden, seed=RANK), None, *sizes, find_unused_parameters=True)
        alone = Routed(case.width, case.hidden)
        optimizers = [ol.optimizer.Momentum(0.01, parameters=model.parameters()) for model in (replica, alone)]
        for number, (early, last, clearing) in enumerate(case.steps):
            for seed, (routes, local, weights) in enumerate([*early, last], 10 * number):
                with replica.no_sync() if local else contextlib.nullcontext():
                    loss = loss_of(replica, RANK, routes[RANK], case.width, seed)
                (loss if weights is None else dist.scale_loss(loss, weights[RANK])).backward()
                shares = [weight / max(sum(weights), 1) for weight in weights] if weights else [1 / SIZE] * SIZE
                ol.add_n([loss_of(alone, r, routes[r], case.width, seed) * shares[r] for r in range(SIZE)]).backward()
            assert_same_gradients(replica, alone, 1e-9)
            for optimizer in optimizers:
                optimizer.step()
                if clearing != "keep":
                    optimizer.clear_grad(set_to_zero=clearing == "zero")
        assert_same_bits(replica.parameters())
        for ours, truth in zip(replica.parameters(), alone.parameters(), strict=True):
            assert_close(ours, truth, 1e-9)


def test_any_model_buckets_routes_and_schedule():
    """Rank 0 draws the cases, and sends each to the others."""

    def share(case):
        box = [case]
        dist.broadcast_object_list(box, src=0)
        return box[0]

    @settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=60,
        phases=["generate"],
        suppress_health_check=list(HealthCheck),
    )
    @given(cases())
    def lead(case):
        check(share(case))

    if RANK == 0:
        lead()
        share(None)
    else:
        while (case := share(None)) is not None:
            check(case)


@several_ranks
def test_a_gradient_unused_everywhere_keeps_each_ranks_own_bits():
    model = ol.DataParallel(Routed(), find_unused_parameters=True)
    idle, cleared = (model._layers.blocks[k][0].bias for k in (1, 2))
    idle.grad, cleared.grad = ol.full([4], RANK + 0.1), ol.ones([3])
    if RANK:
        cleared.clear_grad()
    loss_of(model, RANK, [0]).backward()
    assert ol.equal_all(idle.grad, ol.full([4], RANK + 0.1)) and cleared.grad.tolist() == [RANK == 0] * 3


def test_without_the_flag_parameters_that_nobody_ever_uses_are_fine():
    model = ol.DataParallel(Routed())
    for _ in range(3):
        loss_of(model, RANK, [2, 0] if RANK else [0, 2]).backward()
        loss_of(model, RANK, []).backward()
    assert model._layers.blocks[1][0].weight.grad is None
    assert_same_bits([parameter.grad for parameter in model.parameters()])


@several_ranks
@pytest.mark.parametrize(
    "second_route, fault",
    [
        ([0] if RANK == 1 else [0, 1], "blocks.1.0.weight: unused on rank 1 only"),
        ([] if RANK == 1 else [0, 1], "blocks.0.0.weight: unused on rank 1 only"),
        ([0], "blocks.1.2.bias: unused now, but used before"),
        ([0, 1, 2], "blocks.2.0.bias: used now, but not before"),
    ],
    ids=["one rank", "nothing on one rank", "dropped", "added"],
)
def test_without_the_flag_a_change_of_use_raises_on_every_rank_in_that_step(second_route, fault):
    model = ol.DataParallel(Routed())
    loss_of(model, RANK, [0, 1]).backward()
    for _ in range(2):
        with pytest.raises(RuntimeError, match=f"(?s)\n  {fault}.*find_unused_parameters=True"):
            loss_of(model, RANK, second_route).backward()
    loss_of(model, RANK, [0, 1]).backward()
    assert_same_bits([parameter.grad for parameter in model.parameters()])
