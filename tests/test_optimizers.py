"""The fused optimizer steps, their state, and their arguments. The rules themselves are in conformance/."""

import copy
import platform

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn
from oarlock.kernels import threads
from oarlock.optimizer import SGD, Adadelta, Adagrad, Adam, AdamW, Lamb, Momentum, Optimizer, RMSProp, lr

from .support import assert_close, leaf, mlp, normal, reference_kernels

RULES = [
    (SGD, {"weight_decay": 0.1}),
    (Momentum, {"use_nesterov": True, "rescale_grad": 0.5}),
    (Momentum, {"weight_decay": ol.regularizer.L1Decay(0.1), "grad_clip": nn.ClipGradByValue(0.5)}),
    (Adam, {"weight_decay": 0.1, "grad_clip": nn.ClipGradByGlobalNorm(1.0)}),
    (AdamW, {"lr_ratio": lambda parameter: 1 / (1 + parameter.ndim)}),
    (AdamW, {"amsgrad": True, "use_lowprecision_moment": True, "epsilon": 1e-3}),
    (SGD, {"multi_precision": True}),
    (Adam, {"multi_precision": True, "name": "second"}),
    (Adagrad, {"initial_accumulator_value": 0.1}),
    (Adadelta, {}),
    (RMSProp, {"centered": True, "momentum": 0.5}),
    (Lamb, {"multi_precision": True}),
]
SHAPES = [((3, 5), "float32"), ((), "float32"), ((700, 601), "float32"), ((0,), "float32"), ((7,), "float64")]


def parameters():
    made = [leaf(normal(*shape), dtype) for shape, dtype in [*SHAPES, ((4,), "float16")]]
    for number, parameter in enumerate(made):
        parameter.name = f"p{number}"
    return made


def train(optimizer, steps):
    """Each step leaves a different parameter without gradient."""
    for step in steps:
        for number, parameter in enumerate(optimizer._parameter_list):
            gradient = normal(*parameter.shape, seed=step + 1).astype(parameter.dtype)
            parameter.grad = None if number == step else ol.to_tensor(gradient)
        optimizer.step()
    return [parameter.numpy() for parameter in optimizer._parameter_list]


@pytest.mark.parametrize("rule, options", RULES)
def test_fused_steps_match_the_reference_on_any_number_of_threads(rule, options, monkeypatch):
    with reference_kernels():
        expected = train(rule(0.01, parameters=parameters(), **options), range(4))
    results = []
    for count in (3, 1):
        monkeypatch.setattr(threads, "_threads", count)
        results.append(train(rule(0.01, parameters=parameters(), **options), range(4)))
    for several, one, wanted in zip(*results, expected):
        assert np.array_equal(several, one)
        assert_close(one, wanted)


@pytest.mark.parametrize("rule, options", RULES)
def test_a_resumed_or_copied_optimizer_gives_the_same_bits(rule, options):
    original = rule(0.01, parameters=parameters(), **options)
    weights = train(original, range(3))
    twin, resumed = copy.deepcopy(original), rule(0.01, parameters=parameters(), **options)
    train(resumed, [9])
    for parameter, weight in zip(resumed._parameter_list, weights):
        parameter.set_value(weight)
    resumed.set_state_dict(original.state_dict())
    expected = train(original, range(3, 6))
    for other in (twin, resumed):
        assert all(map(np.array_equal, train(other, range(3, 6)), expected))


def test_state_that_does_not_fit_changes_nothing():
    optimizer = Adam(parameters=parameters())
    train(optimizer, [9])
    state = optimizer.state_dict()
    for bad, message in [
        ({"q_moment1_0": ol.ones([1])}, "lacks moment2 for q"),
        ({"p0_moment2_0": ol.ones([1])}, "mixes the shapes"),
        ({"p0_moment1_0": ol.ones([9]), "p0_moment2_0": ol.ones([9])}, "p0, of shape .9., belongs to no parameter"),
        ({"p0_moment1_1": ol.ones([3, 5])}, "twice"),
        ({"p0_velocity_0": ol.ones([3, 5])}, "same kind of optimizer"),
        ({"p0_beta1_pow_acc_0": ol.ones([1])}, "below 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            optimizer.set_state_dict(state | bad)
    assert all(ol.equal_all(value, state[key]) for key, value in optimizer.state_dict().items())


@pytest.mark.skipif("x86" not in platform.machine(), reason="denormals are slow on x86 only")
@pytest.mark.parametrize("rule", [Momentum, Adam])
def test_idle_moments_decay_to_zero_and_never_to_denormals(rule):
    parameter = leaf(np.ones(100))
    if not parameter.place.is_cpu_place():
        pytest.skip("denormals are slow on CPUs only")
    optimizer = rule(parameters=[parameter])
    parameter.grad = ol.full([100], 1e-20)
    for _ in range(600):
        optimizer.step()
        optimizer.clear_grad()
    assert not any(value.any() for key, value in optimizer.state_dict().items() if "pow" not in key)
    assert np.float32(1e-38) / np.float32(100) > 0  # The thread's own mode is back.


def test_frozen_parameters_do_not_move_and_have_no_state():
    layer = nn.Linear(2, 2)
    layer(ol.ones([1, 2])).sum().backward()
    layer.bias.stop_gradient = True
    optimizer = AdamW(parameters=layer.parameters())
    optimizer.step()
    assert layer.bias.tolist() == [0, 0] and all(layer.weight.name in key for key in optimizer.state_dict())


def test_param_attr_sets_rate_decay_and_clipping():
    attr = ol.ParamAttr(None, nn.initializer.Constant(2), 0.5, ol.regularizer.L2Decay(1.0), need_clip=False)
    own, plain = ol.create_parameter([1], "float32", attr=attr), leaf([2])
    ((own + plain) * 10).backward()
    SGD(0.1, [own, plain], weight_decay=2.0, grad_clip=nn.ClipGradByValue(1.0)).step()
    assert_close(ol.concat([own, plain]), [2 - 0.05 * (10 + 2), 2 - 0.1 * (1 + 4)])


def push(optimizer, *gradients):
    for parameter, gradient in zip(optimizer._all_parameters, gradients):
        parameter.grad = ol.full(parameter.shape, gradient, parameter.dtype)
    optimizer.step()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("rule", [SGD, Momentum, Adam, AdamW, Lamb, RMSProp, Adagrad, Adadelta])
def test_a_master_takes_the_steps_of_a_float32_parameter(rule, dtype, either_kernels):
    narrow, wide = ol.ones([5], dtype), ol.ones([5])
    narrow.stop_gradient = wide.stop_gradient = False
    optimizer = rule(1e-4, parameters=[narrow, wide])
    optimizer._multi_precision = True
    for _ in range(60):
        push(optimizer, 0.5, 0.5)
    state = optimizer.state_dict()
    (master,) = state["master_weights"].values()
    assert master.name == f"{narrow.name}_fp32_master_0" and master.tolist() == wide.tolist() != [1] * 5
    assert narrow.dtype == dtype and narrow.tolist() == wide.astype(dtype).tolist()
    assert all(key.startswith((master.name, wide.name, "master")) for key in state)


def test_a_master_follows_writes_to_its_parameter_and_keeps_its_digits_otherwise():
    parameter = leaf([1, 1], "float16")
    optimizer = SGD(2**-14, [parameter], multi_precision=True)
    push(optimizer, 1)
    parameter.set_value(np.float16([1, 3]))
    assert optimizer.state_dict()["master_weights"][parameter.name].tolist() == [1 - 2**-14, 3]
    push(optimizer, 1)
    state = optimizer.state_dict()

    fresh = leaf([7, 7], "float16")
    resumed = SGD(2**-14, [fresh], multi_precision=True)
    resumed.set_state_dict(state)
    fresh.set_value(parameter)  # The weights may load second.
    push(resumed, 1)
    assert resumed.state_dict()["master_weights"][fresh.name].tolist() == [1 - 3 * 2**-14, 3 - 2 * 2**-14]


@pytest.mark.parametrize("clip", [None, nn.ClipGradByGlobalNorm(9), nn.ClipGradByNorm(9), nn.ClipGradByValue(9)])
def test_a_16_bit_parameter_may_have_a_float32_gradient(clip):
    parameter = leaf([1], "float16")
    parameter._own_leaf().convert(parameter.place, ol.float32)
    parameter.grad = ol.to_tensor([2.0**-30])
    SGD(2.0**29, [parameter], grad_clip=clip, multi_precision=True).step()
    assert parameter.tolist() == [0.5]


@pytest.mark.parametrize("dtype", ["float64", "float16"])
def test_state_follows_a_parameter_into_another_dtype(dtype):
    moved, still = mlp(2, 2), mlp(2, 2)
    optimizers = [Adam(0.1, parameters=layer.parameters(), multi_precision=True) for layer in (moved, still)]
    for gradient in (1, -2):
        for optimizer in optimizers:
            push(optimizer, gradient, gradient)
        moved.to(dtype=dtype)
    assert_close(moved[0].weight.astype("float32"), still[0].weight, 2e-3)
    assert next(iter(optimizers[0].state_dict().values())).dtype == np.promote_types(dtype, "float32")


def test_betas_that_are_tensors_are_read_at_each_step():
    first, second, beta = leaf([1]), leaf([1]), ol.to_tensor([0.5])
    by_tensor, by_number = Adam(0.1, beta, parameters=[first]), Adam(0.1, 0.5, parameters=[second])
    for gradient in (1, -2, 3):
        push(by_tensor, gradient)
        push(by_number, gradient)
        beta.set_value(np.float32([0.25]))
        by_number._beta1 = 0.25
    assert first.tolist() == second.tolist()


def test_lazy_mode_leaves_the_unused_rows_of_a_sparse_table():
    table = leaf(np.ones((2, 2)))
    table._has_sparse_gradient = True
    optimizer = Adam(0.1, parameters=[table], lazy_mode=True)
    for rows in ([[1.0, 1], [0, 0]], [[0.0, 0], [1, 0]]):
        table.grad = ol.to_tensor(rows)
        optimizer.step()
    assert_close(table[0], [0.9, 0.9])
    assert table[1, 0] < 1


def test_minimize_restricts_even_a_step_of_ones_own():
    class Sign(Optimizer):
        def step(self):
            for group in self._param_groups:
                for parameter in group["params"]:
                    if not parameter.stop_gradient:
                        parameter.set_value(parameter - self.get_lr() * group["size"] * parameter.grad.sign())

    a, b, c = leaf([1]), leaf([1]), leaf([1])
    loss = (a + b + c).sum()
    loss.backward()
    _, pairs = Sign(0.25, [{"params": [a, b, c], "size": 2}]).minimize(loss, None, [a, b], {b.name})
    assert [a.item(), b.item(), c.item()] == [0.5, 1, 1] and len(pairs) == 1 and not c.stop_gradient


def test_a_group_key_that_nothing_reads_is_reported():
    with pytest.warns(UserWarning, match="does not read a group's 'momentum'"):
        SGD(0.1, [{"params": [leaf([1])], "momentum": 0.9}])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_global_norm_does_not_overflow_in_16_bits(dtype):
    gradient = ol.full([4], 512, dtype)
    ((_, clipped),) = nn.ClipGradByGlobalNorm(1.0)([(leaf([1]), gradient)])
    assert clipped.dtype == dtype and clipped.tolist() == [0.5] * 4


def test_a_schedule_that_does_not_fit_changes_nothing():
    schedule = lr.LinearWarmup(lr.StepDecay(1.0, 1), 2, 0.0, 1.0)
    optimizer = Momentum(schedule, parameters=[leaf([1])])
    push(optimizer, 1)
    before = str(optimizer.state_dict()["LR_Scheduler"])
    with pytest.raises(RuntimeError, match="last_lr"):
        optimizer.set_state_dict({"LR_Scheduler": {"last_epoch": 9, "last_lr": 9, "LinearWarmup_LR": {}}})
    assert str(schedule.state_dict()) == before and len(optimizer.state_dict()) == 2


def test_one_cycle_may_peak_at_once():
    assert lr.OneCycleLR(1.0, 10, phase_pct=0.1)() == 1


@pytest.mark.parametrize(
    "fault, message",
    [
        (lambda p: SGD(0.1), "parameters=model.parameters"),
        (lambda p: SGD(0.1, []), "empty"),
        (lambda p: SGD([p]), "learning rate comes first"),
        (lambda p: SGD(-1, [p]), "0 or more"),
        (lambda p: SGD(0.1, [p * 2]), "result of an op"),
        (lambda p: SGD(0.1, [{"params": [p]}, {"params": [p]}]), "two groups"),
        (lambda p: SGD(0.1, [{"params": [p], "lr": 1}]), "learning_rate"),
        (lambda p: Adam(beta1=1, parameters=[p]), "below 1"),
        (lambda p: Adam(0.1, [p]), "by keyword"),
        (lambda p: SGD(0.1, {p}), "set's order"),
        (lambda p: SGD(0.1, [{"params": [p]}, p]), "Do not mix"),
        (lambda p: RMSProp(0.1, rho=-1, parameters=[p]), "rho must be 0 or more"),
        (lambda p: Lamb(parameters=[p], exclude_from_weight_decay_fn=["bias"]), "is a function"),
        (lambda p: SGD(0.1, [p]).set_lr_scheduler(0.1), "takes an LRScheduler"),
        (lambda p: SGD(0.1, [p]).set_state_dict("run.pdopt"), "load"),
        (lambda p: SGD(0.1, [p]).minimize(ol.ones([]), parameters=[leaf([1])]), "not built with"),
        (lambda p: SGD(0.1, [p]).minimize(ol.ones([]), object()), "static mode"),
        (lambda p: (p.sum().backward(), Optimizer(0.1, [p]).step()), "Override step"),
        (lambda p: lr.StepDecay(0.1, 0), "step_size must be positive"),
        (lambda p: lr.ExponentialDecay(0.1, 1.5), "at most 1"),
        (lambda p: lr.MultiStepDecay(0.1, [3, 2]), "must rise"),
        (lambda p: lr.PiecewiseDecay([1, 2], [0.1, 0.2]), "one more value"),
        (lambda p: lr.LinearWarmup(0.1, 5, 0.2, 0.1), "start_lr"),
        (lambda p: lr.OneCycleLR(0.1, 5).step(6), "planned for 5 steps"),
        (lambda p: lr.OneCycleLR(0.1, 5, phase_pct=0.5, three_phase=True), "below 0.5"),
        (lambda p: lr.ReduceOnPlateau(0.1, "least"), "'min' or 'max'"),
        (lambda p: lr.ReduceOnPlateau(0.1).step(ol.ones([2])), "one number"),
        (lambda p: AdamW(parameters=[p], grad_clip=1.0), "ClipGradByGlobalNorm"),
    ],
)
def test_bad_arguments(fault, message):
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        fault(leaf([1]))
