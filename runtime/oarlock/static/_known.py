"""Integers that follow from shapes alone, so that `reshape(x, [shape(x)[0], -1])` can be recorded."""

from __future__ import annotations

import numpy as np

from ..core.ir import Call
from ..core.lengths import is_open

_MOST = 8  # As many as a shape has.
# Their references also work on arrays of open lengths.
_ON_OBJECTS = ("add", "concat", "detach", "getitem", "multiply", "reshape", "split", "stack", "subtract", "unbind")
_COMPARISONS = ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal")


def work_out(call: Call) -> None:
    """Set `known` on the call's outputs, if it can be."""
    name, known = call.op.name, [value.known for value in call.inputs]
    if any(value.dtype.kind not in "ib" or is_open(*value.shape) or value.size > _MOST for value in call.outputs):
        return
    if any(each is None for each in known):
        return
    if name == "full" and call.outputs[0].dtype.kind == "i" and not isinstance(call.attrs["value"], float):
        result = np.full(call.attrs["shape"], call.attrs["value"], object)
    elif name in ("cast", "clone") and call.outputs[0].dtype.kind == "i" and call.outputs[0].itemsize >= 4:
        result = known[0]
    elif name == "floor_divide" and all(is_open(each) or each for each in known[1].flat):
        result = known[0].astype(object) // known[1].astype(object)
    elif name in _ON_OBJECTS and call.outputs[0].itemsize >= 4 and (name != "getitem" or len(known) == 1):
        result = call.op.reference(np, *(each.astype(object) for each in known), **call.attrs)
    elif name in _COMPARISONS and not any(is_open(*each.flat) for each in known):
        result = call.op.reference(np, *known)
    else:
        return
    for value, part in zip(call.outputs, result if isinstance(result, list) else [result], strict=True):
        objects = np.array(part, object)
        value.known = objects if is_open(*objects.flat) else objects.astype(value.dtype)
