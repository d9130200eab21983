"""Pickles for the other processes of one job, which run the same Python."""

from __future__ import annotations

import functools
import io
import marshal
import types
from typing import Any

import numpy as np


@functools.cache
def _pickler() -> Any:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: object) -> Any:
            if isinstance(value, types.CodeType):  # cloudpickle may drop its file's name, which reports need.
                return marshal.loads, (marshal.dumps(value),)
            return super().reducer_override(value)

    return Pickler


def pickled(value: object) -> np.ndarray:
    """As bytes that `pickle.loads` reads. Closures and local classes travel by value."""
    stream = io.BytesIO()
    _pickler()(stream).dump(value)
    return np.frombuffer(stream.getbuffer(), np.uint8)
