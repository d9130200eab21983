"""Long runs and deep graphs. These count allocations and calls, so that a busy machine cannot fail them."""

import cProfile
import gc
import sys
import tracemalloc

import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock import amp, nn
from oarlock.distributed.fleet.utils import recompute

from .support import Rerun, leaf, mlp, normal


def assert_flat(step, steps):
    """With the cycle collector off, so that a reference cycle counts as a leak."""
    for _ in range(200):
        step()
    gc.collect()
    gc.disable()
    try:
        blocks = sys.getallocatedblocks()
        for _ in range(steps - 100):
            step()
        tracemalloc.start()
        for _ in range(100):
            step()
        assert tracemalloc.get_traced_memory()[0] < 100_000
        assert gc.collect() == 0 and sys.getallocatedblocks() - blocks < 200
    finally:
        tracemalloc.stop()
        gc.enable()


def test_memory_is_flat_over_ten_thousand_steps():
    model, x, y = mlp(32, 64, 3), ol.to_tensor(normal(16, 32)), ol.arange(16) % 3
    optimizer = ol.optimizer.AdamW(ol.optimizer.lr.StepDecay(0.01, 100), parameters=model.parameters())

    def step():
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
        optimizer.clear_grad()

    assert_flat(step, 10_000)


def test_memory_is_flat_with_every_feature_that_keeps_something():
    block, head = nn.Sequential(nn.Conv1D(2, 4, 3), nn.BatchNorm1D(4), nn.Dropout()), mlp(4, 3)
    optimizer, scaler = ol.optimizer.Momentum(parameters=block.parameters() + head.parameters()), amp.GradScaler()
    x = ol.to_tensor(normal(8, 2, 64))

    def step():
        with amp.auto_cast():
            hidden = recompute(block, x).mean(-1) * 1
            hidden[:2].scale_(2)
            hidden.register_hook(lambda gradient: gradient * 2)
            hidden.retain_grads()
            (slope,) = ol.grad(hidden.tanh().sum(), hidden, create_graph=True)
        scaler.scale(Rerun.apply(head, hidden.astype("float32")).mean() + slope.mean()).backward()
        scaler.minimize(optimizer)
        optimizer.clear_grad()

    assert_flat(step, 400)


GRAPHS = {
    "chain": lambda y, w: (y * w).tanh(),
    "diamonds": lambda y, w: y * 0.5 + y * w,
    "in place": lambda y, w: (y * 1).add_(w),
    "recomputed": lambda y, w: recompute(lambda t: (t * w).tanh(), y),
}


@pytest.mark.parametrize("link", GRAPHS.values(), ids=GRAPHS)
def test_work_grows_linearly_with_depth(link):
    def calls(depth):
        y, w = leaf([1.0]), leaf([0.5])
        with cProfile.Profile() as profile:
            for _ in range(depth):
                y = link(y, w)
            y.backward()
        return sum(entry.callcount for entry in profile.getstats())

    calls(10)
    assert calls(1500) < 10.1 * calls(150)
