"""Hooks that average buckets in their own way: users', bfloat16 and PowerSGD."""

import numpy as np
import pytest

import oarlock as ol
import oarlock.distributed as dist
from oarlock import amp, nn
from oarlock.distributed.comm_hooks import PowerSGD, bf16_compress

from ..support import assert_close, mlp
from .support import RANK, SIZE, assert_same_bits, assert_same_gradients, mean_loss

pytestmark = pytest.mark.skipif(SIZE not in (2, 3), reason="needs several ranks, and test_any_loop.py covers four")
EVERYONE, WIDTH = range(SIZE), 24


def hooked(hook, model=None, **options):
    model = ol.DataParallel(model or mlp(WIDTH, WIDTH, 2), None, 0, 0, **options)
    model.register_comm_hook(hook)
    return model


def gradients(model, ranks, seed=0):
    model.clear_gradients()
    mean_loss(model, ranks, seed, WIDTH).backward()
    return [None if parameter.grad is None else parameter.grad.numpy() for parameter in model.parameters()]


def test_a_hook_sees_its_bucket_and_may_change_its_messages_between_steps():
    seen, extra_rounds = [], []

    def hook(bucket):
        assert bucket.used is None and [g.shape for g in bucket.gradients] == [p.shape for p in bucket.parameters]
        bucket.gradients[0][:] = yield bucket.gradients[0]
        for length in extra_rounds:
            assert (yield ol.full([length], RANK, "float64")).tolist() == [(SIZE - 1) / 2] * length
        seen.append((bucket.index, bucket.names, bucket.used))

    model, alone = hooked(hook), mlp(WIDTH, WIDTH, 2)
    for seed, extra_rounds[:] in enumerate([[], [3], [5, 0], []]):
        seen.clear()
        gradients(model, [RANK], seed), gradients(alone, EVERYONE, seed)
        assert_same_gradients(model, alone)
        assert seen == [(k, [name], [True]) for k, name in enumerate(["2.bias", "2.weight", "0.bias", "0.weight"])]
    model.register_comm_hook(None)
    gradients(model, [RANK], seed)
    assert_same_gradients(model, alone)
    assert len(seen) == 4


def test_a_hook_that_reads_the_whole_buffer_recovers_from_an_overflow():
    def normalised(bucket):
        size = yield bucket.buffer.abs().max()
        bucket.buffer[:] = (yield bucket.buffer / size) * size

    model, alone = hooked(normalised), mlp(WIDTH, WIDTH, 2)
    (mean_loss(model, [RANK], 0, WIDTH) * np.nan).backward()
    gradients(model, [RANK]), gradients(alone, EVERYONE)
    assert_same_gradients(model, alone)


def test_a_hook_starts_during_backward_and_waits_for_nobody():
    """Rank 0 meets the others, who have not begun their pass, in the middle of its own."""
    started, group = [], dist.new_group()

    def hook(bucket):
        started.append(bucket.index)
        yield from bf16_compress(bucket)

    model = hooked(hook)
    gradients(model, [RANK])  # The first pass builds the buckets.
    for _ in range(2):
        started.clear()
        hidden = model._layers[0](ol.ones([1, WIDTH]))
        if RANK == 0:
            hidden.register_hook(lambda _: (dist.barrier(group), started.append("hidden"), None)[-1])
        else:
            dist.barrier(group)
        model._layers[2](hidden).sum().backward()
        assert RANK or started == [0, 1, "hidden", 2, 3]


def test_bfloat16_rounds_gradients_but_not_running_statistics():
    model, exact = (hooked(hook, nn.Sequential(nn.BatchNorm1D(WIDTH), mlp(WIDTH, 2))) for hook in (bf16_compress, None))
    gradients(model, [RANK]), gradients(exact, [RANK])
    assert_same_gradients(model, exact, 0.02)
    gradient = model._layers[1][0].weight.grad
    assert gradient.dtype == "float32" and ol.equal_all(gradient, gradient.astype("bfloat16").astype("float32"))
    assert ol.equal_all(model._layers[0]._mean, exact._layers[0]._mean)


def test_power_sgd_is_exact_for_a_gradient_of_low_rank():
    model, alone = hooked(PowerSGD(5)), mlp(WIDTH, WIDTH, 2)
    for _ in range(2):  # Every rank has the same three rows.
        gradients(model, [0]), gradients(alone, [0])
        assert_same_gradients(model, alone, 1e-4)


def test_power_sgd_under_join_averages_over_the_active_ranks():
    model, alone = hooked(PowerSGD(5)), mlp(WIDTH, WIDTH, 2)
    with model.join():
        for _ in range(RANK):
            gradients(model, [0])
    gradients(alone, [0])
    assert_same_gradients(model, alone, 1e-4)


def test_error_feedback_loses_nothing():
    model, alone = hooked(hook := PowerSGD(1)), mlp(WIDTH, WIDTH, 2)
    sent = sum(gradients(model, [RANK], seed)[0] for seed in range(4))
    assert_same_bits([parameter.grad for parameter in model.parameters()])
    assert np.linalg.matrix_rank(model.parameters()[0].grad.numpy(), tol=1e-5) == 1
    memory = hook.state_dict()["errors"]["0.weight"]
    dist.all_reduce(memory, dist.ReduceOp.AVG)
    assert_close(sent + memory.numpy(), sum(gradients(alone, EVERYONE, seed)[0] for seed in range(4)))


def test_zeros_and_unused_parameters_leave_the_factors_alive():
    model = hooked(hook := PowerSGD(2), mlp(WIDTH, WIDTH, WIDTH), find_unused_parameters=True)
    (mean_loss(model, [RANK], 0, WIDTH) * 0).backward()
    assert not model.parameters()[0].grad.numpy().any()
    assert np.linalg.matrix_rank(gradients(model, [RANK])[0], tol=1e-5) == 2
    before = hook.state_dict()
    mean_loss(model._layers[0], [RANK], 1, WIDTH).backward()
    assert all(ol.equal_all(hook.state_dict()[key]["2.weight"], before[key]["2.weight"]) for key in ("bases", "errors"))


def test_an_overflow_on_one_rank_skips_the_step_and_poisons_nothing():
    model, scaler = hooked(hook := PowerSGD(2), mlp(WIDTH, WIDTH, WIDTH)), amp.GradScaler(init_loss_scaling=4)
    optimizer, moved = ol.optimizer.SGD(0.1, model.parameters()), []
    for overflows in (False, True, False):
        weight = model.parameters()[2]
        before, spoiler = weight.numpy(), weight[0, 0] * (np.inf if overflows and RANK == 1 else 0)
        scaler.scale(mean_loss(model, [RANK], 0, WIDTH) + spoiler).backward()
        scaler.minimize(optimizer)
        optimizer.clear_grad()
        moved.append(not np.array_equal(before, weight.numpy()))
        assert len(hook.state_dict()["errors"]) == 2 * (not overflows)
    assert moved == [True, False, True]
    assert_same_bits(model.parameters())


def test_a_checkpointer_resumes_power_sgd_to_the_bit(tmp_path):
    first, second = PowerSGD(2), PowerSGD(2, seed=1)
    model = hooked(first)
    gradients(model, [RANK])
    dist.Checkpointer(tmp_path / "run", hook=first).save(1)
    assert dist.Checkpointer(tmp_path / "run", hook=second).restore() == 1
    assert np.array_equal(gradients(model, [RANK], 1)[0], gradients(hooked(second), [RANK], 1)[0])

    second.set_state_dict(first.state_dict() | {"world_size": SIZE + 1})
    assert second.state_dict()["bases"] and not second.state_dict()["errors"]
    with pytest.raises(ValueError, match="Use the same rank"):
        PowerSGD(3).set_state_dict(first.state_dict())
    with pytest.raises(ValueError, match="Give each model its own"):
        gradients(hooked(first), [RANK])


def returns_its_result(bucket):
    return (yield bucket.buffer)


@pytest.mark.parametrize(
    "hook, error, message",
    [
        (lambda bucket: bucket.buffer, TypeError, "Write it as a generator"),
        (lambda bucket: (yield ol.ones([2], "int64")), TypeError, r"yielded int64\[2\]"),
        (returns_its_result, TypeError, "Write its result into the bucket"),
        (lambda bucket: (yield ol.ones([RANK + 1])), dist.CollectiveMismatch, r"(?s)float32\[2\].*same sizes"),
        (bf16_compress if RANK else None, dist.CollectiveMismatch, "no comm hook"),
    ],
)
def test_a_faulty_hook_raises_on_all_and_training_can_go_on(hook, error, message):
    model, alone = hooked(hook), mlp(WIDTH, WIDTH, 2)
    with pytest.raises(error, match=message):
        gradients(model, [RANK])
    model.register_comm_hook(None)
    gradients(model, [RANK]), gradients(alone, EVERYONE)
    assert_same_gradients(model, alone)


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"PowerSGD\(\), not"):
        hooked(PowerSGD)
    with pytest.raises(ValueError, match="rank is a whole number of at least 1"):
        PowerSGD(0)
