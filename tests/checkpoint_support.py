"""What the tests of checkpoints share."""

import warnings

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn

# Whatever is not exact draws a warning, so a test that expects none must get none.
strict_warnings = pytest.mark.filterwarnings("error::UserWarning", "ignore:oarlock is running as a single process")


class Holder:
    def __init__(self, state=None):
        self.state = state

    def state_dict(self):
        return self.state

    def set_state_dict(self, state):
        self.state = state


def bits(value):
    """Something to compare that tells apart all types, dtypes and bits."""
    if isinstance(value, ol.Tensor):
        return "tensor", bits(value.numpy())
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype.name, value.shape, value.astype(value.dtype.newbyteorder("=")).tobytes()
    if isinstance(value, dict):
        return type(value), [(bits(key), bits(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [bits(item) for item in value]
    return type(value), value if isinstance(value, set | frozenset | int) else repr(value)


def trainer(seed=0, width=5):
    ol.seed(seed)
    model = nn.Sequential(nn.Linear(3, width), nn.BatchNorm1D(width), nn.Dropout(0.3), nn.Linear(width, 2))
    schedule = ol.optimizer.lr.StepDecay(0.1, 2, 0.5)
    return {"model": model, "optimizer": ol.optimizer.AdamW(schedule, parameters=model.parameters())}


def train(run, steps=1):
    for _ in range(steps):
        run["model"](ol.randn([4, 3])).square().mean().backward()
        run["optimizer"].step()
        run["optimizer"].clear_grad()
        if isinstance(schedule := run["optimizer"]._learning_rate, ol.optimizer.lr.LRScheduler):
            schedule.step()


def bits_of_run(run):
    """Without the keys, which hold generated names."""

    def values(state):
        return [values(value) if isinstance(value, dict) else bits(value) for value in state.values()]

    return [values(member.state_dict()) for member in run.values()]


def warnings_of(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = action()
    return result, "\n".join(str(warning.message) for warning in caught if warning.category is UserWarning)
