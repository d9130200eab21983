"""Warnings that name the user's line. A fixed `stacklevel` cannot: the depth varies, and `--trace` adds frames."""

from __future__ import annotations

import sys
import warnings

_BETWEEN = ("oarlock", "oarlock_comm", "contextlib")


def warn(message: str) -> None:
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _BETWEEN:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
