"""The mean is applied exactly once, whichever way it is asked for."""

import contextlib
import math

import pytest

import oarlock as ol
import oarlock.distributed as dist

from ..support import assert_close, leaf, mlp
from .support import RANK, SIZE, assert_same_gradients, rows, several_ranks, whole_batch


@pytest.fixture(params=[False, True], ids=["by hand", "in backward"])
def scaling_in_backward(request):
    dist.init_parallel_env(scale_loss=request.param)
    yield request.param
    dist.init_parallel_env(scale_loss=False)


@pytest.mark.parametrize("forms", ["ppp", "sss", "mmm", "psp", "spm", "wps"])
@pytest.mark.parametrize("local_passes", [0, 2])
def test_all_forms_give_one_answer(forms, local_passes, scaling_in_backward):
    replica, alone = ol.DataParallel(mlp(4, 5, 2)), mlp(4, 5, 2)
    scalers = {"p": lambda x: x, "s": dist.scale_loss, "m": replica.scale_loss, "w": lambda x: dist.scale_loss(x, 7)}
    for seed, form in enumerate(forms):
        with replica.no_sync() if seed < local_passes else contextlib.nullcontext():
            (scalers[form](replica(rows(RANK, 4, seed)).square().mean()) / 3).backward()
        replica.apply_collective_grads()
    dist.init_parallel_env(scale_loss=False)
    for seed in range(len(forms)):
        (alone(whole_batch(4, seed)).square().mean() / 3).backward()
    assert_same_gradients(replica, alone)


def test_what_the_loss_and_an_unwrapped_leaf_see(scaling_in_backward):
    x = leaf([12])
    scaled = dist.scale_loss(x * 2)
    scaled.backward()
    assert_close([scaled.item(), x.grad.item()], [24 / SIZE, 2 / SIZE])
    x.clear_grad()
    (x * 2).backward()
    assert_close(x.grad, [2 / SIZE if scaling_in_backward else 2])


@pytest.mark.parametrize("scale", [lambda loss: loss, dist.scale_loss])
def test_backward_in_two_stages(scale, scaling_in_backward):
    replica, alone = ol.DataParallel(mlp(4, 5, 2)), mlp(4, 5, 2)
    hidden = replica(rows(RANK, 4))
    cut = hidden.detach()
    cut.stop_gradient = False
    scale(cut.square().mean()).backward()
    hidden.flatten().backward(cut.grad.flatten())
    dist.init_parallel_env(scale_loss=False)
    alone(whole_batch(4)).square().mean().backward()
    assert_same_gradients(replica, alone)


def test_weights_give_the_mean_over_all_samples():
    replica, alone = ol.DataParallel(mlp(4, 5, 2)), mlp(4, 5, 2)
    batches = [rows(rank, 4, count=5 + 45 * rank) for rank in range(SIZE)]
    scaled = dist.scale_loss(replica(batches[RANK]).square().mean(), ol.to_tensor(len(batches[RANK])))
    scaled.backward()
    truth = alone(ol.concat(batches)).square().mean()
    truth.backward()
    assert_same_gradients(replica, alone)
    dist.all_reduce(scaled)
    assert_close(scaled, truth)


@several_ranks
def test_a_rank_of_weight_zero_contributes_zeros_even_for_nan():
    replica, alone = ol.DataParallel(mlp(4, 5, 2)), mlp(4, 5, 2)
    for _ in range(2):
        batch = rows(0, 4) * (math.nan if RANK else 1)
        scaled = dist.scale_loss(replica(batch).square().mean(), weight=0 if RANK else 3)
        scaled.backward()
        alone(rows(0, 4)).square().mean().backward()
        assert_same_gradients(replica, alone)
        assert math.isfinite(scaled.item())


def test_bad_weights():
    for weight in (-1, math.nan, math.inf):
        with pytest.raises(ValueError, match="finite weight of 0 or more"):
            dist.scale_loss(leaf(1), weight)


@several_ranks
def test_scaling_twice_is_refused():
    with pytest.raises(RuntimeError, match="Scale it once"):
        dist.scale_loss(dist.scale_loss(leaf(1)) / 2)
