"""Files that live in memory alone. They come from the C library, since conda's Python has no `os.memfd_create`."""

from __future__ import annotations

import ctypes

_CLOSE_ON_EXEC = 1
_create = getattr(ctypes.CDLL(None), "memfd_create", None)


def create(name: str) -> int | None:
    """The descriptor of a new one, or None where the system gives none."""
    descriptor = -1 if _create is None else _create(name.encode(), _CLOSE_ON_EXEC)
    return None if descriptor < 0 else descriptor
