"""The small members of Tensor that have no function of their own, many of which Paddle has from PyTorch."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, SupportsIndex

from ..core.dtypes import DTypeLike, as_dtype
from ..core.lengths import Length
from ..core.mode import mode
from ..core.place import Place
from ..core.tensor import Tensor, require_tensor
from . import activations
from .casting import Number, astype
from .creation import full
from .indexing import getitem
from .joining import unbind
from .keywords import keywords
from .specs import separate_lengths


class Size(list[int]):
    """A tensor's shape: a list that also compares and joins with tuples."""

    __slots__ = ()

    def numel(self) -> int:
        """The product of the lengths."""
        return math.prod(self)

    def __getitem__(self, at: Any) -> Any:
        return Size(list.__getitem__(self, at)) if type(at) is slice else list.__getitem__(self, at)

    def __eq__(self, other: object) -> bool:
        return list.__eq__(self, list(other) if isinstance(other, tuple) else other)

    def __ne__(self, other: object) -> bool:
        return list.__ne__(self, list(other) if isinstance(other, tuple) else other)

    def __add__(self, other: Iterable[int]) -> Size:  # type: ignore[override]
        return Size([*self, *other]) if isinstance(other, list | tuple) else NotImplemented

    def __radd__(self, other: Iterable[int]) -> Size:
        return Size([*other, *self]) if isinstance(other, list | tuple) else NotImplemented

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)  # Files must load without this class.


class Count(int):
    """A tensor's number of elements. Called, it gives the shape, or the length of one axis."""

    shape: tuple[int, ...]

    def __call__(self, dim: SupportsIndex | None = None) -> Any:
        return Size(self.shape) if dim is None else self.shape[operator.index(dim)]

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


class _OpenCount(Length):
    """The same, for a tensor with open axes."""

    shape: tuple[int, ...]
    __call__ = Count.__call__


def size(x: Tensor) -> Any:
    """The number of elements."""
    total = x._data.size
    count = Count(total) if type(total) is int else _OpenCount(total.terms)
    count.shape = x._data.shape
    return count


def element_size(x: Tensor) -> int:
    """The bytes in one element."""
    return x.dtype.itemsize


def is_same(x: Tensor, other: Tensor) -> bool:
    """Whether both stand for one value, which is how scripts find one among a Program's."""
    return x._data is other._data


def rows(x: Tensor) -> Iterator[Tensor]:
    count = len(x)
    if x._stop_gradient or not mode.grad_enabled:
        return (getitem(x, row) for row in range(count))
    return iter(unbind(x))  # One node for all rows: each would otherwise send back a gradient the size of `x`.


def converter(dtype: str) -> Callable[[Tensor], Tensor]:
    def convert(x: Tensor) -> Tensor:
        return astype(x, dtype)

    convert.__doc__ = f"`astype({dtype!r})`."
    return convert


def type_as(x: Tensor, other: Tensor) -> Tensor:
    """In the dtype of `other`."""
    return astype(x, require_tensor(other, "type_as").dtype)


def new_full(
    x: Tensor,
    size: Any,
    fill_value: Number | Tensor,
    *,
    dtype: DTypeLike | None = None,
    device: Place | str | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """As `full`, by default in this tensor's dtype and on its place."""
    kind, place = as_dtype(dtype, x.dtype), x.place if device is None else device
    return full(size, fill_value, kind, device=place, requires_grad=requires_grad, pin_memory=pin_memory)


def new_filled_with(value: int) -> Callable[..., Tensor]:
    def new(x: Tensor, size: Any, **options: Any) -> Tensor:
        return new_full(x, size, value, **options)

    new.__doc__ = f"`new_full` with the value {value}."
    return separate_lengths(new)


@keywords(out=True)
def softmax(input: Tensor, dim: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """Unlike `nn.functional.softmax`, by default over axis 0 of a tensor with 0, 1 or 3 axes, and else over axis 1."""
    implied = 0 if require_tensor(input, "softmax").ndim in (0, 1, 3) else 1
    return activations.softmax(input, implied if dim is None else dim, dtype)


def detach_(x: Tensor) -> Tensor:
    """Drop this tensor's history, and make it a constant."""
    x._edge, x._stop_gradient = None, True
    x._shared_version().views.pop(id(x), None)
    return x


def requires_grad_(x: Tensor, requires_grad: bool = True) -> Tensor:
    """Set `requires_grad`, and return this tensor."""
    x.requires_grad = requires_grad
    return x
