"""Changing a tensor in place: compute the new value as usual, copy it in, and take over its history."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..core.dtypes import is_floating
from ..core.mode import mode
from ..core.tensor import Tensor, as_array, require_tensor, wrap
from .casting import Number, astype, clone
from .creation import to_tensor
from .indexing import with_item, write_item

__all__ = ["assign"]


def _is_tracked(*values: object) -> bool:
    return mode.grad_enabled and any(isinstance(value, Tensor) and not value._stop_gradient for value in values)


def _snapshot(value: object, changing: Tensor) -> object:
    """`value`, or a copy if it shares memory with the tensor that is about to change."""
    version = changing._shared_version()
    return clone(value) if isinstance(value, Tensor) and value._version is version else value


def _rewrite(x: Tensor, function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    if mode.recorder is not None:
        raise NotImplementedError("A change in place cannot be recorded. Compute a new tensor instead.")
    tracked = _is_tracked(x, *args, *kwargs.values())
    if _is_tracked(x) and x.is_leaf:
        raise RuntimeError(
            f"{x.name} is a leaf that wants a gradient, so it cannot change in place while gradients are "
            "recorded. Do it under no_grad(), or with set_value()."
        )
    old = clone(x) if tracked else x  # The gradient may need the values that are about to be overwritten.
    result = function(old, *(_snapshot(arg, x) if tracked else arg for arg in args), **kwargs)
    if result.shape != x.shape or is_floating(result.dtype) != is_floating(x.dtype):
        raise ValueError(f"The result, {result._spec()}, does not fit in place into {x._spec()}. Use a new tensor.")
    result = astype(result, x.dtype)
    x._data[...] = result._data
    version = x._shared_version()
    version.bump()
    if not result._stop_gradient:
        x._edge, x._stop_gradient = result._source(), False
        # Every other view of this memory has an older node than this one, and is outdated from now on.
        version.history_changed_at = result._source()[0].made_at
    return x


def in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The `name_` method for a function whose result has the shape of its first argument."""

    @functools.wraps(function)
    def method(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return _rewrite(x, function, *args, **kwargs)

    return method


def setitem(x: Tensor, index: object, value: object) -> None:
    new = astype(value, x.dtype) if isinstance(value, Tensor) else wrap(as_array(value, x.dtype, x.place))
    if _is_tracked(x, new) or mode.recorder is not None:
        _rewrite(x, with_item, index, new)
    else:
        write_item(x, index, new)
        x._shared_version().bump()


def fill_(x: Tensor, value: Number) -> Tensor:
    """Set every element to `value`."""
    setitem(x, ..., value)
    return x


def zero_(x: Tensor) -> Tensor:
    return fill_(x, 0)


def assign(x: object, output: Tensor | None = None) -> Tensor:
    """A copy of a tensor or of data, written into `output` if that is given."""
    source = x if isinstance(x, Tensor) else to_tensor(x)
    if output is None:
        return clone(source)
    if require_tensor(output, "assign").shape != source.shape:
        raise ValueError(f"assign cannot write {source._spec()} into {output._spec()}. The shapes must be equal.")
    if _is_tracked(output) and output.is_leaf:
        output.set_value(astype(source, output.dtype))
    else:
        setitem(output, ..., source)
    return output
