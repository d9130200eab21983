"""Take a state apart into strict JSON and flat arrays, and put it together again with the types that it had.

`oarlock.save` may turn a NumPy scalar into a float and an array into a tensor. A run that is to keep its bits may not.
"""

from __future__ import annotations

import json
import math
from collections import OrderedDict, deque
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from ..._files._arrays import as_result
from ..._files._safetensors import has_dtype
from ...core.place import CPU, moved
from ...core.tensor import Tensor

_EXACT_IN_JSON = 2**53
_MOST_DEPTH = 100
_DICTS = {"ordered_dict": OrderedDict, "dict": dict}
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}


class Part(NamedTuple):
    outline: Any
    arrays: dict[str, np.ndarray]

    def copy(self) -> Part:
        return Part(self.outline, {key: array.copy() for key, array in self.arrays.items()})


def take_apart(state: Any, name: str) -> Part:
    """The arrays may share memory with `state`. `name` is for errors."""
    arrays: dict[str, np.ndarray] = {}

    def stored(kind: str, array: np.ndarray, path: tuple[Any, ...]) -> dict[str, Any]:
        key = ".".join(map(str, path)).encode(errors="replace").decode() or "value"
        while key in arrays or key == "__metadata__":
            key += "_"
        if has_dtype(array.dtype):
            arrays[key] = array
            return {kind: key}
        if array.dtype.kind not in "cSUMm" or array.dtype.char == "G":
            raise refusal(f"NumPy's {array.dtype}", path)
        arrays[key] = np.frombuffer(array.tobytes(), np.uint8)
        return {kind: key, "dtype": array.dtype.str, "shape": list(array.shape)}

    def refusal(what: str, path: tuple[Any, ...]) -> TypeError:
        where = "".join(f"[{key!r}]" for key in path[:8])
        return TypeError(
            f"A checkpoint cannot hold {what}, which is at {name}.state_dict(){where}. "
            "Return tensors, arrays, numbers, strings and plain containers of them."
        )

    def outline(value: Any, path: tuple[Any, ...]) -> Any:
        kind = type(value)
        if value is None or kind in (bool, str):
            return value
        if kind is int:
            return value if abs(value) <= _EXACT_IN_JSON else {"int": hex(value)}
        if kind is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if isinstance(value, Tensor):
            return stored("tensor", moved(value._data, CPU), path) | {"name": value.name}
        if kind in (np.ndarray, np.memmap) or isinstance(value, np.generic):
            return stored("scalar" if isinstance(value, np.generic) else "array", np.asarray(value), path)
        if kind in (bytes, bytearray):
            return stored(kind.__name__, np.frombuffer(bytes(value), np.uint8), path)
        if kind is complex:
            return {"complex": outline([value.real, value.imag], path)}
        if isinstance(value, PurePath):
            return {"path": str(value)}
        if len(path) > _MOST_DEPTH:
            raise refusal("a container that contains itself", path)
        if isinstance(value, Mapping):
            items = [outline(each, (*path, key)) for key, item in value.items() for each in (key, item)]
            return {"ordered_dict" if isinstance(value, OrderedDict) else "dict": items}
        if not isinstance(value, list | tuple | set | frozenset | deque):
            raise refusal(f"a {kind.__name__}", path)
        items = [outline(item, (*path, position)) for position, item in enumerate(value)]
        if isinstance(value, list):
            return items
        if isinstance(value, deque):
            return {"deque": items, "maxlen": value.maxlen}
        tag = next(tag for tag, base in _COLLECTIONS.items() if isinstance(value, base))
        return {tag: items if tag == "tuple" else sorted(items, key=json.dumps)}  # A set's order varies by process.

    return Part(outline(state, ()), arrays)


def put_together(part: Part) -> Any:
    """The state may share memory with the arrays. Its tensors are on the current place."""

    def array_of(node: dict[str, Any], tag: str) -> np.ndarray:
        array = part.arrays[node[tag]]
        return np.ndarray(node["shape"], _plain_dtype(node["dtype"]), array.copy()) if "dtype" in node else array

    def build(node: Any) -> Any:
        if type(node) is list:
            return [build(item) for item in node]
        match node:
            case {"int": text}:
                return int(text, 16)
            case {"float": text}:
                return float(text)
            case {"complex": parts}:
                return complex(*build(parts))
            case {"path": text}:
                return Path(text)
            case {"tensor": _, "name": name}:
                return as_result(array_of(node, "tensor"), name, return_numpy=False)
            case {"array": _}:
                return array_of(node, "array")
            case {"scalar": _}:
                return array_of(node, "scalar")[()]
            case {"bytes": key}:
                return part.arrays[key].tobytes()
            case {"bytearray": key}:
                return bytearray(part.arrays[key].tobytes())
            case {"deque": items, "maxlen": longest}:
                return deque(build(items), longest)
            case dict():
                ((tag, items),) = node.items()
                items = build(items)
                if tag in _DICTS:
                    return _DICTS[tag](zip(items[::2], items[1::2], strict=True))
                return _COLLECTIONS[tag](items)
        return node

    return build(part.outline)


def _plain_dtype(text: str) -> np.dtype[Any]:
    dtype = np.dtype(text)
    if dtype.hasobject:  # Its bytes would be taken for pointers.
        raise ValueError(f"A checkpoint cannot hold an array of {dtype}.")
    return dtype
