"""A reader of pickles that can only make plain data.

The standard one cannot be made safe by an allow-list: it allocates what a length or a memo index declares, hashes
tuples of any depth, and hands NumPy's `__setstate__` whatever it finds. Here the opcodes only build an inert
description. A bounded walk then turns that into values, and makes arrays from their bytes. Nothing is imported.
"""

from __future__ import annotations

import pickle
import re
import struct
from collections import OrderedDict
from typing import Any

import numpy as np

from ..core.dtypes import DType
from ._arrays import Source, array_over, is_storable
from ._walk import LARGE_OBJECT, MOST_DEPTH, MOST_INTEGER_BYTES, MOST_OBJECTS, Refusal, Walk, assemble

_CONTAINERS = {"dict": dict, "OrderedDict": OrderedDict, "set": set, "frozenset": frozenset, "tuple": tuple}
_SCALARS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
_SCALARS += ["float16", "float32", "float64", "complex64", "complex128"]
_BUILT_IN = ("set", "frozenset", "tuple", "bytes", "bytearray", "complex", "eval")
_KNOWN = {
    "builtins": _BUILT_IN,
    "__builtin__": _BUILT_IN,
    "collections": ("OrderedDict",),
    "_codecs": ("encode",),
    "numpy": ("ndarray", "dtype", *_SCALARS),
    "numpy.core.multiarray": ("_reconstruct", "scalar"),
    "numpy._core.multiarray": ("_reconstruct", "scalar"),
    "numpy.core.numeric": ("_frombuffer",),
    "numpy._core.numeric": ("_frombuffer",),
}

_MOST_LOOSE = 100_000  # Values that wait for their container, or objects outside the memo. Writers leave few.

_CONSTANTS = {pickle.NONE: None, pickle.NEWTRUE: True, pickle.NEWFALSE: False, pickle.EMPTY_TUPLE: ()}
_NUMBERS = {pickle.BININT1: "<B", pickle.BININT2: "<H", pickle.BININT: "<i", pickle.BINFLOAT: ">d"}
# By opcode, the format of the length or the index that follows it.
_TEXTS = {pickle.SHORT_BINUNICODE: "<B", pickle.BINUNICODE: "<I", pickle.BINUNICODE8: "<Q"}
_PYTHON2_TEXTS = {pickle.SHORT_BINSTRING: "<B", pickle.BINSTRING: "<I"}
_BYTES = {pickle.SHORT_BINBYTES: "<B", pickle.BINBYTES: "<I", pickle.BINBYTES8: "<Q", pickle.BYTEARRAY8: "<Q"}
_LONGS = {pickle.LONG1: "<B", pickle.LONG4: "<I"}
_GETS = {pickle.BINGET: "<B", pickle.LONG_BINGET: "<I"}
_PUTS = {pickle.BINPUT: "<B", pickle.LONG_BINPUT: "<I"}
_TUPLES = {pickle.TUPLE1: 1, pickle.TUPLE2: 2, pickle.TUPLE3: 3}
_ADDITIONS = {pickle.APPEND: 1, pickle.SETITEM: 2, pickle.APPENDS: 0, pickle.SETITEMS: 0, pickle.ADDITEMS: 0}


class _Name(str):
    """A known class or function, by its last name."""

    __slots__ = ()


class _Call:
    """What the pickle asks to call, and what it then adds to the result."""

    __slots__ = ("arguments", "items", "name", "state")

    def __init__(self, name: str, arguments: tuple[Any, ...] = ()) -> None:
        self.name, self.arguments = name, arguments
        self.items: list[Any] = []
        self.state: Any = None


def is_pickle(head: bytes) -> bool:
    return head[:1] == pickle.PROTO and head[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05")


def unpickle(source: Source) -> Any:
    description = _Parser(source).parse()
    return Walk(_Builder(source.size - source.left).convert, is_loading=True).visit(description)


class _Parser:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: list[Any] = []
        self._objects = self._sets = 0

    def parse(self) -> Any:
        stack, memo, take = self._stack, self._memo, self._source.take
        while (code := take(1)) != pickle.STOP:
            if len(stack) > MOST_OBJECTS + _MOST_LOOSE or len(self._marks) > 3 * MOST_DEPTH:
                raise Refusal("it is too deeply nested, or damaged.")
            if code == pickle.MEMOIZE:
                self._remember(len(memo))
            elif code in _NUMBERS:
                stack.append(self._number(_NUMBERS[code]))
            elif code in _GETS:
                stack.append(memo[self._number(_GETS[code])])
            elif code in _PUTS:
                self._remember(self._number(_PUTS[code]))
            elif code in _TEXTS:
                stack.append(take(self._number(_TEXTS[code])).decode("utf-8", "surrogatepass"))
            elif code in _CONSTANTS:
                stack.append(_CONSTANTS[code])
            elif code == pickle.MARK:
                self._marks.append(len(stack))
            elif code in _ADDITIONS:
                items = self._pop(_ADDITIONS[code])
                (stack[-1].items if type(stack[-1]) is _Call else stack[-1]).extend(items)
            elif code == pickle.BUILD:
                call, call.state = self._pop(2)
                stack.append(call)
            elif code in (pickle.PROTO, pickle.FRAME):
                self._skip_header(code)
            elif code in _PYTHON2_TEXTS:
                stack.append(take(self._number(_PYTHON2_TEXTS[code])).decode("latin1"))
            elif code in _LONGS:
                stack.append(self._long(self._number(_LONGS[code])))
            else:
                stack.append(self._object(code))
        if len(stack) != 1 or self._marks:
            raise Refusal("it is damaged: its pickle ends in the middle of an object.")
        return stack[0]

    def _number(self, form: str) -> Any:
        return struct.unpack(form, self._source.take(struct.calcsize(form)))[0]

    def _long(self, size: int) -> int:
        if size > MOST_INTEGER_BYTES:
            raise Refusal(f"it holds an integer of more than {MOST_INTEGER_BYTES} bytes.")
        return int.from_bytes(self._source.take(size), "little", signed=True)

    def _skip_header(self, code: bytes) -> None:
        if self._number("<B" if code == pickle.PROTO else "<Q") > self._source.left + 5:
            raise Refusal("it is cut short or damaged: it ends before its pickle does. Copy or download it again.")

    def _remember(self, index: int) -> None:
        """Every writer numbers its entries in turn, from 0 or in Python 2 from 1, and each object once."""
        memo, value = self._memo, self._stack[-1]
        if index == 1 and not memo:
            memo.append(_Name("nothing"))
        if index != len(memo) or (memo and memo[-1] is value):
            raise Refusal(f"it is damaged: its pickle's memo entry {index:,} is out of turn.")
        memo.append(value)

    def _pop(self, count: int) -> list[Any]:
        """The top `count` values, or for 0 those above the last mark."""
        start = len(self._stack) - count if count else self._marks.pop()
        if start < (self._marks[-1] if self._marks else 0):
            raise Refusal("it is damaged: its pickle uses a value that is not there.")
        items = self._stack[start:]
        del self._stack[start:]
        return items

    def _object(self, code: bytes) -> Any:
        self._objects += 1
        self._sets += code in (pickle.EMPTY_SET, pickle.FROZENSET)
        if self._objects + (LARGE_OBJECT - 1) * self._sets > MOST_OBJECTS:
            raise Refusal("it holds too many small objects.")
        if self._objects > len(self._memo) + _MOST_LOOSE:
            raise Refusal("it is damaged: its pickle makes objects without end, and remembers none of them.")
        if code in _TUPLES or code == pickle.TUPLE:
            return tuple(self._pop(_TUPLES.get(code, 0)))
        if code == pickle.REDUCE:
            name, arguments = self._pop(2)
            if type(name) is not _Name or type(arguments) is not tuple:
                raise Refusal("it is damaged: its pickle calls something that is not a function.")
            return _Call(name, arguments)
        if code in _BYTES:
            buffer = self._source.take_buffer(self._number(_BYTES[code]))
            return _Call("bytearray", (buffer,)) if code == pickle.BYTEARRAY8 else buffer
        if code == pickle.EMPTY_LIST:
            return []
        if code in (pickle.EMPTY_DICT, pickle.EMPTY_SET):
            return _Call("dict" if code == pickle.EMPTY_DICT else "set")
        if code == pickle.FROZENSET:
            return _Call("frozenset", (self._pop(0),))
        if code == pickle.GLOBAL:
            return _known(self._source.take_line(), self._source.take_line())
        if code == pickle.STACK_GLOBAL:
            return _known(*self._pop(2))
        raise Refusal(f"it is damaged, or holds more than plain data: its pickle uses the opcode {code!r}.")


def _known(module: object, name: object) -> _Name:
    if type(module) is not str or type(name) is not str:
        raise Refusal("it is damaged: its pickle names a class by something other than text.")
    if name not in _KNOWN.get(module, ()):
        raise _wants_code(f"{module[:80]}.{name[:80]}")
    return _Name(name)


def _wants_code(name: str) -> Refusal:
    return Refusal(
        f"it asks for {name!r}, and loading never runs code from a file. If you trust the file, open it with "
        "the program that wrote it, and save only tensors, arrays, numbers, strings and plain containers."
    )


class _Builder:
    def __init__(self, file_size: int) -> None:
        self._allowance = 2 * file_size  # A pickle can name the same bytes any number of times.
        self._taken: set[int] = set()

    def convert(self, walk: Walk, node: Any) -> Any:
        if type(node) in (list, tuple):
            return type(node)(walk.each(node))
        if type(node) is np.ndarray:
            return self._buffer(node).tobytes()
        if type(node) is not _Call:
            raise _wants_code(str(node))
        if node.name not in _CONTAINERS:
            return self._value(walk, node)
        parts = walk.each(node.items)
        for argument in node.arguments:
            given = walk.visit(argument)
            if type(given) not in (list, tuple) or len(node.arguments) > 1:
                raise Refusal(f"it is damaged: a {node.name} is made from something other than a list.")
            # Python 2 wrote an OrderedDict's items as a list of pairs.
            parts += [part for key, value in given for part in (key, value)] if node.name == "OrderedDict" else given
        if node.state is not None:
            raise Refusal(f"it holds a {node.name} with attributes. Save a plain one.")
        return assemble(_CONTAINERS[node.name], parts)

    def _value(self, walk: Walk, call: _Call) -> Any:
        name, arguments = call.name, call.arguments
        if name in ("_reconstruct", "ndarray"):
            _, shape, dtype, is_fortran, data = call.state
            dtype = _as_dtype(walk.visit(dtype))  # First, so that an array of objects is refused as one.
            return array_over(self._buffer(data), dtype, shape, is_fortran is True)
        if name == "_frombuffer":
            data, dtype, shape, order = arguments
            return array_over(self._buffer(data), _as_dtype(walk.visit(dtype)), shape, walk.visit(order) == "F")
        if name == "scalar":
            return array_over(self._buffer(arguments[1]), _as_dtype(walk.visit(arguments[0])), ())[()]
        if name == "dtype":
            return _dtype(arguments[0], call.state[1])
        if name in ("encode", "bytes", "bytearray"):
            return (bytearray if name == "bytearray" else bytes)(self._buffer(call).data)
        if name == "complex" and all(type(part) is float for part in arguments):
            return complex(*arguments)
        if name in _SCALARS and type(number := walk.visit(arguments[0])) in (int, float, complex):
            with np.errstate(all="ignore"):
                return np.dtype(str(name)).type(number)
        # Paddle spells a low-level tensor as `eval("data", {"data": array})`.
        if name == "eval" and len(arguments) == 2 and walk.visit(arguments[0]) == "data":
            array = walk.visit(arguments[1])["data"]
            if type(array) is np.ndarray:
                return array
        raise _wants_code(str(name))

    def _buffer(self, node: Any) -> np.ndarray:
        """The bytes that `node` spells in any protocol, in memory that nothing else uses."""
        if type(node) is _Call and node.name == "bytearray" and len(node.arguments) == 1:
            node = node.arguments[0]
        if type(node) is _Call and node.name in ("bytes", "bytearray") and not node.arguments:
            node = ""
        if type(node) is _Call and node.name == "encode" and list(map(type, node.arguments)) == [str, str]:
            node = node.arguments[0] if node.arguments[1] in ("latin1", "latin-1") else None
        if type(node) not in (str, np.ndarray):
            raise Refusal("it is damaged: it holds something else where bytes belong.")
        self._allowance -= len(node)
        if self._allowance < 0:
            raise Refusal("it uses the same bytes again for more arrays than its size can explain.")
        if type(node) is str:
            return np.frombuffer(node.encode("latin1"), np.uint8).copy()
        if id(node) in self._taken:
            return node.copy()
        self._taken.add(id(node))
        return node


def _dtype(code: object, order: object) -> DType:
    if type(code) is not str or type(order) is not str or not re.fullmatch(r"[<>|=][A-Za-z]\d{1,9}", order + code):
        raise Refusal("it is damaged: an array's dtype has no name.")
    if code[0] not in "biufcSU" or not is_storable(np.dtype(order + code)):
        raise Refusal(f"it holds an array of dtype {code!r}. Only arrays of numbers or of text are safe to load.")
    return np.dtype(order + code)


def _as_dtype(value: object) -> DType:
    if not isinstance(value, np.dtype):
        raise Refusal("it is damaged: an array has no dtype.")
    return value
