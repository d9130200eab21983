"""Every registered op, tested from the samples that it declares."""

import itertools

import numpy as np
import pytest

import oarlock as ol
import oarlock.distributed  # Ops register on import.
import oarlock.metric
from oarlock.core.op import REGISTRY, Effect, Plans, depends_on_values
from oarlock.distributed.fleet.utils import recompute
from oarlock.static._primitives import _LOWERINGS, prim
from oarlock.testing._differences import central_differences

from .support import assert_close, default_place, normal, recording, reference_kernels

CASES = [
    pytest.param(op, sample, id=f"{name}-{number}")
    for name, op in REGISTRY.items()
    for number, sample in enumerate(op.samples)
]
DIFFERENTIABLE = [
    case for case in CASES if case.values[0].rules and any(d.kind == "float" for d in case.values[1].inputs)
]
WITH_BACKWARD_KERNELS = [
    case
    for case in DIFFERENTIABLE
    if case.values[0].backward_kernel or any(rule.kernel for rule in case.values[0].rules)
]
RECORDABLE = [case for case in CASES if case.values[0].infer is not depends_on_values]


def draw(sample, dtype):
    generator = np.random.default_rng(1)
    return [recipe.make(generator, dtype) for recipe in sample.inputs]


def as_inputs(arrays):
    return [ol.to_tensor(array, stop_gradient=False) for array in arrays]


def call(op, sample, tensors, compiled=None):
    ol.seed(3)
    result = op(*tensors, **sample.attrs) if compiled is None else compiled(*tensors)
    return result if isinstance(result, list) else [result]


def blend(tensors):
    """One number that depends on every element."""
    terms = [(t * ol.to_tensor(normal(*t.shape, seed=k), t.dtype, t.place)).sum() for k, t in enumerate(tensors)]
    return ol.add_n(terms)


def gradients(total, tensors, **options):
    wanted = [tensor for tensor in tensors if not tensor.stop_gradient]
    found = ol.grad(total, wanted, allow_unused=True, **options)
    return [ol.zeros_like(tensor) if each is None else each for tensor, each in zip(wanted, found)]


def values_and_gradients(op, sample, tensors, compiled=None):
    outputs = call(op, sample, tensors, compiled)
    return [*outputs, *(gradients(blend(outputs), tensors) if op.rules and not outputs[0].stop_gradient else ())]


def check_by_differences(function, arrays):
    tensors = as_inputs(arrays)
    floating = [array for array in arrays if array.dtype.kind == "f"]
    for array, gradient in zip(floating, gradients(function(tensors), tensors), strict=True):
        assert_close(gradient, central_differences(lambda: function(as_inputs(arrays)).item(), array, 1e-6))


def check_first_order(op, sample):
    check_by_differences(lambda tensors: blend(call(op, sample, tensors)), draw(sample, "float64"))


def test_every_op_has_samples():
    assert len(REGISTRY) > 60 and all(op.samples for op in REGISTRY.values())


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
@pytest.mark.parametrize("op, sample", RECORDABLE)
def test_shape_rule_predicts_the_result(op, sample, dtype, either_kernels):
    tensors = as_inputs(draw(sample, dtype))
    predicted = op.result_specs([tensor._spec() for tensor in tensors], sample.attrs)
    outputs = call(op, sample, tensors)
    assert [output._spec() for output in outputs] == (predicted if isinstance(predicted, list) else [predicted])
    assert all(type(output._data) is type(ol.ones([])._data) for output in outputs)


@pytest.mark.parametrize("op, sample", CASES)
def test_only_declared_views_share_memory_and_inputs_stay_unchanged(op, sample):
    tensors = as_inputs(draw(sample, "float32"))
    for output in call(op, sample, tensors):
        for tensor in tensors:
            overlaps = output.place._namespace.may_share_memory(output._data, tensor._data)
            assert not overlaps or output._version is tensor._version is not None
    for tensor, original in zip(tensors, draw(sample, "float32")):
        assert np.array_equal(tensor.numpy(), original)


@pytest.mark.parametrize("op, sample", DIFFERENTIABLE)
def test_gradient_matches_finite_differences(op, sample, either_kernels):
    check_first_order(op, sample)


@pytest.mark.parametrize("op, sample", DIFFERENTIABLE)
def test_second_gradient_matches_finite_differences(op, sample):
    def slope(tensors):
        total = blend([output * output for output in call(op, sample, tensors)])
        return blend(gradients(total, tensors, create_graph=True))

    check_by_differences(slope, draw(sample, "float64"))


def test_a_wrong_rule_is_caught(monkeypatch):
    op = REGISTRY["tanh"]
    monkeypatch.setattr(op, "rules", [op.rules[0]._replace(function=lambda dy, out: dy * (1 - out))])
    monkeypatch.setattr(op, "_plans", Plans(op))
    with pytest.raises(AssertionError):
        check_first_order(op, op.samples[0])


@pytest.mark.parametrize("strided", [False, True])
@pytest.mark.parametrize("op, sample", CASES)
def test_kernels_and_strides_give_the_reference_result(op, sample, strided):
    arrays = draw(sample, "float32")
    tensors = as_inputs(arrays)
    for tensor in tensors if strided else ():
        tensor._data = ol.stack([tensor, tensor], -1)._data[..., 0]
    with reference_kernels(), default_place("cpu"):
        expected = values_and_gradients(op, sample, as_inputs(arrays))
    # Whatever an op or its rules make for themselves must follow the inputs, not the default place.
    with default_place("cpu" if tensors else ol.get_device()):
        results = values_and_gradients(op, sample, tensors)
    for actual, wanted in zip(results, expected, strict=True):
        assert_close(actual, wanted)


def gradients_left_by_backward(op, sample, wanted, call=call):
    """Each is offered memory that holds NaN, as a leaf's memory holds the last step's gradient."""
    tensors = [ol.to_tensor(array) for array in draw(sample, "float32")]
    for tensor in (tensors[position] for position in wanted):
        tensor.stop_gradient = False
        tensor.grad = ol.full_like(tensor, np.nan)
        tensor.clear_grad()
    blend(call(op, sample, tensors)).backward()
    return [tensors[position].grad for position in wanted]


@pytest.mark.parametrize("op, sample", WITH_BACKWARD_KERNELS)
def test_backward_kernels_match_the_rules_whichever_gradients_are_wanted(op, sample):
    floating = [position for position, recipe in enumerate(sample.inputs) if recipe.kind == "float"]
    with reference_kernels():
        expected = dict(zip(floating, gradients_left_by_backward(op, sample, floating)))
    counts = {1, len(floating) - 1, len(floating)} - {0}
    for wanted in (choice for count in counts for choice in itertools.combinations(floating, count)):
        for position, actual in zip(wanted, gradients_left_by_backward(op, sample, wanted)):
            assert_close(actual, expected[position])


@pytest.mark.parametrize("op, sample", WITH_BACKWARD_KERNELS)
def test_recompute_gives_backward_kernels_what_forward_left(op, sample):
    def recomputed(op, sample, tensors):
        return recompute(call, op, sample, tensors)

    floating = [position for position, recipe in enumerate(sample.inputs) if recipe.kind == "float"]
    expected = gradients_left_by_backward(op, sample, floating)
    for actual, wanted in zip(gradients_left_by_backward(op, sample, floating, recomputed), expected):
        assert np.array_equal(actual.numpy(), wanted.numpy())


@pytest.mark.parametrize("op, sample", RECORDABLE)
def test_a_recorded_program_gives_the_eager_values_and_gradients(op, sample):
    arrays = draw(sample, "float32")
    with recording() as program:
        inputs = [ol.static.data(str(k), array.shape, array.dtype) for k, array in enumerate(arrays)]
        for tensor in inputs:
            tensor.stop_gradient = False
        fetch = values_and_gradients(op, sample, inputs)
    assert program.global_block().ops[len(arrays)]._calls[0].op is op
    ol.seed(3)
    results = ol.static.Executor().run(program, {str(k): array for k, array in enumerate(arrays)}, fetch)
    for actual, wanted in zip(results, values_and_gradients(op, sample, as_inputs(arrays)), strict=True):
        assert_close(actual, wanted)


def check_compiled(op, sample):
    arrays, compiled = draw(sample, "float32"), ol.jit.to_static(lambda *tensors: op(*tensors, **sample.attrs))
    results = values_and_gradients(op, sample, as_inputs(arrays), compiled)
    for actual, wanted in zip(results, values_and_gradients(op, sample, as_inputs(arrays)), strict=True):
        assert_close(actual, wanted)
    return [each.name() for each in compiled.main_program.global_block().ops]


@pytest.mark.parametrize("op, sample", RECORDABLE)
def test_a_compiled_op_gives_the_eager_values_and_gradients(op, sample):
    assert len(check_compiled(op, sample)) > len(sample.inputs) + 1


@pytest.mark.parametrize("op, sample", [case for case in CASES if case.values[0].name in _LOWERINGS])
def test_primitives_give_a_composite_ops_values_and_gradients(op, sample, monkeypatch):
    monkeypatch.setattr(prim, "enabled", True)
    assert f"pd_op.{op.name}" not in check_compiled(op, sample) or sample.attrs["how"].drop


@pytest.mark.parametrize("op, sample", CASES)
def test_only_ops_that_declare_it_draw_random_numbers(op, sample):
    tensors = as_inputs(draw(sample, "float32"))
    results = {str(op(*tensors, **sample.attrs)) for _ in range(5)}
    assert (len(results) > 1) == (Effect.RANDOM in op.effects)
