"""The safetensors format: a length, a JSON table of tensors, and their bytes.

The format is flat and has no names, so its metadata holds the tensors' names, and for a nested object an outline in
JSON. There a list, a number or a string stands for itself, and anything else is `{"tensor": key}`,
`{"tuple": [...]}` or `{"dict": [key, value, key, value, ...]}`. Other readers see the tensors under dotted keys.
"""

from __future__ import annotations

import json
import math
from typing import IO, Any

import numpy as np

from ..core.dtypes import DType, as_dtype
from ..core.tensor import Tensor
from ._arrays import Source, array_over, as_result, checked_shape, raw_bytes
from ._walk import ATOMS, Refusal, Walk, assemble

_METADATA_KEY = "__metadata__"
_NAMES_KEY = "oarlock.names"
_OUTLINE_KEY = "oarlock.outline"
_LONGEST_HEADER = 16 << 20  # Enough for 100,000 tensors. Parsed JSON can take 30 times its size.
_DTYPES = {"BOOL": "bool", "BF16": "bfloat16", "C64": "complex64"}
_DTYPES |= {f"F{bits}": f"float{bits}" for bits in (16, 32, 64)}
_DTYPES |= {
    f"{code}{bits}": f"{kind}{bits}" for code, kind in (("I", "int"), ("U", "uint")) for bits in (8, 16, 32, 64)
}
_CODES = {name: code for code, name in _DTYPES.items()}

Stored = Tensor | np.ndarray


def is_safetensors(head: bytes) -> bool:
    return head[4:9] == b"\0\0\0\0{"


def has_dtype(dtype: DType) -> bool:
    return dtype.name in _CODES


def write(obj: Any, stream: IO[bytes]) -> None:
    tensors: dict[str, Stored] = {}
    outline = _outline(obj, "", tensors)
    names = {key: tensor.name for key, tensor in tensors.items() if isinstance(tensor, Tensor)}
    metadata = {"format": "np", _NAMES_KEY: json.dumps(names)}
    if outline != {"dict": [part for key in tensors for part in (key, {"tensor": key})]}:
        metadata[_OUTLINE_KEY] = json.dumps(outline)

    header: dict[str, Any] = {_METADATA_KEY: metadata, **dict.fromkeys(tensors)}
    widest_first = sorted(tensors, key=lambda key: -tensors[key].dtype.itemsize)  # So that each one is aligned.
    end = 0
    for key in widest_first:
        tensor = tensors[key]
        if not has_dtype(tensor.dtype):
            raise Refusal(f"safetensors has no dtype {tensor.dtype}, which {key} has. Use a .pdparams file.")
        start, end = end, end + tensor.size * tensor.dtype.itemsize
        header[key] = {"dtype": _CODES[tensor.dtype.name], "shape": list(tensor.shape), "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _LONGEST_HEADER:
        raise Refusal("it holds too much beside its tensors for safetensors. Use arrays, or a .pdparams file.")
    stream.write(len(text).to_bytes(8, "little") + text)
    for tensor in map(tensors.__getitem__, widest_first):
        stream.write(raw_bytes(tensor.numpy() if isinstance(tensor, Tensor) else tensor))


def _outline(value: Any, path: str, tensors: dict[str, Stored]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) in ATOMS:
        return value
    if isinstance(value, Stored):
        while path in tensors or path == _METADATA_KEY:
            path += "_"
        tensors[path] = value
        return {"tensor": path}
    prefix = f"{path}." if path else ""
    if isinstance(value, dict):
        parts = [(part, f"{prefix}{key}") for key, item in value.items() for part in (key, item)]
        return {"dict": [_outline(part, where, tensors) for part, where in parts]}
    if isinstance(value, list | tuple):
        items = [_outline(item, f"{prefix}{position}", tensors) for position, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    raise Refusal(f"safetensors cannot hold the {type(value).__name__} at {path!r}. Use a .pdparams file.")


def read(source: Source, return_numpy: bool) -> Any:
    length = int.from_bytes(source.take(8), "little")
    if length > _LONGEST_HEADER:
        raise Refusal(f"it is damaged, or has too many tensors: its safetensors header takes {length:,} bytes.")
    header = json.loads(source.take(length).decode(), object_pairs_hook=_without_repeats)
    metadata = header.pop(_METADATA_KEY, None) or {}
    names = json.loads(metadata.get(_NAMES_KEY, "{}"))
    tensors, end = dict.fromkeys(header), 0
    for key, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        dtype, shape, name = _dtype(entry["dtype"]), checked_shape(entry["shape"]), names.get(key)
        start, end = end, end + math.prod(shape) * dtype.itemsize
        if entry["data_offsets"] != [start, end]:
            raise Refusal(f"it is damaged: the bytes of {key[:80]!r} overlap others, leave a gap or miss its shape.")
        array = array_over(source.take_buffer(end - start), dtype, shape)
        tensors[key] = as_result(array, name if type(name) is str else None, return_numpy)
    if _OUTLINE_KEY not in metadata:
        return tensors

    def fill(walk: Walk, node: Any) -> Any:
        if type(node) is list:
            return walk.each(node)
        ((kind, content),) = node.items()
        if kind == "tensor":
            return tensors.pop(content)
        return assemble({"dict": dict, "tuple": tuple}[kind], walk.each(content))

    obj = Walk(fill, is_loading=True).visit(json.loads(metadata[_OUTLINE_KEY]))
    if tensors:
        raise Refusal(f"it was edited: the outline in its metadata has no place for {next(iter(tensors))[:80]!r}.")
    return obj


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if len(table) < len(pairs):
        raise Refusal("it is damaged: its safetensors header has a key twice.")
    return table


def _dtype(code: object) -> DType:
    if type(code) is not str or code not in _DTYPES:
        raise Refusal(f"it holds a tensor of dtype {code[:20] if type(code) is str else '?'}, which is not supported.")
    return as_dtype("bfloat16") if code == "BF16" else np.dtype(np.dtype(_DTYPES[code]).newbyteorder("<").str)
