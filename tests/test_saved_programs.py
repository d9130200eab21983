"""The files of `jit.save`: old ones open, and damaged ones are refused."""

import inspect
import json
import shutil

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn
from oarlock.core.op import REGISTRY
from oarlock.jit._attributes import _TYPES, attribute_types
from oarlock.static import InputSpec

from .support import ROOT, assert_close, mlp, normal

STORED = ROOT / "tests/stored"


def test_a_program_of_the_first_release_gives_its_results():
    loaded, expected = ol.jit.load(STORED / "0.1-program"), ol.load(STORED / "0.1-program-results.safetensors")
    assert_close(loaded(expected["x"])["y"], expected["y"])
    ol.seed(0)
    assert_close(loaded.train()(expected["x"])["y"], expected["y in training"], 1e-4)


def test_ops_keep_the_names_that_files_know_them_by():
    for name, attributes in json.loads((STORED / "0.1-ops.json").read_text()).items():
        parameters = inspect.signature(REGISTRY[name].reference).parameters
        added = attribute_types(REGISTRY[name]).keys() - attributes
        assert set(attributes) <= parameters.keys(), name
        assert all(parameters[each].default is not inspect.Parameter.empty for each in added), name
        assert all(set(attribute_types(REGISTRY[name])[each].split(" | ")) <= _TYPES.keys() for each in attributes)


def call_of(document, op):
    return next(call for call in document["programs"]["eval"]["calls"] if call["op"] == op)


DAMAGE = {
    "needs a newer": lambda d: d.update(version=2),
    "not saved with it": lambda d: d.update(sha256="0"),
    "no op 'eval'": lambda d: call_of(d, "relu").update(op="eval"),
    "no value 999": lambda d: call_of(d, "relu").update(inputs=[999]),
    "not of the type": lambda d: call_of(d, "scale")["attrs"].update(scale="__import__('os')"),
    "read outside": lambda d: call_of(d, "largest_tap")["attrs"]["taps"][0]["taps"].update(length=1),
    "largest_tap cannot take": lambda d: call_of(d, "largest_tap")["attrs"]["taps"][0]["taps"].update(length=99),
    "convolution cannot take": lambda d: call_of(d, "convolution")["attrs"]["geometry"]["geometry"].update(
        inputs=[9, 9]
    ),
    "rescale cannot take": lambda d: call_of(d, "rescale")["attrs"]["groups"]["groups"].update(view=[9, 2, 99]),
    "relu would give": lambda d: call_of(d, "relu")["outputs"][0].update(shape=[999]),
    "damaged": lambda d: d["programs"]["eval"].pop("outputs"),
}


@pytest.mark.parametrize("complaint", DAMAGE)
def test_a_damaged_file_is_refused(complaint, tmp_path):
    document = json.loads((STORED / "0.1-program.json").read_text())
    DAMAGE[complaint](document)
    (tmp_path / "model.json").write_text(json.dumps(document))
    shutil.copy(STORED / "0.1-program.safetensors", tmp_path / "model.safetensors")
    for wrapped in (lambda layer: layer, ol.jit.to_static):
        with pytest.raises(ValueError, match=complaint):
            wrapped(ol.jit.load(tmp_path / "model"))(ol.ones([2, 1, 4, 4]))


@pytest.mark.filterwarnings("error")
def test_a_loaded_model_is_compiled_and_saved_as_part_of_another(tmp_path):
    def outcome(model, rows):
        ol.seed(1)
        y = model.train()(ol.to_tensor(normal(rows, 3)))
        y.square().sum().backward()
        return [y, *model.state_dict().values(), *(p.grad for p in model.parameters() if p.trainable)]

    def tuned():
        ol.seed(0)
        return nn.Sequential(ol.jit.load(tmp_path / "body"), nn.Linear(4, 2))

    body = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1D(4), nn.Dropout(0.3))
    ol.jit.save(body, tmp_path / "body", [InputSpec([None, 3])])
    ol.jit.save(tuned(), tmp_path / "whole", [InputSpec([None, 3])])
    for model in (ol.jit.to_static(tuned()), ol.jit.load(tmp_path / "whole")):
        plain = tuned()
        for rows in (5, 2, 5):
            for got, wanted in zip(outcome(model, rows), outcome(plain, rows), strict=True):
                assert_close(got, wanted, 1e-3)


def test_a_function_is_saved_by_its_last_call_and_a_loaded_model_saved_again(tmp_path):
    model, x = mlp(3, 2), ol.to_tensor(normal(4, 3))
    compiled = ol.jit.to_static(lambda x, scale: model(x) * scale + ol.to_tensor([1.0, 2.0]))
    expected = [compiled(x, 3), compiled(x[:2], 4), compiled(x, 3)][-1]
    ol.jit.save(compiled, tmp_path / "first")
    ol.jit.save(ol.jit.load(tmp_path / "first"), tmp_path / "second")
    loaded = ol.jit.load(tmp_path / "second")
    assert_close(loaded(x=x), expected)
    with pytest.raises(ValueError, match=r"'x' must have shape \[4, 3\], not \[1, 3\]"):
        loaded(np.ones((1, 3), "float32"))


def test_inputs_in_a_dict_go_by_their_keys(tmp_path):
    spec, one, five = InputSpec([]), ol.ones([]), ol.full([], 5.0)
    ol.jit.save(lambda x, batch: x * batch["a"] - batch["b"], tmp_path / "model", [spec, {"a": spec, "b": spec}])
    loaded = ol.jit.load(tmp_path / "model")
    assert loaded(five, {"b": one, "a": five}).item() == loaded(five, five, one).item() == 24
    with pytest.raises(TypeError, match="under the keys"):
        loaded(five, {"a": five, "c": one})


def test_a_tensors_size_is_saved_as_a_plain_number(tmp_path):
    layer, x = nn.PReLU(3), ol.to_tensor(normal(4, 3))
    ol.jit.save(lambda x: layer(x) / x.size, tmp_path / "model", [InputSpec([None, 3])])
    assert_close(ol.jit.load(tmp_path / "model")(x), layer(x) / 12)
    assert (x + x.size).dtype == (x / x.size).dtype == ol.float32


def test_what_a_file_cannot_hold_is_refused_and_nothing_is_written(tmp_path):
    with pytest.raises(RuntimeError, match=r"x.shape\[2\] is open"):
        ol.jit.save(nn.MaxPool1D(2), tmp_path / "model", [InputSpec([1, 1, None], name="x")])
    with pytest.raises(RuntimeError, match="reads a tensor as a number"):
        ol.jit.save(lambda x: x if x > 0 else -x, tmp_path / "model", [InputSpec([])])
    with pytest.raises(ValueError, match="input_spec"):
        ol.jit.save(nn.ReLU(), tmp_path / "model")
    assert not list(tmp_path.iterdir())
