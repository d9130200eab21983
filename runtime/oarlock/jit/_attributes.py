"""Ops' attributes as JSON. Reading builds only the types that are named here.

These tags and field names are part of the file format, as are the names of ops and of their attributes.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.dtypes import as_dtype
from ..core.lengths import Axis, Length, Quotient, Terms, from_terms, terms_of
from ..core.op import Op
from ..core.place import CPU, Place
from ..ops.attention_weights import Attending
from ..ops.recurrence import Recurring
from ..ops.spatial._convolving import Geometry
from ..ops.spatial._standardizing import Groups
from ..ops.spatial._taps import Taps

_RECORDS: dict[str, Any] = {"attending": Attending, "geometry": Geometry, "groups": Groups, "recurring": Recurring}


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


def encode_terms(terms: Terms) -> list[Any]:
    def factor(each: Axis | Quotient) -> dict[str, Any]:
        return {"axis": list(each[:2])} if isinstance(each, Axis) else {"quotient": list(map(encode_terms, each))}

    return [[count, *map(factor, factors)] for factors, count in terms]


def decode_terms(data: Any) -> Terms:
    def factor(each: Any) -> Axis | Quotient:
        if "quotient" in each:
            return Quotient(*map(decode_terms, each["quotient"]))
        name, position = each["axis"]
        require(type(name) is str and type(position) is int, "an open axis has an input's name and a position")
        return Axis(name, position)

    require(all(type(term[0]) is int for term in data), "a length has whole coefficients")
    return terms_of(from_terms([(list(map(factor, factors)), count) for count, *factors in data]))


def encode(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, bool | float | str):
        return value
    if isinstance(value, int):
        return int(value)  # It may be of a subclass, as `x.size` is.
    for tag, kind in _RECORDS.items():
        if isinstance(value, kind):
            return {tag: {name: encode(field) for name, field in value._asdict().items()}}
    if isinstance(value, tuple | list):
        return list(map(encode, value))
    if isinstance(value, Length):
        return {"length": encode_terms(value.terms)}
    if isinstance(value, slice):
        return {"slice": encode((value.start, value.stop, value.step))}
    if isinstance(value, dict):
        return {"dict": {key: encode(item) for key, item in value.items()}}
    if isinstance(value, Taps):
        weights = None if value.weights is None else value.weights.tolist()
        return {"taps": {"length": value.length, "sources": value.sources.tolist(), "weights": weights}}
    if isinstance(value, np.dtype):
        return {"dtype": value.name}
    if value is ... or isinstance(value, Place):  # A program runs wherever its inputs are.
        return {"ellipsis" if value is ... else "place": None}
    raise ValueError(f"an attribute of the type {type(value).__name__} has no form in a file")


def _taps(length: Any, sources: Any, weights: Any) -> Taps:
    table, factors = np.array(sources), None if weights is None else np.array(weights, np.float64)
    require(type(length) is int and table.ndim == 2 and (table.dtype.kind == "i" or not table.size), "taps are a table")
    require(((table >= -1) & (table < length)).all(), "taps read outside their axis")
    return Taps(length, table.astype(np.int64), factors)


_READERS: dict[str, Callable[[Any], Any]] = {
    "dict": lambda data: {key: decode(item) for key, item in data.items()},
    "dtype": lambda name: as_dtype(str(name)),
    "ellipsis": lambda _: ...,
    "float": {"inf": math.inf, "-inf": -math.inf, "nan": math.nan}.__getitem__,
    "length": lambda data: from_terms(decode_terms(data)),
    "place": lambda _: CPU,
    "slice": lambda data: slice(*decode(data)),
    "taps": lambda data: _taps(**data),
}


def decode(data: Any) -> Any:
    if isinstance(data, list):
        return tuple(map(decode, data))
    if not isinstance(data, dict):
        return data
    ((tag, body),) = data.items()
    if tag not in _RECORDS:
        return _READERS[tag](body)
    record = _RECORDS[tag](**{name: decode(field) for name, field in body.items()})
    for name, hint in _RECORDS[tag].__annotations__.items():
        require(_TYPES[hint.__forward_arg__](getattr(record, name)), f"the {name} of {tag} has the wrong type")
    return record


def _is_whole(value: object) -> bool:
    return isinstance(value, Length) or (type(value) is int and -(2**63) <= value < 2**64)


def _is_number(value: object) -> bool:
    return _is_whole(value) or type(value) in (bool, float)


def _is_key_part(part: object) -> bool:
    if isinstance(part, slice):
        return all(end is None or _is_whole(end) for end in (part.start, part.stop, part.step))
    return part is None or part is ... or type(part) is bool or _is_whole(part) or part == "tensor"


def _tuple_of(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: type(value) is tuple and all(map(test, value))


# By the annotations of ops' references.
_TYPES: dict[str, Callable[[Any], bool]] = {
    "Any": lambda value: isinstance(value, Attending | Recurring),
    "DType": lambda value: isinstance(value, np.dtype),
    "Geometry": lambda value: isinstance(value, Geometry),
    "Groups": lambda value: isinstance(value, Groups),
    "Key": _tuple_of(_is_key_part),
    "Mapping[str, Any]": lambda value: isinstance(value, dict),
    "Margins": _tuple_of(_tuple_of(_is_whole)),
    "None": lambda value: value is None,
    "Number": _is_number,
    "Place": lambda value: isinstance(value, Place),
    "Sequence[Taps]": _tuple_of(lambda value: isinstance(value, Taps)),
    "Shape": _tuple_of(_is_whole),
    "bool": lambda value: type(value) in (bool, int) and value in (0, 1),
    "float": _is_number,
    "int": _is_whole,
    "str": lambda value: type(value) is str,
    "tuple[int, int]": _tuple_of(_is_whole),
}


@functools.cache
def attribute_types(op: Op) -> dict[str, str]:
    parameters = inspect.signature(op.reference).parameters.values()
    return {each.name: each.annotation for each in parameters if each.kind is each.KEYWORD_ONLY}


def check_types(op: Op, count: int, attrs: dict[str, Any]) -> None:
    """For a call with `count` inputs."""
    inspect.signature(op.reference).bind(np, *[None] * count, **attrs)
    for name, value in attrs.items():
        hint = attribute_types(op)[name]
        require(any(_TYPES[each](value) for each in hint.split(" | ")), f"{op.name}'s {name} is not of the type {hint}")
