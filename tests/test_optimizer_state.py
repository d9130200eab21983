"""Saved state finds its parameters under other generated names, or raises. It never goes to the wrong ones."""

import copy
import itertools
import warnings

import pytest

import oarlock as ol
from oarlock import nn
from oarlock.optimizer import Momentum
from oarlock.utils import unique_name


def build(first_number, frozen=(), order=(0, 1, 2)):
    """Three layers of one shape, named from `linear_<first_number>` on."""
    with unique_name.guard():
        layers = [nn.Linear(2, 2) for _ in range(first_number + 3)][first_number:]
    for index in frozen:
        layers[index].weight.stop_gradient = layers[index].bias.stop_gradient = True
    return layers, Momentum(parameters=[parameter for index in order for parameter in layers[index].parameters()])


def saved_state(layers, optimizer, unused=(), like_paddle=False):
    """Layer k gets the velocity k + 1. Paddle's tensors say nothing about positions, and neither do arrays."""
    for index, layer in enumerate(layers):
        for parameter in layer.parameters() if index not in unused else ():
            parameter.grad = ol.full(parameter.shape, index + 1.0)
    optimizer.step()
    return {key: value.numpy() if like_paddle else value for key, value in optimizer.state_dict().items()}


def velocities(layers, optimizer):
    state = optimizer.state_dict()
    return [float(state.get(f"{layer.weight.name}_velocity_0", ol.zeros([1])).mean()) for layer in layers]


IDLE = [(), (0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)]
NUMBERS = list(itertools.product([0, 1], [0, 1, 2, 9]))


def test_our_state_always_finds_its_parameters():
    for (theirs, ours), idle, frozen_here in itertools.product(NUMBERS, IDLE, [(), (0,), (2,)]):
        layers, optimizer = build(ours, frozen_here)
        optimizer.set_state_dict(saved_state(*build(theirs), unused=idle))
        assert velocities(layers, optimizer) == [0 if k in idle else k + 1 for k in range(3)]


@pytest.mark.parametrize("ending", ["pdopt", "safetensors"])
def test_files_keep_the_positions(ending, tmp_path):
    ol.save(saved_state(*build(0), unused=(0,)), tmp_path / f"run.{ending}")
    layers, optimizer = build(1)
    optimizer.set_state_dict(ol.load(tmp_path / f"run.{ending}"))
    assert velocities(layers, optimizer) == [0, 2, 3]


def test_paddles_state_finds_its_parameters_if_the_same_ones_are_frozen_or_else_raises():
    for (theirs, ours), frozen in itertools.product(NUMBERS, IDLE):
        layers, optimizer = build(ours, frozen)
        try:
            optimizer.set_state_dict(saved_state(*build(theirs, frozen), like_paddle=True))
        except ValueError:
            assert frozen and 0 < abs(theirs - ours) < 3 and not optimizer.state_dict()
        else:
            assert velocities(layers, optimizer) == [0 if k in frozen else k + 1 for k in range(3)]


def test_paddles_state_with_gaps_is_never_misplaced_in_silence():
    for (theirs, ours), unused in itertools.product(NUMBERS, IDLE):
        layers, optimizer = build(ours)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                optimizer.set_state_dict(saved_state(*build(theirs), unused, like_paddle=True))
            except ValueError as error:
                assert "could belong to" in str(error) and (theirs, ours) != (0, 0) and unused != (1,)
                continue
        is_right = velocities(layers, optimizer) == [0 if k in unused else k + 1 for k in range(3)]
        assert is_right or (caught and theirs != ours)


@pytest.mark.parametrize("unused", [(), (0,)])
def test_the_same_parameters_in_another_order_go_by_name(unused):
    layers, optimizer = build(0, order=(2, 0, 1))
    optimizer.set_state_dict(saved_state(*build(0), unused))
    assert velocities(layers, optimizer) == [0 if unused else 1, 2, 3]


def test_other_parameters_in_another_order_are_refused():
    _, optimizer = build(5, order=(2, 0, 1))
    with pytest.raises(ValueError, match=r"could belong to linear_7\.w_0 or to linear_5\.w_0"):
        optimizer.set_state_dict(saved_state(*build(0)))


def test_sorted_keys_still_find_their_parameters():
    layers, optimizer = build(3)
    optimizer.set_state_dict(dict(sorted(saved_state(*build(8)).items())))
    assert velocities(layers, optimizer) == [1, 2, 3]


def test_a_deep_copy_of_the_model_goes_by_position():
    layers, optimizer = build(0)
    twins = copy.deepcopy(layers)
    other = Momentum(parameters=[parameter for layer in twins for parameter in layer.parameters()])
    other.set_state_dict(saved_state(layers, optimizer, unused=(0,)))
    assert velocities(twins, other) == [0, 2, 3]


def test_parameters_that_share_a_name_keep_their_own_state():
    def twins():
        layers = [build(0)[0][0], build(0)[0][0]]
        return layers, Momentum(parameters=[layer.weight for layer in layers])

    _, optimizer = twins()
    optimizer.set_state_dict(saved_state(*twins()))
    assert [float(value.mean()) for value in optimizer.state_dict().values()] == [1, 2]
