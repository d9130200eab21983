"""Static Programs, and `run_program`."""

import copy

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock import base, nn, static

from .support import assert_close, leaf, mlp, normal, recording


def names_of(program):
    assert len(program.block(0).ops) == program.num_ops()
    return [op.name() for op in program.global_block().ops]


def test_feeding_an_output_back_gives_the_bits_of_eager_code():
    with recording() as program:
        x, w = static.data("x", [2, 2]), static.data("w", [2, 2])
        x.stop_gradient, w.stop_gradient, w.persistable = False, False, True
        product = ol.matmul(x, w)
        product.persistable = True
        total = product.sum()
        pairs = base.backward.append_backward(total)
    assert [value is each for (value, _), each in zip(pairs, (w, product), strict=True)] == [True, True]
    state, weight = normal(2, 2), normal(2, 2, seed=1)
    for _ in range(3):
        results = static.Executor().run(program, {"x": state, "w": weight}, [product, total, pairs[0][1], pairs[1][1]])
        y = ol.matmul(leaf(state), eager := leaf(weight))
        for got, wanted in zip(results, [y, y.sum(), *ol.grad(y.sum(), [eager, y])], strict=True):
            assert np.array_equal(got, wanted.numpy())
        state = results[0]


def model_with_state():
    ol.seed(0)
    return nn.Sequential(nn.Embedding(5, 4, padding_idx=0), nn.Flatten(), nn.BatchNorm1D(8), nn.Dropout(0.3))


def adamw(parameters=None):
    schedule = ol.optimizer.lr.StepDecay(0.1, 1, 0.5)
    return ol.optimizer.AdamW(schedule, parameters=parameters, grad_clip=nn.ClipGradByGlobalNorm(0.1)), schedule


def test_minimize_trains_as_eager_code_does_and_a_test_clone_changes_nothing():
    with recording(startup := static.Program()) as program:
        model = model_with_state()
        loss = (model(static.data("ids", [None, 2], "int64")) - 1).square().mean()
        optimizer, schedule = adamw()
        optimizer.minimize(loss)
    twin, executor, test = model_with_state(), static.Executor(), program.clone(for_test=True)
    twin_optimizer, twin_schedule = adamw(twin.parameters())
    executor.run(startup)
    for step in range(3):
        ids = np.random.default_rng(step).integers(0, 5, (3 + step, 2))
        ol.seed(step)
        (value,) = executor.run(program, {"ids": ids}, [loss])
        ol.seed(step)
        (expected := (twin.train()(ol.to_tensor(ids)) - 1).square().mean()).backward()
        twin_optimizer.step(), twin_optimizer.clear_grad(), schedule.step(), twin_schedule.step()
        assert_close(value, expected)
        assert_close(executor.run(test, {"ids": ids}, [loss])[0], (twin.eval()(ol.to_tensor(ids)) - 1).square().mean())
    for got, wanted in zip(model.parameters(), twin.parameters(), strict=True):
        assert_close(got, wanted, 1e-4)
    assert names_of(program)[-1] == "pd_op.adamw_" and "pd_op.batch_norm_grad" in names_of(program)
    assert not [name for name in names_of(test) if name.endswith(("_", "grad", "dropout", "mask"))]


def test_scopes_train_apart_and_the_startup_program_starts_again():
    with recording(startup := static.Program()) as program:
        layer = nn.Linear(2, 1)
        loss = layer(static.data("x", [None, 2])).square().mean()
        ol.optimizer.Momentum(0.1).minimize(loss)
    executor, first, second = static.Executor(), static.Scope(), static.Scope()

    def losses(scope, count):
        return [float(executor.run(program, {"x": normal(3, 2)}, [loss], scope=scope)[0]) for _ in range(count)]

    executor.run(startup, scope=first)
    course = losses(first, 4)
    with static.scope_guard(second):
        executor.run(startup)
    executor.run(startup, scope=first)
    assert losses(second, 2) == course[:2] and losses(first, 4) == course and losses(second, 2) == course[2:]
    for name in (layer.weight.name, layer.bias.name):
        variable = second.find_var(name).get_tensor()
        variable.set(np.zeros_like(np.array(variable)), ol.CPUPlace())
    assert losses(second, 1) == [0] != losses(first, 1) and second.find_var("other") is None


def test_weights_load_and_data_is_batched_in_static_mode():
    source, rows = mlp(3, 2, seed=1), normal(4, 3)
    with recording() as program:
        model = mlp(3, 2)
        y = model(static.data("x", [None, 3]))
        model.set_state_dict(source.state_dict())
        model[0].bias.set_value(ol.ones([2]))
        assert model[0].bias.tolist() == [1, 1]
        (batch,) = next(iter(ol.io.DataLoader([(row,) for row in rows], batch_size=4)))
        (result,) = static.Executor().run(program, {"x": batch}, [y])
    assert_close(result, source(ol.to_tensor(rows)) + 1)


def test_gradients_can_be_seeded_blocked_and_differentiated():
    with recording() as program:
        x, constant = static.data("x", [None]), static.data("constant", [None])
        x.stop_gradient = False
        square = x * x
        slope, none = static.gradients(square * x * x.detach(), [x, constant], constant)
        fetch = [slope, *static.gradients(slope, x), *static.gradients(square * x, x, no_grad_set=[square])]
    results = static.Executor().run(program, {"x": [2.0], "constant": [10.0]}, fetch)
    assert none is None and [each.item() for each in results] == [240, 240, 4]


def test_a_program_prints_its_ops():
    with recording() as program:
        y = F.gelu(static.data("x", [None, 3]).mean(1), name="y")
    assert str(program).splitlines()[1:3] == [
        "    %0 = pd_op.data(name=x) : float32[-1, 3]",
        "    %1 = pd_op.mean(%0, axes=(1,), keepdim=False) : float32[-1]",
    ]
    assert_close(*static.Executor().run(program, {"x": normal(2, 3)}, ["y", y]))


def test_faults_are_found_while_recording_and_feeding():
    with recording() as program:
        x = static.data("x", [None, 3])
        y = x + 1
        with pytest.raises(ValueError, match=r"matmul\(float32\[-1, 3\], float32\[4, 3\]\)"):
            x @ ol.ones([4, 3])
        for misuse, complaint in [(bool, "has no values"), (ol.nonzero, "depends on values")]:
            with pytest.raises(RuntimeError, match=complaint):
                misuse(x.sum() > 0)
        with pytest.raises(RuntimeError, match="append_backward"):
            nn.Linear(3, 1)(x).backward()
    with recording(), pytest.raises(RuntimeError, match="another Program"):
        x + 1
    with pytest.raises(RuntimeError, match="without values"):
        x + 1
    with pytest.raises(RuntimeError, match="enable_static"):
        static.data("z", [1])
    for feed, complaint in [
        ({}, "'x', which was not fed"),
        ({"x": np.ones(3)}, r"'x' must have shape \[-1, 3\], not \[3\]"),
        ({"x": np.ones((2, 3), int)}, "'x' must be float32, not int64"),
    ]:
        with pytest.raises((ValueError, TypeError), match=complaint):
            static.Executor().run(program, feed, [y])


def test_a_feed_is_not_wrapped_around_and_a_persistable_loss_has_a_pair():
    with recording() as program:
        count, x = static.data("count", [], "int32"), static.data("x", [2])
        x.stop_gradient = False
        (loss := x.sum()).persistable = True
        ((value, gradient),) = static.append_backward(loss)
    assert value.is_same(loss) and program.global_block().ops[2].result(0).is_same(loss) and not value.is_same(x)
    assert static.Executor().run(program, {"count": 3}, [count, gradient]) == [3, 1]
    with pytest.raises(ValueError, match="'count' is int32, which cannot hold"):
        static.Executor().run(program, {"count": np.array(2**40)}, [count])


def test_older_paths_reach_the_same_things():
    from oarlock.base.dygraph import guard

    from oarlock.base import core

    assert ol.framework.use_pir_api() and core is ol.framework.core and base.Executor is static.Executor
    with recording():
        with guard(base.CPUPlace()):
            assert (ol.ones([]) + 1).item() == 2
        assert not ol.in_dynamic_mode()


def test_run_program_is_one_node_with_gradients_both_ways():
    model = mlp(3, 4, 2)
    with recording() as program:
        y = model(static.data("x", [None, 3]))
    other = leaf(normal(2))
    for rows in (1, 5):
        x = leaf(normal(rows, 3))
        (result,) = static.run_program(program, {"x": x * 2}, [y], {model[2].bias: other})
        expected = model(x * 2) - model[2].bias + other
        assert_close(result, expected)
        wanted = [x, model[0].weight, other]
        for got, slope in zip(ol.grad(result.square(), wanted), ol.grad(expected.square(), wanted), strict=True):
            assert_close(got, slope)
        assert type(result.grad_fn).__name__ == "ProgramNode"


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_run_program_follows_auto_cast(level):
    ol.seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1D(4), nn.GELU(), nn.Linear(4, 2))
    twin, x = copy.deepcopy(model), leaf(normal(8, 3))
    with recording() as program:
        y = model(static.data("x", [None, 3]))
    for enable, dtype in [(True, "float32"), (False, "float32"), (True, "float16")]:
        with ol.amp.auto_cast(enable, level=level):
            result, expected = static.run_program(program, {"x": x.astype(dtype)}, [y])[0], twin(x.astype(dtype))
        assert result.dtype == expected.dtype == (ol.float16 if enable else ol.float32)
        found = [result, model[1]._mean, *ol.grad(result.square(), [x, model[0].weight])]
        wanted = [expected, twin[1]._mean, *ol.grad(expected.square(), [x, twin[0].weight])]
        for pair in zip(found, wanted, strict=True):
            assert_close(*pair, 1e-2 if enable else 1e-4)


@pytest.mark.parametrize("p", [0.25, 1])
@pytest.mark.parametrize("mode", ["upscale_in_train", "downscale_in_infer"])
def test_is_test_gives_the_dropout_of_evaluation(p, mode):
    with recording() as program:
        y = F.dropout(static.data("x", [4]), p, mode=mode)
    (result,) = static.run_program(program, {"x": (x := ol.ones([4]))}, [y], is_test=True)
    assert_close(result, F.dropout(x, p, training=False, mode=mode))


def test_run_program_takes_a_range_and_is_test_and_never_a_stale_plan():
    with recording() as program:
        hidden = static.data("x", [None, 8]).exp()
        start = program.num_ops()
        y = F.dropout(hidden * 2)
    x = ol.ones([9, 8])
    assert_close(static.run_program(program, {hidden: x}, [y], start_op_index=start, is_test=True)[0], x * 2)
    assert set(static.run_program(program, {hidden: x}, [y], start_op_index=start)[0].numpy().flat) == {0, 4}
    with pytest.raises(ValueError, match="from outside the range"):
        static.run_program(program, {"x": x}, [y], start_op_index=start)

    count, before = ol.zeros([]), program.program_id
    static.run_program(program, {"x": x}, [y], program_id=7)
    with recording(), static.program_guard(program):
        count.add_(ol.ones([]))
    static.run_program(program, {"x": x}, [y], program_id=7)
    assert count.item() == 1 and program.program_id != before
