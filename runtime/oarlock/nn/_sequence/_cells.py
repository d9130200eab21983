"""Cells: one step of a recurrence, from an input and the states to an output and new states."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any

from ...core.dtypes import DType, as_dtype
from ...core.tensor import Tensor, require_tensor
from ...ops.activations import relu, sigmoid
from ...ops.creation import constant
from ...ops.elementwise import tanh
from ...ops.joining import split
from ...ops.products import linear
from ...ops.shapes import reverse_axes
from .._layer import Layer
from .._parameter import AttrLike, Parameter
from ..initializer import Constant, Uniform
from ._checks import require_positive
from ._nests import Nest, leaves, map_nest

Step = Callable[[Nest, Nest], tuple[Nest, Nest]]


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
    """A cell whose gates add an affine map of the input to one of the hidden state.

    The first map needs no state, so `_prepare` applies it to a whole sequence in one product.
    """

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
        projected, step = self._prepare(inputs, states)
        return step(projected, states)

    def _prepare(self, inputs: Tensor, states: Nest) -> tuple[Tensor, Step]:
        """The inputs' share of the gates, and the function that takes one step's share and the states."""
        self._check(inputs, states)
        recurrent = reverse_axes(self.weight_hh)
        input_bias, hidden_bias = self._biases()

        def step(projected: Tensor, states: Nest) -> tuple[Tensor, Nest]:
            hidden = states if isinstance(states, Tensor) else states[0]
            return self._advance(projected, linear(hidden, recurrent, hidden_bias), states)

        return linear(inputs, reverse_axes(self.weight_ih), input_bias), step

    def _biases(self) -> tuple[Tensor | None, Tensor | None]:
        """Where the gates are a plain sum, both biases go with the input, and leave the loop."""
        if self.bias_ih is None or self.bias_hh is None:
            return self.bias_ih, self.bias_hh
        return self.bias_ih + self.bias_hh, None

    def _advance(self, from_input: Tensor, from_hidden: Tensor, states: Nest) -> tuple[Tensor, Nest]:
        raise NotImplementedError

    def _state_sizes(self) -> list[int]:
        return [self.hidden_size]

    def _check(self, inputs: Tensor, states: Nest) -> None:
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

    def _advance(self, from_input: Tensor, from_hidden: Tensor, _states: Nest) -> tuple[Tensor, Nest]:
        hidden = self._activation_fn(from_input + from_hidden)
        return hidden, hidden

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

    def _advance(self, from_input: Tensor, from_hidden: Tensor, states: Nest) -> tuple[Tensor, Nest]:
        gate, squash = self._gate_activation, self._activation
        admit, keep, candidate, emit = split(from_input + from_hidden, 4, -1)
        memory = gate(keep) * states[1] + gate(admit) * squash(candidate)
        hidden = gate(emit) * squash(memory)
        if self.proj_size:
            hidden = linear(hidden, self.weight_ho)
        return hidden, (hidden, memory)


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

    def _biases(self) -> tuple[Tensor | None, Tensor | None]:
        return self.bias_ih, self.bias_hh  # The reset gate scales part of the second.

    def _advance(self, from_input: Tensor, from_hidden: Tensor, states: Nest) -> tuple[Tensor, Nest]:
        lengths = [2 * self.hidden_size, self.hidden_size]
        input_gates, input_part = split(from_input, lengths, -1)
        hidden_gates, hidden_part = split(from_hidden, lengths, -1)
        reset, update = split(self._gate_activation(input_gates + hidden_gates), 2, -1)
        candidate = self._activation(input_part + reset * hidden_part)
        hidden = candidate + update * (states - candidate)
        return hidden, hidden
