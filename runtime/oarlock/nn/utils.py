"""Work on all of a model's parameters at once: clip their gradients, or treat their values as one vector."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

from ..autograd import no_grad
from ..core.dtypes import float32, wider
from ..core.place import CPU
from ..core.tensor import Tensor, require_tensor
from ..kernels import clipping
from ..kernels.clipping import Limit
from ..ops.arithmetic import clip
from ..ops.casting import astype, named, widened
from ..ops.creation import to_tensor
from ..ops.joining import concat, stack
from ..ops.magnitudes import vector_norm
from ..ops.shapes import with_shape

__all__ = ["clip_grad_norm_", "clip_grad_value_", "parameters_to_vector", "vector_to_parameters"]


def _listed(parameters: Iterable[Tensor] | Tensor, caller: str) -> list[Tensor]:
    return [parameters] if isinstance(parameters, Tensor) else [require_tensor(each, caller) for each in parameters]


def _gradients(parameters: Iterable[Tensor] | Tensor, caller: str) -> list[Tensor]:
    distinct = {id(each): each for each in _listed(parameters, caller)}.values()
    return [gradient for each in distinct if (gradient := each.grad) is not None and gradient.size]


def _limit(value: float, name: str) -> float:
    if not float(value) >= 0:
        raise ValueError(f"{name} must be 0 or more, not {float(value)}.")
    return float(value)


def clip_grad_norm_(
    parameters: Iterable[Tensor] | Tensor, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Tensor:
    """Scale all gradients alike, in place, to a joint norm of at most `max_norm`. Returns the norm before that."""
    gradients, limit, order = _gradients(parameters, "clip_grad_norm_"), _limit(max_norm, "max_norm"), float(norm_type)
    if not gradients:
        return to_tensor(0.0)
    is_native = clipping.serves(gradient._data for gradient in gradients)
    with no_grad():
        total = _joint_norm(gradients, order, is_native)
        if error_if_nonfinite and not math.isfinite(float(total)):
            raise RuntimeError(f"The gradients' norm is {float(total)}. To go on, pass error_if_nonfinite=False.")
        if is_native:
            scale = limit / (float(total) + 1e-6)
            _limit_in_place(() if scale >= 1 else gradients, Limit(scale))
            return total
        factor = clip(limit / (total + 1e-6), max=1.0)
        for gradient in gradients:
            wide = widened(gradient)
            gradient.set_value(astype(wide * astype(factor, wide.dtype), gradient.dtype))
    return total


def _joint_norm(gradients: list[Tensor], order: float, is_native: bool) -> Tensor:
    dtype = functools.reduce(wider, {gradient.dtype for gradient in gradients}, float32)
    if is_native and order == 2:
        squares = sum(clipping.sum_of_squares(gradient._data) for gradient in gradients)
        return to_tensor(math.sqrt(squares), dtype, CPU)
    return vector_norm(stack([astype(vector_norm(widened(gradient), order), dtype) for gradient in gradients]), order)


def _limit_in_place(gradients: Iterable[Tensor], limit: Limit) -> None:
    for gradient in gradients:
        clipping.apply_in_place(gradient._data, limit)
        gradient._note_write()


def clip_grad_value_(parameters: Iterable[Tensor] | Tensor, clip_value: float) -> None:
    """Limit each number in the gradients to the range from `-clip_value` to `clip_value`, in place."""
    limit, gradients = _limit(clip_value, "clip_value"), _gradients(parameters, "clip_grad_value_")
    if clipping.serves(gradient._data for gradient in gradients):
        _limit_in_place(gradients, Limit(low=-limit, high=limit))
        return
    with no_grad():
        for gradient in gradients:
            gradient.set_value(clip(gradient, -limit, limit))


def parameters_to_vector(parameters: Iterable[Tensor], name: str | None = None) -> Tensor:
    """A copy of all their values in one row. As in Paddle, it is a leaf: no gradient reaches them through it."""
    with no_grad():
        vector = concat([with_shape(each, (each.size,)) for each in _listed(parameters, "parameters_to_vector")])
    vector.stop_gradient = False
    return named(vector, name)


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor], name: str | None = None) -> None:  # noqa: ARG001
    """Copy the start of `vec` into the parameters, one after another. There is no result for `name` to name."""
    targets = _listed(parameters, "vector_to_parameters")
    needed, start = sum(each.size for each in targets), 0
    if require_tensor(vec, "vector_to_parameters").ndim != 1 or vec.size < needed:
        raise ValueError(f"vector_to_parameters needs one axis of at least {needed} values, not {vec._spec()}.")
    with no_grad():
        for target in targets:
            values = with_shape(vec[start : start + target.size], tuple(target.shape))
            target.set_value(to_tensor(values, target.dtype, target.place))
            start += target.size
