"""A model and its backward pass, recorded from the definitions that run eagerly."""

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock.static._program import Program

from .support import assert_close, mlp, normal


def test_a_program_recorded_once_follows_a_training_run():
    model, program = mlp(4, 8, 3), Program()
    with program.recording():
        loss = F.cross_entropy(model(program.data("x", [6, 4])), program.data("y", [6], "int64"))
        recorded = ol.grad(loss, model.parameters())
    names = [call.op.name for call in program.calls]
    assert names[:4] == ["linear", "tanh", "linear", "softmax_cross_entropy"] and names.count("matmul") == 3
    assert all(parameter.grad is None for parameter in model.parameters())

    optimizer = ol.optimizer.SGD(0.5, model.parameters())
    for step in range(3):
        x, y = normal(6, 4, seed=step), (np.arange(6) + step) % 3
        value, *gradients = program.run({"x": x, "y": y}, [loss, *recorded])
        eager = F.cross_entropy(model(ol.to_tensor(x)), ol.to_tensor(y))
        eager.backward()
        assert_close(value, eager)
        for gradient, parameter in zip(gradients, model.parameters(), strict=True):
            assert_close(gradient, parameter.grad)
        optimizer.step()
        optimizer.clear_grad()


def test_faults_are_found_while_recording_and_feeding():
    program = Program()
    with program.recording():
        x = program.data("x", [2, 3])
        with pytest.raises(ValueError, match=r"matmul\(float32\[2, 3\], float32\[2, 3\]\)"):
            x @ x
        with pytest.raises(RuntimeError, match="no value while"):
            bool(x.sum() > 0)
    with pytest.raises(ValueError, match="'x' was not fed"):
        program.run({}, [x])
    with pytest.raises(ValueError, match=r"has shape \[2, 3\], not \[3\]"):
        program.run({"x": np.ones(3)}, [x])
