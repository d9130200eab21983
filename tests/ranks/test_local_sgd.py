"""LocalSGD against one process that plays every rank."""

import numpy as np
import pytest

import oarlock as ol
import oarlock.distributed as dist
from oarlock import nn, optimizer

from ..checkpoint_support import bits_of_run, strict_warnings
from ..support import assert_close, mlp
from .support import RANK, SIZE, assert_same_bits, rows, several_ranks

pytestmark = strict_warnings
DILOCO = {"outer_learning_rate": 0.7, "outer_momentum": 0.9}


def build(seed=0, **options):
    ol.seed(seed)
    model = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1D(5), nn.Tanh(), nn.Linear(5, 2))
    inner = optimizer.Momentum(0.1, parameters=model.parameters())
    return {"model": model, "optimizer": dist.LocalSGD(model, inner, **options) if options else inner}


def train(run, steps, rank=RANK):
    for step in steps:
        run["model"](rows(rank, 4, step)).square().mean().backward()
        run["optimizer"].step()
        run["optimizer"].clear_grad()


@pytest.mark.parametrize("outer", [{}, DILOCO])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_rounds_and_a_short_last_one(outer, is_wrapped):
    run = build(seed=RANK)
    run["model"] = ol.DataParallel(run["model"]) if is_wrapped else run["model"]
    run["optimizer"] = dist.LocalSGD(*run.values(), every=5, **outer)
    train(run, range(12))  # Past the first check for drift.
    run["optimizer"].synchronize()
    run["optimizer"].synchronize()

    players, shared = [build() for _ in range(SIZE)], build()["model"].parameters()
    truth = optimizer.Momentum(*(outer.values() or (1.0, 0.0)), parameters=shared, use_nesterov=True)
    for steps in (range(5), range(5, 10), range(10, 12)):
        for rank, player in enumerate(players):
            for parameter, start in zip(player["model"].parameters(), shared, strict=True):
                parameter.set_value(start)
            train(player, steps, rank)
        for start, *ends in zip(shared, *(player["model"].parameters() for player in players), strict=True):
            mean = ol.stack(ends).mean(0).detach()
            if start.stop_gradient:
                start.set_value(mean)
            else:
                start.grad = start.detach() - mean
        truth.step()
    assert_same_bits(run["model"].parameters())
    for ours, expected in zip(run["model"].parameters(), shared, strict=True):
        assert_close(ours, expected, 1e-4)


@pytest.mark.parametrize("outer", [{}, DILOCO])
def test_a_checkpoint_in_the_middle_of_a_round_keeps_the_bits(tmp_path, outer):
    first, second = build(0, every=3, **outer), build(1, every=3, **outer)
    keeper = dist.Checkpointer(tmp_path, **first)
    train(first, range(4))
    first["optimizer"].set_lr(0.03)
    keeper.save(4)
    dist.Checkpointer(tmp_path, **second).restore()
    for run in (first, second):
        train(run, range(4, 7))
    assert bits_of_run(second) == bits_of_run(first)
    if outer:
        with pytest.raises(ValueError, match="another kind of outer step"):
            build(every=3)["optimizer"].set_state_dict(first["optimizer"].state_dict())


def test_weights_that_are_loaded_late_or_frozen():
    early, late = build(1, every=2, **DILOCO), build(0, every=2, **DILOCO)
    late["model"].set_state_dict(early["model"].state_dict())
    frozen = late["model"][0].weight.numpy()
    for run in (early, late):
        run["model"][0].weight.stop_gradient = True
        train(run, [0])
        run["model"][3].weight.stop_gradient = True  # It has moved in this round, so it is still averaged.
        train(run, [1, 2, 3])
    assert bits_of_run(late) == bits_of_run(early)
    assert_same_bits(late["model"].parameters())
    assert np.array_equal(late["model"][0].weight.numpy(), frozen)


def test_masters_are_averaged_and_a_step_that_one_rank_skips_still_counts():
    model = nn.Linear(1, 1, weight_attr=nn.initializer.Constant(1.0), bias_attr=False)
    _, inner = ol.amp.decorate(model, optimizer.SGD(2.0**-16, model.parameters()), "O2")
    local, scaler = dist.LocalSGD(model, inner, every=2), ol.amp.GradScaler(init_loss_scaling=4)
    for step in range(2):
        scaler.scale(model.weight.sum() * (np.inf if (step, RANK) == (1, 0) else 1)).backward()
        scaler.minimize(local)
        local.clear_grad()
    (master,) = inner.state_dict()["master_weights"].values()
    assert master.item() == pytest.approx(1 - 2.0**-16 * (2 - 1 / SIZE), abs=2e-7)


@several_ranks
def test_ranks_that_disagree_are_named():
    with pytest.raises(dist.CollectiveMismatch, match=r"rank 1 +every=3"):
        build(every=3 if RANK == 1 else 2)
    run = build(every=5)
    train(run, range(1 + (RANK == 1)))
    with pytest.raises(dist.CollectiveMismatch, match=r"rank 1 +after 2 steps"):
        run["optimizer"].synchronize()
    run = build(every=1, **DILOCO)
    run["model"][0].bias.set_value(ol.full([5], float(RANK == 1)))
    with pytest.raises(dist.CollectiveMismatch, match="drifted apart"):
        train(run, [0])


def test_bad_arguments():
    for name, value in [("every", 0), ("every", 2.5), ("outer_learning_rate", 0), ("outer_momentum", 1)]:
        with pytest.raises(ValueError, match=name):
            build(**{"every": 2, name: value})
    with pytest.raises(ValueError, match="into the optimizer that LocalSGD wraps"):
        build(every=2)["optimizer"].set_state_dict({})
    if SIZE > 1:
        model = mlp(2, 2)
        model, sharded, _ = dist.sharding.group_sharded_parallel(model, optimizer.SGD(1, model.parameters()), "os")
        with pytest.raises(ValueError, match="this one is sharded"):
            dist.LocalSGD(model, sharded, 2)


@several_ranks
def test_a_comm_hook_that_would_never_run_is_refused():
    model = ol.DataParallel(mlp(2, 2))
    sgd = optimizer.SGD(1, model.parameters())
    model.register_comm_hook(dist.comm_hooks.bf16_compress)
    with pytest.raises(ValueError, match="would never run"):
        dist.LocalSGD(model, sgd, 2)
    model.register_comm_hook(None)
    dist.LocalSGD(model, sgd, 2)
    with pytest.raises(ValueError, match="would never run"):
        model.register_comm_hook(dist.comm_hooks.bf16_compress)


@pytest.mark.skipif(SIZE < 4, reason="needs two groups of two")
def test_gradients_are_still_averaged_within_a_smaller_group():
    run, pairs = build(), [dist.new_group([0, 1]), dist.new_group(range(2, SIZE))]
    run["model"] = ol.DataParallel(run["model"], group=pairs[RANK >= 2])
    run["optimizer"] = dist.LocalSGD(*run.values(), every=4, **DILOCO)
    train(run, range(11))
    models = []
    dist.all_gather_object(models, bits_of_run({"model": run["model"]}))
    assert models[0] == models[1] != models[2] == models[3]
    train(run, [11])
    assert_same_bits(run["model"].parameters())
