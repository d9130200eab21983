"""Files pass between oarlock and Paddle in both directions."""

import io
import warnings
from collections import OrderedDict

import numpy as np
import pytest

import oarlock
from oarlock._files import _paddle

from .support import assert_same, fill, normal, outcome

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


def tensor(fw, *shape, dtype="float32"):
    return fw.to_tensor(np.asarray(np.round(np.abs(normal(*shape)) * 4))).astype(dtype)


OBJECTS = {
    "state": lambda fw: fill(fw.nn.Linear(2, 3)).state_dict(),
    "dtypes": lambda fw: {dtype: tensor(fw, 2, 3, dtype=dtype) for dtype in DTYPES},
    "shapes": lambda fw: {"scalar": tensor(fw), "empty": tensor(fw, 0, 2), "turned": tensor(fw, 2, 3).T},
    "tensor": lambda fw: tensor(fw, 3, dtype="bfloat16"),
    "nothing": lambda fw: {},
    "with-options": lambda fw: {"w": tensor(fw, 2), "options": {"rate": 0.5, "mean": normal(2)}},
    "nested": lambda fw: {
        "model": OrderedDict(w=tensor(fw, 2), b=tensor(fw, 1, dtype="uint8")),
        "history": [(1, np.float32(0.5)), (2**70, np.float64("inf")), None, True, "é", np.int64(3), {7}],
        5: (tensor(fw, 2), normal(2)),
    },
    "arrays": lambda fw: {"a": normal(2, 3), "b": [np.asfortranarray(normal(2, 3, dtype="float64"))], "epoch": 3},
}


def through(writer, reader, obj, protocol=4, **options):
    stream = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        writer.save(obj, stream, protocol)
    stream.seek(0)
    return reader.load(stream, **options)


def described(fw, value):
    return outcome(fw, lambda _: value, [], grad=False)


@pytest.mark.parametrize("name", OBJECTS)
def test_a_round_trip(compare, name):
    compare(lambda fw: through(fw, fw, OBJECTS[name](fw)), grad=False)


@pytest.mark.parametrize("name", ["state", "shapes", "nested", "arrays"])
def test_return_numpy(compare, name):
    compare(lambda fw: through(fw, fw, OBJECTS[name](fw), return_numpy=True), grad=False)


def test_names(compare):
    def case(fw):
        with fw.utils.unique_name.guard():
            state = OBJECTS["state"](fw)
        flat, (nested,) = through(fw, fw, state, keep_name_table=True), through(fw, fw, [state])
        return flat, flat["bias"].name, flat["bias"].stop_gradient, nested["weight"].name, type(nested).__name__

    compare(case, grad=False)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("name", OBJECTS)
def test_each_reads_the_others_pickles(paddle, name, protocol):
    expected = described(paddle, through(paddle, paddle, OBJECTS[name](paddle)))
    assert_same(described(paddle, through(oarlock, paddle, OBJECTS[name](oarlock), protocol)), expected, 0)
    assert_same(described(oarlock, through(paddle, oarlock, OBJECTS[name](paddle), min(protocol, 4))), expected, 0)


def test_a_low_level_tensor(paddle):
    x = tensor(paddle, 2, 3)
    assert through(paddle, oarlock, [x.value().get_tensor()])[0].tolist() == x.tolist()


def test_paddle_joins_the_pieces_of_a_large_tensor(paddle, monkeypatch):
    monkeypatch.setattr(_paddle, "_LARGEST_PIECE", 16)
    x = tensor(oarlock, 3, 5)
    assert through(oarlock, paddle, {"x": x}, 2)["x"].tolist() == x.tolist()


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_binary_format(paddle, dtype):
    ours, theirs = io.BytesIO(), io.BytesIO()
    oarlock.save(tensor(oarlock, 2, 300, dtype=dtype), ours, use_binary_format=True)
    paddle.save(tensor(paddle, 2, 300, dtype=dtype), theirs, use_binary_format=True)
    assert ours.getvalue() == theirs.getvalue()


def test_safetensors(paddle, tmp_path):
    path = str(tmp_path / "weights")
    for writer, reader in ((oarlock, paddle), (paddle, oarlock)):
        writer.save(OBJECTS["dtypes"](writer), path, safetensors=True)
        loaded = reader.load(path, safetensors=True)
        assert_same(described(reader, loaded), described(reader, OBJECTS["dtypes"](reader)), 0)


def build(fw, rule):
    nn = fw.nn
    model = fill(nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1D(3), nn.Linear(3, 3), nn.Linear(3, 3)))
    model[0].weight.stop_gradient = model[0].bias.stop_gradient = True
    schedule = fw.optimizer.lr.LinearWarmup(fw.optimizer.lr.ExponentialDecay(0.1, 0.5), 1, 0.01, 0.1)
    return model, getattr(fw.optimizer, rule)(schedule, parameters=model.parameters())


def train(fw, model, optimizer):
    for _ in range(2):
        model(fw.to_tensor(normal(5, 3))).sin().sum().backward()
        optimizer.step()
        optimizer.clear_grad()
        optimizer._learning_rate.step()
    return described(fw, model.state_dict())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("from_paddle", [True, False], ids=["from-paddle", "to-paddle"])
@pytest.mark.parametrize("rule", ["SGD", "Momentum", "Adam", "AdamW", "Adagrad", "Adadelta", "RMSProp", "Lamb"])
def test_training_resumes_in_the_other(paddle, rule, from_paddle):
    writer, reader = (paddle, oarlock) if from_paddle else (oarlock, paddle)
    with writer.utils.unique_name.guard():
        model, optimizer = build(writer, rule)
        train(writer, model, optimizer)
        states = [through(writer, reader, part.state_dict()) for part in (model, optimizer)]
        expected = train(writer, model, optimizer)
    with reader.utils.unique_name.guard():
        if from_paddle:
            build(reader, rule)  # Only oarlock can do with other names.
        resumed = build(reader, rule)
        for part, state in zip(resumed, states):
            part.set_state_dict(state)
        assert_same(train(reader, *resumed), expected, 1e-4)
