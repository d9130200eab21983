"""Arithmetic on large float32 arrays, on all threads."""

from __future__ import annotations

from typing import Any

import numpy as np

from .sweeps import LARGE, binary, in_place, unary


@binary
def add(x: Any, y: Any) -> Any:
    return x + y


@binary
def subtract(x: Any, y: Any) -> Any:
    return x - y


@binary
def multiply(x: Any, y: Any) -> Any:
    return x * y


@binary
def divide(x: Any, y: Any) -> Any:
    return x / y


@unary(least=LARGE)
def _scale(x: Any, scale: float, bias: float) -> Any:
    return x * scale + bias


def scale(x: np.ndarray, *, scale: float, bias: float) -> np.ndarray | None:
    return None if x.size < LARGE else _scale(x, scale=scale, bias=bias or -0.0)  # Adding 0.0 would lose a zero's sign.


@in_place
def _add_over(x: Any, y: Any) -> Any:
    return x + y


def add_into(total: np.ndarray, term: np.ndarray) -> None:
    """`total += term`, for arrays that do not overlap."""
    if total.size < LARGE or not _add_over(total, term):
        total += term


@in_place
def _copy_over(_x: Any, y: Any) -> Any:
    return y


def copy_into(target: np.ndarray, source: np.ndarray) -> None:
    """`target[...] = source`, for arrays that do not overlap. It transposes faster than NumPy."""
    if not _copy_over(target, source):
        target[...] = source
