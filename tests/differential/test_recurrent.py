"""Cells, the layers that unroll them, and SimpleRNN, LSTM and GRU."""

import collections

import numpy as np
import pytest

from .support import fill, normal

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*sequence_mask")

X = normal(3, 4, 2)
LENGTHS = np.array([4, 2, 1])
CELLS = {
    "tanh": lambda nn, **kw: nn.SimpleRNNCell(2, 3, **kw),
    "relu": lambda nn, **kw: nn.SimpleRNNCell(2, 3, "relu", **kw),
    "lstm": lambda nn, **kw: nn.LSTMCell(2, 3, **kw),
    "gru": lambda nn, **kw: nn.GRUCell(2, 3, **kw),
}
STACKS = {
    "tanh": lambda nn, *a, **kw: nn.SimpleRNN(2, 3, *a, **kw),
    "relu": lambda nn, *a, **kw: nn.SimpleRNN(2, 3, *a, activation="relu", **kw),
    "lstm": lambda nn, *a, **kw: nn.LSTM(2, 3, *a, **kw),
    "projected": lambda nn, *a, **kw: nn.LSTM(2, 3, *a, proj_size=2, **kw),
    "gru": lambda nn, *a, **kw: nn.GRU(2, 3, *a, **kw),
}


def states_of(kind, h, c):
    return (h, c) if kind in ("lstm", "projected") else h


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("kind", CELLS)
def test_cell(compare, kind, given):
    def run(fw, x, h, c):
        cell = fill(CELLS[kind](fw.nn, name="cell"))
        result = cell(x, states_of(kind, h, c) if given else None)
        return result, cell, cell.state_shape, cell.input_size, cell.hidden_size, repr(cell)

    compare(run, normal(4, 2), normal(4, 3), normal(4, 3, seed=1))


def test_projected_cell(compare):
    def run(fw, x, h, c):
        cell = fill(fw.nn.LSTMCell(2, 3, proj_size=1))
        return cell(x, [h, c]), cell

    compare(run, normal(4, 2), normal(4, 1), normal(4, 3))


@pytest.mark.parametrize("attr", ["weight_ih_attr", "weight_hh_attr", "bias_ih_attr", "bias_hh_attr"])
@pytest.mark.parametrize("kind", ["tanh", "lstm", "gru"])
def test_an_attr_of_false_leaves_a_frozen_constant(compare, kind, attr):
    def run(fw, x):
        each = {f"{w}_{s}_attr": fw.nn.initializer.Constant(0.2) for w in ("weight", "bias") for s in ("ih", "hh")}
        cell = CELLS[kind](fw.nn, **each | {attr: False})
        return fw.nn.RNN(cell)(x), cell, [(p.detach(), p.stop_gradient) for p in cell.parameters()]

    compare(run, X)


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("time_major, is_reverse", [(False, False), (False, True), (True, False), (True, True)])
@pytest.mark.parametrize("kind", ["tanh", "lstm", "gru"])
def test_rnn(compare, kind, time_major, is_reverse, padded):
    def run(fw, x, h, c, lengths):
        layer = fill(fw.nn.RNN(CELLS[kind](fw.nn), is_reverse, time_major))
        return layer(x, states_of(kind, h, c), lengths) if padded else layer(x), layer

    compare(run, X.swapaxes(0, 1) if time_major else X, normal(3, 3), normal(3, 3, seed=1), np.array([4, 2, 0]))


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("given", [False, True])
def test_birnn(compare, time_major, given):
    def run(fw, x, h, c, g, lengths):
        back = fw.nn.GRUCell(2, 5) if given else fw.nn.LSTMCell(2, 3)
        layer = fill(fw.nn.BiRNN(fw.nn.LSTMCell(2, 3), back, time_major))
        return layer(x, ((h, c), g), lengths) if given else layer(x), layer

    compare(run, X.swapaxes(0, 1) if time_major else X, normal(3, 3), normal(3, 3, seed=1), normal(3, 5), LENGTHS)


def own_cell(fw):
    class Cell(fw.nn.RNNCellBase):
        """Takes a dict or a tensor, keeps a state of three axes, and gives a named pair."""

        Output = collections.namedtuple("Output", "wide narrow")

        def __init__(self):
            super().__init__()
            self.input_size = 2
            self.mix = fw.nn.Linear(2, 3)

        @property
        def state_shape(self):
            return ((3,), (2, 3))

        def forward(self, inputs, states, gain=1.0):
            x = inputs["a"] * inputs["b"] if isinstance(inputs, dict) else inputs
            h = fw.tanh(self.mix(x) * gain + states[0] + states[1].sum(1))
            return self.Output(h, x * 2), (h, states[1] * 0.5 + x.unsqueeze(2) * h.unsqueeze(1))

    return Cell()


OWN = {
    "nested inputs": lambda fw, rnn, x, lengths: rnn({"a": x, "b": x + 1}),
    "keywords": lambda fw, rnn, x, lengths: rnn(x, gain=0.5),
    "padded": lambda fw, rnn, x, lengths: rnn(x, sequence_length=lengths),
}


@pytest.mark.parametrize("both_ways", [False, True])
@pytest.mark.parametrize("case", OWN)
def test_a_users_cell(compare, case, both_ways):
    def run(fw, x, lengths):
        rnn = fill(fw.nn.BiRNN(own_cell(fw), own_cell(fw)) if both_ways else fw.nn.RNN(own_cell(fw)))
        outputs, states = OWN[case](fw, rnn, x, lengths)
        return outputs.wide, outputs.narrow, states, rnn

    compare(run, X, LENGTHS)


def test_a_subclass_or_a_hook_sees_every_step(compare):
    def run(fw, x):
        class Damped(fw.nn.GRUCell):
            def forward(self, inputs, states=None):
                return super().forward(inputs * 0.5, states)

        hooked, seen = fw.nn.LSTMCell(2, 3), []
        hooked.register_forward_pre_hook(lambda _, inputs: seen.append(list(inputs[0].shape)))
        layers = [fill(fw.nn.RNN(cell)) for cell in (Damped(2, 3), hooked)]
        return [layer(x) for layer in layers], layers, seen

    compare(run, X)


INITIAL = {
    "own shape": {},
    "one shape": {"shape": [5, 2]},
    "batch marked": {"shape": (-1, 5)},
    "value and dtype": {"init_value": 1.5, "dtype": "float64"},
    "a dtype each": {"dtype": ("float64", "int32")},
    "batch axis": {"batch_dim_idx": 1},
}


@pytest.mark.parametrize("case", INITIAL)
def test_get_initial_states(compare, case):
    compare(lambda fw, x: own_cell(fw).get_initial_states([x, x], **INITIAL[case]), X)


@pytest.mark.parametrize("given", ["nothing", "states", "lengths", "both"])
@pytest.mark.parametrize(
    "layers, direction, time_major",
    [(1, "forward", False), (3, "forward", True), (1, "bidirect", True), (2, "bidirectional", False)],
)
@pytest.mark.parametrize("kind", STACKS)
def test_stack(compare, kind, layers, direction, time_major, given):
    def run(fw, x, h, c, lengths):
        stack = fill(STACKS[kind](fw.nn, layers, direction, time_major))
        stack.flatten_parameters()
        states = states_of(kind, h, c) if given in ("states", "both") else None
        return stack(x, states, lengths if given in ("lengths", "both") else None), stack

    count = layers * (1 if direction == "forward" else 2)
    h = normal(count, 3, 2 if kind == "projected" else 3)
    # Here Paddle's gradient of weight_hh_*_reverse is wrong. tests/test_sequence.py checks ours.
    grad = given != "both" or direction == "forward" or kind == "projected"
    compare(run, X.swapaxes(0, 1) if time_major else X, h, normal(count, 3, 3, seed=1), LENGTHS, grad=grad)


def test_stack_in_float64_with_listed_states_and_int32_lengths(compare):
    def run(fw, x, h, lengths):
        fw.set_default_dtype("float64")
        try:
            lstm, gru = fill(fw.nn.LSTM(2, 3)), fill(fw.nn.GRU(2, 3))
        finally:
            fw.set_default_dtype("float32")
        return lstm(x, [h, h], lengths), gru(x, (h,), lengths), lstm(x), lstm, gru

    compare(run, X.astype("float64"), normal(1, 3, 3, dtype="float64"), np.array([0, 4, 2], "int32"), tol=1e-10)


@pytest.mark.parametrize("kind", STACKS)
def test_stack_describes_itself(compare, kind):
    def run(fw, x):
        with fw.utils.unique_name.guard():
            stack = fill(STACKS[kind](fw.nn, 2, "bidirect", True, 0.5, name="stack"))
        stack.eval()
        fields = "mode input_size hidden_size num_layers num_directions time_major dropout proj_size state_components"
        return (
            stack(x)[0].detach(),
            [(key, tensor.name) for key, tensor in stack.state_dict().items()],
            [key for key, _ in stack.named_parameters()],
            [layer.full_name() for layer in stack.sublayers(include_self=True)],
            [getattr(stack, field) for field in fields.split()],
            repr(stack),
            len(stack),
        )

    compare(run, X, grad=False)


def test_stack_passes_its_attrs_on(compare):
    def run(fw, x):
        def attr(value, **options):
            return fw.ParamAttr(initializer=fw.nn.initializer.Constant(value), **options)

        lstm = fw.nn.LSTM(2, 3, 2, "forward", False, 0.0, attr(0.1), attr(0.2), attr(0.3), attr(0.4, learning_rate=2.0))
        return lstm(x), lstm, [p.optimize_attr["learning_rate"] for p in lstm.parameters()]

    compare(run, X)
