"""Which parameters an optimizer updates, and by whose rule."""

import copy

import pytest

import oarlock as ol
from oarlock.optimizer import SGD, AdamW, Momentum

from .support import leaf


def zeros(count):
    return [leaf([0.0], "float32") for _ in range(count)]


def step(optimizer, parameters):
    optimizer.clear_grad()
    for parameter in parameters:
        parameter.clear_gradient()
        parameter.sum().backward()
    optimizer.step()
    return [parameter.item() for parameter in parameters]


@pytest.mark.parametrize("hook", ["_append_optimize_op", "_create_accumulators", "_create_param_lr", "_finish_update"])
def test_paddles_hooks_are_refused_when_the_class_is_defined(hook):
    for bases, members in (((AdamW,), {hook: print}), ((type("Mixin", (), {hook: print}), SGD), {})):
        with pytest.raises(TypeError, match=f"{hook}.*step.*lr_ratio.*groups"):
            type("Mine", bases, members)


def test_edits_to_the_list_apply_and_keep_the_state():
    a, b, c = everyone = zeros(3)
    optimizer = Momentum(1.0, 0.5, [a, b])
    assert step(optimizer, everyone) == [-1, -1, 0]
    optimizer._parameter_list[1] = c
    assert step(optimizer, everyone) == [-2.5, -1, -1]
    optimizer._parameter_list = [c]
    optimizer._param_groups.append(b)
    assert len(optimizer.state_dict()) == 1
    assert step(optimizer, everyone) == [-2.5, -2, -2.5]


def test_edits_to_groups_apply_and_keep_the_state():
    a, b, c = everyone = zeros(3)
    optimizer = Momentum(1.0, 0.5, [{"params": [a, b]}, {"params": [], "learning_rate": 2.0}])
    assert step(optimizer, everyone) == [-1, -1, 0]
    first, second = (group["params"] for group in optimizer._param_groups)
    second.append(first.pop())
    optimizer._param_groups.append({"params": [c], "learning_rate": 4.0})
    assert step(optimizer, everyone) == [-2.5, -4, -4]
    optimizer, everyone = copy.deepcopy((optimizer, everyone))
    del optimizer._param_groups[2]
    optimizer._param_groups[0]["params"] = iter(())
    assert step(optimizer, everyone) == [-2.5, -7.5, -4]


def test_a_bad_edit_raises_until_it_is_undone():
    a, b = zeros(2)
    optimizer = SGD(1.0, [{"params": [a]}, {"params": [b]}])
    optimizer._param_groups[1]["params"].append(a)
    for _ in range(2):
        with pytest.raises(ValueError, match="two groups"):
            optimizer.step()
    optimizer._param_groups[1]["params"].pop()
    assert step(optimizer, [a, b]) == [-1, -1]
    with pytest.raises(ValueError, match="no parameters"):
        optimizer._parameter_list = iter(())


def named(*names):
    parameters = zeros(len(names))
    for parameter, name in zip(parameters, names):
        parameter.name = name
    return parameters


@pytest.mark.parametrize("trained", [[0, 1, 2], [1], [0, 2]])
def test_parameters_of_one_name_keep_their_own_state(trained):
    def build():
        parameters = named("w", "w", "w_again_1")
        return Momentum(1.0, 0.5, parameters), parameters

    (optimizer, parameters), (resumed, others) = build(), build()
    for k in trained:
        (parameters[k] * (2.0 * k + 2)).sum().backward()
    optimizer.step()
    resumed.set_state_dict(optimizer.state_dict())
    assert step(resumed, others) == [-2 - k if k in trained else -1 for k in range(3)]


def test_state_that_could_be_either_namesakes_is_refused():
    with pytest.raises(ValueError, match="Several parameters are named w"):
        Momentum(1.0, 0.5, named("w", "w")).set_state_dict({"w_velocity_0": ol.ones([1])})
