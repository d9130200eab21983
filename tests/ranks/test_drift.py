"""Replicas whose weights differ are noticed, and those that only look as if they might are left alone."""

import warnings

import numpy as np
import pytest

import oarlock as ol
import oarlock.distributed as dist
from oarlock import nn
from oarlock.distributed._drift import FIRST_CHECK, INTERVAL

from ..support import mlp
from .support import RANK, SIZE, assert_same_bits, rows, several_ranks

pytestmark = several_ranks
LAST = SIZE - 1


def passes(model, count=FIRST_CHECK):
    for _ in range(count):
        model(rows(RANK, 3)).sum().backward()


def change(parameter, function):
    if RANK == LAST:
        parameter.set_value(function(parameter.numpy()))


@pytest.mark.parametrize("function", [lambda w: w + 0.01, np.negative, lambda w: w * np.nan])
def test_a_changed_weight_is_named_on_every_rank(function):
    layers = mlp(3, 4, 2)
    model = ol.DataParallel(layers)
    change(layers[2].weight, function)
    with pytest.raises(
        dist.CollectiveMismatch, match=rf"drifted apart.*\n  2.weight: on rank {LAST}, by up to .*\nGive"
    ):
        passes(model)
    dist.sync_params_buffers(model)
    assert_same_bits(model.parameters())


def test_a_learning_rate_that_differs_later_on():
    model = ol.DataParallel(nn.Linear(3, 1))
    optimizer = ol.optimizer.SGD(0.01, parameters=model.parameters())
    with pytest.raises(dist.CollectiveMismatch, match=r"weight: on rank .*\n  bias: on rank"):
        for step in range(FIRST_CHECK + INTERVAL):
            optimizer.set_lr(0.02 if step > 50 and RANK == LAST else 0.01)
            passes(model, 1)
            optimizer.step()
            optimizer.clear_grad()
    assert step == FIRST_CHECK + INTERVAL - 1


def test_a_difference_in_rounding_is_mended_with_a_warning():
    layer = nn.Linear(3, 3)
    model = ol.DataParallel(layer)
    change(layer.weight, lambda w: np.nextafter(w, np.float32(9)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        passes(model)
    assert ["weight differ between ranks by rounding" in str(each.message) for each in caught] == [True] * (RANK == 0)
    assert_same_bits(model.parameters())


@pytest.mark.filterwarnings("error")
def test_no_alarm_over_nan_frozen_or_unused_parameters_and_no_sync():
    layers = mlp(3, 4, 2)
    layers[0].bias.stop_gradient = True
    layers[0].spare = ol.create_parameter([3], "float32")
    model = ol.DataParallel(layers, find_unused_parameters=True)
    change(layers[0].bias, lambda b: b + 1)
    layers[2].bias.set_value(np.array([np.nan, 0], np.float32))
    change(layers[2].bias, np.negative)
    for _ in range(FIRST_CHECK):
        with model.no_sync():
            passes(model, RANK)
        passes(model, 1)
    assert_same_bits([layers[2].weight.grad])


@pytest.mark.filterwarnings("error")
def test_each_rank_may_move_its_weights_for_one_pass():
    layer = nn.Linear(3, 2)
    model, start = ol.DataParallel(layer), layer.weight.numpy()
    for _ in range(FIRST_CHECK):
        with model.no_sync():
            passes(model, 1)
        layer.weight.set_value(start + layer.weight.grad.numpy())
        model.clear_gradients()
        passes(model, 1)
        layer.weight.set_value(start)
    assert_same_bits([layer.weight.grad])
