"""The larger or smaller of two operands, and limits. `arithmetic` publishes them."""

from __future__ import annotations

import numpy as np

from ..core.dtypes import is_floating
from ..core.op import Kind, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, floats
from ..core.tensor import Tensor, require_tensor
from .casting import Number, Operand, as_floating, astype, binary, clone, named, promote, widened_for
from .creation import as_scalar
from .keywords import keywords
from .logic import equal, isnan, where
from .shapes import with_shape
from .specs import broadcast, like_input

_on_any = op(
    infer=broadcast,
    kind=Kind.ELEMENTWISE,
    samples=[Sample(floats(2, 1, 3), floats(4, 1)), Sample(floats(), floats(0, 2))],
)


def _winner_takes(dy: Tensor, ahead: Tensor, behind: Tensor) -> Tensor:
    """`dy` where the first is larger, and half of it at a tie."""
    return where(ahead > behind, dy, where(equal(ahead, behind), dy * 0.5, 0))


@_on_any
def _maximum(xp: Namespace, x: Array, y: Array) -> Array:
    """The larger of each pair. NaN wins."""
    return xp.maximum(x, y)


@_on_any
def _minimum(xp: Namespace, x: Array, y: Array) -> Array:
    """The smaller of each pair. NaN wins."""
    return xp.minimum(x, y)


@_maximum.gradient("x")
@_minimum.gradient("y")
def _(dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return _winner_takes(dy, x, y)


@_maximum.gradient("y")
@_minimum.gradient("x")
def _(dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return _winner_takes(dy, y, x)


maximum, minimum = binary(_maximum), binary(_minimum)


@keywords(input="x", other="y", out=True)
def fmax(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """The larger of each pair. NaN loses, and `x` wins a tie."""
    x, y = promote(x, y, "fmax")
    return where((x >= y) | isnan(y), x, y, name)


@keywords(input="x", other="y", out=True)
def fmin(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """The smaller of each pair. NaN loses, and `x` wins a tie."""
    x, y = promote(x, y, "fmin")
    return where((x <= y) | isnan(y), x, y, name)


@op(
    infer=like_input,
    kind=Kind.ELEMENTWISE,
    samples=[Sample(floats(2, 3), low=low, high=high) for low, high in ((-1, 0.5), (None, 1), (0, None))],
)
def _clip(xp: Namespace, x: Array, *, low: Number | None, high: Number | None) -> Array:
    return xp.clip(x, low, high)


@_clip.gradient("x")
def _(dy: Tensor, x: Tensor, low: Number | None, high: Number | None) -> Tensor:
    return where(equal(x, _clip(x.detach(), low=low, high=high)), dy, 0)


def _as_bound(bound: Tensor, x: Tensor) -> Tensor:
    return astype(with_shape(bound.detach(), ()) if bound.size == 1 else bound.detach(), x.dtype)


@keywords(input="x", out=True)
def clip(
    x: Tensor, min: Number | Tensor | None = None, max: Number | Tensor | None = None, name: str | None = None
) -> Tensor:
    """Limit `x` to a range. A value on a bound keeps its gradient, and as in Paddle the bounds get none."""
    require_tensor(x, "clip")
    low, high = (None if bound is None or isinstance(bound, Tensor) else as_scalar(bound) for bound in (min, max))
    if low is not None and high is not None and low > high:
        raise ValueError(f"clip needs min <= max, but got {min} and {max}.")
    for number, bound in ((low, min), (high, max)):
        if number is not None:
            x = widened_for(x, number)
        elif isinstance(bound, Tensor) and is_floating(bound.dtype):
            x = as_floating(x)
    if x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype)
        low = None if low is None or low <= limits.min else low
        high = None if high is None or high >= limits.max else high
    result = clone(x) if low is None and high is None else _clip(x, low=low, high=high)
    if isinstance(min, Tensor):
        result = where(result < _as_bound(min, x), _as_bound(min, x), result)
    if isinstance(max, Tensor):
        result = where(result > _as_bound(max, x), _as_bound(max, x), result)
    return named(result, name)


clamp = clip
