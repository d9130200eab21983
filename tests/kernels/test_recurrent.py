"""The recurrent kernels against the composition that defines them."""

import numpy as np
import pytest

import oarlock as ol
from oarlock.core.mode import kernels
from oarlock.ops import recurrence
from oarlock.ops.recurrence import Recurring

from ..support import normal
from .support import check_against_reference

GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}


@pytest.fixture(autouse=True)
def only_kernels(monkeypatch):
    """The composition may run only as the reference."""

    def run_steps(*arguments, composed=recurrence.run_steps):
        assert not kernels.enabled
        return composed(*arguments)

    monkeypatch.setattr(recurrence, "run_steps", run_steps)


def inputs_of(how, batch, steps, width, size):
    rows = GATES[how.kind] * size
    x = (steps, batch, width) if how.time_major else (batch, steps, width)
    shapes = [x, (rows, width), (rows, size), (rows,), (rows,), *[(batch, size)] * how.states]
    scales = [1, width**-0.5, size**-0.5, 1, 1, 1, 1]
    return [normal(*shape, seed=seed) * np.float32(scales[seed]) for seed, shape in enumerate(shapes)]


def joined(how):
    return lambda *inputs: ol.concat([part.flatten() for part in recurrence.recurrence(*inputs, how=how)])


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", GATES)
def test_any_shape_direction_and_padding(kind, seed):
    draw, how = np.random.default_rng(seed), Recurring(kind, seed % 2 == 1, seed % 4 > 1)
    batch, size = [(1, 1), (3, 7), (50, 16), (2, 33), (9, 100), (101, 20), (5, 130), (16, 200)][seed]
    arrays = inputs_of(how, batch, draw.integers(1, 6), draw.integers(1, 20), size)
    if seed % 3:
        arrays.append(draw.random((*arrays[0].shape[:2], 1)) < 0.7)
    check_against_reference(joined(how), *arrays, tolerance=1e-4)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_any_strides(kind):
    how = Recurring(kind, False, False)

    def function(*inputs):
        outputs, state, *_ = recurrence.recurrence(*(x[..., ::-2] for x in inputs), how=how)
        return outputs.sum() + state.T

    arrays = [np.asfortranarray(np.repeat(array, 2, -1)) for array in inputs_of(how, 5, 3, 4, 21)]
    check_against_reference(function, *arrays, tolerance=1e-4)


@pytest.mark.parametrize("odd", [np.nan, np.inf, -200])
@pytest.mark.parametrize("kind", GATES)
def test_nan_and_infinity_stay_in_their_sequence(kind, odd):
    how = Recurring(kind, False, False)
    arrays, valid = inputs_of(how, 3, 4, 2, 5), np.ones((3, 4, 1), bool)
    arrays[0][1, 2, 0] = arrays[0][2, 3, 1] = odd
    valid[2, 3] = False
    check_against_reference(joined(how), *arrays, valid, tolerance=1e-3)
