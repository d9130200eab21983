"""Random tensors. They are drawn on the host, so that a seed means the same on every place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.dtypes import DType, DTypeLike, as_dtype, float32, float64, int64, is_floating
from ..core.graph import Shape, Spec
from ..core.op import Effect, Kind, Op, op
from ..core.place import Array, Namespace, Place, as_place, refuse
from ..core.random import current_stream
from ..core.samples import Sample, positives, shares
from ..core.tensor import Tensor, require_tensor
from .casting import as_floating, astype, named
from .creation import Device, as_scalar, fresh, full_like, place_like
from .keywords import keywords
from .shapes import with_shape
from .specs import as_ints, broadcast_shapes, from_attributes, like_input, separate_lengths

__all__ = [
    "bernoulli",
    "multinomial",
    "normal",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "randperm",
    "standard_normal",
    "uniform",
]


def _random_op(**attrs: Any) -> Callable[[Callable[..., Array]], Op]:
    return op(infer=from_attributes, kind=Kind.OPAQUE, effects=Effect.RANDOM, samples=[Sample(**attrs)])


def _floating(dtype: DTypeLike | None, caller: str) -> DType:
    resolved = as_dtype(dtype)
    if not is_floating(resolved):
        raise TypeError(f"{caller} draws floats, not {resolved}. Use randint for integers.")
    return resolved


def _drawn_as(dtype: DType) -> Any:
    return float64 if dtype == float64 else float32


@_random_op(shape=(2, 3), dtype=float32, low=-1.0, high=2.0, seed=0)
def _uniform(
    xp: Namespace, *, shape: Shape, dtype: DType, low: float, high: float, seed: int, place: Place | None = None
) -> Array:
    stream = np.random.default_rng(seed) if seed else current_stream()
    values = np.asarray(stream.random(shape, _drawn_as(dtype)) * (high - low) + low, dtype)
    # Rounding can reach the open end, and in 16 bits it often does.
    values[values == np.asarray(high, dtype)] = low
    return xp.asarray(values)


@_random_op(shape=(2, 3), dtype=float32)
def _standard_normal(xp: Namespace, *, shape: Shape, dtype: DType, place: Place | None = None) -> Array:
    return xp.asarray(current_stream().standard_normal(shape, _drawn_as(dtype)), dtype)


@_random_op(shape=(2, 3), dtype=int64, low=0, high=5)
def _randint(xp: Namespace, *, shape: Shape, dtype: DType, low: int, high: int, place: Place | None = None) -> Array:
    return xp.asarray(current_stream().integers(low, high, shape), dtype)


@_random_op(shape=(5,), dtype=int64)
def _randperm(xp: Namespace, *, shape: Shape, dtype: DType, place: Place | None = None) -> Array:
    if shape[0] < 0:
        raise ValueError("the length is negative.")
    return xp.asarray(current_stream().permutation(shape[0]), dtype)


@keywords(out=True)
def uniform(
    shape: Any,
    dtype: DTypeLike | None = None,
    min: float | Tensor = 0.0,
    max: float | Tensor = 1.0,
    seed: int = 0,
    name: str | None = None,
    *,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """Values spread evenly from `min` up to `max`. A `seed` other than 0 gives the same ones on each call."""
    kind, low, high = _floating(dtype, "uniform"), float(min), float(max)
    result = _uniform(shape=as_ints(shape), dtype=kind, low=low, high=high, seed=seed, place=as_place(device))
    return fresh(result, name, requires_grad)


@keywords(size="shape", out=True)
@separate_lengths
def rand(
    shape: Any,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: Device = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Values spread evenly from 0 up to 1."""
    return fresh(uniform(shape, _floating(dtype, "rand"), device=device), name, requires_grad, pin_memory)


def rand_like(
    input: Tensor,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """`rand` with the shape, dtype and place of a tensor."""
    place = place_like(input, device, "rand_like")
    return rand(input.shape, as_dtype(dtype, input.dtype), name, device=place, requires_grad=requires_grad)


@keywords(size="shape", out=True)
@separate_lengths
def randn(
    shape: Any,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: Device = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Values from the standard normal distribution."""
    result = _standard_normal(shape=as_ints(shape), dtype=_floating(dtype, "randn"), place=as_place(device))
    return fresh(result, name, requires_grad, pin_memory)


standard_normal = randn


@keywords(input="x")
def randn_like(
    x: Tensor,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """`randn` with the shape, dtype and place of a tensor."""
    place = place_like(x, device, "randn_like")
    return randn(x.shape, as_dtype(dtype, x.dtype), name, device=place, requires_grad=requires_grad)


@keywords(size="shape", out=True)
def normal(
    mean: float | Tensor = 0.0,
    std: float | Tensor = 1.0,
    shape: Any = None,
    name: str | None = None,
    *,
    device: Device = None,
) -> Tensor:
    """Normal values. Tensors for `mean` or `std` decide the shape, dtype and place, and get gradients."""
    tensors = [as_floating(each) for each in (mean, std) if isinstance(each, Tensor)]
    if not isinstance(std, Tensor) and std < 0:
        raise ValueError(f"normal needs a std of 0 or more, not {std}.")
    if not tensors:
        if shape is None:
            raise ValueError("normal needs a shape, unless mean or std is a tensor.")
        return named(randn(shape, device=device) * std + mean, name)
    first, last = tensors[0], astype(tensors[-1], tensors[0].dtype)
    if last.size == first.size:
        last = with_shape(last, first.shape)
    lengths = broadcast_shapes(first._data.shape, last._data.shape)
    noise = randn(lengths, first.dtype, device=place_like(first, device, "normal"))
    return named(
        noise * (last if isinstance(std, Tensor) else std) + (first if isinstance(mean, Tensor) else mean), name
    )


def randint(
    low: int = 0,
    high: int | None = None,
    shape: Any = (1,),
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: Device = None,
) -> Tensor:
    """Integers from `low` up to `high`, or from 0 up to `low`."""
    first, stop = as_ints((0, low) if high is None else (low, high))
    kind = as_dtype(dtype, int64)
    if first >= stop:
        raise ValueError(f"randint needs low < high, but got {first} and {stop}.")
    if kind.kind in "iu" and (first < np.iinfo(kind).min or stop - 1 > np.iinfo(kind).max):
        raise ValueError(f"randint cannot hold values from {first} up to {stop} in {kind}. Choose a wider dtype.")
    return named(_randint(shape=as_ints(shape), dtype=kind, low=first, high=stop, place=as_place(device)), name)


def randint_like(
    x: Tensor, low: int = 0, high: int | None = None, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """`randint` with the shape, dtype and place of a tensor."""
    return randint(low, high, require_tensor(x, "randint_like").shape, as_dtype(dtype, x.dtype), name, device=x.place)


@keywords(out=True)
def randperm(
    n: int,
    dtype: DTypeLike = "int64",
    name: str | None = None,
    *,
    device: Device = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """The numbers below `n` in random order."""
    result = _randperm(shape=as_ints([n]), dtype=as_dtype(dtype, int64), place=as_place(device))
    return fresh(result, name, requires_grad, pin_memory)


@op(infer=like_input, kind=Kind.OPAQUE, effects=Effect.RANDOM, samples=[Sample(shares(4, 5))])
def _bernoulli(xp: Namespace, x: Array) -> Array:
    refuse(~((x >= 0) & (x <= 1)), "probabilities must lie from 0 to 1, but one is {}.", x)
    return (xp.asarray(current_stream().random(x.shape, _drawn_as(x.dtype))) < x).astype(x.dtype)


def bernoulli(x: Tensor, p: float | None = None, name: str | None = None) -> Tensor:
    """Ones with the probabilities in `x`, or with `p` everywhere, and zeros otherwise."""
    _floating(require_tensor(x, "bernoulli").dtype, "bernoulli")
    return named(_bernoulli(x if p is None else full_like(x, as_scalar(p))), name)


@op(
    infer=lambda x, *, count, replacement: Spec((x.shape[0], count), int64),
    kind=Kind.OPAQUE,
    effects=Effect.RANDOM,
    samples=[Sample(positives(4, 6), count=3, replacement=replacement) for replacement in (False, True)],
)
def _multinomial(xp: Namespace, x: Array, *, count: int, replacement: bool) -> Array:
    rows, categories = x.shape
    refuse(~(xp.isfinite(x) & (x >= 0)), "weights must be finite and not negative, but one is {}.", x)
    needed, possible = 1 if replacement else count, (x > 0).sum(1)
    refuse(possible < needed, f"each row needs {needed} or more weights above 0, but one has {{}}.", possible)
    if needed > 1:
        # A race: the faster a category's exponential clock, the earlier it is drawn.
        waits = xp.asarray(current_stream().standard_exponential(x.shape))
        return xp.argsort(xp.log(waits) - xp.log(x), 1)[:, :count].astype(int64)
    # The rows' cumulative shares are laid on one line, well apart, so that one search serves them all.
    row, totals = xp.arange(rows)[:, None], xp.cumsum(x, 1, float64)
    darts = xp.asarray(1 - current_stream().random((rows, count)))
    found = xp.searchsorted((totals / totals[:, -1:] + 2 * row).ravel(), (darts + 2 * row).ravel())
    return (found.reshape(rows, count) - row * categories).astype(int64)


@keywords(input="x", out=True)
def multinomial(x: Tensor, num_samples: int = 1, replacement: bool = False, name: str | None = None) -> Tensor:
    """Positions drawn in proportion to a vector of weights, or to each row of a matrix."""
    (count,) = as_ints([num_samples])
    if require_tensor(x, "multinomial").ndim not in (1, 2) or not x.shape[-1]:
        raise ValueError(f"multinomial takes a vector or a matrix of weights, not {x._spec()}.")
    if count < 1 or (count > x.shape[-1] and not replacement):
        raise ValueError(
            f"multinomial cannot draw {count} of {x.shape[-1]} categories. "
            "Ask for 1 or more, and pass replacement=True for more than there are."
        )
    weights = with_shape(as_floating(x), (x.size // x.shape[-1], x.shape[-1]))
    return named(with_shape(_multinomial(weights, count=count, replacement=replacement), (*x.shape[:-1], count)), name)
