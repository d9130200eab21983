"""Level O2's weights: 16 bits in the model, and float32 masters in the optimizer."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ..core.dtypes import DType, DTypeLike, as_dtype, float32, is_floating, is_half
from ..core.tensor import Tensor
from ..nn import Layer
from ..ops.casting import astype
from ..ops.moving import convert_
from ..optimizer import Optimizer
from ._auto_cast import as_half, as_level


def _listed(given: Any, kind: Any, argument: str) -> list[Any]:
    items = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    for item in items:
        if not isinstance(item, kind):
            raise TypeError(f"decorate's {argument} cannot hold a {type(item).__name__}.")
    return items


def _lower(model: Layer, half: DType, excluded: Sequence[Layer | type]) -> None:
    classes = tuple(each for each in excluded if isinstance(each, type))
    layers = model.sublayers(include_self=True)
    spared = [
        layer
        for layer in layers
        if getattr(layer, "_keeps_float32", False) or isinstance(layer, classes) or any(layer is e for e in excluded)
    ]
    kept = {id(parameter) for layer in spared for parameter in layer.parameters()}
    for parameter in model.parameters():
        if parameter.dtype == float32 and id(parameter) not in kept:
            convert_(parameter, None, half)


def _saved_as(dtype: DType, state: dict[str, Tensor]) -> dict[str, Tensor]:
    for key, tensor in state.items():
        if is_floating(tensor.dtype) and tensor.dtype != dtype:
            state[key] = astype(tensor.detach(), dtype)
            state[key].name = tensor.name
    return state


def decorate(
    models: Any,
    optimizers: Any = None,
    level: str = "O1",
    dtype: DTypeLike = "float16",
    master_weight: bool | None = None,
    save_dtype: DTypeLike | None = None,
    master_grad: bool = False,
    excluded_layers: Any = None,
) -> Any:
    """At level "O2", cast the models' parameters to `dtype` in place. Returns the models, and the optimizers if given.

    Normalisation layers stay in float32, as do `excluded_layers`, which are layers or classes. The optimizers keep
    float32 master weights unless `master_weight` is False. With `master_grad` gradients accumulate in float32.
    `state_dict` gives its floats in `save_dtype`. Other levels need none of this, and change nothing.
    """
    level, half = as_level(level), as_half(dtype)
    layers, steppers = _listed(models, Layer, "models"), _listed(optimizers, Optimizer, "optimizers")
    excluded = _listed(excluded_layers, Layer | type, "excluded_layers")
    if save_dtype is not None and not is_floating(as_dtype(save_dtype)):
        raise ValueError(f"save_dtype is a floating dtype, not {save_dtype}.")
    for model in layers if level == "O2" else ():
        _lower(model, half, excluded)
        for parameter in model.parameters():
            if master_grad and is_half(parameter.dtype):
                parameter._own_leaf().convert(parameter.place, float32)
        if save_dtype is not None:
            getattr(model, "_layers", model).register_state_dict_hook(
                functools.partial(_saved_as, as_dtype(save_dtype))
            )
    for optimizer in steppers if level == "O2" else ():
        optimizer._multi_precision = master_weight is not False
    return models if optimizers is None else (models, optimizers)
