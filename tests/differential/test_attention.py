"""Attention as a function and as a layer, and the Transformer layers."""

import numpy as np
import pytest

from .support import fill, mask, normal


def allowed(*shape):
    """A mask that leaves every query its first key."""
    result = mask(*shape)
    result[..., 0] = True
    return result


SEQUENCE_MASKS = {
    "longest": ([3, 0, 1], {}),
    "longer": ([3, 0, 1], {"maxlen": 5, "dtype": "float32"}),
    "shorter": ([3, 0, 1], {"maxlen": 2, "dtype": "bool"}),
    "minus one": ([2, -1], {"maxlen": -1, "dtype": "int32"}),
    "matrix": (np.array([[1, 2], [3, 0]], "int32"), {"name": "mask"}),
    "scalar": (2, {}),
    "floats": (np.array([1.5, 2.5], "float32"), {"maxlen": 4}),
    "zeros": ([0, 0], {}),
    "empty": (np.zeros(0, "int64"), {"maxlen": 2}),
}


@pytest.mark.parametrize("case", SEQUENCE_MASKS)
def test_sequence_mask(compare, case):
    lengths, options = SEQUENCE_MASKS[case]
    compare(lambda fw, x: fw.nn.functional.sequence_mask(x, **options), lengths)


def test_sequence_mask_takes_a_tensor_for_maxlen(compare):
    compare(lambda fw, x, n: fw.nn.functional.sequence_mask(x, n), [1, 2], 4)


Q, K, V = normal(2, 3, 4, 5), normal(2, 6, 4, 5), normal(2, 6, 4, 7)
FUNCTION = {
    "plain": ((Q, K, V), {}),
    "scale": ((Q, K, V), {"scale": 0.7, "name": "attention"}),
    "causal square": ((K, K, V), {"is_causal": True}),
    "causal wide": ((Q, K, V), {"is_causal": True}),
    "causal tall": ((K, Q, Q), {"is_causal": True}),
    "bool matrix": ((Q, K, V, allowed(3, 6)), {}),
    "bool padding": ((Q, K, V, allowed(2, 1, 1, 6)), {}),
    "bool by head": ((Q, K, V, allowed(4, 3, 6)), {}),
    "bool vector": ((Q, K, V, allowed(6)), {}),
    "learned bias": ((Q, K, V, normal(1, 4, 3, 6)), {}),
    "infinite bias": ((Q, K, V, np.where(allowed(3, 6), 0, -np.inf).astype("float32")), {}),
    "grouped": ((Q, K[:, :, :2], V[:, :, :2]), {}),
    "one shared head": ((Q, K[:, :, :1], V[:, :, :1], allowed(2, 4, 3, 6)), {}),
    "ungrouped": ((Q, K, V), {"enable_gqa": False}),
    "shared keys": ((Q, K[:1], V[:1]), {}),
    "no batch": ((Q[0], K[0], V[0], allowed(3, 6)), {}),
    "not training": ((Q, K, V), {"dropout_p": 0.5, "training": False}),
    "all dropped": ((Q, K, V), {"dropout_p": 1.0}),
    "float64": (tuple(x.astype("float64") for x in (Q, K, V)), {"is_causal": True}),
    "no keys": ((Q, K[:, :0], V[:, :0]), {}),
    "no queries": ((Q[:, :0], K, V), {}),
}


@pytest.mark.parametrize("case", FUNCTION)
def test_scaled_dot_product_attention(compare, case):
    arrays, options = FUNCTION[case]
    compare(lambda fw, *inputs: fw.nn.functional.scaled_dot_product_attention(*inputs, **options), *arrays)


X, MEMORY = normal(2, 3, 4), normal(2, 5, 4)
MASKS = {
    "bool": allowed(3, 5),
    "int64": allowed(2, 1, 1, 5).astype("int64"),
    "int32": allowed(2, 2, 3, 5).astype("int32"),
    "float32": normal(2, 1, 3, 5),
    "float64": normal(3, 5, dtype="float64"),
    "hidden row": np.tri(3, 5, -1, dtype=bool),
}


@pytest.mark.parametrize("case", MASKS)
def test_layer_masks_and_weights(compare, case):
    def run(fw, x, key, value, attn_mask):
        layer = fill(fw.nn.MultiHeadAttention(4, 2, kdim=3, vdim=6, need_weights=True))
        return layer(x, key, value, attn_mask), layer

    compare(run, X, normal(2, 5, 3), normal(2, 5, 6), MASKS[case])


def test_key_and_value_default_to_the_query(compare):
    def run(fw, x, other):
        layer = fill(fw.nn.MultiHeadAttention(4, 4, 0.5, bias_attr=False))
        layer.eval()
        sizes = [layer.embed_dim, layer.kdim, layer.vdim, layer.num_heads, layer.head_dim, layer.dropout]
        return layer(x), layer(x, other), layer(x, value=other), layer, sizes

    compare(run, X, normal(2, 3, 4, seed=1))


CACHES = {
    "empty": lambda layer, memory: layer.gen_cache(memory),
    "prefix": lambda layer, memory: layer.gen_cache(*layer.compute_kv(memory, memory * 2), type=layer.Cache),
    "static": lambda layer, memory: layer.gen_cache(memory, memory * 2, layer.StaticCache),
}


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("case", CACHES)
def test_layer_caches(compare, case, need_weights):
    def run(fw, x, memory):
        layer = fill(fw.nn.MultiHeadAttention(4, 2, need_weights=need_weights))
        start = CACHES[case](layer, memory)
        first = layer(x[:, :1], cache=start)
        second = layer(x[:, 1:], cache=first[-1])
        return start, first, second, type(second[-1]).__name__, second[-1].k, layer

    compare(run, X, MEMORY)


BLOCKS = {
    "plain": {"dropout": 0.0},
    "norm first": {"dropout": 0.0, "normalize_before": True, "activation": "gelu", "layer_norm_eps": 1e-3},
    "no biases": {"dropout": 0.0, "bias_attr": False},
    "branches dropped": {"dropout": 1.0, "attn_dropout": 0.0, "act_dropout": 0.0},
    "weights dropped": {"dropout": 0.0, "attn_dropout": 1.0},
    "activations dropped": {"dropout": 0.0, "act_dropout": 1.0},
}


@pytest.mark.parametrize("case", BLOCKS)
def test_encoder_layer(compare, case):
    def run(fw, x, src_mask):
        layer = fill(fw.nn.TransformerEncoderLayer(4, 2, 6, **BLOCKS[case]))
        return layer(x), layer(x, src_mask), layer(x, None, layer.gen_cache(x)), layer

    compare(run, X, allowed(2, 1, 3, 3))


@pytest.mark.parametrize("case", BLOCKS)
def test_decoder_layer(compare, case):
    def run(fw, x, memory, tgt_mask, memory_mask):
        layer = fill(fw.nn.TransformerDecoderLayer(4, 2, 6, **BLOCKS[case]))
        return layer(x, memory, tgt_mask, memory_mask), layer(x, memory, cache=layer.gen_cache(memory)), layer

    compare(run, X, MEMORY, allowed(3, 3), normal(2, 1, 1, 5))


@pytest.mark.parametrize("with_norm", [False, True])
def test_encoder(compare, with_norm):
    def run(fw, x, src_mask):
        first = fw.nn.TransformerEncoderLayer(4, 2, 6, 0.0, "tanh", bias_attr=[False, True])
        encoder = fill(fw.nn.TransformerEncoder(first, 3, fw.nn.LayerNorm(4) if with_norm else None))
        head, cache = encoder(x[:, :2], cache=encoder.gen_cache(x))
        return encoder(x, src_mask), head, encoder(x[:, 2:], cache=cache), encoder, encoder.layers[0] is first

    compare(run, X, allowed(3, 3).astype("int64"))


def test_decoder(compare):
    def run(fw, x, memory, tgt_mask, memory_mask):
        first = fw.nn.TransformerDecoderLayer(4, 2, 6, 0.0, normalize_before=True, bias_attr=[None, False, None])
        decoder = fill(fw.nn.TransformerDecoder(first, 2, fw.nn.LayerNorm(4)))
        cached = decoder(x, memory, None, memory_mask, decoder.gen_cache(memory))
        return decoder(x, memory, tgt_mask, memory_mask), cached, decoder.gen_cache(memory, do_zip=True), decoder

    compare(run, X, MEMORY, allowed(3, 3), allowed(2, 1, 1, 5))


@pytest.mark.parametrize("normalize_before", [False, True])
def test_transformer(compare, normalize_before):
    def run(fw, src, tgt, src_mask):
        model = fill(fw.nn.Transformer(4, 2, 2, 1, 6, 0.0, "gelu", normalize_before=normalize_before))
        order = model.generate_square_subsequent_mask(3)
        return model(src, tgt), model(src, tgt, src_mask, order, src_mask), order, model, model.d_model, model.nhead

    compare(run, MEMORY, X, allowed(2, 1, 1, 5), tol=1e-4)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_transformer_deals_out_listed_attrs(compare, count):
    def run(fw):
        weights = [fw.ParamAttr(initializer=fw.nn.initializer.Constant(k + 2.0)) for k in range(count)]
        model = fw.nn.Transformer(2, 1, 2, 2, 2, weight_attr=weights, bias_attr=[False, True, False][:count])
        return dict(model.state_dict()), model

    compare(run, grad=False)


def test_transformer_with_custom_parts(compare):
    def run(fw, src, tgt, src_mask):
        class Encoder(fw.nn.Layer):
            def forward(self, src, src_mask):
                return src + (src_mask / 1e9).reshape([2, 5, 1])

        decoder = fw.nn.TransformerDecoder(fw.nn.TransformerDecoderLayer(4, 1, 3, 0.0), 1)
        model = fill(fw.nn.Transformer(custom_encoder=Encoder(), custom_decoder=decoder))
        return model(src, tgt, src_mask), model, model.generate_square_subsequent_mask(fw.to_tensor(2))

    compare(run, MEMORY, X, allowed(2, 1, 1, 5))


def test_transformer_names_its_parts(compare):
    def run(fw):
        with fw.utils.unique_name.guard():
            model = fw.nn.Transformer(4, 2, 2, 2, 6, 0.1, attn_dropout=0.2, act_dropout=0.3)
        return (
            [(key, parameter.name) for key, parameter in model.named_parameters()],
            [(path, layer.full_name()) for path, layer in model.named_sublayers(include_self=True)],
            [layer.p for layer in model.sublayers() if isinstance(layer, fw.nn.Dropout)],
            [layer.dropout for layer in model.sublayers() if isinstance(layer, fw.nn.MultiHeadAttention)],
        )

    compare(run)
