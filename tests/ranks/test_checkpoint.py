"""All ranks save, restore and fail together."""

import errno
import os
import random
import signal

import numpy as np
import pytest

import oarlock as ol
import oarlock.distributed as dist

from ..checkpoint_support import Holder, bits_of_run, train, trainer
from ..stored_run import STORED, expected, stored_run
from ..support import mlp
from .support import RANK, SIZE, rows, several_ranks


@pytest.fixture
def folder(tmp_path):
    """Each rank has another, as without a shared file system."""
    yield tmp_path / f"run-{RANK}"
    assert RANK == 0 or not (tmp_path / f"run-{RANK}").exists()


def wrapped(seed):
    run = trainer(seed)
    return run | {"model": ol.DataParallel(run["model"])}


@pytest.mark.filterwarnings("ignore:oarlock is running as a single process")
def test_each_rank_gets_back_its_own_state_and_random_numbers(folder):
    def go_on(run):
        train(run, 2)
        return bits_of_run(run), np.random.rand(), random.random()

    first = wrapped(0) | {"own": Holder({"same": np.ones(3), "own": np.full(RANK + 1, RANK), "rank": RANK})}
    np.random.seed(RANK)
    go_on(first)
    dist.Checkpointer(folder, **first).save(2)
    unbroken = go_on(first)
    second = wrapped(1) | {"own": Holder()}
    assert dist.Checkpointer(folder, **second).restore() == 2
    assert go_on(second) == unbroken


@pytest.mark.filterwarnings("ignore:oarlock is running as a single process")
def test_gradients_that_a_scaler_has_widened_stay_so(folder):
    def start():
        model = mlp(4, 8, 2)
        optimizer = ol.optimizer.Momentum(0.1, parameters=model.parameters())
        model, optimizer = ol.amp.decorate(model, optimizer, level="O2", dtype="float16")
        return {"model": ol.DataParallel(model), "optimizer": optimizer, "scaler": ol.amp.GradScaler(True, 64.0)}

    def step(model, optimizer, scaler):
        for seed in range(2):
            scaler.scale(model(rows(RANK, 4, seed).astype("float16")).square().mean()).backward()
        scaler.minimize(optimizer)
        gradients = [parameter.grad.tolist() for parameter in model.parameters()]
        optimizer.clear_grad()
        return gradients

    first, second = start(), start()
    step(**first)
    dist.Checkpointer(folder, **first).save(1)
    dist.Checkpointer(folder, **second).restore()
    assert step(**second) == step(**first)


@pytest.mark.filterwarnings("ignore:oarlock is running as a single process")
def test_gradients_that_are_not_yet_averaged_are_kept(folder):
    def finish(run):
        train(run)
        return [parameter.tolist() for parameter in run["model"].parameters()]

    first = wrapped(0)
    with first["model"].no_sync():
        first["model"](ol.randn([4, 3]) + RANK).sum().backward()
    dist.Checkpointer(folder, **first).save(1)
    unbroken, second = finish(first), wrapped(1)
    dist.Checkpointer(folder, **second).restore()
    assert finish(second) == unbroken


def test_a_failure_on_one_rank_is_raised_on_all(folder, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def refuse(state):
        if state == "saved":
            raise ValueError("not this")
        thing.state = state

    keeper = dist.Checkpointer(folder, thing=(thing := Holder("saved")))
    keeper.save(1)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left") as raised:
        patch.setattr(os, "fsync", full)
        keeper.save(2)
    assert raised.value.errno == errno.ENOSPC
    thing.state = print if RANK == SIZE - 1 else None
    with pytest.raises(TypeError, match="cannot hold"):
        keeper.save(2)
    thing.state = "own"
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="not this"):
        if RANK == SIZE - 1:
            patch.setattr(thing, "set_state_dict", refuse)
        keeper.restore()
    assert thing.state == "own" and keeper.restore() == 1 and thing.state == "saved"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_to_one_rank_stops_all_at_one_step(folder, number):
    with dist.Checkpointer(folder, every=100) as keeper, pytest.raises(SystemExit) as raised:
        for step in range(1, 9):
            if (step, RANK) == (3, SIZE - 1):
                signal.raise_signal(number)
            keeper.maybe_save(step)
    assert (raised.value.code, step, keeper.restore()) == (128 + number, 3, 3)


@several_ranks
def test_ranks_that_disagree_are_told(folder):
    for action in (
        lambda: dist.Checkpointer(folder).maybe_save(RANK),
        lambda: dist.Checkpointer(folder, every=1 + RANK).maybe_save(1),
        lambda: dist.Checkpointer(folder).save(RANK),
        lambda: dist.Checkpointer(folder, thing=Holder() if RANK else None).restore(),
    ):
        with pytest.raises(dist.CollectiveMismatch, match="same keywords and steps"):
            action()


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_stored_checkpoint_of_two_ranks_resumes_on_any_number():
    run = stored_run()
    np.random.seed(RANK)
    random.seed(0)
    assert dist.Checkpointer(STORED, **run).restore() == 7
    assert run["model"].weight.tolist() == expected["weight"]
    draws, batches = [np.random.rand(), random.random()], [[field.tolist() for field in each] for each in run["loader"]]
    # A new rank follows rank 0 only in the generators that the script has seeded alike.
    assert draws == (
        expected["draws"][RANK] if RANK < 2 else [np.random.RandomState(RANK).rand(), expected["draws"][0][1]]
    )
    dist.all_gather_object(shares := [], (batches, ol.nn.functional.dropout(ol.ones([64])).tolist()))
    assert len({str(mask) for _, mask in shares}) == SIZE
    if SIZE == 2:
        assert batches == expected["rest on two ranks"][RANK]
    else:
        assert len({len(share) for share, _ in shares}) == 1
        indices = [index for share, _ in shares for batch in share for index in batch[0]]
        assert sorted(indices) == sorted(expected["rest on one rank"])
