"""Elementary functions of float32 vectors, without branches or calls."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock_comm.jit import inlined

from .simd import maximum, reinterpret, where

_LOG2_E = 1 / math.log(2)
# ln 2 in two parts. The first has few bits, so its product with a whole number is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this rounds to a whole number n, and leaves n + 127, the biased exponent of 2**n, in the lowest bits.
_EXPONENT_CARRIER = 1.5 * 2**23 + 127
_UNDERFLOW = -87.0
_TAYLOR = tuple(1 / math.factorial(power) for power in range(7, -1, -1))


@inlined
def exp_of_nonpositive(x: Any) -> Any:
    """Within two units in the last place. What would be denormal is 0, and NaN stays."""
    clamped = maximum(_UNDERFLOW, x)
    carrier = clamped * _LOG2_E + _EXPONENT_CARRIER
    n = carrier - _EXPONENT_CARRIER
    r = clamped - n * _LN2_HIGH - n * _LN2_LOW
    c = _TAYLOR
    series = ((((((c[0] * r + c[1]) * r + c[2]) * r + c[3]) * r + c[4]) * r + c[5]) * r + c[6]) * r + c[7]
    return where(x < _UNDERFLOW, 0, series * reinterpret(reinterpret(carrier, np.int32) << 23, np.float32))
