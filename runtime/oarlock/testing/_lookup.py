"""From an OpTest's `op_type`, inputs and attributes to a call."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from ..ops.arithmetic import add_n
from ..ops.paddle_names import function_name
from ..utils._custom_op import DEFINED

_PUBLIC_MODULES = ("oarlock.nn.functional", "oarlock", "oarlock.linalg")
# The attributes of Paddle's ops, where its functions spell them differently.
_RESPELLED = {"dim": "axis", "keep_dim": "keepdim", "trans_x": "transpose_x", "trans_y": "transpose_y"}


def find_function(op_type: object) -> Callable[..., Any]:
    if callable(op_type):
        return op_type
    if not isinstance(op_type, str):
        raise TypeError(f"op_type is the name of an op or a function, not {op_type!r}. Set it in setUp.")
    modules = [importlib.import_module(name) for name in _PUBLIC_MODULES]
    for name in (op_type, function_name(op_type)):
        homes = [module for module in modules if name in module.__all__]
        if name in DEFINED or homes:
            return DEFINED.get(name) or getattr(homes[0], name)
    raise ValueError(
        f"There is no op {op_type!r}. op_type names a function of oarlock, nn.functional or linalg, "
        "or an op made with utils.define_op."
    )


def call(function: Callable[..., Any], op_type: object, inputs: Mapping[str, Any], attrs: Mapping[str, Any]) -> Any:
    """Inputs go by name if the function has parameters of all their names, in any case, and else in order."""
    parameters = inspect.signature(function).parameters
    options = {key if key in parameters else _RESPELLED.get(key, key): value for key, value in attrs.items()}
    if "reduce_all" not in parameters and options.pop("reduce_all", False):
        options["axis"] = None
    values, leading = list(inputs.values()), list(parameters)[: len(inputs)]
    if sorted(names := [key.lower() for key in inputs]) == sorted(leading):
        values = [values[names.index(name)] for name in leading]
    if str(op_type).startswith("elementwise_") and (axis := options.pop("axis", -1)) != -1:
        x, y = values  # The axes of y line up with those of x from `axis` on.
        values[1] = y.reshape(y.shape + [1] * (x.ndim - axis - y.ndim))
    if op_type == "sum" and isinstance(values[0], list):  # Paddle's op of that name adds up a list.
        function = add_n
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters.values()):
        values = [each for value in values for each in (value if isinstance(value, list) else [value])]
    return function(*values, **options)
