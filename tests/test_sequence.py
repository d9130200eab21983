"""What Paddle cannot check of recurrent layers and attention: its defects, costs, randomness and errors."""

import copy
import pickle

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock import nn
from oarlock.core.op import Op

from .support import assert_close, default_place, leaf, normal, recording, reference_kernels


def randn(*shape, seed=0):
    return leaf(normal(*shape, seed=seed))


# Recurrent layers


@pytest.mark.parametrize("kind", [nn.SimpleRNN, nn.GRU, nn.LSTM])
def test_a_padded_batch_is_its_sequences_one_by_one(kind):
    stack, x, h, lengths = kind(2, 3, 2, "bidirect"), randn(3, 4, 2), randn(4, 3, 3), [4, 2, 1]
    wanted = [x, h, *stack.parameters()]

    def energy(x, h, lengths=None):
        outputs, states = stack(x, (h, h * 2) if kind is nn.LSTM else h, lengths)
        return outputs.square().sum() + (states[0] + states[1] if kind is nn.LSTM else states).square().sum()

    together = energy(x, h, ol.to_tensor(lengths))
    apart = ol.add_n([energy(x[k : k + 1, :length], h[:, k : k + 1]) for k, length in enumerate(lengths)])
    for actual, expected in zip([together, *ol.grad(together, wanted)], [apart, *ol.grad(apart, wanted)]):
        assert_close(actual, expected, 1e-4)


def test_a_length_past_the_end_means_the_whole_sequence():
    gru, x = nn.GRU(2, 3), randn(2, 4, 2)
    assert_close(gru(x, sequence_length=ol.to_tensor([9, 4]))[0], gru(x)[0])


@pytest.mark.parametrize("off", [["ih"], ["hh"], ["ih", "hh"]], ids="+".join)
def test_a_stack_without_biases_keeps_its_keys_in_line(off):
    bare, full = nn.LSTM(2, 3, 2, **{f"bias_{side}_attr": False for side in off}), nn.LSTM(2, 3, 2)
    state = bare.state_dict()
    assert state["weight_hh_l1"] is state["1.cell.weight_hh"] and f"bias_{off[0]}_l0" not in state
    assert sum(p.stop_gradient for p in bare.parameters()) == 2 * len(off)
    for key, parameter in full.state_dict().items():
        if "cell" in key:
            parameter.set_value(state[key])
    assert_close(bare(randn(2, 4, 2))[0], full(randn(2, 4, 2))[0])


def test_cells_start_from_states_of_their_own_shape_and_dtype():
    outputs, ((h, c), g) = nn.BiRNN(nn.LSTMCell(2, 4, proj_size=3), nn.GRUCell(2, 5))(randn(6, 7, 2))
    assert [t.shape for t in (outputs, h, c, g)] == [[6, 7, 8], [6, 3], [6, 4], [6, 5]]
    assert nn.GRUCell(2, 3).astype("float64")(leaf(normal(4, 2), "float64"))[0].dtype == "float64"


def test_initial_states_nest_to_any_depth():
    shapes = [((3,), (4,)), {"context": [2, 5]}]
    (h, c), rest = nn.RNNCellBase().get_initial_states(randn(6, 2), shapes)
    assert [t.shape for t in (h, c, rest["context"])] == [[6, 3], [6, 4], [6, 2, 5]]


def test_an_empty_batch():
    outputs, (h, _) = nn.LSTM(2, 3, 2)(randn(0, 4, 2))
    outputs.sum().backward()
    assert (outputs.shape, h.shape) == ([0, 4, 3], [2, 0, 3])


def test_weights_and_biases_start_uniform_within_the_root_of_the_hidden_size():
    for parameter in nn.LSTM(8, 100, proj_size=5).parameters():
        assert 0.095 < np.abs(parameter.numpy()).max() <= 0.1


def test_dropout_falls_between_layers_in_training_only():
    x, one, two = randn(4, 5, 2), nn.GRU(2, 8, dropout=0.5), nn.GRU(2, 8, 2, dropout=0.5)
    assert_close(one(x)[0], one(x)[0])
    (first, first_states), (second, second_states) = two(x), two(x)
    assert not np.allclose(first, second) and first.numpy().all()
    assert_close(first_states[0], second_states[0])
    two.eval()
    assert_close(two(x)[0], two(x)[0])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_a_copy_keeps_both_keys_on_one_tensor(duplicate):
    lstm, x = nn.LSTM(2, 3), randn(2, 4, 2)
    twin = duplicate(lstm)
    assert twin.weight_ih_l0 is twin[0].cell.weight_ih is not lstm.weight_ih_l0
    assert_close(twin(x)[0], lstm(x)[0])


def work_of(monkeypatch, layer, steps):
    """The ops that define forward and backward, each with the number of elements that it reads."""
    calls, call = [], Op.__call__

    def counted(op, *inputs, **attrs):
        calls.append((op.name, sum(x._data.size for x in inputs)))
        return call(op, *inputs, **attrs)

    x = leaf(normal(2, steps, 3), "float64")
    with monkeypatch.context() as patch, reference_kernels():
        patch.setattr(Op, "__call__", counted)
        layer.astype("float64")(x, sequence_length=ol.to_tensor([steps, 2]))[0].sum().backward()
    return calls


class OwnCell(nn.GRUCell):
    def forward(self, inputs, states):
        return super().forward(inputs, states)


@pytest.mark.parametrize("make", [lambda: nn.LSTM(3, 4, 2, "bidirect"), lambda: nn.RNN(OwnCell(3, 4))])
def test_work_is_linear_in_the_number_of_steps(monkeypatch, make):
    short, middle, long = (sum(size for _, size in work_of(monkeypatch, make(), n)) for n in (8, 16, 24))
    assert long - middle == middle - short > 0


@pytest.mark.parametrize("kind", [nn.SimpleRNN, nn.GRU, nn.LSTM])
def test_all_inputs_are_projected_in_one_product(monkeypatch, kind):
    assert [name for name, _ in work_of(monkeypatch, kind(3, 4), 10)].count("linear") == 10 + 1


def recorded_ops(function, *shape):
    with recording() as program:
        function(ol.static.data("x", shape, "float32"))
    return [op.name().removeprefix("pd_op.") for op in program.global_block().ops]


@pytest.mark.parametrize("kind", [nn.SimpleRNN, nn.GRU, nn.LSTM])
def test_each_layer_and_direction_is_one_op_on_the_cpu(kind):
    with default_place("cpu"):
        assert recorded_ops(kind(3, 4, 2, "bidirect"), 2, 9, 3).count("recurrence") == 4
        assert recorded_ops(kind(3, 4)[0].cell, 2, 3).count("recurrence") == 1


def test_a_cell_keeps_its_hooks_its_own_forward_and_its_own_activations():
    class Doubling(nn.LSTMCell):
        def forward(self, inputs, states):
            outputs, states = super().forward(inputs, states)
            return outputs * 2, states

    x, cell, doubling = randn(2, 4, 3), nn.LSTMCell(3, 5), Doubling(3, 5)
    doubling.set_state_dict(cell.state_dict())
    plain = nn.RNN(cell)(x)[0]
    assert_close(nn.RNN(doubling)(x)[0], plain * 2)
    hook = cell.register_forward_post_hook(lambda _cell, _inputs, result: (-result[0], result[1]))
    assert_close(nn.RNN(cell)(x)[0], -plain)
    hook.remove()
    cell._activation = ol.zeros_like
    assert not nn.RNN(cell)(x)[0].numpy().any() and not cell(x[:, 0])[0].numpy().any()


def test_one_initial_state_may_serve_the_whole_batch():
    layer, x, h = nn.RNN(nn.GRUCell(3, 4)), randn(2, 5, 3), randn(1, 4)
    assert_close(layer(x, h)[0], layer(x, h.tile([2, 1]))[0])


@pytest.mark.parametrize("case", ["lstm", "function"])
def test_fused_ops_differentiate_twice_as_their_compositions_do(case):
    def curvature(dtype):  # float64 is never fused.
        ol.seed(0)
        x, lstm = leaf(normal(2, 3, 4), dtype), nn.LSTM(4, 4).astype(dtype)
        y = lstm(x, (x[None, :, 0],) * 2)[0] if case == "lstm" else F.scaled_dot_product_attention(x, x, x)
        ol.grad(y.square().sum(), x, create_graph=True)[0].square().sum().backward()
        return [x.grad, lstm.weight_hh_l0.grad] if case == "lstm" else [x.grad]

    for actual, expected in zip(curvature("float32"), curvature("float64")):
        assert_close(actual, expected, 1e-3)


# Attention


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("as_bias", [False, True])
def test_a_query_that_sees_no_key_gets_zeros(dtype, as_bias):
    q, allowed = randn(1, 3, 2, 4), np.tri(3, 3, -1, dtype=bool)
    mask = ol.to_tensor(np.where(allowed, 0, -np.inf) if as_bias else allowed)
    result = F.scaled_dot_product_attention(*[q.astype(dtype)] * 3, mask)
    assert result.dtype == dtype
    result = result.astype("float32")
    result.sum().backward()
    assert not result.numpy()[0, 0].any() and np.isfinite(q.grad.numpy()).all()
    assert_close(result[0, 1], q[0, 0], 1e-2)


def test_the_layer_gives_such_a_query_zero_weights():
    mask = ol.to_tensor([[-np.inf, -np.inf], [0, -np.inf]])
    _, weights = nn.MultiHeadAttention(2, 1, need_weights=True)(randn(1, 2, 2), attn_mask=mask)
    assert weights.tolist() == [[[[0, 0], [1, 0]]]]


def test_is_causal_and_a_mask_both_apply():
    q, keys = randn(1, 4, 2, 3), np.array([False, True, False, True])
    both = F.scaled_dot_product_attention(q, q, q, ol.to_tensor(keys), is_causal=True)
    assert_close(both, F.scaled_dot_product_attention(q, q, q, ol.to_tensor(keys & np.tri(4, dtype=bool))))


def test_is_causal_holds_against_any_score():
    x = ol.to_tensor([100.0, 60000.0], "float16").reshape([2, 1, 1])
    assert F.scaled_dot_product_attention(x, x, x, is_causal=True).flatten().tolist() == [100, 60000]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nan_in_a_hidden_value_spreads(dtype):
    q, v = ol.ones([100, 1, 1], dtype), ol.to_tensor([1.0] * 99 + [np.nan], dtype).reshape([100, 1, 1])
    assert F.scaled_dot_product_attention(q, q, v, is_causal=True).isnan().all()


def test_a_padding_mask_keeps_its_range_in_mixed_precision():
    layer, x, nothing = nn.MultiHeadAttention(4, 2), randn(1, 3, 4), ol.zeros([3, 3], "bool")
    with ol.amp.auto_cast():
        mixed = layer(x, attn_mask=nothing)
    assert_close(mixed.astype("float32"), layer(x, attn_mask=nothing), 1e-2)


def test_a_scale_can_be_learned():
    q, scale = randn(5, 2, 4), leaf(0.5)
    ends = [F.scaled_dot_product_attention(q, q, q, scale=each).sum() for each in (scale, 0.51, 0.49)]
    assert_close(ol.grad(ends[0], scale)[0], (ends[1] - ends[2]) / 0.02, 1e-2)


def test_a_scale_of_zero_averages_the_values():
    q = randn(3, 2, 4)
    assert_close(F.scaled_dot_product_attention(q, q, q, scale=0.0)[0], q.mean(0))


def test_dropout_falls_on_the_weights():
    layer, x = nn.MultiHeadAttention(4, 2, 0.25, need_weights=True), randn(4, 16, 4)
    dropped = layer(x)[1].numpy()
    whole = layer.eval()(x)[1].numpy()
    assert 0.2 < (dropped == 0).mean() < 0.3
    assert_close(dropped, np.where(dropped == 0, 0, whole / 0.75))


def test_attention_differentiates_twice():
    q, direction = leaf(normal(3, 2, 2), "float64"), normal(3, 2, 2, seed=1, dtype="float64")

    def slope(x):
        result = F.scaled_dot_product_attention(x, x[:, :1], x[:, 1:], ol.to_tensor(np.tri(3, 3, -1, dtype=bool)))
        return ol.grad(result.square().sum(), x, create_graph=True)[0]

    (curve,) = ol.grad((slope(q) * direction).sum(), q)
    assert_close(curve, (slope(q + direction * 1e-6) - slope(q - direction * 1e-6)) / 2e-6)


def test_each_layer_of_a_stack_starts_afresh():
    model = nn.Transformer(4, 2, 3, 3, 4)
    for side in (model.encoder, model.decoder):
        assert len({layer.linear1.weight.numpy().tobytes() for layer in side.layers}) == 3


def test_sequence_mask_of_no_steps():
    assert F.sequence_mask(ol.to_tensor([1, 2]), 0).shape == F.sequence_mask(ol.to_tensor([-1, -2])).shape == [2, 0]


def models():
    """Each as a function of inputs of [2, 3, 4] and their lengths."""
    lstm, gru, model = nn.LSTM(4, 3, 2, "bidirect"), nn.GRU(4, 3), nn.Transformer(4, 2, 1, 1, 6, 0.0)

    def decode(x, lengths):
        real = F.sequence_mask(lengths, 3, "bool").unsqueeze([1, 2])
        memory = model.encoder(x, real)
        return model.decoder(x, memory, None, real, model.decoder.gen_cache(memory))[0]

    return {
        "lstm": lambda x, lengths: lstm(x, None, lengths)[0],
        "gru": lambda x, lengths: gru(x, None, lengths)[0],
        "transformer": decode,
        "function": lambda x, _: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    }


@pytest.mark.parametrize("case", ["lstm", "gru", "transformer", "function"])
def test_it_can_be_recorded(case):
    model, feed = models()[case], {"x": normal(2, 3, 4), "lengths": np.array([3, 1])}
    with recording() as program:
        result = model(*(ol.static.data(name, array.shape, array.dtype) for name, array in feed.items()))
    assert_close(ol.static.Executor().run(program, feed, [result])[0], model(*map(ol.to_tensor, feed.values())))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("case", ["lstm", "gru", "transformer", "function"])
def test_it_runs_in_mixed_precision(case, dtype):
    model, x, lengths = models()[case], randn(2, 3, 4), ol.to_tensor([3, 1])
    with ol.amp.auto_cast(dtype=dtype):
        mixed = model(x, lengths).astype("float32")
    full = model(x, lengths)
    assert_close(mixed, full, 0.05)
    assert_close(ol.grad(mixed[..., 0].sum(), x)[0], ol.grad(full[..., 0].sum(), x)[0], 0.1)


# Errors


def attention(query=(2, 3, 4, 5), key=(2, 6, 4, 5), value=None, **options):
    return F.scaled_dot_product_attention(ol.ones(query), ol.ones(key), ol.ones(value or key), **options)


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(2, 1, 2), 2)


X, H = (3, 4, 2), (1, 3, 5)
ERRORS = {
    "hidden_size of 1 or more": lambda: nn.GRU(2, 0),
    "num_layers of 1 or more": lambda: nn.LSTM(2, 3, 0),
    "direction is one of": lambda: nn.LSTM(2, 3, direction="backward"),
    "dropout is a probability": lambda: nn.GRU(2, 3, dropout=2),
    "proj_size is 0 or less than": lambda: nn.LSTM(2, 3, proj_size=3),
    "'tanh' or 'relu'": lambda: nn.SimpleRNN(2, 3, activation="gelu"),
    "one input_size": lambda: nn.BiRNN(nn.GRUCell(2, 3), nn.GRUCell(3, 3)),
    r"LSTM needs inputs of \[batch, steps, 3\]": lambda: nn.LSTM(3, 5)(ol.ones(X)),
    r"GRU needs inputs of \[steps, batch, 2\]": lambda: nn.GRU(2, 5, time_major=True)(ol.ones([3, 2])),
    "at least one step": lambda: nn.GRU(2, 5)(ol.ones([3, 0, 2])),
    r"initial states of \[1, 3, 5\] and \[1, 3, 5\]": lambda: nn.LSTM(2, 5)(ol.ones(X), ol.ones(H)),
    r"initial states of \[2, 3, 5\]": lambda: nn.GRU(2, 5, 2)(ol.ones(X), ol.ones(H)),
    r"in the shape \[3\]": lambda: nn.GRU(2, 5)(ol.ones(X), None, ol.to_tensor([1, 2])),
    "sequence_length takes a Tensor": lambda: nn.GRU(2, 5)(ol.ones(X), None, [1, 2, 3]),
    "the input_size 3": lambda: nn.GRUCell(3, 5)(ol.ones([3, 2])),
    r"a pair of \[batch, 5\]": lambda: nn.LSTMCell(2, 5)(ol.ones([3, 2]), ol.ones([3, 5])),
    r"one tensor of \[batch, 5\]": lambda: nn.GRUCell(2, 5)(ol.ones([3, 2]), [ol.ones([3, 5])]),
    "equally many steps": lambda: nn.RNN(nn.GRUCell(2, 5))([ol.ones(X), ol.ones(H)]),
    "a pair of initial states": lambda: nn.BiRNN(nn.GRUCell(2, 5), nn.GRUCell(2, 5))(ol.ones(X), [ol.ones(H)]),
    "has no state_shape": lambda: nn.RNN(nn.RNNCellBase())(ol.ones(X)),
    "list or tuple of lengths": lambda: nn.RNNCellBase().get_initial_states(ol.ones(X), 5),
    "keep one structure": lambda: nn.LSTMCell(2, 5).get_initial_states(ol.ones(X), dtype=["float32"] * 3),
    "All must be": lambda: attention(key=(6, 4, 5)),
    "5 features in the query and 7": lambda: attention(key=(2, 6, 4, 7)),
    "6 keys and 7 values": lambda: attention(value=(2, 7, 4, 5)),
    "divide the first": lambda: attention(key=(2, 6, 3, 5)),
    "enable_gqa=True": lambda: attention(key=(2, 6, 2, 5), enable_gqa=False),
    "batches of 2 queries, 3 keys": lambda: attention(key=(3, 6, 4, 5)),
    r"does not broadcast to \[2, 4, 3, 6\]": lambda: attention(attn_mask=ol.ones([2, 6])),
    "bools or floats": lambda: attention(attn_mask=ol.ones([3, 6], "int64")),
    "dropout_p is a probability": lambda: attention(dropout_p=-1, training=False),
    "backend='p2p'": lambda: attention(backend="p2p"),
    "needs floats": lambda: F.scaled_dot_product_attention(*[ol.ones(X, "int64")] * 3),
    "3 attention heads cannot share 4": lambda: nn.MultiHeadAttention(4, 3),
    r"query of \[batch, steps, features\]": lambda: nn.MultiHeadAttention(2, 1)(ol.ones([3, 2])),
    "Make one with gen_cache": lambda: nn.MultiHeadAttention(2, 1)(ol.ones(X), cache=(ol.ones(X), ol.ones(X))),
    "names a function": lambda: nn.TransformerEncoderLayer(2, 1, 2, activation="rellu"),
    "one for each of: self_attn, cross_attn": lambda: nn.TransformerDecoderLayer(2, 1, 2, bias_attr=[True, False]),
    "1, 2 or 3 attrs": lambda: nn.Transformer(2, 1, bias_attr=[True] * 4),
    "1 caches for 2 layers": lambda: encoder()(ol.ones(X), cache=[None]),
    "cannot build more layers": lambda: nn.TransformerEncoder(nn.Linear(2, 2), 2),
}


@pytest.mark.parametrize("message", ERRORS)
def test_a_mistake_is_explained(message):
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        ERRORS[message]()
