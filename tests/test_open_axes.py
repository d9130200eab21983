"""Programs whose axes are left open give the eager result at any length, or refuse that length by name."""

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock import nn
from oarlock.static import InputSpec
from oarlock.vision.models import LeNet

from .support import assert_close, mlp, normal, recording


class Residual(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem, self.norm = nn.Conv2D(3, 4, 3, padding=1), nn.BatchNorm2D(4)
        self.block = nn.Sequential(nn.Conv2D(4, 4, 3, padding=1, bias_attr=False), nn.BatchNorm2D(4), nn.Dropout(0.2))
        self.head = nn.Sequential(nn.MaxPool2D(2), nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(4, 2))

    def forward(self, x):
        x = F.relu(self.norm(self.stem(x)))
        return self.head(F.relu(x + self.block(x)))


class Language(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(11, 8, padding_idx=0), nn.Embedding(16, 8)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, dropout=0.1), 1)

    def forward(self, ids):
        steps = ol.shape(ids)[1]
        mask = ol.triu(ol.full([steps, steps], -1e9), 1)
        x = self.encoder(self.words(ids) + self.places(ol.arange(steps)), mask)
        return ol.matmul(x, self.words.weight, transpose_y=True)


class Translation(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Transformer(8, 2, 1, 1, 16, dropout=0.0)

    def forward(self, source, target):
        return self.body(source, target, tgt_mask=self.body.generate_square_subsequent_mask(target.shape[1]))


class Recurrent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(3, 4, 2, direction="bidirect"), nn.Linear(8, 2)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


MODELS = {
    "mlp": (lambda: mlp(4, 8, 3), [[None, 4]], [[(1, 4)], [(48, 4)]]),
    "lenet": (LeNet, [[None, 1, 28, 28]], [[(1, 1, 28, 28)], [(3, 1, 28, 28)]]),
    "resnet": (Residual, [[None, 3, 4, 4]], [[(1, 3, 4, 4)], [(3, 3, 4, 4)]]),
    "language": (Language, [[None, None]], [[(1, 1)], [(3, 5)], [(4, 4)]]),
    "translation": (Translation, [[None, None, 8]] * 2, [[(1, 2, 8), (1, 1, 8)], [(2, 3, 8), (2, 5, 8)]]),
    "lstm": (Recurrent, [[None, None, 3]], [[(1, 1, 3)], [(2, 5, 3)]]),
}


def arrays_for(name, shapes):
    if name == "language":
        return [np.random.default_rng(0).integers(0, 11, shape) for shape in shapes]
    return [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]


def outcome(model, arrays):
    ol.seed(1)
    model.clear_gradients(False)
    y = model(*map(ol.to_tensor, arrays))
    y.square().mean().backward()
    return [
        y,
        *(p.grad for p in model.parameters() if p.trainable),
        *(p for p in model.parameters() if not p.trainable),
    ]


def assert_all_close(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(np.array(got), np.array(wanted), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_evaluates_and_trains_at_any_length(name, tmp_path):
    make, specs, cases = MODELS[name]
    model, dtype = make(), "int64" if name == "language" else "float32"
    ol.jit.save(model, tmp_path / "model", [InputSpec(shape, dtype) for shape in specs])
    loaded = ol.jit.load(tmp_path / "model")
    assert model.training and not loaded.training and list(loaded.state_dict()) == list(model.state_dict())
    for training in (False, True):
        for shapes in cases:
            arrays = arrays_for(name, shapes)
            assert_all_close(outcome(loaded.train(training), arrays), outcome(model.train(training), arrays))


@pytest.mark.parametrize("name", MODELS)
def test_a_program_and_its_backward_run_at_any_length(name):
    make, specs, cases = MODELS[name]
    with recording() as program:
        model, dtype = make(), "int64" if name == "language" else "float32"
        y = model(*[ol.static.data(str(k), shape, dtype) for k, shape in enumerate(specs)])
        pairs = ol.static.append_backward(y.square().mean(), [p for p in model.parameters() if p.trainable])
    for shapes in cases:
        arrays, executor = arrays_for(name, shapes), ol.static.Executor()
        feed = {str(k): array for k, array in enumerate(arrays)}
        ol.seed(1)
        results = executor.run(program, feed, [y, *(gradient for _, gradient in pairs)])
        assert_all_close(results, outcome(model.train(), arrays)[: len(results)])
        assert_all_close(executor.run(program.clone(for_test=True), feed, [y]), outcome(model.eval(), arrays)[:1])


def written(x):
    y = ol.zeros_like(x)
    y[:, 1:] = x[:, :-1]
    y[0].add_(x[-1])
    return y


# Of [batch, steps, 4], with the first two open.
FUNCTIONS = [
    lambda x: x.reshape([-1, 4]),
    lambda x: x.reshape([0, 0, 2, 2]).transpose([0, 2, 1, 3]).reshape([x.shape[0], 2, -1]),
    lambda x: x.reshape([ol.shape(x)[0] * ol.shape(x)[1], -1]),
    lambda x: x.reshape([x.shape[1], x.shape[0], 4]),
    lambda x: x.flatten(1).unsqueeze(1).squeeze(1),
    lambda x: x.sum(1) / x.shape[1] + x.shape[0] ** -0.5 * x.size,
    lambda x: ol.concat([x, x * 2], 1).mean(1),
    lambda x: ol.stack([x, x]).max(0) + ol.add_n([x, x]),
    lambda x: ol.split(x, [1, -1], 2)[1] * ol.chunk(x, 4, -1)[0],
    lambda x: x[:, ::2, None, 1] + x[:, -1:, :1],
    lambda x: x[:, ::-1].flip(0).cumsum(1),
    lambda x: x[ol.arange(x.shape[0]), 0],
    lambda x: x[:, :, ol.to_tensor([3, 0])],
    lambda x: ol.take_along_axis(x, x.argmax(-1, keepdim=True), -1),
    lambda x: x[:1, :1].expand([x.shape[0], x.shape[1], -1]).tile([2, 1, 1]),
    lambda x: ol.where(x > 0, x, ol.zeros(ol.shape(x))).clip(-1, 1),
    lambda x: F.softmax(ol.tril(x @ x.mT), -1) @ x,
    lambda x: ol.einsum("btd,bsd->bts", x, x),
    lambda x: F.layer_norm(x, 4) + F.normalize(x, axis=-1) + F.rms_norm(x, 4)[0],
    lambda x: F.scaled_dot_product_attention(*[x.unsqueeze(2)] * 3, is_causal=True),
    lambda x: F.cross_entropy(x, x.argmax(-1)),
    lambda x: F.cross_entropy(x.reshape([-1, 4]), x.argmin(-1).reshape([-1, 1]), label_smoothing=0.1),
    lambda x: F.mse_loss(x, x.detach() * 2) + F.l1_loss(x, x * x) + F.smooth_l1_loss(x, x * 3),
    lambda x: F.binary_cross_entropy_with_logits(x, F.sigmoid(x * 2).detach()),
    lambda x: F.nll_loss(F.log_softmax(x[:, 0]), x[:, 0].argmax(-1)) + F.kl_div(x, F.softmax(x).detach()),
    lambda x: F.one_hot(x.argmax(-1), 4) * x.logsumexp(1, keepdim=True),
    lambda x: F.conv1d(x, ol.ones([2, 4, 3]), stride=2, padding=1, data_format="NLC"),
    lambda x: F.pad(x, [1, 2], data_format="NLC") * ol.eye(x.shape[0]).sum(),
    lambda x: F.group_norm(x, 2, data_format="NLC"),
    lambda x: x.var([1, 2]) + x.std(-1).sum(1) + ol.linalg.norm(x, axis=-1).sum(1),
    lambda x: ol.topk(x, 2)[0] + ol.sort(x)[..., :2] + ol.roll(x, 1, -1)[..., 2:],
    lambda x: x * F.sequence_mask(ol.full([x.shape[0]], 1, "int64"), x.shape[1], "float32").unsqueeze(-1),
    lambda x: ol.metric.accuracy(x[:, 0], x[:, 0, :1].astype("int64") * 0) * x,
    written,
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_functions_follow_open_axes(function):
    with recording() as program:
        x = ol.static.data("x", [None, None, 4])
        x.stop_gradient = False
        y = function(x)
        fetch = [y, *ol.static.gradients(y * y, x)]
    for shape in [(1, 1, 4), (2, 5, 4), (4, 4, 4), (3, 1, 4), (1, 48, 4)]:
        eager = ol.to_tensor(normal(*shape), stop_gradient=False)
        result = function(eager)
        expected = [result, *ol.grad(result * result, eager)]
        assert_all_close(ol.static.Executor().run(program, {"x": normal(*shape)}, fetch), expected)


def test_a_comparison_ties_the_program_to_its_answer():
    with recording() as program:
        x = ol.static.data("x", [None, 2])
        y = x * 2 if x.shape[0] > 3 else x
    assert_close(ol.static.Executor().run(program, {"x": normal(4, 2)}, [y])[0], normal(4, 2) * 2)
    with pytest.raises(ValueError, match=r"3 < x.shape\[0\], which test_open_axes.py:\d+ relied on.* is 3"):
        ol.static.Executor().run(program, {"x": normal(3, 2)}, [y])


def test_lengths_that_do_not_fit_are_refused_by_name():
    with recording() as program:
        x, y = ol.static.data("x", [None, 2]), ol.static.data("y", [None, 2])
        total, start = x + y, x[:3]
    with pytest.raises(ValueError, match=r"x.shape\[0\] is 2, y.shape\[0\] is 3.*do not broadcast"):
        ol.static.Executor().run(program, {"x": normal(2, 2), "y": normal(3, 2)}, [total])
    with pytest.raises(ValueError, match=r"x.shape\[0\] is 2.*getitem would give float32\[2, 2\]"):
        ol.static.Executor().run(program, {"x": normal(2, 2)}, [start])


@pytest.mark.parametrize("use", [len, list, lambda x: range(x.shape[0]), lambda x: x.shape[0] in {1, 2}, ol.unbind])
def test_an_open_length_is_never_a_plain_number(use):
    with recording(), pytest.raises(RuntimeError, match=r"x.shape\[0\] is open.*test_open_axes.py"):
        use(ol.static.data("x", [None, 2]))
