"""Carry an exception from a worker to its parent, even one that pickle cannot."""

from __future__ import annotations

import contextlib
import pickle
import traceback
from typing import Any


class WorkerTraceback(Exception):
    """The cause of an exception that a worker raised. Its text shows where."""


def _pickled(value: Any) -> bytes | None:
    """None, unless the value comes back as it was."""
    with contextlib.suppress(Exception):
        data = pickle.dumps(value)
        if not isinstance(value, Exception) or str(pickle.loads(data)) == str(value):
            return data
    return None


def _known_classes() -> dict[tuple[int, str], type[Exception]]:
    found, pending = {}, [Exception]
    while pending:
        kind = pending.pop()
        found[id(kind), kind.__qualname__] = kind
        pending += kind.__subclasses__()
    return found


class Failure:
    def __init__(self, error: Exception, worker: int) -> None:
        self._report = f"in DataLoader worker {worker}\n{''.join(traceback.format_exception(error)).rstrip()}"
        self._whole = _pickled(error)
        # A fork keeps addresses, so the parent finds by them even a class that was defined inside a function.
        self._classes = [(id(kind), kind.__qualname__) for kind in type(error).__mro__]
        self._arguments = _pickled(error.args) or pickle.dumps((str(error),))
        self._attributes = {name: data for name, value in vars(error).items() if (data := _pickled(value))}

    def exception(self) -> Exception:
        error = self._rebuilt()
        error.__cause__ = WorkerTraceback(self._report)
        return error

    def _rebuilt(self) -> Exception:
        with contextlib.suppress(Exception):
            if self._whole is not None:
                return pickle.loads(self._whole)
        known = _known_classes()
        for kind in filter(None, map(known.get, self._classes)):
            with contextlib.suppress(Exception):
                error = kind.__new__(kind)
                error.args = pickle.loads(self._arguments)
                vars(error).update({name: pickle.loads(data) for name, data in self._attributes.items()})
                return error
        return RuntimeError("A DataLoader worker raised the exception above.")
