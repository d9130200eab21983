"""Optimizers and clipping, argument by argument."""

import numpy as np
import pytest

from .support import fill, normal

RULES = ["SGD", "Momentum", "Adam", "AdamW", "Adagrad", "Adadelta", "RMSProp", "Lamb"]
OPTIONS = [
    *((rule, {}) for rule in RULES),
    *((rule, {"weight_decay": 0.3}) for rule in RULES[:-1]),
    *((rule, {"multi_precision": True}) for rule in ("SGD", "Momentum", "Adam", "AdamW", "Lamb")),
    ("Momentum", {"momentum": 0.5, "use_nesterov": True, "name": "mine"}),
    ("Adam", {"beta1": 0.5, "beta2": 0.6, "epsilon": 0.1}),
    ("Adam", {"beta1": 0.0, "beta2": 0.0, "epsilon": 0.1}),
    ("Adam", {"beta2": 0.3, "amsgrad": True}),
    ("Adam", {"lazy_mode": True, "name": "mine"}),
    ("AdamW", {"beta2": 0.3, "amsgrad": True, "use_lowprecision_moment": True, "lazy_mode": True}),
    ("AdamW", {"weight_decay": 0.5, "apply_decay_param_fun": lambda name: ".w" in name}),
    ("Adagrad", {"epsilon": 0.1, "initial_accumulator_value": 0.5}),
    ("Adadelta", {"epsilon": 0.1, "rho": 0.5}),
    ("RMSProp", {"rho": 0.5, "epsilon": 0.1, "momentum": 0.7}),
    ("RMSProp", {"centered": True, "momentum": 0.7}),
    ("Lamb", {"lamb_weight_decay": 0.5, "beta1": 0.5, "beta2": 0.6, "epsilon": 0.1}),
    ("Lamb", {"lamb_weight_decay": 0.0}),
    ("Lamb", {"exclude_from_weight_decay_fn": lambda parameter: parameter.ndim == 1}),
    ("Lamb", {"exclude_from_weight_decay_fn": lambda parameter: parameter.ndim == 1, "always_adapt": True}),
]


def train(fw, make_optimizer, dtype="float32", between=None, idle=True, **attrs):
    """Parameters and state after four steps. With `idle`, the last bias has no gradient in one of them."""
    with fw.utils.unique_name.guard():
        model = fill(fw.nn.Sequential(fw.nn.Linear(3, 4, **attrs), fw.nn.Linear(4, 2)))
        model.to(dtype=dtype)
        parameters = model.parameters()
        optimizer = make_optimizer(parameters)
        for step in range(4):
            for parameter in parameters[:-1] if idle and step == 1 else parameters:
                (parameter * fw.to_tensor(normal(*parameter.shape, seed=step, dtype=dtype))).sum().backward()
            optimizer.step()
            optimizer.clear_grad(False)
            if between:
                between(optimizer)
        state = optimizer.state_dict()
    return [parameter.detach() for parameter in parameters], list(state), state


@pytest.mark.parametrize("rule, options", OPTIONS, ids=["-".join([rule, *options]) for rule, options in OPTIONS])
def test_rule(compare, rule, options):
    compare(lambda fw: train(fw, lambda p: getattr(fw.optimizer, rule)(0.1, parameters=p, **options)), grad=False)


@pytest.mark.parametrize("rule", RULES)
def test_float64(compare, rule):
    compare(lambda fw: train(fw, lambda p: getattr(fw.optimizer, rule)(0.1, parameters=p), "float64"), grad=False)


@pytest.mark.parametrize("rule", ["Momentum", "Adam"])
def test_multi_tensor(compare, rule):
    def case(fw):
        return train(fw, lambda p: getattr(fw.optimizer, rule)(0.1, parameters=p, use_multi_tensor=True), idle=False)

    compare(case, grad=False)


def test_tensors_for_betas(compare):
    def case(fw):
        betas = fw.to_tensor(0.9), fw.to_tensor([0.999]), fw.to_tensor(0.01)
        return train(fw, lambda p: fw.optimizer.Adam(0.1, *betas, p))

    compare(case, grad=False)


GROUPS = {
    "SGD": {},
    "Momentum": {"momentum": 0.3, "use_nesterov": True},
    "Adam": {"beta1": 0.3, "epsilon": 0.1},
    "AdamW": {"beta2": 0.3},
    "Adagrad": {"epsilon": 0.5, "initial_accumulator_value": 2.0},
    "Adadelta": {"rho": 0.3},
    "RMSProp": {"centered": True, "momentum": 0.3},
    "Lamb": {"lamb_weight_decay": 0.7},
}


@pytest.mark.parametrize("rule", RULES)
def test_groups(compare, rule):
    def case(fw):
        def make(p):
            own = {"learning_rate": 0.5, "weight_decay": 0.2, "grad_clip": fw.nn.ClipGradByValue(0.5), **GROUPS[rule]}
            groups = [{"params": p[2:], **own}, {"params": p[:2], "name": "stem"}]
            return getattr(fw.optimizer, rule)(0.1, parameters=groups, grad_clip=fw.nn.ClipGradByGlobalNorm(1.0))

        return train(fw, make)

    compare(case, grad=False)


@pytest.mark.parametrize("rule", ["SGD", "Momentum", "Adam"])
def test_a_group_whose_decay_is_none(compare, rule):
    def case(fw):
        def make(p):
            groups = [{"params": p[:2], "weight_decay": None}, {"params": p[2:]}]
            return getattr(fw.optimizer, rule)(0.1, parameters=groups, weight_decay=0.5)

        return train(fw, make)

    compare(case, grad=False)


@pytest.mark.parametrize("decay", ["L1Decay", "L2Decay"])
@pytest.mark.parametrize("rule", RULES)
def test_param_attr(compare, rule, decay):
    def case(fw):
        attr = fw.ParamAttr(learning_rate=0.3, regularizer=getattr(fw.regularizer, decay)(0.4), need_clip=False)
        options = {"grad_clip": fw.nn.ClipGradByNorm(1.0)} | ({} if rule == "Lamb" else {"weight_decay": 0.1})
        return train(fw, lambda p: getattr(fw.optimizer, rule)(0.1, parameters=p, **options), weight_attr=attr)

    compare(case, grad=False)


CHANGES = {
    "set_lr": lambda fw, optimizer: optimizer.set_lr(optimizer.get_lr() / 2),
    "set_lr_scheduler": lambda fw, optimizer: optimizer.set_lr_scheduler(fw.optimizer.lr.StepDecay(0.5, 1)),
    "beta": lambda fw, optimizer: setattr(optimizer, "_beta1", optimizer._beta1 - 0.1),
    "decay": lambda fw, optimizer: setattr(optimizer, "_weight_decay", 0.5),
    "clip": lambda fw, optimizer: setattr(optimizer, "_grad_clip", fw.nn.ClipGradByValue(0.1)),
    "reload": lambda fw, optimizer: optimizer.load_state_dict(optimizer.state_dict()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changes_between_steps(compare, change):
    def case(fw):
        return train(fw, lambda p: fw.optimizer.AdamW(0.1, parameters=p), between=lambda o: CHANGES[change](fw, o))

    compare(case, grad=False)


def test_attributes_that_scripts_read(compare):
    def case(fw):
        p = fw.nn.Linear(2, 2).parameters()
        flat = fw.optimizer.Momentum(0.1, parameters=p)
        grouped = fw.optimizer.AdamW(0.1, parameters=[{"params": p[:1], "learning_rate": 0.5}])
        grouped._add_param_group({"params": p[1], "weight_decay": 0.0})
        return (
            [[a is b for a, b in zip(listed, p)] for listed in (flat._parameter_list, flat._param_groups)],
            [flat._learning_rate, flat._momentum, flat._grad_clip, type(grouped._parameter_list[0]).__name__],
            [group | {"params": len(group["params"])} for group in grouped._param_groups],
        )

    compare(case, grad=False)


def test_minimize_and_zero_grad(compare):
    def case(fw, x):
        layer = fill(fw.nn.Linear(3, 2))
        optimizer, loss = fw.optimizer.SGD(0.1, layer.parameters()), layer(x).square().sum()
        loss.backward()
        _, pairs = optimizer.minimize(loss, parameters=[layer.bias])
        results = [[tensor.detach().clone() for tensor in pair] for pair in pairs], layer.weight.detach()
        optimizer.zero_grad()
        return results, layer.bias.grad

    compare(case, normal(4, 3), grad=False)


CLIPS = {
    "value": ("ClipGradByValue", 0.5),
    "value-min": ("ClipGradByValue", 0.5, 0.1),
    "norm": ("ClipGradByNorm", 1.5),
    "global": ("ClipGradByGlobalNorm", 1.5),
    "global-loose": ("ClipGradByGlobalNorm", 100.0, "mine"),
    "global-skip": ("ClipGradByGlobalNorm", 1.5, "mine", True),
}
GRADIENTS = {"plain": normal(2), "zero": np.zeros(2, "float32"), "wide": normal(2, dtype="float64")}
GRADIENTS |= {"nan": np.float32([np.nan, 1]), "inf": np.float32([np.inf, 1])}
CLIP_CASES = [*((clip, kind) for clip in CLIPS for kind in ("plain", "zero"))]
CLIP_CASES += [(clip, kind) for clip in ("global", "global-skip") for kind in ("wide", "nan", "inf")]


@pytest.mark.parametrize("clip, kind", CLIP_CASES)
def test_clipping(compare, clip, kind):
    def case(fw, *gradients):
        name, *arguments = CLIPS[clip]
        pairs = [(fw.create_parameter(g.shape, g.dtype), g) for g in gradients]
        return [gradient for _, gradient in getattr(fw.nn, name)(*arguments)([*pairs, (pairs[0][0], None)])]

    compare(case, normal(3, 4), GRADIENTS[kind], grad=False)
