"""Activations, embeddings and distances, as functions and as layers."""

import numpy as np
import pytest

from .support import fill, integers, normal

# Every kink of every activation, and values large enough to overflow a careless exponential.
KINKS = np.array([-80, -6, -3, -2, -1, -0.5, 0, 0.25, 1, 2, 3, 6, 20, 80], "float32")

ELEMENTWISE = [
    ("relu", "ReLU", {}),
    ("relu6", "ReLU6", {}),
    ("leaky_relu", "LeakyReLU", {}),
    ("leaky_relu", "LeakyReLU", {"negative_slope": 2.0}),
    ("elu", "ELU", {}),
    ("elu", "ELU", {"alpha": 2.0}),
    ("elu", "ELU", {"alpha": -0.5}),
    ("selu", "SELU", {}),
    ("selu", "SELU", {"scale": 1.4142135623730951, "alpha": 0.7071067811865476}),
    ("celu", "CELU", {}),
    ("celu", "CELU", {"alpha": 3.0}),
    ("gelu", "GELU", {}),
    ("gelu", "GELU", {"approximate": True}),
    ("gelu", "GELU", {"approximate": "tanh"}),
    ("gelu", "GELU", {"approximate": "none"}),
    ("silu", "Silu", {}),
    ("swish", "Swish", {}),
    ("mish", "Mish", {}),
    ("sigmoid", "Sigmoid", {}),
    ("log_sigmoid", "LogSigmoid", {}),
    ("tanh", "Tanh", {}),
    ("hardtanh", "Hardtanh", {}),
    ("hardtanh", "Hardtanh", {"min": -2.0, "max": 3.0}),
    ("hardsigmoid", "Hardsigmoid", {}),
    ("hardswish", "Hardswish", {}),
    ("softplus", "Softplus", {}),
    ("softplus", "Softplus", {"beta": 2, "threshold": 2}),
    ("softsign", "Softsign", {}),
    ("tanhshrink", "Tanhshrink", {}),
    ("hardshrink", "Hardshrink", {}),
    ("softshrink", "Softshrink", {"lambd": 1.0}),
    ("thresholded_relu", "ThresholdedReLU", {"threshold": 2.0, "value": -1.0}),
]
ALONG_AN_AXIS = [
    (function, layer, options)
    for function, layer in (("softmax", "Softmax"), ("log_softmax", "LogSoftmax"), ("glu", "GLU"))
    for options in ({}, {"axis": 0}, {"axis": -2})
]


def label(value):
    return ",".join(f"{key}={each}" for key, each in value.items()) if isinstance(value, dict) else None


def both_forms(function, layer, options):
    def run(fw, *inputs):
        made = getattr(fw.nn, layer)(**options)
        results = [(getattr(fw.nn.functional, function)(x, **options), made(x)) for x in inputs]
        return results, repr(made), made.full_name().rpartition("_")[0]

    return run


@pytest.mark.parametrize("function, layer, options", ELEMENTWISE, ids=label)
def test_elementwise(compare, function, layer, options):
    compare(both_forms(function, layer, options), KINKS, normal(2, 3, dtype="float64"), normal(), normal(0, 2))


@pytest.mark.parametrize("function, layer, options", ALONG_AN_AXIS, ids=label)
def test_along_an_axis(compare, function, layer, options):
    compare(both_forms(function, layer, options), normal(2, 4, 6) * 5, normal(2, 2, dtype="float64"))


def changed_in_place(function, x, *args):
    y = x * 1
    return function(y, *args) is y, y


def written_to(fw, function, x):
    out = fw.zeros(x.shape)
    function(x.detach(), out=out)
    return out


CALLS = {
    "hardsigmoid": lambda fw, F, x: F.hardsigmoid(x, 0.5, 0.25),
    "softmax-dtype": lambda fw, F, x: (F.softmax(x, 0, "float64"), F.log_softmax(x, 0, "float64")),
    "softmax-0d": lambda fw, F, x: (F.softmax(x[0, 0]), F.log_softmax(x[0, 0], 0)),
    "softmax-empty": lambda fw, F, x: F.softmax(fw.zeros([0, 3])),
    "softmax-masked": lambda fw, F, x: F.softmax(x + fw.to_tensor([0, -np.inf, 0, -1e9], "float32")),
    "swiglu": lambda fw, F, x: (F.swiglu(x), F.swiglu(x, x * x)),
    "prelu-one": lambda fw, F, x: (F.prelu(x, x[0, :1]), F.prelu(x[0], x[0, 0])),
    "prelu-at-0": lambda fw, F, x: F.prelu(x - x.detach(), x[0]),
    "relu_": lambda fw, F, x: changed_in_place(F.relu_, x),
    "elu_": lambda fw, F, x: changed_in_place(F.elu_, x, 0.5),
    "hardtanh_": lambda fw, F, x: changed_in_place(F.hardtanh_, x.detach(), -0.5, 0.2),
    "leaky_relu_": lambda fw, F, x: changed_in_place(F.leaky_relu_, x, 0.3),
    "thresholded_relu_": lambda fw, F, x: changed_in_place(F.thresholded_relu_, x.detach(), 0.3),
    "softmax_": lambda fw, F, x: changed_in_place(F.softmax_, x, 0),
    "tanh_": lambda fw, F, x: changed_in_place(F.tanh_, x),
    "silu-inplace": lambda fw, F, x: changed_in_place(F.silu, x.detach(), True),
    "input": lambda fw, F, x: [f(input=x) for f in (F.gelu, F.silu, F.sigmoid, F.logsigmoid, F.softplus)],
    "dim": lambda fw, F, x: (F.softmax(input=x, dim=0), F.glu(input=x, dim=1), fw.nn.GLU(dim=1)(input=x)),
    "out": lambda fw, F, x: [written_to(fw, f, x) for f in (F.sigmoid, F.softmax, F.normalize, F.gelu, F.softplus)],
    "dropout-off": lambda fw, F, x: (F.dropout(x, 0), F.dropout(input=x, training=False), F.dropout(x, 1.0)),
    "dropout-down": lambda fw, F, x: F.dropout(x, 0.25, training=False, mode="downscale_in_infer"),
    "dropout-tensor": lambda fw, F, x: F.dropout(x, fw.to_tensor([1.0])),
    "dropout2d": lambda fw, F, x: [F.dropout2d(x[None, None], *a) for a in ((0.5, False), (1.0, True, "NHWC"))],
    "flatten": lambda fw, F, x: (fw.nn.Flatten()(x[None]), fw.nn.Flatten(0, 1)(x[None]), fw.nn.Identity(3)(x)),
    "unflatten": lambda fw, F, x: fw.nn.Unflatten(-1, [2, -1])(x),
    "normalize": lambda fw, F, x: [F.normalize(x, p) for p in (1, 2, 3, 0.5, np.inf)],
    "normalize-axis": lambda fw, F, x: (F.normalize(x, axis=0), F.normalize(input=x.detach(), dim=-1, eps=1.5)),
    "normalize-zeros": lambda fw, F, x: F.normalize(x * 0, epsilon=0.5),
    "cosine": lambda fw, F, x: (F.cosine_similarity(x, x * x), F.cosine_similarity(x, x + 1, dim=0, eps=2.0)),
    "cosine-broadcast": lambda fw, F, x: (F.cosine_similarity(x, x[:1] + 1), F.cosine_similarity(x, x[:, :1])),
    "cosine-zeros": lambda fw, F, x: F.cosine_similarity(x, x * 0, eps=0.1),
    "CosineSimilarity": lambda fw, F, x: fw.nn.CosineSimilarity(dim=0, eps=0.1)(x, x * x),
    "pairwise": lambda fw, F, x: [F.pairwise_distance(x, x * x, p) for p in (0.0, 1.0, 2.0, 3.0, np.inf, -np.inf)],
    "pairwise-options": lambda fw, F, x: F.pairwise_distance(x1=x, x2=x[0] * 2, eps=0.1, keepdim=True),
    "PairwiseDistance": lambda fw, F, x: fw.nn.PairwiseDistance(1.0, 0.2, True)(x, x * x),
}


@pytest.mark.parametrize("case", CALLS)
def test_calls(compare, case):
    compare(lambda fw, x: CALLS[case](fw, fw.nn.functional, x), normal(3, 4))


@pytest.mark.parametrize(
    "slopes, data_format, shape",
    [
        (1, "NCHW", (2, 3)),
        (3, "NC", (2, 3)),
        (3, "NCHW", (2, 3, 4, 2)),
        (2, "NHWC", (2, 3, 4, 2)),
        (4, "NLC", (2, 3, 4)),
    ],
    ids=str,
)
def test_prelu_layer(compare, slopes, data_format, shape):
    def run(fw, x):
        layer = fw.nn.PReLU(slopes, 0.1, data_format=data_format)
        return layer._weight.numpy(), fill(layer)(x), layer, repr(layer)

    compare(run, normal(*shape))


@pytest.mark.parametrize("bias_attr", [None, False])
def test_bilinear(compare, bias_attr):
    def run(fw, x1, x2):
        layer = fill(fw.nn.Bilinear(3, 4, 2, bias_attr=bias_attr))
        return layer(x1, x2), layer, repr(layer)

    compare(run, normal(5, 3), normal(5, 4))


EMBEDDINGS = [
    {},
    {"padding_idx": 0},
    {"padding_idx": -2},
    {"max_norm": 0.7},
    {"max_norm": 1.2, "norm_type": 1.0, "padding_idx": 1},
    {"scale_grad_by_freq": True},
    {"scale_grad_by_freq": True, "padding_idx": 2},
    {"_freeze": True},
    {"dtype": "float64"},
]


@pytest.mark.parametrize("options", EMBEDDINGS, ids=label)
def test_embedding_layer(compare, options):
    def run(fw, ids):
        layer = fw.nn.Embedding(6, 3, **options)
        blank = (layer.weight.numpy() == 0).all(1)
        return blank, fill(layer)(ids), layer.weight.numpy(), layer, repr(layer), layer.padding_idx

    compare(run, integers(0, 5, 3, 4))


@pytest.mark.parametrize(
    "ids", [integers(0, 5), integers(0, 5, 4, 1, dtype="int32"), integers(0, 5, 0, 2)], ids=np.ndim
)
def test_embedding_and_one_hot(compare, ids):
    def run(fw, x, table):
        F = fw.nn.functional
        return F.embedding(input=x, weight=table, padding_idx=-1), F.one_hot(x, 6)

    compare(run, ids, normal(5, 3))


def test_one_hot_finds_the_classes(compare):
    compare(
        lambda fw, x: (fw.nn.functional.one_hot(input=x), fw.nn.functional.one_hot(x, x.max() + 2)), integers(0, 5, 7)
    )
