"""An optimizer remembers whom it updates. Whatever changes between steps, it acts as one that looks anew each time."""

import random

import numpy as np
import pytest

import oarlock as ol
from oarlock.optimizer import SGD, AdamW, Momentum

from .support import leaf, normal


class DropsSmallGradients(ol.nn.ClipGradByValue):
    def __call__(self, pairs):
        return [(parameter, gradient * 2 if gradient.sum() > 0 else None) for parameter, gradient in pairs]


def load_own_state(optimizer, _parameter, _number):
    optimizer.set_state_dict(optimizer.state_dict())


def edit_rate_in_place(_optimizer, parameter, number):
    vars(parameter).setdefault("optimize_attr", {})["learning_rate"] = number


CHANGES = [
    lambda _, parameter, number: setattr(parameter, "stop_gradient", number > 0.6),
    lambda _, parameter, number: setattr(parameter, "optimize_attr", {"learning_rate": number}),
    lambda _, parameter, number: setattr(parameter, "regularizer", ol.regularizer.L1Decay(number)),
    lambda _, parameter, number: setattr(parameter, "regularizer", None),
    lambda _, parameter, number: setattr(parameter, "need_clip", number > 0.5),
    lambda _, parameter, number: setattr(parameter, "data", ol.full([3], number)),
    lambda _, parameter, number: parameter.stop_gradient or setattr(parameter, "grad", ol.full([3], number)),
    lambda _, parameter, number: parameter.clear_gradient(number > 0.5),
    lambda optimizer, _, number: optimizer.set_lr(number / 10),
    edit_rate_in_place,
    load_own_state,
]
OPTIMIZERS = {
    "SGD": lambda parameters: SGD(0.1, parameters, grad_clip=ol.nn.ClipGradByGlobalNorm(1.0)),
    "Momentum": lambda parameters: Momentum(0.1, 0.5, parameters, grad_clip=DropsSmallGradients(1.0)),
    "AdamW": lambda parameters: AdamW(0.1, parameters=[{"params": parameters[:3]}, {"params": parameters[3:]}]),
}


def train(make, seed, forgets):
    chance, parameters = random.Random(seed), [leaf(normal(3, seed=k)) for k in range(5)]
    optimizer, used, history = make(parameters), parameters, []
    for step in range(150):
        if chance.random() < 0.1:
            used = chance.sample(parameters, 4)
        for parameter in used:
            if not parameter.stop_gradient:
                (parameter * ol.to_tensor(normal(3, seed=step))).sin().sum().backward()
        if chance.random() < 0.4:
            chance.choice(CHANGES)(optimizer, chance.choice(parameters), chance.random())
        if forgets:
            optimizer._survey = optimizer._plan = None
        optimizer.step()
        optimizer.clear_grad(chance.random() < 0.9)
        history.append([parameter.numpy().copy() for parameter in parameters])
    return history


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_random_changes_between_steps_all_take_effect(name, seed):
    np.testing.assert_array_equal(train(OPTIMIZERS[name], seed, False), train(OPTIMIZERS[name], seed, True))


@pytest.mark.parametrize("dtypes", [("float32", "float64"), ("float64", "float32")])
def test_neighbours_with_equal_powers_keep_their_own_precision(dtypes):
    def weights(reloads):
        parameters = [ol.to_tensor(np.ones(3, dtype), stop_gradient=False) for dtype in dtypes]
        optimizer = AdamW(0.1, 0.5, 0.875, parameters=parameters)  # Their first powers are exact in both.
        for step in range(30):
            if reloads and step == 2:
                optimizer.set_state_dict(optimizer.state_dict())
            for parameter in parameters:
                (parameter * parameter).sum().backward()
            optimizer.step()
            optimizer.clear_grad()
        return [parameter.tolist() for parameter in parameters]

    assert weights(reloads=True) == weights(reloads=False)


def test_a_steady_loop_selects_its_parameters_once():
    parameters = [leaf(normal(3, seed=k)) for k in range(5)]
    optimizer, surveys = OPTIMIZERS["AdamW"](parameters), []
    for _ in range(5):
        sum(parameters).sum().backward()
        optimizer.step()
        optimizer.clear_grad()
        surveys.append(optimizer._survey)
    assert surveys[1] is surveys[-1]
