"""Stacks of recurrent layers: SimpleRNN, LSTM and GRU."""

from __future__ import annotations

from collections.abc import Callable

from ...core.tensor import Tensor, require_tensor
from ...ops.dropout import dropout
from ...ops.joining import stack, unbind
from ...ops.logic import where
from .._containers import LayerList
from .._parameter import AttrLike
from ._cells import BuiltInCell, GRUCell, LSTMCell, SimpleRNNCell
from ._checks import require_positive, require_probability
from ._nests import Nest, leaves
from ._unrolling import RNN, BiRNN, valid_steps

_DIRECTIONS = {"forward": 1, "bidirect": 2, "bidirectional": 2}


class _Stack(LayerList):
    """A list of RNN or BiRNN layers, with dropout between them."""

    proj_size = 0
    state_components = 1

    def __init__(
        self,
        make_cell: Callable[[int], BuiltInCell],
        input_size: int,
        num_layers: int,
        direction: str,
        time_major: bool,
        dropout: float,
        attrs: tuple[AttrLike, ...],
    ) -> None:
        super().__init__()
        require_positive(self, num_layers=num_layers)
        require_probability(self, dropout)
        if direction not in _DIRECTIONS:
            raise ValueError(f"{type(self).__name__}'s direction is one of {list(_DIRECTIONS)}, not {direction!r}.")
        self.input_size, self.num_layers, self.num_directions = input_size, num_layers, _DIRECTIONS[direction]
        self.time_major, self.dropout = time_major, dropout
        width = input_size
        for _ in range(num_layers):
            cell = make_cell(width)
            self.append(
                RNN(cell, False, time_major) if direction == "forward" else BiRNN(cell, make_cell(width), time_major)
            )
            width = cell._state_sizes()[0] * self.num_directions
        self.hidden_size, self._state_sizes = cell.hidden_size, cell._state_sizes()
        self._list_parameters_again(attrs)

    def _list_parameters_again(self, attrs: tuple[AttrLike, ...]) -> None:
        """Give the cells' parameters their second keys, such as `weight_ih_l0` and `bias_hh_l1_reverse`."""
        kinds = ["weight_ih", "weight_hh"]
        kinds += [kind for kind, attr in zip(("bias_ih", "bias_hh"), attrs[2:], strict=True) if attr is not False]
        listed = {
            f"{kind}_l{depth}{suffix}": getattr(cell, kind)
            for depth, layer in enumerate(self)
            for cell, suffix in zip(layer.children(), ("", "_reverse"), strict=False)
            for kind in kinds
        }
        # Paddle deals these keys out in order but has none for weight_ho, which shifts all that follow it.
        # Files must load both ways, so the same shift is made here.
        for key, parameter in zip(listed, self.parameters() if self.proj_size else listed.values(), strict=False):
            self.add_parameter(key, parameter)

    def flatten_parameters(self) -> None:
        """A hint to pack the weights for cuDNN. They are used where they lie, so there is nothing to do."""

    def forward(
        self, inputs: Tensor, initial_states: Nest = None, sequence_length: Tensor | None = None
    ) -> tuple[Tensor, Nest]:
        """The last layer's outputs, and the final states. Each state is [num_layers * directions, batch, size].

        On the padding past a sequence's length its states stay as they are. Its outputs there are zero, unless the
        stack has a `proj_size`.
        """
        caller = type(self).__name__
        if require_tensor(inputs, caller).ndim != 3 or inputs.shape[2] != self.input_size:
            axes = "steps, batch" if self.time_major else "batch, steps"
            raise ValueError(f"{caller} needs inputs of [{axes}, {self.input_size}], not {inputs._spec()}.")
        valid = None if sequence_length is None else valid_steps(caller, sequence_length, inputs, self.time_major)
        starts = self._states_by_layer(initial_states, inputs.shape[1 if self.time_major else 0])
        outputs, finals = inputs, []
        for depth, (layer, start) in enumerate(zip(self, starts, strict=True)):
            if depth:
                outputs = dropout(outputs, self.dropout, training=self.training)
            outputs, final = layer(outputs, start, sequence_length)
            finals += leaves(final)
        if valid is not None and not self.proj_size:
            outputs = where(valid, outputs, 0)
        return outputs, stack(finals) if self.state_components == 1 else (stack(finals[::2]), stack(finals[1::2]))

    def _states_by_layer(self, states: Nest, batch: int) -> list[Nest]:
        if states is None:
            return [None] * self.num_layers
        caller, parts = type(self).__name__, leaves(states)
        wanted = [[self.num_layers * self.num_directions, batch, size] for size in self._state_sizes]
        if [require_tensor(part, caller).shape for part in parts] != wanted:
            raise ValueError(
                f"{caller} needs initial states of {' and '.join(map(str, wanted))}, that is "
                f"[num_layers * directions, batch, size], but got {' and '.join(str(part.shape) for part in parts)}."
            )
        by_cell: list[Nest] = unbind(parts[0]) if len(parts) == 1 else list(zip(*map(unbind, parts), strict=True))
        return by_cell if self.num_directions == 1 else [by_cell[k : k + 2] for k in range(0, len(by_cell), 2)]

    def extra_repr(self) -> str:
        usual = {"num_layers": 1, "time_major": False, "dropout": 0}
        unusual = [f", {key}={getattr(self, key)}" for key, value in usual.items() if getattr(self, key) != value]
        return f"{self.input_size}, {self.hidden_size}{''.join(unusual)}"


class SimpleRNN(_Stack):
    """Layers of SimpleRNNCell. `direction` is 'forward' or 'bidirect'."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        activation: str = "tanh",
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        attrs = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)

        def make_cell(width: int) -> BuiltInCell:
            return SimpleRNNCell(width, hidden_size, activation, *attrs)

        super().__init__(make_cell, input_size, num_layers, direction, time_major, dropout, attrs)
        self.mode, self.activation, self.name = f"RNN_{activation.upper()}", activation, name


class LSTM(_Stack):
    """Layers of LSTMCell, whose states are `(h, c)`. `direction` is 'forward' or 'bidirect'."""

    mode = "LSTM"
    state_components = 2

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        attrs = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)

        def make_cell(width: int) -> BuiltInCell:
            return LSTMCell(width, hidden_size, *attrs, proj_size)

        self.proj_size, self.name = proj_size, name
        super().__init__(make_cell, input_size, num_layers, direction, time_major, dropout, attrs)


class GRU(_Stack):
    """Layers of GRUCell. `direction` is 'forward' or 'bidirect'."""

    mode = "GRU"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        attrs = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)

        def make_cell(width: int) -> BuiltInCell:
            return GRUCell(width, hidden_size, *attrs)

        super().__init__(make_cell, input_size, num_layers, direction, time_major, dropout, attrs)
        self.name = name
