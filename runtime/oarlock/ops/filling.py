"""Overwrite a tensor with a constant, with random values or with another's."""

from __future__ import annotations

import operator

import numpy as np

from ..core.dtypes import DType, float32, float64, is_floating
from ..core.tensor import Tensor, require_tensor
from .casting import Number, named
from .creation import as_scalar
from .in_place import assign, in_place, setitem
from .indexing import as_values_for
from .keywords import keywords
from .logic import where
from .random import bernoulli, randn, uniform
from .shapes import stretched

__all__ = ["bernoulli_", "normal_", "where_"]


def fill_(x: Tensor, value: Number | Tensor) -> Tensor:
    """Set every element to `value`."""
    setitem(x, ..., as_scalar(value))
    return x


def zero_(x: Tensor) -> Tensor:
    """Set every element to 0."""
    return fill_(x, 0)


def fill_diagonal_(x: Tensor, value: Number, offset: int = 0, wrap: bool = False, name: str | None = None) -> Tensor:
    """Set a diagonal of a matrix or of a cube. With `wrap`, that of a tall matrix starts again after a gap."""
    shape = require_tensor(x, "fill_diagonal_").shape
    if len(shape) < 2 or (len(shape) > 2 and len(set(shape)) > 1):
        raise ValueError(f"fill_diagonal_ needs a matrix, or axes of one length, not {x._spec()}.")
    period, offset = shape[-1] + 1, operator.index(offset)
    rows = np.arange(shape[0] if wrap else min(shape[0], shape[-1]))
    columns = rows % period + offset
    kept = (rows % period < shape[-1]) & (columns >= 0) & (columns < shape[-1])
    setitem(x, (*[rows[kept]] * (len(shape) - 1), columns[kept]), as_scalar(value))
    return named(x, name)


def _require_floats(x: Tensor, caller: str) -> None:
    if not is_floating(require_tensor(x, caller).dtype):
        raise TypeError(f"{caller} draws floats, which {x._spec()} cannot hold. Cast it, or use randint.")


@keywords(**{"from": "min", "to": "max"})  # type: ignore[arg-type]
def uniform_(x: Tensor, min: float = 0, max: float = 1.0, seed: int = 0, name: str | None = None) -> Tensor:
    """Fill with values spread evenly from `min` up to `max`, as `uniform` draws them."""
    _require_floats(x, "uniform_")
    setitem(x, ..., uniform(x.shape, x.dtype, min, max, seed))
    return named(x, name)


def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> Tensor:
    """Fill with values from a normal distribution."""
    _require_floats(x, "normal_")
    setitem(x, ..., randn(x.shape, _drawn_as(x)) * as_scalar(std) + as_scalar(mean))
    return named(x, name)


@keywords(lambd="lam")
def exponential_(x: Tensor, lam: float = 1.0, name: str | None = None) -> Tensor:
    """Fill with values from the exponential distribution of rate `lam`."""
    _require_floats(x, "exponential_")
    if not lam > 0:
        raise ValueError(f"exponential_ needs a rate above 0, not {lam}.")
    setitem(x, ..., (-uniform(x.shape, _drawn_as(x), 0, 1)).log1p() / -lam)
    return named(x, name)


def bernoulli_(x: Tensor, p: float | Tensor = 0.5, name: str | None = None) -> Tensor:
    """Set each element to 1 with the probability `p`, and else to 0."""
    chances = as_values_for(require_tensor(x, "bernoulli_").astype(_drawn_as(x)), p)
    setitem(x, ..., bernoulli(stretched(chances.detach(), x._data.shape)))
    return named(x, name)


def _drawn_as(x: Tensor) -> DType:
    return float64 if x.dtype == float64 else float32


def copy_(x: Tensor, src: Tensor, blocking: bool = True, *, non_blocking: bool = False) -> Tensor:
    """Take the values of `src` as constants. They are cast and broadcast, or else `x` takes their shape too.

    It works on a parameter too. The copy is in order with all other work whatever `blocking` says.
    """
    values = as_values_for(x, require_tensor(src, "copy_").detach())
    fits = values.ndim <= x.ndim and all(n in (1, m) for n, m in zip(values.shape[::-1], x.shape[::-1], strict=False))
    return assign(stretched(values, x._data.shape) if fits else values, x)


def _where(x: Tensor, condition: Tensor, y: Tensor) -> Tensor:
    return where(condition, x, y)


def where_(condition: Tensor, x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """As `where`, into `x`."""
    return named(in_place(_where)(x, condition, y), name)
