"""Paddle's two layouts of a pickle.

A state dict is a dict of arrays, with a table of the tensors' names. In any other structure a tensor is the tuple
`(name, array)`. Either way bfloat16 is stored as uint16.
"""

from __future__ import annotations

import pickle
from typing import IO, Any

import numpy as np

from ..core.dtypes import as_dtype
from ..core.tensor import Tensor
from ._arrays import Source, as_result, checked_shape, is_bfloat16
from ._survey import Survey
from ._unpickle import unpickle
from ._walk import Refusal, Walk

_NAMES_KEY = "StructuredToParameterName@@"
_PIECES_KEY = "UnpackBigParamInfor@@"
_LARGEST_PIECE = 2**30 - 1  # Bytes. Before protocol 4 a length has 32 bits.


class _Pickler(pickle.Pickler):
    """Spells NumPy's objects with public names only, because NumPy 1 and 2 keep their own helpers in two places."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Tensor):
            return tuple, ((obj.name, _Bare(obj)),)
        if isinstance(obj, np.ndarray) and is_bfloat16(obj):
            return tuple, (("", _Bare(obj)),)  # Only as a tensor does it come back as bfloat16.
        if isinstance(obj, _Bare | np.ndarray):
            array = obj.array() if isinstance(obj, _Bare) else obj
            return np.ndarray, ((0,),), (1, array.shape, array.dtype, False, array.tobytes())
        if isinstance(obj, np.number):
            return np.dtype(obj.dtype.name).type, (obj.item(),)
        return NotImplemented


class _Bare:
    """A tensor that is to be written as an array, and is copied to the host only then."""

    def __init__(self, value: Tensor | np.ndarray) -> None:
        self.value = value

    def array(self) -> np.ndarray:
        array = self.value.numpy() if isinstance(self.value, Tensor) else self.value
        return array.view(np.uint16) if is_bfloat16(array) else array


def write(obj: Any, stream: IO[bytes], protocol: int) -> None:
    if isinstance(obj, dict) and _PIECES_KEY in obj:
        raise Refusal(f"the format keeps the key {_PIECES_KEY!r} for itself. Rename it.")
    if isinstance(obj, dict) and all(map(_fits_state_dict, obj.values())):
        names = {key: value.name for key, value in obj.items() if isinstance(value, Tensor)}
        obj = {key: _Bare(value) if key in names else value for key, value in obj.items()} | {_NAMES_KEY: names}
        if protocol < 4:
            _split(obj, [key for key in names if isinstance(key, str)])
    _Pickler(stream, protocol).dump(obj)


def _fits_state_dict(value: Any) -> bool:
    return isinstance(value, Tensor) or (isinstance(value, dict) and not Survey(value).holds_tensors)


def _split(state: dict[Any, Any], keys: list[str]) -> None:
    for key in keys:
        tensor = state[key].value
        most = _LARGEST_PIECE // tensor.dtype.itemsize
        if tensor.size > most:
            flat = state.pop(key).array().reshape(-1)
            pieces = {f"{key}@@.{k}": flat[start : start + most] for k, start in enumerate(range(0, flat.size, most))}
            state.update(pieces)
            state.setdefault(_PIECES_KEY, {})[key] = {"OriginShape": tuple(tensor.shape), "slices": list(pieces)}


def _join(state: dict[Any, Any]) -> None:
    seen: set[int] = set()
    for key, record in state.pop(_PIECES_KEY).items():
        pieces = [state.pop(name) for name in record["slices"]]
        for piece in pieces:
            if type(piece) is not np.ndarray or piece.dtype != pieces[0].dtype or id(piece) in seen:
                raise Refusal("it is damaged: the pieces of a large tensor do not fit together.")
            seen.add(id(piece))
        state[key] = np.concatenate(pieces).reshape(checked_shape(record["OriginShape"]))


def read(source: Source, return_numpy: bool, keep_name_table: bool) -> Any:
    obj = unpickle(source)
    if isinstance(obj, dict) and _PIECES_KEY in obj:
        _join(obj)
    tensors = _Tensors(return_numpy)
    obj = Walk(tensors.from_tuples, is_loading=True).visit(obj)
    if isinstance(obj, dict) and isinstance(obj.get(_NAMES_KEY), dict):
        for key, name in (obj[_NAMES_KEY] if keep_name_table else obj.pop(_NAMES_KEY)).items():
            if type(obj.get(key)) is np.ndarray:
                obj[key] = tensors.make(obj[key], name if type(name) is str else None)
        return obj
    # As in Paddle, bare arrays become tensors only in a file that marks none.
    return obj if tensors.any_marked else Walk(tensors.from_arrays, is_loading=True).visit(obj)


class _Tensors:
    def __init__(self, return_numpy: bool) -> None:
        self._return_numpy = return_numpy
        self._made: dict[int, tuple[np.ndarray, Any]] = {}  # One array must not become many copies on a device.
        self.any_marked = False

    def make(self, array: np.ndarray, name: str | None) -> Any:
        if id(array) not in self._made:
            values = array.view(as_dtype("bfloat16")) if array.dtype == np.uint16 else array
            self._made[id(array)] = array, as_result(values, name, self._return_numpy)
        return self._made[id(array)][1]

    def from_tuples(self, walk: Walk, value: Any) -> Any:
        is_marked = type(value) is tuple and len(value) == 2 and (type(value[0]), type(value[1])) == (str, np.ndarray)
        if is_marked and (value[1].dtype.kind in "bif" or value[1].dtype in (np.uint8, np.uint16)):
            self.any_marked |= bool(value[0])  # One without a name was an array of bfloat16.
            return self.make(value[1], value[0])
        return walk.inside(value)

    def from_arrays(self, walk: Walk, value: Any) -> Any:
        if type(value) is np.ndarray:
            return self.make(value, None)
        return walk.inside(value)
