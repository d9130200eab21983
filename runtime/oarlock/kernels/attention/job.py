"""One call of attention, as its kernels see it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_comm.jit import inlined

from ..records import address_in, floats, reader

SIDE = 64  # Queries, and keys, in a block.
AREA = SIDE * SIDE


class Operand(NamedTuple):
    """An array of [batch, heads, steps, features]: its address, and its steps in elements."""

    start: int
    batch: int
    head: int
    row: int
    column: int


ABSENT = Operand(0, 0, 0, 0, 0)


class Job(NamedTuple):
    heads: int
    group: int  # The query heads that share a head of the keys.
    queries: int
    keys: int
    width: int
    value_width: int
    causal: int
    scale: float
    query: Operand
    key: Operand
    value: Operand
    bias: Operand  # [batch, heads, queries, keys]. In the others, the features are dense.
    out: Operand
    # Addresses.
    dropout: int  # Of its plan, or 0.
    statistics: int  # For each block of queries, their peaks and then the inverses of their sums.
    is_wild: int  # Of a word to set if a value is too large or NaN.
    scratch: int
    scratch_row: int  # Elements for each thread.
    # Only backward has these.
    dy: Operand = ABSENT
    d_query: Operand = ABSENT
    d_key: Operand = ABSENT
    d_value: Operand = ABSENT
    d_bias: Operand = ABSENT
    factor: float = 1.0  # For the gradient of the scores.
    side: int = 0  # The squares of `side` queries and keys, from the one at (top, first) down and to the left.
    squares: int = 0
    top: int = 0
    first: int = 0


job_at = reader(Job)


@inlined
def row_of(operand: Operand, batch: int, head: int, row: int) -> Any:
    return floats(operand.start) + (batch * operand.batch + head * operand.head + row * operand.row)


def operand(array: np.ndarray) -> Operand:
    """An axis of length 1 gets the step 0, and so broadcasts."""
    (a, b, c, d), (batch, heads, rows, columns) = array.strides, array.shape
    steps = (batch > 1) * a // 4, (heads > 1) * b // 4, (rows > 1) * c // 4, (columns > 1) * d // 4
    return Operand(address_in(array), *steps)


def with_dense_rows(array: np.ndarray) -> np.ndarray:
    return array if array.strides[3] == 4 and array.flags.aligned else array.copy()


def operands_of(inputs: Sequence[np.ndarray], how: Any) -> list[np.ndarray] | None:
    """The query, the key, the value and perhaps a bias, as the kernels need them, unless they cannot take them."""
    arrays = inputs[:-1] if how.drop else inputs
    if any(array.dtype.char != "f" or not array.size or array.ndim != 4 for array in arrays):
        return None
    query, key, value, *biases = arrays
    (_, heads, queries, width), (_, key_heads, keys, _) = query.shape, value.shape
    if key.shape[1:] != (key_heads, keys, width) or heads % key_heads or len({1, *map(len, arrays)}) > 2:
        return None
    for bias in biases:
        lengths = zip(bias.shape[1:], (heads, queries, keys), strict=True)
        if not bias.flags.aligned or any(given not in (1, full) for given, full in lengths):
            return None
    if how.drop and max(map(len, (query, key, *biases))) < len(value):  # One mask then serves the whole batch.
        return None
    return [with_dense_rows(query), with_dense_rows(key), with_dense_rows(value), *biases]


def job_for(
    arrays: list[np.ndarray],
    how: Any,
    out: np.ndarray,
    dropout: np.ndarray | None,
    statistics: np.ndarray,
    is_wild: np.ndarray,
    scratch: np.ndarray,
) -> Job:
    (_, heads, queries, width), (_, key_heads, keys, value_width) = arrays[0].shape, arrays[2].shape
    fields: list[Any] = [heads, heads // key_heads, queries, keys, width, value_width, how.causal, how.scale]
    fields += [*map(operand, arrays), ABSENT][:4]
    addresses = map(address_in, (dropout, statistics, is_wild, scratch))
    return Job(*fields, operand(out), *addresses, scratch.shape[1])  # type: ignore[call-arg]
