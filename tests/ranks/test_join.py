"""Ranks that run out of batches at different steps. test_any_loop.py mixes that with every other feature."""

import contextlib

import pytest

import oarlock as ol
import oarlock.distributed as dist
from oarlock import amp, nn

from ..support import assert_close, mlp
from .support import RANK, SIZE, assert_same_bits, assert_same_weights, mean_loss, rows, several_ranks

pytestmark = pytest.mark.skipif(SIZE > 3, reason="test_any_loop.py covers four ranks")
LAST = SIZE - 1


def loss_of(model, rank, seed):
    return mean_loss(model, [rank], seed)


def trainee(wrap=ol.DataParallel, rate=0.05):
    model = wrap(mlp(4, 5, 2))
    clip = nn.ClipGradByGlobalNorm(0.5)
    return model, ol.optimizer.AdamW(rate, parameters=model.parameters(), grad_clip=clip)


def bare(model):
    return model


def step(optimizer):
    optimizer.step()
    optimizer.clear_grad()


def assert_same_state(optimizer):
    assert_same_bits([value for value in optimizer.state_dict().values() if isinstance(value, ol.Tensor)])


@pytest.mark.parametrize("lengths", [[0, 3, 1], [13, 2, 11]], ids=["one has none", "past a drift check"])
@pytest.mark.parametrize("scale", [bare, dist.scale_loss])
def test_all_end_with_the_last_finishers_weights_state_and_schedule(lengths, scale):
    schedules = [ol.optimizer.lr.ExponentialDecay(0.02, 0.9) for _ in range(2)]
    (model, optimizer), (alone, its_optimizer) = trainee(rate=schedules[0]), trainee(bare, schedules[1])
    for epoch in range(2):
        lengths = lengths[:SIZE][::-1]
        with model.join(optimizer):
            for seed in range(lengths[RANK] // (1 + 5 * epoch)):
                scale(loss_of(model, RANK, seed)).backward()
                step(optimizer), schedules[0].step()
        for seed in range(max(lengths) // (1 + 5 * epoch)):
            mean_loss(alone, [r for r in range(SIZE) if seed < lengths[r] // (1 + 5 * epoch)], seed).backward()
            step(its_optimizer), schedules[1].step()
        assert_same_weights(model, alone, 1e-4)
        assert_same_state(optimizer)
        assert optimizer.get_lr() == its_optimizer.get_lr()


def test_a_rate_that_the_last_finisher_has_set():
    model, optimizer = trainee()
    with model.join(optimizer):
        for seed in range(RANK + 1):
            loss_of(model, RANK, seed).backward()
            optimizer.set_lr(1 / (seed + 2))
    assert optimizer.get_lr() == 1 / (SIZE + 1)


@pytest.mark.parametrize("weighted", [False, True])
def test_what_a_rank_has_accumulated_when_it_runs_out_still_counts(weighted):
    """Windows of two passes. Rank 0 runs out inside the second, and the others inside the third."""
    lengths = [3] + [5] * LAST
    (model, optimizer), (alone, its_optimizer) = trainee(), trainee(bare)
    with model.join(optimizer):
        for seed in range(lengths[RANK]):
            with contextlib.nullcontext() if seed % 2 else model.no_sync():
                loss = loss_of(model, RANK, seed)
            (dist.scale_loss(loss, RANK + 1) if weighted else loss).backward()
            if seed % 2:
                step(optimizer)
    for seed in range(max(lengths)):
        active = [rank for rank in range(SIZE) if seed < lengths[rank]]
        in_window = sum(length > seed - seed % 2 for length in lengths)
        for rank in active:
            share = (rank + 1) / sum(each + 1 for each in active) if weighted else 1 / in_window
            (loss_of(alone, rank, seed) * share).backward()
        if seed % 2:
            step(its_optimizer)
    assert_same_weights(model, alone, 1e-4)
    for ours, truth in zip(model.parameters(), alone.parameters()):
        assert_close(ours.grad, truth.grad, 1e-4)


def test_two_models_and_gradients_that_the_next_step_would_have_cleared():
    def train(wrap, ranks_at, length):
        maker, critic = wrap(mlp(4, 4)), wrap(mlp(4, 3, 1, seed=1))
        optimizers = [ol.optimizer.Momentum(0.1, parameters=each.parameters()) for each in (maker, critic)]
        is_wrapped = wrap is not bare
        with contextlib.ExitStack() as stack:
            for model, optimizer in zip((maker, critic), optimizers) if is_wrapped else ():
                stack.enter_context(model.join(optimizer))
            for seed in range(length):
                made = maker(ol.concat([rows(rank, 4, seed) for rank in ranks_at(seed)]))
                optimizers[1].clear_grad()
                critic(made.detach()).square().mean().backward()
                optimizers[1].step()
                with critic.no_sync() if is_wrapped else contextlib.nullcontext():
                    critic(made).mean().backward()
                step(optimizers[0])
        return nn.LayerList([maker, critic])

    alone = train(bare, lambda seed: range(seed, SIZE), SIZE)
    assert_same_weights(train(ol.DataParallel, lambda _: [RANK], RANK + 1), alone)


@pytest.mark.parametrize("level, is_passed", [("O1", False), ("O2", True)])
def test_a_scaler_follows_the_last_finisher(level, is_passed):
    model, scaler = ol.DataParallel(mlp(4, 2)), amp.GradScaler(init_loss_scaling=8)
    optimizer = ol.optimizer.Momentum(0.1, parameters=model.parameters())
    amp.decorate(model, optimizer, level)

    def train(factor):
        with amp.auto_cast(level=level):
            loss = model(rows(RANK, 4)).astype("float32").mean() * factor
        scaler.scale(loss).backward()
        scaler.minimize(optimizer, loss)
        optimizer.clear_grad()

    with model.join(optimizer, *[scaler] * is_passed):
        for factor in [1, 1e9, 1] if RANK == LAST else [] if is_passed else [1]:
            train(factor)
    train(1)
    assert scaler.state_dict()["scale"] == 4
    assert_same_bits(model.parameters())
    assert_same_state(optimizer)


@several_ranks
def test_a_scaler_that_a_rank_has_never_seen_must_be_passed():
    (model, optimizer), scaler = trainee(), amp.GradScaler()
    with pytest.raises(RuntimeError, match=r"model.join\(optimizer, scaler\)"), model.join(optimizer):
        if RANK:
            scaler.scale(loss_of(model, RANK, 0)).backward()
            scaler.minimize(optimizer)
    assert_same_bits(model.parameters())


@pytest.mark.parametrize("norm", ["BatchNorm1D", "SyncBatchNorm"])
def test_running_statistics_are_those_of_the_active_ranks(norm):
    model = ol.DataParallel(getattr(nn, norm)(4))
    with model.join():
        for seed in range(RANK + 1):
            model(rows(RANK, 4, seed) + 1).square().sum().backward()
    mean = 0
    for seed in range(SIZE):
        mean = 0.9 * mean + 0.1 * (ol.concat([rows(rank, 4, seed) for rank in range(seed, SIZE)]).mean(0) + 1)
    assert_same_bits(model.state_dict().values())
    assert_close(model._layers._mean, mean)


def test_a_parameter_outside_the_wrapper_keeps_its_own_state():
    model, own = ol.DataParallel(mlp(4, 2)), nn.Linear(1, 1).bias
    optimizer = ol.optimizer.Momentum(0.1, parameters=[own, *model.parameters()])
    with model.join(optimizer):
        for seed in range(RANK + 1):
            (loss_of(model, RANK, seed) + own.sum()).backward()
            step(optimizer)
    assert_close(next(iter(optimizer.state_dict().values())), [sum(0.9**k for k in range(RANK + 1))])


def assert_still_trains(model):
    model.clear_gradients()
    loss_of(model, RANK, 0).backward()
    assert_same_bits([parameter.grad for parameter in model.parameters()])


@several_ranks
@pytest.mark.parametrize("intruder", ["all_reduce", "maybe_save", "another model"])
def test_other_collectives_are_refused_on_all_once_a_rank_has_run_out(intruder, tmp_path):
    model, other, finished = ol.DataParallel(mlp(4, 2)), ol.DataParallel(mlp(4, 2)), []
    with dist.Checkpointer(tmp_path / "run", every=100) as keeper:
        call = {
            "all_reduce": lambda seed: dist.all_reduce(ol.ones([1])),
            "maybe_save": keeper.maybe_save,
            "another model": lambda seed: loss_of(other, RANK, seed).backward(),
        }[intruder]
        report = r"(?s)rank 0 +the roll call[^\n]* test_join.py:.*Inside model.join.*after the block"
        with pytest.raises(dist.CollectiveMismatch, match=report), model.join():
            for seed in range(1, 3 if RANK else 2):
                loss_of(model, RANK, seed).backward()
                call(seed)
                finished.append(seed)
    assert finished == [1]
    assert_still_trains(model)


@several_ranks
def test_another_group_and_a_sharded_optimizer_are_refused_at_once():
    (model, optimizer), group = trainee(), dist.new_group()
    with pytest.raises(RuntimeError, match=r"another group cannot run inside model.join"), model.join(optimizer):
        dist.barrier(group)
    dist.barrier(group)
    model, optimizer, _ = dist.sharding.group_sharded_parallel(model, optimizer, "os")
    with pytest.raises(RuntimeError, match="sharded optimizer"), model.join(optimizer):
        pytest.fail("The block must not start.")


@several_ranks
def test_messages_and_local_sgd_are_refused_at_once():
    (model, optimizer), value, peer = trainee(), ol.ones([1]), (RANK + 1) % SIZE
    with model.join(optimizer):
        for call, argument in ((dist.send, value), (dist.irecv, value), (dist.recv_object_list, [])):
            with pytest.raises(RuntimeError, match=r"cannot run inside model.join"):
                call(argument, peer)
    local = dist.LocalSGD(model, optimizer, every=16)
    for member in (local, optimizer):
        with pytest.raises(RuntimeError, match="cannot serve LocalSGD"), model.join(member):
            pytest.fail("The block must not start.")


@several_ranks
def test_a_background_call_on_another_group_is_judged_where_it_starts():
    (model, optimizer), group, total = trainee(), dist.new_group(), ol.ones([1])
    tasks = [dist.all_reduce(total, group=group, sync_op=False) for _ in range(20)]
    with model.join(optimizer):
        with pytest.raises(RuntimeError, match=r"another group cannot run inside model.join"):
            dist.all_reduce(total, dist.ReduceOp.MAX, group, sync_op=False)
        assert all(task.wait() for task in tasks)
    assert_close(total / float(SIZE**20), [1])


@several_ranks
def test_an_exception_leaves_at_once_and_the_others_are_told():
    model, optimizer = trainee()
    with pytest.raises(dist.CollectiveMismatch):
        with contextlib.suppress(KeyError), model.join(optimizer):
            if RANK == 1:
                raise KeyError
            loss_of(model, RANK, 0).backward()
        dist.barrier()
    with model.join(optimizer):
        assert_still_trains(model)


@several_ranks
def test_a_change_of_use_raises_on_the_ranks_that_have_run_out_too():
    model = ol.DataParallel(mlp(4, 4, 2))
    with pytest.raises(RuntimeError, match="find_unused_parameters=True"), model.join():
        loss_of(model, RANK, 0).backward()
        if RANK:
            loss_of(model._layers[0], RANK, 0).backward()


def test_bad_arguments():
    model, optimizer = trainee()
    with pytest.raises(TypeError, match="argument of its own, but got a list"):
        model.join([optimizer])
    if SIZE > 1:
        with pytest.raises(dist.CollectiveMismatch, match="same optimizers"), model.join(*[optimizer] * (RANK == 1)):
            pytest.fail("The block must not start.")
