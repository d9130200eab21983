"""The arithmetic of each kind of cell, and its derivative, on one vector of units.

Forward, `gates` holds the input's share of each gate, `size` apart, and is left with their activations. `hidden` holds
the state's share, `UNITS` apart. A cell takes and gives its state and one more value: an LSTM's memory, or what a
GRU's backward needs. Backward, it writes the gradients of both shares, and gives what else reaches the old values.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from oarlock_comm.jit import c_function, inlined

from ..elementary import sigmoid, tanh
from ..native import pointer, prefetch
from ..records import floats
from ..simd import lanes, load, maximum, spread, store, where
from .course import GAP, course_at

UNITS = 16  # Of each gate, side by side in the packed weights: a cache line.
BAND = 4 * UNITS  # The most columns that are multiplied before the cell takes them: all gates of some units.


@inlined
def _lstm(gates: Any, size: int, count: int, hidden: Any, _state: Any, memory: Any) -> tuple[Any, Any]:
    admit = sigmoid(load(gates, count) + load(hidden))
    keep = sigmoid(load(gates + size, count) + load(hidden + UNITS))
    candidate = tanh(load(gates + 2 * size, count) + load(hidden + 2 * UNITS))
    emit = sigmoid(load(gates + 3 * size, count) + load(hidden + 3 * UNITS))
    store(gates, admit, count)
    store(gates + size, keep, count)
    store(gates + 2 * size, candidate, count)
    store(gates + 3 * size, emit, count)
    memory = keep * memory + admit * candidate
    return emit * tanh(memory), memory


@inlined
def _lstm_back(gates: Any, size: int, count: int, old: Any, dh: Any, dc: Any, d_input: Any, _d_hidden: Any) -> Any:
    admit, keep = load(gates, count), load(gates + size, count)
    candidate, emit = load(gates + 2 * size, count), load(gates + 3 * size, count)
    squashed = tanh(keep * old[1] + admit * candidate)
    dc += dh * emit * (1 - squashed * squashed)
    store(d_input, dc * candidate * admit * (1 - admit), count)
    store(d_input + size, dc * old[1] * keep * (1 - keep), count)
    store(d_input + 2 * size, dc * admit * (1 - candidate * candidate), count)
    store(d_input + 3 * size, dh * squashed * emit * (1 - emit), count)
    return spread(0, dh), dc * keep


@inlined
def _gru(gates: Any, size: int, count: int, hidden: Any, state: Any, _extra: Any) -> tuple[Any, Any]:
    reset = sigmoid(load(gates, count) + load(hidden))
    update = sigmoid(load(gates + size, count) + load(hidden + UNITS))
    hidden_part = load(hidden + 2 * UNITS)
    candidate = tanh(load(gates + 2 * size, count) + reset * hidden_part)
    store(gates, reset, count)
    store(gates + size, update, count)
    store(gates + 2 * size, candidate, count)
    return candidate + update * (state - candidate), hidden_part


@inlined
def _gru_back(gates: Any, size: int, count: int, old: Any, dh: Any, _dc: Any, d_input: Any, d_hidden: Any) -> Any:
    reset, update, candidate = load(gates, count), load(gates + size, count), load(gates + 2 * size, count)
    d_candidate = (dh - dh * update) * (1 - candidate * candidate)
    d_reset = d_candidate * old[1] * reset * (1 - reset)
    d_update = dh * (old[0] - candidate) * update * (1 - update)
    store(d_input, d_reset, count)
    store(d_input + size, d_update, count)
    store(d_input + 2 * size, d_candidate, count)
    store(d_hidden, d_reset, count)
    store(d_hidden + size, d_update, count)
    store(d_hidden + 2 * size, d_candidate * reset, count)
    return dh * update, spread(0, dh)


@inlined
def _tanh(gates: Any, _size: int, count: int, hidden: Any, _state: Any, extra: Any) -> tuple[Any, Any]:
    state = tanh(load(gates, count) + load(hidden))
    store(gates, state, count)
    return state, extra


@inlined
def _tanh_back(gates: Any, _size: int, count: int, _old: Any, dh: Any, dc: Any, d_input: Any, _d_hidden: Any) -> Any:
    state = load(gates, count)
    store(d_input, dh * (1 - state * state), count)
    return spread(0, dh), dc


@inlined
def _relu(gates: Any, _size: int, count: int, hidden: Any, _state: Any, extra: Any) -> tuple[Any, Any]:
    state = maximum(0, load(gates, count) + load(hidden))
    store(gates, state, count)
    return state, extra


@inlined
def _relu_back(gates: Any, _size: int, count: int, _old: Any, dh: Any, dc: Any, d_input: Any, _d_hidden: Any) -> Any:
    store(d_input, where(load(gates, count) > 0, dh, 0), count)
    return spread(0, dh), dc


class Cell(NamedTuple):
    gates: int
    states: int
    has_extra: bool  # Whether it keeps a second value for each step.
    shares_differ: bool  # Whether the input's and the state's share of the gates have different gradients.
    forward: Any
    backward: Any


CELLS = {
    "lstm": Cell(4, 2, True, False, _lstm, _lstm_back),
    "gru": Cell(3, 1, True, True, _gru, _gru_back),
    "tanh": Cell(1, 1, False, False, _tanh, _tanh_back),
    "relu": Cell(1, 1, False, False, _relu, _relu_back),
}


@functools.cache
def forward_function(kind: str) -> int:
    """The address of a function that takes some units of some sequences one step on.

    It prefetches what lies `ahead` units further on, for its next call.
    """
    gates, states, has_extra, _, cell, _ = CELLS[kind]

    def advance(record: int, time: int, top: int, bottom: int, first: int, end: int, hidden: int, ahead: int) -> None:
        course = course_at(record)
        size, onward = course.size, (1 - 2 * course.is_reverse) * course.batch
        for row in range(top, bottom):
            place = time * course.batch + row
            counts = not course.valid or pointer(course.valid, np.uint8(0))[place]
            out = floats(course.outer) + (time * course.outer_step + row * course.outer_row)
            own, old = floats(course.gates) + place * size * gates, place + course.is_reverse * course.batch
            state, extra = floats(course.states) + old * course.state_row, floats(course.extras) + old * size
            for unit in range(first, end, lanes(out)):
                for gate in range(gates):
                    prefetch(own + (unit + gate * size + ahead))
                count, share = end - unit, floats(hidden) + ((row - top) * BAND + unit - first)
                h = load(state + unit, count)
                c = load(extra + unit, count) if states == 2 else h
                new_h, new_c = cell(own + unit, size, count, share, h, c)
                store(out + unit, new_h, count)
                store(state + (onward * course.state_row + unit), new_h if counts else h, count)
                if has_extra:
                    store(extra + (onward * size + unit), new_c if counts or states == 1 else c, count)

    return c_function(advance)


@functools.cache
def backward_function(kind: str) -> int:
    """The same for one step back."""
    gates, states, has_extra, _, _, cell = CELLS[kind]

    def retreat(record: int, time: int, top: int, bottom: int, first: int, end: int, ahead: int) -> None:
        course = course_at(record)
        size, onward = course.size, (1 - 2 * course.is_reverse) * course.batch
        for row in range(top, bottom):
            place = time * course.batch + row
            counts = not course.valid or pointer(course.valid, np.uint8(0))[place]
            dy = floats(course.outer) + (time * course.outer_step + row * course.outer_row)
            own, old = floats(course.gates) + place * size * gates, place + course.is_reverse * course.batch
            state = floats(course.states) + old * course.state_row
            extra = floats(course.extras) + (old if states == 2 else old + onward) * size
            d_state, d_memory = floats(course.d_state) + row * size, floats(course.d_memory) + row * size
            d_input = floats(course.d_input) + place * (gates * size + GAP)
            d_hidden = floats(course.d_hidden) + place * (gates * size + GAP)
            for unit in range(first, end, lanes(dy)):
                for gate in range(gates):
                    prefetch(own + (unit + gate * size + ahead))
                    prefetch(d_input + (unit + gate * size + ahead))
                prefetch(dy + (unit + ahead))
                if has_extra:
                    prefetch(extra + (unit + ahead))
                count, zero = end - unit, spread(0, dy)
                before = load(state + unit, count), load(extra + unit, count) if has_extra else zero
                dh, dc = load(d_state + unit, count), load(d_memory + unit, count) if states == 2 else zero
                new_dh, new_dc = load(dy + unit, count) + (dh if counts else zero), dc if counts else zero
                old_dh, old_dc = cell(own + unit, size, count, before, new_dh, new_dc, d_input + unit, d_hidden + unit)
                store(d_state + unit, old_dh if counts else old_dh + dh, count)
                if states == 2:
                    store(d_memory + unit, old_dc if counts else old_dc + dc, count)

    return c_function(retreat)
