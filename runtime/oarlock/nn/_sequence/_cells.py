"""Cells: one step of a recurrence, from an input and the states to an output and new states."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

from ...core.dtypes import DType, as_dtype
from ...core.mode import mode
from ...core.tensor import Tensor, require_tensor
from ...ops.activations import relu, sigmoid
from ...ops.creation import constant
from ...ops.elementwise import tanh
from ...ops.fusing import can_fuse
from ...ops.products import linear
from ...ops.recurrence import Recurring, gru_step, lstm_step, recurrence, run_steps, simple_step
from ...ops.shapes import reverse_axes, unsqueeze
from .._layer import Layer
from .._parameter import AttrLike, Parameter
from ..initializer import Constant, Uniform
from ._checks import require_positive
from ._nests import Nest, leaves, map_nest


def _as_states(parts: list[Tensor]) -> Nest:
    return parts[0] if len(parts) == 1 else tuple(parts)


def _is_shape(nest: Nest) -> bool:
    if not isinstance(nest, list | tuple | dict):
        raise TypeError(f"A state's shape is a list or tuple of lengths, such as (hidden_size,), not {nest!r}.")
    return not isinstance(nest, dict) and all(isinstance(length, numbers.Integral) for length in nest)


class RNNCellBase(Layer):
    """The base of cells. Define `forward(inputs, states)`, which returns `(outputs, new_states)`, and `state_shape`."""

    @property
    def state_shape(self) -> Nest:
        """The shape of each state without the batch axis, nested as the states are."""
        raise NotImplementedError(f"{type(self).__name__} has no state_shape. Define it, or pass initial states.")

    @property
    def state_dtype(self) -> Nest:
        """One dtype for all states, or one for each. Unless it is defined, states get the default dtype."""
        raise NotImplementedError(f"{type(self).__name__} has no state_dtype. Define it.")

    def get_initial_states(
        self, batch_ref: Nest, shape: Nest = None, dtype: Nest = None, init_value: float = 0.0, batch_dim_idx: int = 0
    ) -> Nest:
        """States filled with `init_value`, for the batch of the first tensor in `batch_ref`.

        A shape may start with -1, which then stands for the batch axis.
        """
        first = require_tensor(leaves(batch_ref)[0], "get_initial_states")
        batch = first.shape[batch_dim_idx]
        if dtype is None:
            try:
                dtype = self.state_dtype
            except NotImplementedError:
                dtype = as_dtype(None)

        def filled(lengths: Any, kind: Any) -> Tensor:
            rest = lengths[1:] if lengths and lengths[0] == -1 else lengths
            return constant((batch, *map(int, rest)), init_value, as_dtype(kind), first.place)

        shapes, kinds = self.state_shape if shape is None else shape, leaves(dtype)
        if len(kinds) == 1:
            return map_nest(lambda lengths: filled(lengths, kinds[0]), shapes, is_leaf=_is_shape)
        return map_nest(filled, shapes, dtype, is_leaf=_is_shape)


class BuiltInCell(RNNCellBase):
    """A cell whose gates add an affine map of the input to one of the hidden state. See `ops.recurrence`."""

    def __init__(
        self, input_size: int, hidden_size: int, gates: int, attrs: tuple[AttrLike, ...], output_size: int
    ) -> None:
        super().__init__()
        require_positive(self, input_size=input_size, hidden_size=hidden_size)
        self.input_size, self.hidden_size = input_size, hidden_size
        self._gate_activation, self._activation = sigmoid, tanh
        rows = gates * hidden_size
        self.weight_ih = self._new_parameter([rows, input_size], attrs[0])
        self.weight_hh = self._new_parameter([rows, output_size], attrs[1])
        self.bias_ih = self._new_parameter([rows], attrs[2])
        self.bias_hh = self._new_parameter([rows], attrs[3])

    def _new_parameter(self, shape: list[int], attr: AttrLike) -> Parameter:
        is_bias, bound = len(shape) == 1, 1 / math.sqrt(self.hidden_size)
        if attr is not False:
            return self.create_parameter(shape, attr, is_bias=is_bias, default_initializer=Uniform(-bound, bound))
        # Paddle's files hold a frozen stand-in for what is switched off.
        frozen = self.create_parameter(shape, is_bias=is_bias, default_initializer=Constant(0 if is_bias else 1))
        frozen.stop_gradient = True
        return frozen

    @property
    def state_shape(self) -> Nest:
        return (self.hidden_size,)

    @property
    def state_dtype(self) -> DType:
        return self.weight_hh.dtype

    def forward(self, inputs: Tensor, states: Nest = None) -> tuple[Tensor, Nest]:
        if states is None:
            states = self.get_initial_states(inputs)
        parts = self._checked_states(inputs, states)
        if inputs.ndim == 2 and (kind := self._fused_kind(inputs, inputs.shape[0], parts)):
            new = recurrence(unsqueeze(inputs, 0), *self._weights(), *parts, how=Recurring(kind, True, False))[1:]
        else:
            from_input = linear(inputs, reverse_axes(self.weight_ih), self.bias_ih)
            new = self._advance(from_input, linear(parts[0], reverse_axes(self.weight_hh), self.bias_hh), parts)
        return new[0], _as_states(new)

    def _run(
        self, inputs: Tensor, states: Nest, valid: Tensor | None, time_major: bool, is_reverse: bool
    ) -> tuple[Tensor, Nest]:
        """What calling the cell at each step would give."""
        parts = self._checked_states(inputs, states)
        if inputs.ndim == 3 and (kind := self._fused_kind(inputs, inputs.shape[1 if time_major else 0], parts)):
            rest = parts if valid is None else [*parts, valid]
            outputs, *new = recurrence(inputs, *self._weights(), *rest, how=Recurring(kind, time_major, is_reverse))
        else:
            outputs, *new = run_steps(self._advance, inputs, self._weights(), parts, valid, time_major, is_reverse)
        return outputs, _as_states(new)

    def _weights(self) -> list[Tensor]:
        return [self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh]

    def _fused_kind(self, inputs: Tensor, batch: int, states: list[Tensor]) -> str | None:
        """The cell's kind, if the one op can stand for it, and nothing needs broadcasting or promotion."""
        tensors = [*self._weights(), *states]
        if not can_fuse(inputs) or any(state._data.shape != (batch, self.hidden_size) for state in states):
            return None
        for tensor in tensors:
            if tensor is None or (tensor.dtype != inputs.dtype and not (mode.autocast and can_fuse(tensor))):
                return None
        return self._kind() if self._gate_activation is sigmoid and self._activation is tanh else None

    def _kind(self) -> str | None:
        raise NotImplementedError

    def _advance(self, from_input: Tensor, from_hidden: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        raise NotImplementedError

    def _state_sizes(self) -> list[int]:
        return [self.hidden_size]

    def _checked_states(self, inputs: Tensor, states: Nest) -> list[Tensor]:
        caller = type(self).__name__
        if require_tensor(inputs, caller).shape[-1:] != [self.input_size]:
            raise ValueError(
                f"{caller} got {inputs._spec()}, whose last axis must have the input_size {self.input_size}."
            )
        sizes = self._state_sizes()
        parts = [require_tensor(s, caller) for s in (states if isinstance(states, list | tuple) else [states])]
        if [part.shape[-1:] for part in parts] != [[size] for size in sizes] or (
            len(sizes) == 1 and parts[0] is not states
        ):
            wanted = " and ".join(f"[batch, {size}]" for size in sizes)
            raise ValueError(
                f"{caller} needs as its states {'one tensor' if len(sizes) == 1 else 'a pair'} of {wanted}, "
                f"but got {type(states).__name__} of {', '.join(str(part._spec()) for part in parts)}."
            )
        return parts

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


class SimpleRNNCell(BuiltInCell):
    """h = activation(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh), with 'tanh' or 'relu'."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        activation: str = "tanh",
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        if activation not in ("tanh", "relu"):
            raise ValueError(f"A simple RNN's activation is 'tanh' or 'relu', not {activation!r}.")
        attrs = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        super().__init__(input_size, hidden_size, 1, attrs, hidden_size)
        self.activation, self.name = activation, name
        self._activation_fn = tanh if activation == "tanh" else relu

    def _kind(self) -> str | None:
        return {tanh: "tanh", relu: "relu"}.get(self._activation_fn)

    def _advance(self, from_input: Tensor, from_hidden: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        return simple_step(from_input, from_hidden, states, self._activation_fn)

    def extra_repr(self) -> str:
        return super().extra_repr() + ("" if self.activation == "tanh" else f", activation={self.activation}")


class LSTMCell(BuiltInCell):
    """Its states are `(h, c)`, and its weights hold the input, forget, candidate and output gates in that order.

    With `proj_size`, h is mapped by `weight_ho` to that many features.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        if proj_size and not 0 < proj_size < hidden_size:
            raise ValueError(f"An LSTM's proj_size is 0 or less than its hidden_size {hidden_size}, not {proj_size}.")
        attrs = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        super().__init__(input_size, hidden_size, 4, attrs, proj_size or hidden_size)
        self.proj_size, self.name = proj_size, name
        if proj_size:
            self.weight_ho = self._new_parameter([hidden_size, proj_size], weight_hh_attr)

    @property
    def state_shape(self) -> Nest:
        return tuple((size,) for size in self._state_sizes())

    def _state_sizes(self) -> list[int]:
        return [self.proj_size or self.hidden_size, self.hidden_size]

    def _kind(self) -> str | None:
        return None if self.proj_size else "lstm"

    def _advance(self, from_input: Tensor, from_hidden: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        hidden, memory = lstm_step(from_input, from_hidden, states, self._gate_activation, self._activation)
        return [linear(hidden, self.weight_ho) if self.proj_size else hidden, memory]


class GRUCell(BuiltInCell):
    """Its weights hold the reset, update and candidate gates in that order."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        attrs = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        super().__init__(input_size, hidden_size, 3, attrs, hidden_size)
        self.name = name

    def _kind(self) -> str | None:
        return "gru"

    def _advance(self, from_input: Tensor, from_hidden: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        return gru_step(from_input, from_hidden, states, self._gate_activation, self._activation)
