"""Make an elementwise kernel from a function of float32 vectors.

Each function is compiled into a small routine for runs of consecutive elements. The loops here are compiled once, and
call any routine by its address. An operand that is broadcast, or laid out unlike the result, is gathered a tile at a
time. The result is dense, with its axes in memory in the order of the first operand that is not broadcast.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from oarlock_comm.jit import c_function, inlined, linked

from ..core.graph import Shape
from ..core.layout import order_of_result
from . import memory
from .direct import axes_of, dense_size, direct, integer, new_array, none, reference
from .native import address, call_address, data_of, on_stack, pointer
from .packing import pack
from .simd import lanes, load, spread, store
from .streams import end_streams, should_stream, store_or_stream
from .threads import parallel

Kernel = Any  # A function, which may have a `vector`.

# Below this many elements, one call of NumPy is as good.
LARGE = 1 << 16
MOST_BROADCAST_AXES = 32  # The limit of `np.broadcast_shapes`, though an array may have 64.
_BLOCK = 1 << 8  # A task, where the operands lie as the result does.
_SMALL = 1 << 12
_TILE = 1 << 12
_SPARE = _TILE + 16
_LONG_ROW = 128  # From here a call for each row costs less than gathering the rows.
_TRANSPOSED_SIDE = 16
_FLOAT32 = np.dtype("float32")
_NO_NUMBERS = np.zeros(3, _FLOAT32)
# A plan's words. Each operand has three steps: between matrices, rows and columns.
_ROWS, _COLUMNS, _TILE_ROWS, _TILE_COLUMNS, _TILES_DOWN, _TILES_ACROSS, _STEPS = range(7)

_two_tiles, _four_words = on_stack(2 * _SPARE), on_stack(4)


class _Plan(NamedTuple):
    """The result as a stack of matrices."""

    words: np.ndarray | None  # None if the operands lie as the result does.
    tiles: int
    size: int
    stored_shape: Shape
    axes: tuple[int, ...] | None  # What turns the stored shape into the result's, if they differ in order.


def merged_axes(lengths: list[int], steps: list[tuple[int, ...]]) -> tuple[list[int], list[tuple[int, ...]]]:
    """The same elements with the fewest axes. `steps` has each operand's step for each axis."""
    kept_lengths: list[int] = []
    kept_steps: list[tuple[int, ...]] = []
    for length, step in zip(lengths, steps, strict=True):
        if length == 1:
            continue
        if kept_steps and kept_steps[-1] == tuple(each * length for each in step):
            kept_steps.pop()
            length *= kept_lengths.pop()
        kept_lengths.append(length)
        kept_steps.append(step)
    return kept_lengths, kept_steps


@functools.lru_cache(1024)
def _plan(*shapes_and_strides: Shape) -> _Plan | None:
    """None if there are no elements, or if the operands' layouts have too little in common."""
    shapes, strides = shapes_and_strides[::2], shapes_and_strides[1::2]
    if max(map(len, shapes)) > MOST_BROADCAST_AXES:
        return None
    shape = np.broadcast_shapes(*shapes)
    if not math.prod(shape) or any(stride % 4 for own in strides for stride in own):
        return None
    operands = [
        [0] * (len(shape) - len(own))
        + [0 if length == 1 else stride // 4 for length, stride in zip(own, steps, strict=True)]
        for own, steps in zip(shapes, strides, strict=True)
    ]
    order = order_of_result(shape, operands)
    stored = [shape[axis] for axis in order]
    lengths, steps = merged_axes(stored, [tuple(own[axis] for own in operands) for axis in order])
    if len(lengths) > 3:
        return None

    matrices, rows, columns = [1] * (3 - len(lengths)) + lengths
    triples = [[0] * (3 - len(steps)) + [step[k] for step in steps] for k in range(len(operands))]
    is_transposed = any(triple[1] == 1 and triple[2] != 0 for triple in triples)
    width = min(columns, _TILE // _TRANSPOSED_SIDE if is_transposed else _TILE)
    height = _TILE // width
    height -= height % _TRANSPOSED_SIDE if is_transposed else 0
    down, across = -(-rows // height), -(-columns // width)
    is_flat = rows == 1 and all(triple[2] == 1 for triple in triples)
    return _Plan(
        None if is_flat else np.array([rows, columns, height, width, down, across, *triples[0], *triples[1]], np.int64),
        matrices * down * across,
        math.prod(shape),
        tuple(stored),
        None if order == sorted(order) else tuple(map(order.index, range(len(order)))),
    )


@parallel
def _straight(
    start: int, stop: int, _thread: int, routine: int, size: int, numbers: int, x: int, y: int, out: int
) -> None:
    zero, at = np.float32(0), start * _BLOCK
    first, second, target = data_of(x, zero) + at, data_of(y, zero) + at, data_of(out, zero) + at
    count = min(stop * _BLOCK, size) - at
    streams = np.intp(should_stream(target, size) and out != x and out != y)
    operands = address(first), address(second), address(data_of(numbers, zero))
    call_address(routine, (count, *operands, address(target), streams))


@direct
def _at_once(routine: int, numbers: int, x: int, y: int) -> int:
    """The shortest way, for small operands that are dense and of one shape. None for any others."""
    size = dense_size(x)
    if not size or dense_size(y) != size:
        return reference(none())
    (ndim, shape), (other_ndim, other_shape) = axes_of(x), axes_of(y)
    same = 0
    while same < ndim == other_ndim and shape[same] == other_shape[same]:
        same += 1
    if same != max(ndim, other_ndim):
        return reference(none())
    out = new_array(ndim, shape)
    if out:
        first, second, target = address(data_of(x, 0)), address(data_of(y, 0)), address(data_of(out, 0))
        call_address(integer(routine), (size, first, second, address(data_of(numbers, 0)), target, 0))
    return out


@linked
def _one_tile(tile: int, routine: int, plan: int, numbers: int, x: int, y: int, out: int) -> None:
    words, zero = data_of(plan, 0), np.float32(0)
    all_rows, all_columns, height, width = words[_ROWS], words[_COLUMNS], words[_TILE_ROWS], words[_TILE_COLUMNS]
    band, left = divmod(tile, words[_TILES_ACROSS])
    matrix, top = divmod(band, words[_TILES_DOWN])
    top, left, is_one_run = top * height, left * width, all_columns < _LONG_ROW
    rows, columns = min(height, all_rows - top), min(width, all_columns - left)

    spare, starts = _two_tiles(zero), _four_words(0)
    row_bytes, operands = starts + 2, 1 if y == x else 2
    for k in range(operands):
        steps, gathered = words + (_STEPS + 3 * k), spare + k * _SPARE
        source = data_of(y if k else x, zero) + (matrix * steps[0] + top * steps[1] + left * steps[2])
        starts[k], row_bytes[k] = address(gathered), 4 * columns
        if steps[2] == 1 and (steps[1] == columns or not is_one_run):
            starts[k], row_bytes[k] = address(source), 4 * steps[1]
        elif steps[2] == 0:
            for i in range(rows):
                value = spread(source[i * steps[1]], source)
                for j in range(0, columns, lanes(source)):
                    store(gathered + (i * columns + j), value)  # What spills over is overwritten, or is not read.
        else:
            pack((rows, columns), (source, steps[1], steps[2]), (gathered, columns))

    first, second, constants = starts[0], starts[operands - 1], address(data_of(numbers, zero))
    target = address(data_of(out, zero) + ((matrix * all_rows + top) * all_columns + left))
    for _ in range(1 if is_one_run else rows):
        call_address(routine, (rows * columns if is_one_run else columns, first, second, constants, target, 0))
        first, second, target = first + row_bytes[0], second + row_bytes[operands - 1], target + 4 * all_columns


@parallel
def _by_tiles(
    start: int, stop: int, _thread: int, routine: int, plan: int, numbers: int, x: int, y: int, out: int
) -> None:
    for tile in range(start, stop):
        _one_tile((tile, routine, plan, numbers, x, y, out))


def _routine(function: Callable[..., Any], operands: int, cost: int = 1) -> Callable[[], int]:
    """Gives the address of the function's routine. After its operands, the function takes up to three numbers."""
    part, numbers, is_cheap = inlined(function), function.__code__.co_argcount - operands, cost == 1

    def routine(count: int, first: int, second: int, constants: int, target: int, streams: int) -> None:
        zero = np.float32(0)
        x, y, out, known = pointer(first, zero), pointer(second, zero), pointer(target, zero), pointer(constants, zero)
        rest = (known[0], known[1], known[2])[:numbers]
        # A load waits for an earlier store to the same place in any page, and arrays that were made one after the other
        # often start a line apart. So where memory sets the pace, several loads come before their stores.
        step = lanes(x)
        unrolled = count - count % (4 * step) if is_cheap else 0
        for i in range(0, unrolled, 4 * step):
            j, k, m = i + step, i + 2 * step, i + 3 * step
            a = part(*((load(x + i), load(y + i))[:operands] + rest))
            b = part(*((load(x + j), load(y + j))[:operands] + rest))
            c = part(*((load(x + k), load(y + k))[:operands] + rest))
            d = part(*((load(x + m), load(y + m))[:operands] + rest))
            store_or_stream(out + i, a, streams)
            store_or_stream(out + j, b, streams)
            store_or_stream(out + k, c, streams)
            store_or_stream(out + m, d, streams)
        if streams:
            end_streams()
        for i in range(unrolled, count, step):
            vectors = (load(x + i, count - i), load(y + i, count - i))[:operands]
            store(out + i, part(*(vectors + rest)), count - i)

    routine.__name__ = function.__name__
    return functools.cache(lambda: c_function(routine))


def _sweep(plan: _Plan, routine: int, cost: int, *arrays: np.ndarray) -> None:
    """`arrays` are the numbers, the two operands and the result."""
    words, tiles, size, _, _ = plan
    if words is None:
        _straight(-(-size // _BLOCK), size * cost, routine, size, *map(id, arrays))
    else:
        _by_tiles(tiles, size * cost, routine, id(words), *map(id, arrays))


def _run(
    routine: Callable[[], int], cost: int, x: np.ndarray, y: np.ndarray, numbers: Any, is_spare: bool = False
) -> np.ndarray | None:
    """A function of one operand gets it twice. If `y` `is_spare`, it may become the result."""
    if x.dtype != _FLOAT32:
        return None
    constants = np.array((*numbers, 0, 0), _FLOAT32) if numbers else _NO_NUMBERS
    if x.size < _SMALL and (out := _at_once(routine(), constants, x, y)) is not None:
        return out
    if type(x) is not ndarray or type(y) is not ndarray or y.dtype != _FLOAT32:
        return None
    if (plan := _plan(x.shape, x.strides, y.shape, y.strides)) is None:
        return None
    if is_spare and plan.words is None and x.shape == y.shape:
        _sweep(plan, routine(), cost, constants, x, y, y)
        return y
    out = memory.empty(plan.stored_shape, _FLOAT32)
    _sweep(plan, routine(), cost, constants, x, y, out)
    return out if plan.axes is None else out.transpose(plan.axes)


def with_vector(vector: Callable[..., tuple[Any, Any]], cost: int = 1) -> Callable[[Kernel], Kernel]:
    """Let fused loops take a kernel in. From the attributes, `vector` gives its `inlined` function and numbers."""

    def mark(kernel: Any) -> Kernel:
        kernel.vector, kernel.cost = vector, cost
        return kernel

    return mark


def unary(cost: int = 1, least: int = 1) -> Callable[[Callable[..., Any]], Kernel]:
    """An op's kernel from `function(x, *attributes)`, for `least` elements or more. A sum has the `cost` 1."""

    def define(function: Callable[..., Any]) -> Kernel:
        routine, names = _routine(function, 1, cost), function.__code__.co_varnames[1 : function.__code__.co_argcount]
        part = inlined(function)
        marked = with_vector(lambda **attrs: (part, [attrs[name] for name in names]))
        if names:
            return marked(
                lambda x, **attrs: _run(routine, cost, x, x, map(attrs.get, names)) if x.size >= least else None
            )
        return marked(lambda x: _run(routine, cost, x, x, ()) if x.size >= least else None)

    return define


def gradient(cost: int = 1) -> Callable[[Callable[..., Any]], Kernel]:
    """A rule's kernel from `function(saved, dy, *attributes)`. The result is laid out as the saved array is.

    One with a `cost` above 1 must be `dy` times a slope, which a compiled forward may work out beforehand.
    """

    def define(function: Callable[..., Any]) -> Kernel:
        routine, part = _routine(function, 2, cost), inlined(function)
        marked = with_vector(lambda **attrs: (part, attrs.values()), cost)
        kernel = marked(lambda into, dy, saved, *numbers: _run(routine, cost, saved, dy, numbers, into is dy))
        kernel.overwrites = True
        return kernel

    return define


def binary(function: Callable[..., Any]) -> Kernel:
    """An op's kernel from `function(x, y)`, for large operands, which may be broadcast."""
    routine = _routine(function, 2)
    return lambda x, y: _run(routine, 1, x, y, ()) if x.size >= LARGE or y.size >= LARGE else None


def in_place(function: Callable[..., Any]) -> Callable[[np.ndarray, np.ndarray], bool]:
    """`kernel(x, y)` writes `function(x, y)` over a large `x` that does not overlap `y`, and says whether it did."""
    routine = _routine(function, 2)

    def kernel(x: np.ndarray, y: np.ndarray) -> bool:
        if x.size < LARGE or not x.dtype == y.dtype == _FLOAT32 or x.shape != y.shape or not x.flags.writeable:
            return False
        plan = _plan(x.shape, x.strides, y.shape, y.strides)
        if plan is None or not (x if plan.axes is None else x.transpose(np.argsort(plan.axes))).flags.c_contiguous:
            return False
        _sweep(plan, routine(), 1, _NO_NUMBERS, x, y, x)
        return True

    return kernel
