"""What the built-in recurrent cells compute, and the op that runs one along a whole sequence.

A cell's gates add an affine map of the input to one of the hidden state. The first needs no state, so it is applied to
all steps in one product. The result is cut into steps by one op and the outputs are joined by another: indexing each
step instead would give each a gradient as large as the whole sequence, and make backward quadratic in its length.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..core.graph import Spec
from ..core.samples import Sample, bools, floats
from ..core.tensor import Tensor
from ..kernels import recurrence as kernels
from .activations import relu, sigmoid
from .elementwise import tanh
from .fusing import fused
from .joining import split, stack, unbind
from .logic import where
from .products import linear
from .shapes import reverse_axes, with_shape

Activation = Callable[[Tensor], Tensor]
# From the input's and the hidden state's share of the gates, and the states, to new states. The first is the output.
Advance = Callable[[Tensor, Tensor, Sequence[Tensor]], list[Tensor]]


def simple_step(from_input: Tensor, from_hidden: Tensor, _states: Sequence[Tensor], squash: Activation) -> list[Tensor]:
    return [squash(from_input + from_hidden)]


def lstm_step(
    from_input: Tensor, from_hidden: Tensor, states: Sequence[Tensor], gate: Activation, squash: Activation
) -> list[Tensor]:
    admit, keep, candidate, emit = split(from_input + from_hidden, 4, -1)
    memory = gate(keep) * states[1] + gate(admit) * squash(candidate)
    return [gate(emit) * squash(memory), memory]


def gru_step(
    from_input: Tensor, from_hidden: Tensor, states: Sequence[Tensor], gate: Activation, squash: Activation
) -> list[Tensor]:
    size = states[0].shape[-1]
    input_gates, input_part = split(from_input, [2 * size, size], -1)
    hidden_gates, hidden_part = split(from_hidden, [2 * size, size], -1)
    reset, update = split(gate(input_gates + hidden_gates), 2, -1)
    candidate = squash(input_part + reset * hidden_part)
    return [candidate + update * (states[0] - candidate)]


_STEPS: dict[str, Advance] = {
    "lstm": functools.partial(lstm_step, gate=sigmoid, squash=tanh),
    "gru": functools.partial(gru_step, gate=sigmoid, squash=tanh),
    "tanh": functools.partial(simple_step, squash=tanh),
    "relu": functools.partial(simple_step, squash=relu),
}


def unless_padding(valid: Tensor, new: Tensor, old: Tensor) -> Tensor:
    return where(valid if new.ndim == 2 else with_shape(valid, [valid.shape[0]] + [1] * (new.ndim - 1)), new, old)


def run_steps(
    advance: Advance,
    x: Tensor,
    weights: Sequence[Tensor],
    states: Sequence[Tensor],
    valid: Tensor | None,
    time_major: bool,
    is_reverse: bool,
) -> list[Tensor]:
    """All outputs, and then the final states, which stay as they are at steps that are not `valid`."""
    weight_ih, weight_hh, bias_ih, bias_hh = weights
    time_axis, recurrent = 0 if time_major else 1, reverse_axes(weight_hh)
    steps = unbind(linear(x, reverse_axes(weight_ih), bias_ih), time_axis)
    masks = None if valid is None else unbind(valid, time_axis)
    outputs = {}
    for time in range(len(steps))[:: -1 if is_reverse else 1]:
        new = advance(steps[time], linear(states[0], recurrent, bias_hh), states)
        outputs[time] = new[0]
        states = (
            new if masks is None else [unless_padding(masks[time], *pair) for pair in zip(new, states, strict=True)]
        )
    return [stack([outputs[time] for time in range(len(steps))], time_axis), *states]


class Recurring(NamedTuple):
    kind: str  # 'lstm', 'gru', or a simple cell's activation.
    time_major: bool
    is_reverse: bool

    @property
    def states(self) -> int:
        return 2 if self.kind == "lstm" else 1


def _sample(gates: int, how: Recurring, is_padded: bool) -> Sample:
    """Two sequences of two steps, with one feature and two units."""
    weights = floats(2 * gates, 1), floats(2 * gates, 2), floats(2 * gates), floats(2 * gates)
    return Sample(floats(2, 2, 1), *weights, *[floats(2, 2)] * how.states, *[bools(2, 2, 1)] * is_padded, how=how)


def _recurred(x: Spec, *rest: Spec, how: Recurring) -> list[Spec]:
    state = rest[4].shape
    return [Spec((*x.shape[:2], state[-1]), x.dtype), *[Spec(state, x.dtype)] * how.states]


@fused(
    steps=lambda x, how: x.shape[0 if how.time_major else 1],
    infer=_recurred,
    kernel=kernels.recurrence,
    backward_kernel=kernels.gradients,
    samples=[_sample(4, Recurring("lstm", False, False), False), _sample(3, Recurring("gru", True, True), True)],
)
def recurrence(x: Tensor, *rest: Tensor, how: Recurring) -> list[Tensor]:
    """`run_steps` for a standard cell. After `x` come its weights, its states, and perhaps `valid`."""
    states, valid = rest[4 : 4 + how.states], rest[-1] if len(rest) > 4 + how.states else None
    return run_steps(_STEPS[how.kind], x, rest[:4], states, valid, how.time_major, how.is_reverse)
