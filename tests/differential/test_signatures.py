"""Every promised name is there, and takes Paddle's arguments in Paddle's order, with its defaults."""

import importlib
import inspect

import pytest

from .names import NAMES

PROMISED = [(module, name) for module, names in NAMES.items() for name in names.split()]
MODULES = {
    module: importlib.import_module(f"oarlock.{module}".rstrip("."))
    for module in (*NAMES, "vision.datasets", "vision.models", "vision.transforms")
}
# Layer(dtype=None) follows the default dtype, as docs/paddle.md says.
PUBLIC = [(m, name) for m in MODULES for name in MODULES[m].__all__ if name not in ("Layer", "Module", "RNNCellBase")]
OURS_OR_ELSEWHERE = {"Digits", "testing"} | {
    "BasicBlock",
    "BottleneckBlock",
    "CSVLogger",
    "DistributedEvalSampler",
    "TensorBoard",
    "adjust_saturation",
    "cdist",
    "default_collate_fn",
}


def parameters_of(found):
    parameters = inspect.signature(found.__init__ if isinstance(found, type) else found).parameters.values()
    return [each for each in parameters if each.name != "self"]


def test_every_name_is_public():
    assert [(m, name) for m, name in PROMISED if name not in MODULES[m].__all__ or not hasattr(MODULES[m], name)] == []


@pytest.mark.parametrize("module", MODULES)
def test_signatures(paddle, module):
    theirs = importlib.import_module(f"paddle.{module}".rstrip("."))
    names = [name for m, name in PUBLIC if m == module and callable(getattr(theirs, name, None))]
    names = [name for name in names if callable(getattr(MODULES[module], name)) and not name.endswith("_")]
    faults = {name: difference(getattr(MODULES[module], name), getattr(theirs, name)) for name in names}
    assert names and {name: fault for name, fault in faults.items() if fault} == {}


def test_methods_of_model_and_callbacks(paddle):
    for ours, theirs in [(MODULES[""].Model, paddle.Model), (MODULES["callbacks"].Callback, paddle.callbacks.Callback)]:
        names = [name for name in vars(theirs) if not name.startswith("_")]
        faults = {name: difference(getattr(ours, name), getattr(theirs, name)) for name in names}
        assert names and {name: fault for name, fault in faults.items() if fault} == {}


def test_nothing_is_public_by_accident(paddle):
    theirs = {module: importlib.import_module(f"paddle.{module}".rstrip(".")) for module in MODULES}
    assert {name for m, name in PUBLIC if not hasattr(theirs[m], name)} == OURS_OR_ELSEWHERE


def difference(ours, original):
    try:
        theirs = parameters_of(original)
    except ValueError:  # It is compiled into Paddle without a signature.
        return None
    mine = parameters_of(ours)
    by_name = {each.name: each for each in mine}
    positional = [each.name for each in theirs if each.kind is each.POSITIONAL_OR_KEYWORD]
    if [each.name for each in mine if each.kind is each.POSITIONAL_OR_KEYWORD][: len(positional)] != positional:
        return f"should begin with {positional}"
    for each in theirs:
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) or each.name in getattr(ours, "_keywords", ()):
            continue
        if each.name not in by_name:
            return f"lacks {each.name}"
        if each.default is not each.empty and as_list(by_name[each.name].default) != as_list(each.default):
            return f"{each.name} should default to {each.default!r}"
    return None


def as_list(default):
    return list(default) if isinstance(default, tuple) else default
