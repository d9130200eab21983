"""Random tensors. They are drawn on the host, so that a seed means the same on every place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.dtypes import DType, DTypeLike, as_dtype, bool_, float32, float64, int64, is_floating
from ..core.graph import Shape
from ..core.op import Effect, Kind, Op, op
from ..core.place import Array, Namespace, Place
from ..core.random import current_stream, replica_stream
from ..core.samples import Sample
from ..core.tensor import Tensor
from .casting import named
from .specs import as_ints, from_attributes, separate_lengths

__all__ = ["normal", "rand", "randint", "randn", "randperm", "uniform"]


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
def _uniform(xp: Namespace, *, shape: Shape, dtype: DType, low: float, high: float, seed: int) -> Array:
    stream = np.random.default_rng(seed) if seed else current_stream()
    return xp.asarray(stream.random(shape, _drawn_as(dtype)) * (high - low) + low, dtype)


@_random_op(shape=(2, 3), dtype=float32)
def _standard_normal(xp: Namespace, *, shape: Shape, dtype: DType) -> Array:
    return xp.asarray(current_stream().standard_normal(shape, _drawn_as(dtype)), dtype)


@_random_op(shape=(2, 3), dtype=int64, low=0, high=5)
def _randint(xp: Namespace, *, shape: Shape, dtype: DType, low: int, high: int) -> Array:
    return xp.asarray(current_stream().integers(low, high, shape), dtype)


@_random_op(shape=(5,), dtype=int64)
def _randperm(xp: Namespace, *, shape: Shape, dtype: DType) -> Array:
    return xp.asarray(current_stream().permutation(shape[0]), dtype)


@_random_op(shape=(2, 3), dtype=bool_, drop=0.5)
def _keep_mask(xp: Namespace, *, shape: Shape, dtype: DType, drop: float, place: Place | None = None) -> Array:
    return xp.asarray(replica_stream().random(shape, np.float32) >= drop, dtype)


def keep_mask(shape: Shape, drop: float, place: Place) -> Tensor:
    """Dropout's mask, which differs from replica to replica."""
    return _keep_mask(shape=shape, dtype=bool_, drop=drop, place=place)


def uniform(
    shape: Any,
    dtype: DTypeLike | None = None,
    min: float = 0.0,
    max: float = 1.0,
    seed: int = 0,
    name: str | None = None,
) -> Tensor:
    """Values spread evenly from `min` up to `max`. A `seed` other than 0 gives the same ones on each call."""
    kind = _floating(dtype, "uniform")
    return named(_uniform(shape=as_ints(shape), dtype=kind, low=float(min), high=float(max), seed=seed), name)


@separate_lengths
def rand(shape: Any, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """Values spread evenly from 0 up to 1."""
    return uniform(shape, dtype, name=name)


@separate_lengths
def randn(shape: Any, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """Values from the standard normal distribution."""
    return named(_standard_normal(shape=as_ints(shape), dtype=_floating(dtype, "randn")), name)


def normal(mean: float | Tensor = 0.0, std: float | Tensor = 1.0, shape: Any = None, name: str | None = None) -> Tensor:
    """Normal values. If `mean` or `std` is a tensor, it gives the shape and dtype."""
    like = next((value for value in (mean, std) if isinstance(value, Tensor)), None)
    if like is None and shape is None:
        raise ValueError("normal needs a shape, unless mean or std is a tensor.")
    if like is not None and shape is not None and list(as_ints(shape)) != like.shape:
        raise ValueError(f"normal got the shape {shape} beside a tensor of shape {like.shape}. Leave it out.")
    return named((randn(shape) if like is None else randn(like.shape, like.dtype)) * std + mean, name)


def randint(
    low: int = 0, high: int | None = None, shape: Any = (1,), dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """Integers from `low` up to `high`, or from 0 up to `low`."""
    first, stop = (0, low) if high is None else (low, high)
    if first >= stop:
        raise ValueError(f"randint needs low < high, but got {first} and {stop}.")
    return named(_randint(shape=as_ints(shape), dtype=as_dtype(dtype, int64), low=first, high=stop), name)


def randperm(n: int, dtype: DTypeLike = "int64", name: str | None = None) -> Tensor:
    """The numbers below `n` in random order."""
    return named(_randperm(shape=as_ints(n), dtype=as_dtype(dtype)), name)
