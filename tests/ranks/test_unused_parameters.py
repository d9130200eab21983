"""Parameters that some ranks or steps do not use."""

import itertools

import pytest

import oarlock as ol
from oarlock import nn

from ..support import mlp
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


@several_ranks
def test_use_travels_only_when_some_ranks_has_changed(monkeypatch):
    model, alone = ol.DataParallel(Routed(), find_unused_parameters=True), Routed()
    transport, gathers, counts = model.group._channel.transport, [], []
    gather = transport.all_gather
    for route_of_last in ([0], [0], [0, 1], [0, 1], [2], [0], [0]):
        routes = [[0]] * (SIZE - 1) + [route_of_last]
        for parameter in [*model.parameters(), *alone.parameters()]:
            parameter.clear_gradient(False)
        with monkeypatch.context() as patch:
            patch.setattr(transport, "all_gather", lambda *arguments: (gathers.append(1), gather(*arguments)))
            loss_of(model, RANK, routes[RANK]).backward()
        (sum(loss_of(alone, rank, route) for rank, route in enumerate(routes)) / SIZE).backward()
        assert_same_gradients(model, alone)
        counts.append(len(gathers))
    assert [after > before for before, after in itertools.pairwise(counts)] == [False, True, False, True, True, False]
