"""Random training loops that mix every feature, each beside one process that sees all ranks' batches."""

import contextlib
import os
import random
from typing import NamedTuple

import pytest

import oarlock as ol
import oarlock.distributed as dist
from oarlock import nn
from oarlock.distributed.fleet.utils import recompute

from ..support import Rerun, assert_close, default_dtype, mlp
from .support import RANK, SIZE, assert_same_bits, rows

CASES = int(os.environ.get("LOOP_CASES", "8"))  # Each number of ranks draws others. Raise it to search further.
CALLS = {"plain": lambda block, x: block(x), "recompute": recompute, "py_layer": Rerun.apply}


class Routed(nn.Layer):
    """Blocks of one width. A route says which to apply and how, perhaps twice or none at all."""

    def __init__(self, case, seed):
        super().__init__()
        self.blocks = nn.LayerList(mlp(case.width, inner, case.width, seed=seed + inner) for inner in case.hidden)
        if case.ties:
            self.blocks[-1][2].bias = self.blocks[0][2].bias
        elif case.mixes_dtypes:
            self.blocks[0].astype("float32")

    def forward(self, x, route):
        for index, call in route:
            block = self.blocks[index]
            x = x + CALLS[call](block, x.astype(block[0].weight.dtype)).astype(x.dtype)
        return {"out": [x]}


class Pass(NamedTuple):
    forwards: list  # For each rank: for each forward, the route through each model.
    local: list  # For each model.
    weights: list | None  # For scale_loss.
    extra: str | None


class Step(NamedTuple):
    frozen: list  # For each model, some blocks.
    passes: list
    clearing: str
    validator: int | None


class Case(NamedTuple):
    models: int
    width: int
    hidden: list
    ties: bool
    mixes_dtypes: bool
    bucket_bytes: list
    hooked: bool
    steps: list
    lengths: list | None  # Under `join`, each rank's number of steps.


def drawn_case(seed):
    draw = random.Random(seed)
    models, hidden = draw.randint(1, 2), draw.sample(range(1, 20), draw.randint(1, 3))

    def chance(odds=0.3):
        return draw.random() < odds

    def a_pass(is_last):
        extra = draw.choice([None, None, "penalty", "twice"])
        weights = draw.choices(range(4), k=SIZE) if chance() else None

        def forward(rank):
            # This PyLayer's backward cannot run twice, and hides its parameters if it does not run at all.
            calls = list(CALLS)[: 2 if extra or (weights and not weights[rank]) else 3]
            return [
                [(draw.randrange(len(hidden)), draw.choice(calls)) for _ in range(draw.randint(0, 2))]
                for _ in range(models)
            ]

        forwards = [[forward(rank) for _ in range(1 + chance())] for rank in range(SIZE)]
        return Pass(forwards, [not is_last and chance(0.6) for _ in range(models)], weights, extra)

    def a_step():
        frozen = [[index for index in range(len(hidden)) if chance(0.25)] for _ in range(models)]
        passes = [*(a_pass(False) for _ in range(draw.choice([0, 0, 1, 2]))), a_pass(True)]
        return Step(frozen, passes, draw.choice(["zero", "none", "keep"]), draw.randrange(SIZE) if chance() else None)

    steps = [a_step() for _ in range(draw.randint(1, 3))]
    lengths = [len(steps), *(draw.randint(0, len(steps)) for _ in range(SIZE - 1))]
    draw.shuffle(lengths)
    sizes = draw.choices([0, 40, 200, 1000, 2**20], k=2)
    flags = chance(), chance(0.4)
    return Case(models, draw.randint(1, 5), hidden, *flags, sizes, chance(), steps, lengths if chance(0.4) else None)


def in_two_rounds(bucket):
    half = yield bucket.buffer / 2
    bucket.buffer[:] = half + (yield bucket.buffer / 2)


def freeze(model, blocks):
    for index, block in enumerate(model.blocks):
        for parameter in block.parameters():
            parameter.stop_gradient = index in blocks


def loss_of(models, rank, a_pass, width, seed):
    terms = []
    for number, routes in enumerate(a_pass.forwards[rank]):
        x = y = rows(rank, width, 2 * seed + number)
        x.stop_gradient = False
        for model, route in zip(models, routes):
            y = model(y, route)["out"][0]
        terms.append(y.square().mean())
        if a_pass.extra == "penalty":
            terms.append(ol.grad(terms[-1], x, create_graph=True)[0].square().mean())
    return ol.add_n(terms)


def backward(loss, a_pass):
    if a_pass.extra == "twice":
        loss.backward(retain_graph=True)
    loss.backward()


def run_pass(replicas, a_pass, width, seed):
    with contextlib.ExitStack() as stack:
        for replica, local in zip(replicas, a_pass.local):
            if local:
                stack.enter_context(replica.no_sync())
        loss = loss_of(replicas, RANK, a_pass, width, seed)
    backward(dist.scale_loss(loss, a_pass.weights[RANK]) if a_pass.weights else loss, a_pass)


def run_pass_alone(models, a_pass, active, width, seed):
    weights = {rank: a_pass.weights[rank] if a_pass.weights else 1 for rank in active}
    shares = {rank: weight / max(sum(weights.values()), 1) for rank, weight in weights.items()}
    backward(ol.add_n([loss_of(models, rank, a_pass, width, seed) * shares[rank] for rank in active]), a_pass)


def check(case):
    def build(seed):
        models = [Routed(case, 100 * seed + 20 * k) for k in range(case.models)]
        for model, blocks in zip(models, case.steps[0].frozen):
            freeze(model, blocks if len(blocks) < len(case.hidden) - case.ties else [])
        return models, [ol.optimizer.Momentum(0.002, parameters=model.parameters()) for model in models]

    def compare():
        for ours, truth in zip(nn.LayerList(models).parameters(), nn.LayerList(truths).parameters(), strict=True):
            assert (ours.grad is None, ours.stop_gradient) == (truth.grad is None, truth.stop_gradient)
            for got, want in [(ours, truth), (ours.grad, truth.grad)][: 1 + (truth.grad is not None)]:
                assert_close(got, want, 1e-3 if case.mixes_dtypes else 1e-9)

    def end_step(optimizers, clearing):
        for optimizer in optimizers:
            optimizer.step()
            if clearing != "keep":
                optimizer.clear_grad(set_to_zero=clearing == "zero")

    (models, optimizers), (truths, true_optimizers) = build(RANK), build(0)
    sizes = [size / 2**20 for size in case.bucket_bytes]
    replicas = [ol.DataParallel(model, None, *sizes, find_unused_parameters=True) for model in models]
    replicas[0].register_comm_hook(in_two_rounds if case.hooked else None)
    with replicas[0].join(*optimizers) if case.lengths else contextlib.nullcontext():
        for number, step in enumerate(case.steps):
            active = [rank for rank in range(SIZE) if not case.lengths or number < case.lengths[rank]]
            for model, blocks in zip(truths + models * (RANK in active), step.frozen * 2):
                freeze(model, blocks)
            for seed, a_pass in enumerate(step.passes, 10 * number):
                run_pass_alone(truths, a_pass, active, case.width, seed)
                if RANK in active:
                    run_pass(replicas, a_pass, case.width, seed)
                if step.validator == RANK:
                    with ol.no_grad():
                        replicas[0](rows(RANK, case.width), [(0, "plain")])
            if RANK in active:
                compare()
                end_step(optimizers, step.clearing)
            end_step(true_optimizers, step.clearing)
    compare()
    parameters = nn.LayerList(models).parameters()
    assert_same_bits([*parameters, *(parameter.grad for parameter in parameters)])


@pytest.mark.filterwarnings("ignore:oarlock is running as a single process")
def test_any_models_buckets_routes_and_schedule():
    with default_dtype("float64"):
        for seed in range(1000 * SIZE, 1000 * SIZE + CASES):
            try:
                check(drawn_case(seed))
            except Exception as error:
                raise AssertionError(f"Seed {seed} fails: {drawn_case(seed)}") from error
