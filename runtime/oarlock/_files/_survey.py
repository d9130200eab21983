"""What may be saved: only what `load` would give back."""

from __future__ import annotations

from collections import OrderedDict
from pathlib import PurePath
from typing import Any

import numpy as np

from ..core.tensor import Tensor
from ._arrays import is_bfloat16, is_storable
from ._walk import CONTAINERS, LARGE_OBJECT, MOST_OBJECTS, Refusal, Walk


class Survey:
    """Checks an object before anything is written. `plain` is a copy of its structure, ready to write."""

    def __init__(self, obj: Any) -> None:
        self._objects = 64  # An upper bound on those that a pickle spells it with, starting with class names.
        self.holds_tensors = False
        self.plain = Walk(self._check, is_loading=False).visit(obj)

    def _check(self, walk: Walk, value: Any) -> Any:
        if isinstance(value, PurePath):
            return str(value)
        if type(value) not in CONTAINERS:  # A defaultdict or a named tuple, say, is saved as what it derives from.
            value = next((base(value) for base in (OrderedDict, dict, list, tuple) if isinstance(value, base)), value)
        kind = type(value)
        self._objects += (
            1 if kind in (list, tuple, dict) else 2 if isinstance(value, np.floating | np.integer) else LARGE_OBJECT
        )
        if kind in (tuple, frozenset) and len(value) > 1000:  # A reader has to hold all their items at once.
            self._objects += len(value)
        if self._objects > MOST_OBJECTS:
            raise Refusal("it holds too many small objects. Gather them into arrays, or into lists of numbers.")
        if kind in CONTAINERS:
            plain = walk.inside(value)
            if len(plain) < len(value):
                raise Refusal("it holds two keys that would be saved alike, such as a path and its string. Drop one.")
            return plain
        if isinstance(value, np.generic) and value.dtype.char in "?SUE":
            return value.item()  # These have no name that all versions of NumPy know.
        if isinstance(value, Tensor) or (kind is np.ndarray and is_bfloat16(value)):
            self.holds_tensors = True
        elif kind is np.ndarray or isinstance(value, np.generic | np.dtype):
            dtype = value if isinstance(value, np.dtype) else value.dtype
            if not is_storable(dtype):
                raise Refusal(f"it holds NumPy's {dtype}, which load() would refuse. Use numbers, strings or lists.")
        elif kind not in (bytes, bytearray, complex):
            cure = "its state_dict()" if hasattr(value, "state_dict") else "a plain dict, list, tuple, string or number"
            raise Refusal(f"it holds a {kind.__name__}, which could only be loaded by running code. Save {cure}.")
        return value
