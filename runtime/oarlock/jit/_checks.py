"""What a graph from a file must pass, for each set of shapes, before a native kernel or a generated loop sees it.

Kernels rely on the public functions to have checked their arguments, so the same is checked here. Then the references,
which cannot leave their arrays, run the graph once, to show that each result has the shape and dtype that it claims.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..core import random
from ..core.dtypes import bool_, int64, is_floating, uint8
from ..core.graph import Shape, Spec
from ..core.ir import Call, Graph, Value
from ..core.mode import changed_mode
from ..core.op import Kind
from ..core.place import Array
from ..ops.attention_weights import Attending
from ..ops.recurrence import Recurring
from ..ops.spatial._convolving import Geometry
from ..ops.spatial._standardizing import Groups
from ..ops.spatial._taps import Taps
from ._attributes import require

_GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}
_CHECKS: dict[str, Callable[..., bool]] = {}


def _checks(*names: str) -> Callable[[Callable[..., bool]], Callable[..., bool]]:
    def declare(check: Callable[..., bool]) -> Callable[..., bool]:
        _CHECKS.update(dict.fromkeys(names, check))
        return check

    return declare


def _are_floats(*values: Value) -> bool:
    """Of one width, once dispatch has widened those of 16 bits."""
    return all(is_floating(x.dtype) for x in values) and len({max(x.itemsize, 4) for x in values}) == 1


def _are_axes(axes: Shape, ndim: int) -> bool:
    return list(axes) == sorted(set(axes)) and all(0 <= axis < ndim for axis in axes)


@_checks("sum", "mean", "prod", "max", "min", "all", "p_norm")
def _(x: Value, *, axes: Shape, **_: Any) -> bool:
    return _are_axes(axes, x.ndim)


@_checks("softmax", "log_softmax")
def _(x: Value, *, axis: int) -> bool:
    return _are_floats(x) and 0 <= axis < x.ndim


@_checks("matmul")
def _(x: Value, y: Value, **_: Any) -> bool:
    return x.ndim >= 2 and y.ndim >= 2 and (x.dtype == y.dtype or _are_floats(x, y))


@_checks("linear")
def _(x: Value, weight: Value, *bias: Value) -> bool:
    fits = weight.ndim == 2 and x.shape[-1:] == weight.shape[:1] and all(b.shape == weight.shape[1:] for b in bias)
    return fits and (_are_floats(x, weight, *bias) or len({each.dtype for each in (x, weight, *bias)}) == 1)


@_checks("keep_mask", "set_draws_aside")
def _(*, count: int, drop: float = 0, **_: Any) -> bool:
    return count >= 0 and 0 <= drop <= 1


@_checks("dropout")
def _(x: Value, bits: Value, *, shape: Shape, **_: Any) -> bool:
    fits = len(shape) == x.ndim and all(n in (1, m) for n, m in zip(shape, x.shape, strict=True))
    return fits and _are_floats(x) and bits.spec == Spec((-(-math.prod(shape) // 8),), uint8)


@_checks("embedding")
def _(weight: Value, ids: Value, *, padding: int | None, **_: Any) -> bool:
    return weight.ndim == 2 and ids.dtype.kind in "iu" and (padding is None or 0 <= padding < weight.shape[0])


@_checks("softmax_cross_entropy")
def _(logits: Value, label: Value, *, reduction: str, **_: Any) -> bool:
    fits = logits.ndim == 2 and label.shape == logits.shape[:1] and label.dtype.kind in "iu"
    return fits and _are_floats(logits) and reduction in ("none", "sum", "mean")


def _convolves(inputs: Shape, weight: Value, geometry: Geometry, outputs: Shape | None = None) -> bool:
    *lists, before, groups = geometry
    axes = weight.ndim - 2
    if not (1 <= axes <= 3 and all(len(each) == axes for each in (*lists, before)) and groups >= 1):
        return False
    steps = (*geometry.size, *geometry.stride, *geometry.dilation)
    is_bounded = min(steps) >= 1 and min(*geometry.inputs, *geometry.outputs) >= 0
    is_bounded = is_bounded and all(abs(number) < 2**20 for number in (*steps, *before))
    fits = inputs == (weight.shape[1] * groups, *geometry.inputs) and weight.shape[2:] == geometry.size
    fits = fits and outputs in (None, (weight.shape[0], *geometry.outputs))
    return is_bounded and fits and weight.shape[0] % groups == 0


@_checks("convolution")
def _(x: Value, weight: Value, *bias: Value, geometry: Geometry) -> bool:
    fits = _convolves(x.shape[1:], weight, geometry) and all(each.shape == weight.shape[:1] for each in bias)
    return fits and _are_floats(x, weight, *bias)


@_checks("convolution_input_gradient")
def _(pull: Value, weight: Value, *, geometry: Geometry) -> bool:
    inputs = (weight.shape[1] * geometry.groups, *geometry.inputs)
    return _convolves(inputs, weight, geometry, pull.shape[1:]) and _are_floats(pull, weight)


@_checks("weighted_taps", "largest_tap", "largest_tap_positions")
def _(x: Value, *, taps: Sequence[Taps]) -> bool:
    return 0 < len(taps) <= x.ndim and x.shape[-len(taps) :] == tuple(each.length for each in taps)


@_checks("standardize", "rescale", "running_moments")
def _(x: Value, *vectors: Value, groups: Groups, **_: Any) -> bool:
    # The forms that layer, batch, instance and group normalisation have, with the channels first and last.
    forms: dict[int, list[tuple[Shape, Shape]]] = {
        2: [((1,), (1,))],
        3: [((0, 2), (1,)), ((0, 1), (2,)), ((2,), (1,)), ((1,), (2,))],
        4: [((2, 3), (1, 2)), ((1, 3), (2, 3))],
    }
    view = groups.view
    fits = (groups.axes, groups.weight_axes) in forms.get(len(view), ()) and math.prod(view) == x.size
    fits = fits and min(view) >= 0 and (groups.centred or len(view) == 2)
    return fits and _are_floats(x, *vectors) and all(each.shape == (groups.weight_count,) for each in vectors)


@_checks("attention")
def _(query: Value, key: Value, value: Value, *rest: Value, how: Attending) -> bool:
    if how.drop and not (0 < how.drop <= 1 and rest and rest[-1].spec == Spec((6,), int64)):
        return False
    biases = rest[:-1] if how.drop else rest
    if len(biases) > 1 or any(x.ndim != 4 for x in (query, key, value, *biases)):
        return False
    fits = key.shape[1:3] == value.shape[1:3] and query.shape[3] == key.shape[3]
    return fits and _are_floats(query, key, value, *biases) and query.shape[1] % max(key.shape[1], 1) == 0


@_checks("recurrence")
def _(x: Value, *rest: Value, how: Recurring) -> bool:
    size, batch = rest[1].shape[1], x.shape[1 if how.time_major else 0]
    rows = _GATES[how.kind] * size
    shapes = [(rows, x.shape[2]), (rows, size), (rows,), (rows,), *[(batch, size)] * how.states]
    given, valid = rest[: len(shapes)], [each.spec for each in rest[len(shapes) :]]
    fits = x.ndim == 3 and [each.shape for each in given] == shapes and _are_floats(x, *given)
    return fits and valid in ([], [Spec((*x.shape[:2], 1), bool_)])


# Their kernels are written in NumPy, or take nothing that the references would not refuse.
_PLAIN_KERNELS = ("fold", "order", "scatter_into_zeros", "stack")


def _check(call: Call) -> None:
    op = call.op
    if op.name in _CHECKS:
        fits = _CHECKS[op.name](*call.inputs, **call.attrs)
    elif op.kind is Kind.ELEMENTWISE:
        operands = call.inputs[1:] if op.name == "where" else call.inputs
        fits = len({x.dtype for x in operands}) <= 1 or _are_floats(*operands)
    else:
        fits = op.name in _PLAIN_KERNELS or not (op.kernel or op.backward_kernel)
    require(fits, f"{op.name} cannot take {', '.join(str(x.spec) for x in call.inputs)} with {dict(call.attrs)}")


def verify(graph: Graph, inputs: Sequence[Array]) -> None:
    for call in graph.calls:
        try:
            _check(call)
        except (TypeError, LookupError, AttributeError):
            raise ValueError(f"{call.op.name} has inputs or attributes that it cannot take") from None
    arrays = dict(zip(graph.inputs, inputs, strict=True)) | dict(graph.constants)
    last_reads = {value: call for call in graph.calls for value in call.inputs}
    with random.drawing_from(random.bookmark()), changed_mode(autocast=None):
        for call in graph.calls:
            result = call.op._run_anywhere(None, [arrays[value] for value in call.inputs], dict(call.attrs))
            parts = result if isinstance(result, list) else [result]
            specs = [Spec(part.shape, part.dtype) for part in parts]
            require(specs == [value.spec for value in call.outputs], f"{call.op.name} does not give what it claims")
            arrays.update(zip(call.outputs, parts, strict=True))
            for value in call.inputs:
                if last_reads[value] is call:
                    arrays.pop(value, None)
