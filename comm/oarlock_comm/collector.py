"""Pausing the garbage collector. It would take a tenth of the time to import Numba and to compile."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import sys
from collections.abc import Iterator

_is_paused = False


def _resume() -> None:
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.enable()


os.register_at_fork(after_in_child=_resume)  # The thread that paused it may not be there.


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    global _is_paused
    if not gc.isenabled():
        yield
        return
    _is_paused = True
    gc.disable()
    try:
        yield
    finally:
        _resume()


def import_without_collections(name: str) -> None:
    if name not in sys.modules:
        with without_collections():
            importlib.import_module(name)
            if not gc.get_freeze_count():  # Move its objects to the oldest generation without looking at them.
                gc.freeze()
                gc.unfreeze()
