"""Activations, embeddings and losses, where Paddle cannot be the judge."""

import math

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F

from .support import assert_close, normal, recording

ACTIVATIONS = """relu relu6 leaky_relu elu selu celu gelu silu mish sigmoid log_sigmoid hardtanh hardsigmoid hardswish
    softplus softsign tanhshrink hardshrink softshrink thresholded_relu"""
ELEMENTWISE = {name: getattr(F, name) for name in ACTIVATIONS.split()} | {"gelu-tanh": lambda x: F.gelu(x, True)}

# Of scores and probabilities of shape [4, 6], and 4 class numbers.
CALLS = {name: lambda x, p, ids, function=function: function(x) for name, function in ELEMENTWISE.items()} | {
    "glu": lambda x, p, ids: F.glu(x) + F.swiglu(x),
    "prelu": lambda x, p, ids: F.prelu(x, p[0]),
    "log_softmax": lambda x, p, ids: F.log_softmax(x),
    "embedding": lambda x, p, ids: F.embedding(ids, x, 1, scale_grad_by_freq=True),
    "normalize": lambda x, p, ids: F.normalize(x * 300),
    "cosine_similarity": lambda x, p, ids: F.cosine_similarity(x * 300, p),
    "pairwise_distance": lambda x, p, ids: F.pairwise_distance(x, p),
    "bilinear": lambda x, p, ids: F.bilinear(x[:, :3], p[:, :2], x.reshape([4, 3, 2])),
    "label_smooth": lambda x, p, ids: F.label_smooth(x, p[0]),
    "cross_entropy": lambda x, p, ids: F.cross_entropy(x, ids),
    "cross_entropy-smoothed": lambda x, p, ids: F.cross_entropy(x, ids, p[0], 1, label_smoothing=0.1),
    "cross_entropy-soft": lambda x, p, ids: F.cross_entropy(x, p, soft_label=True),
    "nll_loss": lambda x, p, ids: F.nll_loss(x, ids),
    "mse_loss": lambda x, p, ids: F.mse_loss(x, p),
    "l1_loss": lambda x, p, ids: F.l1_loss(x, p),
    "smooth_l1_loss": lambda x, p, ids: F.smooth_l1_loss(x, p),
    "bce_loss": lambda x, p, ids: F.binary_cross_entropy(F.sigmoid(x), p, p),
    "logits_loss": lambda x, p, ids: F.binary_cross_entropy_with_logits(x, p, p, pos_weight=p[0]),
    "focal_loss": lambda x, p, ids: F.sigmoid_focal_loss(x, p),
    "kl_loss": lambda x, p, ids: F.kl_div(x, p, "batchmean"),
    "ranking_loss": lambda x, p, ids: F.margin_ranking_loss(x, p, p),
    "cosine_loss": lambda x, p, ids: F.cosine_embedding_loss(x, p, ids * 0 + 1),
    "triplet_loss": lambda x, p, ids: F.triplet_margin_loss(x, p, -p, swap=True),
}
ARRAYS = {
    "x": np.round(normal(4, 6) * 16).astype("float32") / 16,  # Exact in 16 bits.
    "p": np.arange(1, 25, dtype="float32").reshape(4, 6) / 32,
    "ids": np.array([3, 1, 0, 3]),
}


def value_and_gradient(call, x, *others):
    x.stop_gradient = False
    result = call(x, *others)
    return [result, *ol.grad(result.sum(), [x])]


def inputs(dtype="float32"):
    return [ol.to_tensor(array, dtype if array.dtype.kind == "f" else None) for array in ARRAYS.values()]


@pytest.mark.parametrize("half, tolerance", [("float16", 4e-3), ("bfloat16", 3e-2)])
@pytest.mark.parametrize("name", CALLS)
def test_16_bit_floats_keep_their_dtype_and_their_accuracy(name, half, tolerance):
    for narrow, wide in zip(*(value_and_gradient(CALLS[name], *inputs(dtype)) for dtype in (half, "float32"))):
        assert narrow.dtype == half
        np.testing.assert_allclose(narrow.astype("float32").numpy(), wide.numpy(), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", [name for name in CALLS if name.endswith("_loss") or "entropy" in name])
def test_losses_are_float32_under_auto_cast(name):
    x, _, _ = inputs("float16")
    _, p, ids = inputs()
    with ol.amp.auto_cast():
        assert CALLS[name](x, p, ids).dtype == "float32"


@pytest.mark.parametrize("name", CALLS)
def test_functions_can_be_recorded(name):
    with recording() as program:
        fetch = value_and_gradient(CALLS[name], *(ol.static.data(key, a.shape, a.dtype) for key, a in ARRAYS.items()))
    for recorded, eager in zip(
        ol.static.Executor().run(program, ARRAYS, fetch), value_and_gradient(CALLS[name], *inputs())
    ):
        assert_close(recorded, eager)


@pytest.mark.parametrize("dtype, large", [("float32", 1e30), ("float16", 6e4)])
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_extreme_inputs_give_finite_values_and_gradients(name, dtype, large):
    x = ol.to_tensor([-large, -1000, -100, 100, 1000, large], dtype)
    assert all(np.isfinite(each.numpy()).all() for each in value_and_gradient(ELEMENTWISE[name], x))


def slope(function, values):
    return value_and_gradient(function, ol.to_tensor(values, "float32"))[1].tolist()


def test_gradients_where_paddle_has_nan_or_a_wrong_one():
    labels = ol.to_tensor([0, 0.5, 1])
    assert slope(lambda x: F.binary_cross_entropy_with_logits(x, labels, reduction="sum"), [0] * 3) == [0.5, 0, -0.5]
    assert slope(lambda x: F.pairwise_distance(x, x.detach(), epsilon=0), [1, 2]) == [0, 0]
    assert slope(lambda x: F.normalize(x, axis=0, epsilon=0.5), [2]) == [0]
    assert slope(lambda x: F.sigmoid_focal_loss(x, labels[::2], gamma=0.5), [-200, 200]) == [0, 0]
    assert slope(lambda x: F.kl_div(x, labels[::2], "sum"), [-math.inf, 0]) == [0, -1]
    assert slope(lambda x: F.smooth_l1_loss(x, labels[:1]), [1e30]) == [1]


def test_cosine_similarity_of_long_vectors():
    assert F.cosine_similarity(ol.full([1, 2], 1e12), ol.full([1, 2], 1e12)).item() == pytest.approx(1)


def test_gumbel_softmax_draws_by_the_scores():
    logits = ol.log(ol.to_tensor([[0.1], [0.3], [0.6]])).tile([1, 5000])
    draws = F.gumbel_softmax(logits, hard=True, axis=0).numpy()
    assert set(draws.ravel()) == {0, 1} and (draws.sum(0) == 1).all()
    np.testing.assert_allclose(draws.mean(1), [0.1, 0.3, 0.6], atol=0.02)
    np.testing.assert_allclose(F.gumbel_softmax(logits, 1e4, axis=0).numpy(), 1 / 3, atol=0.01)


def test_a_hard_gumbel_draw_has_the_gradient_of_the_soft_one():
    def draw(hard):
        ol.seed(1)
        return slope(lambda x: F.gumbel_softmax(x, 0.5, hard)[0], [0.2, 0.1, -0.3])

    assert draw(True) == draw(False) != [0, 0, 0]


@pytest.mark.parametrize(
    "mistake, complaint",
    [
        (lambda x, ids: F.embedding(-ids, x), "the id -3 is not one of the table's 4 rows"),
        (lambda x, ids: F.embedding(ids + 1, x, padding_idx=0), "the id 4"),
        (lambda x, ids: F.embedding(x, x), "needs integers"),
        (lambda x, ids: F.embedding(ids, x[0]), "table of shape"),
        (lambda x, ids: F.one_hot(ids, 3), "the label 3 is not one of the 3 classes"),
        (lambda x, ids: F.cross_entropy(x, ids + 4), "the label 7"),
        (lambda x, ids: F.cross_entropy(x, ids / 2), "the label 1.5"),
        (lambda x, ids: F.cross_entropy(x, x), "soft_label=True"),
        (lambda x, ids: F.cross_entropy(x, ids, soft_label=True), "soft labels of the scores' shape"),
        (lambda x, ids: F.cross_entropy(x, x, soft_label=True, ignore_index=1), "applies to class numbers"),
        (lambda x, ids: F.cross_entropy(x, ids, x[:, 0]), "each of the 6 classes"),
        (lambda x, ids: F.nll_loss(x[0], ids), r"\[rows, classes"),
        (lambda x, ids: F.binary_cross_entropy(x * 0 + 2, x), "2.0 is not a probability"),
        (lambda x, ids: F.smooth_l1_loss(x, x[0]), "of one shape"),
        (lambda x, ids: F.kl_div(x, x, "all"), "batchmean"),
        (lambda x, ids: F.cosine_embedding_loss(x, x, ids[:2]), "a label for each row"),
        (lambda x, ids: F.triplet_margin_loss(x, x, x, -1), "margin of 0 or more"),
        (lambda x, ids: F.label_smooth(x, x), "prior_dist of 6 classes"),
        (lambda x, ids: F.glu(x[:3], 0), "even length"),
        (lambda x, ids: F.prelu(x, x[0, :2]), "one for each channel"),
        (lambda x, ids: F.hardtanh(x, 1, 0), "min <= max"),
        (lambda x, ids: F.gumbel_softmax(x, 0), "positive temperature"),
        (lambda x, ids: F.dropout2d(x), "4 axes NCHW"),
        (lambda x, ids: F.bilinear(x, x, x), r"\[outputs, m, n\]"),
        (lambda x, ids: F.cosine_similarity(x, x[:3]), "cosine_similarity.*do not broadcast"),
        (lambda x, ids: F.mish([1.0]), "mish takes a Tensor"),
    ],
)
def test_mistakes_are_explained(mistake, complaint):
    x, _, ids = inputs()
    with pytest.raises((ValueError, TypeError), match=complaint):
        mistake(x, ids)
