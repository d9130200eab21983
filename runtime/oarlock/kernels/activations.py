"""Elementwise loops."""

from __future__ import annotations

import math

import numpy as np

from oarlock_comm.jit import compiled

from .checks import are_plain, is_plain


@compiled()
def _relu(x: np.ndarray, y: np.ndarray) -> None:
    zero = y.dtype.type(0)
    for i in range(x.size):
        y[i] = zero if x[i] <= zero else x[i]


@compiled()
def _where_positive(gate: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    zero = y.dtype.type(0)
    for i in range(x.size):
        value = x[i]
        y[i] = value if gate[i] > zero else zero


@compiled()
def _erf(x: np.ndarray, y: np.ndarray) -> None:
    for i in range(x.size):
        y[i] = math.erf(x[i])


def relu(x: np.ndarray) -> np.ndarray | None:
    if not is_plain(x):
        return None
    y = np.empty(x.shape, x.dtype)
    _relu(x.ravel(), y.ravel())
    return y


def relu_gradient(_into: np.ndarray | None, dy: np.ndarray, out: np.ndarray) -> np.ndarray | None:
    if not are_plain(dy, out):
        return None
    dx = np.empty(dy.shape, dy.dtype)
    _where_positive(out.ravel(), dy.ravel(), dx.ravel())
    return dx


def erf(x: np.ndarray) -> np.ndarray | None:
    if not is_plain(x):
        return None
    y = np.empty(x.shape, x.dtype)
    _erf(x.ravel(), y.ravel())
    return y
