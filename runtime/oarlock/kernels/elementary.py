"""Elementary functions of float32 vectors, without branches or calls.

Each is within a few units in the last place over its whole range, with or without fused multiply-add, and keeps NaN.
The polynomials minimise the largest relative error of the result: they come from Lawson's reweighted least squares
on Chebyshev nodes, rounding one coefficient at a time and fitting the higher ones again.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock_comm.jit import inlined, intrinsic

from .simd import any_lane, convert, emit_spread, maximum, minimum, reinterpret, slow_cos, slow_sin, where

_LOG2_E = 1 / math.log(2)
# ln 2 in two parts. The first has few bits, so its product with a whole number is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this rounds to a whole number n, and leaves n + 127, the biased exponent of 2**n, in the lowest bits.
_EXPONENT_CARRIER = 1.5 * 2**23 + 127
# Past these, exp is denormal, 0 and infinite.
_UNDERFLOW, _VANISHING, _OVERFLOW = -87.33, -104.0, 89.0
_SIGN_BIT, _UPPER_HALF, _SQRT_HALF_BITS = -(1 << 31), -(1 << 12), 0x3F3504F3

# (exp(r) - 1 - r) / r**2, for |r| <= ln(2) / 2.
_EXP = (0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870646)
# (2 atanh(s) - 2 s) / s**3 in s**2, for |s| <= 1 / 3.
_ATANH = (0.6666642, 0.40021434, 0.28003097, 0.28006372)
# erf(x) / x - 1 in x**2, for |x| <= 1.
_ERF = (0.12837917, -0.37612626, 0.11283579, -0.026853347, 0.005187162, -0.0007997853, 7.806903e-05)
# The normal tail beyond x, times (x + 3) exp(x**2 / 2), in x / (x + 3), for 0 <= x <= 15.
_TAIL = (1.5000001, -2.0904963, 1.069392, 0.20418586, -0.24950999, -0.1311692, 0.0197779, 0.1395761, -0.062868655)
# (sin(r) - r) / r**3 in r**2, for |r| < 1.7. This one is Taylor's.
_SIN = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(1, 7))
# Pi in two parts, for whole and half multiples up to the angle where the C library takes over.
_PI_HIGH = round(math.pi * 2**28) / 2**28
_PI_LOW = math.pi - _PI_HIGH + math.sin(math.pi)
_WIDE_ANGLE = 1e6


@intrinsic
def _polynomial(_typing: Any, x: Any, coefficients: Any) -> Any:
    """Horner's rule. The constant term comes first."""
    from numba.core import cgutils

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        *lower, result = (
            emit_spread(builder, builder.fptrunc(each, args[0].type.element), x.lanes)
            for each in cgutils.unpack_tuple(builder, args[1])
        )
        for term in reversed(lower):
            result = builder.fadd(builder.fmul(result, args[0], flags=["contract"]), term, flags=["contract"])
        return result

    return x(x, coefficients), generate


@inlined
def _with_sign_of(x: Any, size: Any) -> Any:
    return reinterpret(reinterpret(size, np.int32) | reinterpret(x, np.int32) & _SIGN_BIT, np.float32)


@inlined
def _exp_parts(x: Any, rest: Any, shift: int) -> tuple[Any, Any]:
    """(2**(n + shift), q) such that exp(x + rest) = 2**n * (1 + q). A `rest` of -0.0 costs nothing."""
    offset = _EXPONENT_CARRIER + shift
    carrier = (x + rest) * _LOG2_E + offset
    n = carrier - offset
    r = (x - n * _LN2_HIGH) + (n * -_LN2_LOW + rest)
    return reinterpret(reinterpret(carrier, np.int32) << 23, np.float32), _polynomial(r, _EXP) * (r * r) + r


@inlined
def exp_of_nonpositive(x: Any) -> Any:
    """The cheapest form. What would be denormal is 0."""
    power, q = _exp_parts(maximum(_UNDERFLOW, x), -0.0, 0)
    return where(x < _UNDERFLOW, 0, (q + 1) * power)


@inlined
def exp(x: Any) -> Any:
    # The ends of the range need powers of two that float32 lacks, so they are made in two steps.
    clamped = minimum(_OVERFLOW, maximum(_VANISHING, x))
    carrier = clamped * _LOG2_E + (_EXPONENT_CARRIER + 127)
    n = carrier - (_EXPONENT_CARRIER + 127)
    r = clamped - n * _LN2_HIGH - n * _LN2_LOW
    whole = reinterpret(carrier, np.int32)
    half = whole >> 1
    first, second = reinterpret(half << 23, np.float32), reinterpret(whole - half << 23, np.float32)
    return (_polynomial(r, _EXP) * (r * r) + r + 1) * first * where(x < _VANISHING, 0, second)


@inlined
def exp_of_minus_abs(x: Any) -> Any:
    """exp(-|x|), denormal results included."""
    power, q = _exp_parts(maximum(_VANISHING, -abs(x)), -0.0, 32)
    return (power * q + power) * 2.0**-32


@inlined
def expm1(x: Any) -> Any:
    half_power, q = _exp_parts(minimum(_OVERFLOW, maximum(-20, x)), -0.0, -1)
    return where(abs(x) < 2.0**-25, x, (half_power * q + (half_power - 0.5)) * 2)


@inlined
def sigmoid(x: Any) -> Any:
    small = exp_of_minus_abs(x)
    return where(x < 0, small, 1) / (small + 1)


@inlined
def tanh(x: Any) -> Any:
    power, q = _exp_parts(maximum(-20, abs(x) * -2), -0.0, 0)
    drop = (1 - power) - power * q
    return _with_sign_of(x, drop / (2 - drop))


@inlined
def log1p_near_zero(x: Any) -> Any:
    """log(1 + x), for x from -0.5 to 1."""
    s = x / (x + 2)
    return x - s * (x - _polynomial(s * s, _ATANH) * (s * s))


@inlined
def log(x: Any) -> Any:
    is_denormal = x < 2.0**-126
    above = reinterpret(where(is_denormal, x * 2.0**23, x), np.int32) + ((127 << 23) - _SQRT_HALF_BITS)
    n = convert(above >> 23, np.float32) - 127
    n = where(is_denormal, n - 23, n)
    fraction = reinterpret((above & (1 << 23) - 1) + _SQRT_HALF_BITS, np.float32)
    ordinary = log1p_near_zero(fraction - 1) + n * _LN2_LOW + n * _LN2_HIGH
    return where((x > 0) & (x < math.inf), ordinary, where(x == 0, -math.inf, where(x < 0, math.nan, x)))


@inlined
def log1p(x: Any) -> Any:
    """The last factor makes up for the rounding of 1 + x."""
    rounded = x + 1
    return where((rounded == 1) | (x == math.inf), x, log(rounded) * (x / (rounded - 1)))


@inlined
def _shifted_sine(x: Any, turns: float) -> Any:
    """sin(x + turns * pi), unless the angle is wide."""
    carrier = x * (1 / math.pi) + turns + 1.5 * 2**23
    n = convert(carrier - 1.5 * 2**23 - turns, np.float64)
    r = convert(convert(x, np.float64) - n * _PI_HIGH - n * _PI_LOW, np.float32)
    size = _polynomial(r * r, _SIN) * (r * r) * r + r
    return reinterpret(reinterpret(size, np.int32) ^ reinterpret(carrier, np.int32) << 31, np.float32)


@inlined
def sin(x: Any) -> Any:
    is_wide, y = abs(x) > _WIDE_ANGLE, where(x == 0, x, _shifted_sine(x, 0.0))
    return where(is_wide, slow_sin(x), y) if any_lane(is_wide) else y


@inlined
def cos(x: Any) -> Any:
    is_wide, y = abs(x) > _WIDE_ANGLE, _shifted_sine(x, 0.5)
    return where(is_wide, slow_cos(x), y) if any_lane(is_wide) else y


@inlined
def normal_tail(size: Any) -> tuple[Any, Any]:
    """For `size` from 0 to 15: 2**64 exp(-size**2 / 2), and the normal tail beyond `size` over exp(-size**2 / 2).

    The factor puts off underflow until the caller's last product.
    """
    upper = reinterpret(reinterpret(size, np.int32) & _UPPER_HALF, np.float32)  # Its square is exact.
    power, q = _exp_parts(upper * -0.5 * upper, (upper - size) * (upper + size) * 0.5, 64)
    t = 1 / (size + 3)
    return power * q + power, _polynomial(size * t, _TAIL) * t


@inlined
def erf(x: Any) -> Any:
    size = minimum(4, abs(x))
    bell, ratio = normal_tail(size * math.sqrt(2))
    near = _polynomial(size * size, _ERF) * size + size
    return _with_sign_of(x, where(size < 1, near, bell * ratio * -(2.0**-63) + 1))
