"""Run a cell along a sequence, whose steps are cut and joined by one op each, as in `ops.recurrence`."""

from __future__ import annotations

import functools
from typing import Any

from ...core.dtypes import bool_
from ...core.tensor import Tensor, require_tensor
from ...ops.attention import sequence_mask
from ...ops.joining import concat, stack, unbind
from ...ops.recurrence import unless_padding
from ...ops.shapes import reverse_axes, unsqueeze
from .._layer import Layer
from ._cells import BuiltInCell
from ._nests import Nest, leaves, map_nest, refill


def valid_steps(caller: str, sequence_length: Tensor, inputs: Tensor, time_major: bool) -> Tensor:
    """A mask that is false on padding, with the first two axes of `inputs` and a third of length 1."""
    steps, batch = inputs.shape[:2] if time_major else inputs.shape[1::-1]
    if require_tensor(sequence_length, f"{caller}'s sequence_length").shape != [batch]:
        raise ValueError(
            f"{caller} got a sequence_length of {sequence_length._spec()} for the inputs {inputs._spec()}. "
            f"Pass one length for each sequence, in the shape [{batch}]."
        )
    mask = sequence_mask(sequence_length, steps, bool_)
    return unsqueeze(reverse_axes(mask) if time_major else mask, -1)


def _is_unobserved(cell: Layer) -> bool:
    """Whether nobody would notice that the cell is not called at each step."""
    is_plain = getattr(cell.forward, "__func__", None) is BuiltInCell.forward and type(cell).__call__ is Layer.__call__
    return is_plain and not (cell._forward_pre_hooks or cell._forward_post_hooks)


def _check_sequences(caller: str, inputs: Nest, time_major: bool) -> None:
    shapes = [require_tensor(x, caller).shape for x in leaves(inputs)]
    layout = "[steps, batch, ...]" if time_major else "[batch, steps, ...]"
    axis = 0 if time_major else 1
    if not shapes or any(len(shape) < 2 or shape[axis] != shapes[0][axis] for shape in shapes):
        raise ValueError(f"{caller} needs inputs of {layout} with equally many steps, not {shapes}.")
    if not shapes[0][axis]:
        raise ValueError(f"{caller} needs at least one step, but its inputs of {layout} are {shapes[0]}.")


def _unroll(
    caller: str,
    cell: Layer,
    inputs: Nest,
    states: Nest,
    sequence_length: Tensor | None,
    time_major: bool,
    is_reverse: bool,
    options: dict[str, Any],
) -> tuple[Nest, Nest]:
    _check_sequences(caller, inputs, time_major)
    time_axis = 0 if time_major else 1
    if states is None:
        states = cell.get_initial_states(batch_ref=inputs, batch_dim_idx=1 - time_axis)
    valid = None if sequence_length is None else valid_steps(caller, sequence_length, leaves(inputs)[0], time_major)
    if not options and _is_unobserved(cell):
        return cell._run(inputs, states, valid, bool(time_major), bool(is_reverse))

    masks = None if valid is None else unbind(valid, time_axis)
    slices = [refill(inputs, parts) for parts in zip(*(unbind(x, time_axis) for x in leaves(inputs)), strict=True)]

    outputs: list[Nest] = [None] * len(slices)
    for time in range(len(slices))[:: -1 if is_reverse else 1]:
        outputs[time], new = cell(slices[time], states, **options)
        states = new if masks is None else map_nest(functools.partial(unless_padding, masks[time]), new, states)
    return map_nest(lambda *parts: stack(parts, time_axis), *outputs), states


class RNN(Layer):
    """Runs a cell over inputs of [batch, steps, ...], or of [steps, batch, ...] with `time_major`."""

    def __init__(self, cell: Layer, is_reverse: bool = False, time_major: bool = False) -> None:
        super().__init__()
        self.cell, self.is_reverse, self.time_major = cell, is_reverse, time_major

    def forward(
        self, inputs: Nest, initial_states: Nest = None, sequence_length: Tensor | None = None, **kwargs: Any
    ) -> tuple[Nest, Nest]:
        """All steps' outputs, and the final states. The cell gets `kwargs` at each step.

        On the padding past a sequence's length its states stay as they are, and its outputs mean nothing.
        """
        return _unroll(
            "RNN", self.cell, inputs, initial_states, sequence_length, self.time_major, self.is_reverse, kwargs
        )


class BiRNN(Layer):
    """Runs one cell forwards and another backwards, and joins their outputs on the last axis."""

    def __init__(self, cell_fw: Layer, cell_bw: Layer, time_major: bool = False) -> None:
        super().__init__()
        sizes = [getattr(cell, "input_size", None) for cell in (cell_fw, cell_bw)]
        if None not in sizes and sizes[0] != sizes[1]:
            raise ValueError(f"BiRNN gives both cells the same inputs, so they need one input_size, not {sizes}.")
        self.cell_fw, self.cell_bw, self.time_major = cell_fw, cell_bw, time_major

    def forward(
        self, inputs: Nest, initial_states: Nest = None, sequence_length: Tensor | None = None, **kwargs: Any
    ) -> tuple[Nest, tuple[Nest, Nest]]:
        """As in RNN, with the states as a pair: the forward cell's, and the backward cell's."""
        starts = (None, None) if initial_states is None else initial_states
        if len(starts) != 2:
            raise ValueError(f"BiRNN needs a pair of initial states, one for each cell, not {len(starts)}.")
        (ahead, ahead_states), (back, back_states) = (
            _unroll("BiRNN", cell, inputs, start, sequence_length, self.time_major, is_reverse, kwargs)
            for cell, start, is_reverse in zip((self.cell_fw, self.cell_bw), starts, (False, True), strict=True)
        )
        return map_nest(lambda *pair: concat(pair, -1), ahead, back), (ahead_states, back_states)
