"""Random programs, with inputs of random shapes, layouts and dtypes."""

import random

import numpy as np

import oarlock as ol
from oarlock.nn import functional as F

from ..support import normal

SHAPES = [(40, 70), (6, 5, 9, 11), (3, 33, 32), (700, 3), (2100,), (2, 16, 8, 8), (1, 130, 1, 17), (3, 4), (0, 5), ()]
# All are bounded or grow slowly, and have no pole, so that rounding errors stay small.
UNARY = [
    ol.tanh,
    ol.sin,
    ol.abs,
    ol.clone,
    F.relu,
    F.gelu,
    F.sigmoid,
    F.leaky_relu,
    F.softsign,
    lambda x: x * 0.5 - 1,
    lambda x: (x * x + 1).rsqrt(),
    lambda x: (-x.abs()).exp(),
    lambda x: (x**2 + 1).log(),
    lambda x: x.clip(-1, 0.7),
    lambda x: x.atan(),
    lambda x: x.detach() * 2,
    lambda x: x.astype("float64").astype(x.dtype),
    lambda x: F.dropout(x, 0.3),
]
BINARY = [
    ol.add,
    ol.subtract,
    lambda x, y: x * y.tanh(),
    lambda x, y: x / (y * y + 1),
    lambda x, y: ol.maximum(x, y + 0.37),
    lambda x, y: ol.where(x > y + 0.37, x, y * 0.5),
    lambda x, y: x * ((x > 0.11) & ~(y > 0.53)).astype(x.dtype),
]


class _Replay:
    """Choices from numbers that were drawn before, as `to_static` would not trace a function that draws its own."""

    def __init__(self, shares):
        self.share = iter(shares).__next__

    def choice(self, options):
        return options[int(self.share() * len(options))]


def _input(choose, shape, dtype):
    """Perhaps broadcast, with its axes in another order, reversed or with gaps."""
    if choose.random() < 0.4:
        shape = tuple(length if choose.random() < 0.5 else 1 for length in shape)[choose.randint(0, len(shape)) :]
    order = choose.sample(range(len(shape)), len(shape)) if choose.random() < 0.3 else list(range(len(shape)))
    steps = [choose.choice([1] * 8 + [-1, 2]) for _ in shape]
    stored = normal(*(shape[axis] * abs(steps[axis]) for axis in order), seed=choose.randrange(999), dtype=dtype)
    return stored.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]


def _structural(choose, x):
    """Something that is not elementwise, and keeps a shape that broadcasts with the others."""
    if not x.ndim or not x.size:
        return x.sum()
    axes = sorted(range(x.ndim), key=lambda _: choose.share())[: choose.choice(range(x.ndim)) + 1]
    axis, width = axes[0], x.shape[-1]
    weight = (ol.arange(min(width, 80) ** 2) % 13 - 6).reshape([min(width, 80), -1]).astype(x.dtype) / 32
    options = [
        lambda: x.mean(axes, keepdim=True),
        lambda: x.mean(axes, keepdim=True) - x,
        lambda: x.sum(0) * (1 / len(x)),
        lambda: x.mean(),
        lambda: F.softmax(x, axis),
        lambda: x.flip([axis]),
        lambda: x.flatten().tanh().reshape(x.shape),
        lambda: x.transpose(0, -1).sin().transpose(0, -1),
        lambda: ol.stack(x.unbind(axis)[::-1], axis) if x.shape[axis] < 10 else x[...],
        lambda: F.linear(x, weight, weight[0]) if width <= 80 else x.expand(x.shape),
        lambda: F.layer_norm(x + ol.arange(width).astype(x.dtype).sin(), [width], epsilon=0.1),
        lambda: x + ol.full(x.shape, 0.25, x.dtype).cumsum(axis).cos(),
    ]
    return choose.choice(options)()


def _written(choose, x, y):
    """A write to a copy of `x`, directly or through a view, between two reads."""
    copy = x * 1
    before = copy + 1
    target = copy[::2] if x.ndim and choose.share() < 0.6 else copy
    choose.choice([lambda: target.add_(y.sum().tanh()), lambda: target.scale_(0.5), lambda: target.fill_(2)])()
    return before * 0.25 - copy


def random_program(seed, writes=False):
    """A function and its arguments."""
    choose = random.Random(seed)
    shape, dtype = choose.choice(SHAPES), choose.choice(["float32"] * 7 + ["float64"])
    arrays = [_input(choose, shape, dtype) for _ in range(choose.randint(2, 4))]
    shares = tuple(choose.random() for _ in range(200))

    def program(*inputs):
        again, values = _Replay(shares), list(inputs)

        def pick():
            return values[-1] if again.share() < 0.5 else again.choice(values)

        for _ in range(again.choice(range(3, 13))):
            kind = again.share()
            if writes and kind < 0.15:
                values.append(_written(again, pick(), pick()))
            elif kind < 0.35:
                values.append(again.choice(UNARY)(pick()))
            elif kind < 0.75:
                values.append(again.choice(BINARY)(pick(), pick()))
            else:
                values.append(_structural(again, pick()))
        return [values[-1], *(again.choice(values) for _ in range(again.choice(range(3))))]

    return program, arrays
