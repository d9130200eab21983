"""Ops that stand for a composition of others, so that one kernel can run it whole.

The composition is the only definition. The reference runs it, and the rule runs it again and differentiates it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..autograd import grad, set_grad_enabled
from ..core.dtypes import float32, is_floating, is_half
from ..core.mode import mode
from ..core.op import Kind, Op, op
from ..core.place import Array, Namespace
from ..core.tensor import Tensor, wrap
from .casting import astype, clone, widened


def can_fuse(x: Tensor) -> bool:
    """Whether fused kernels take such tensors. For others, calling the composition itself saves running it twice."""
    return (x.dtype == float32 or is_half(x.dtype)) and x.place.is_cpu_place()


def _apart(x: Tensor, keeps_history: bool) -> Tensor:
    """A tensor with a gradient of its own, also if `x` is passed twice."""
    if not is_floating(x.dtype):
        return x
    if keeps_history and not x.stop_gradient:
        return clone(widened(x))
    leaf = widened(x).detach()
    leaf.stop_gradient = False
    return leaf


def fused(**declaration: Any) -> Callable[[Callable[..., Any]], Op]:
    """Define an op from `composition(*inputs, how)`, a function of tensors. `how` is its one attribute.

    The keywords are those of `op`. A backward kernel can read `inputs`, which are all saved.
    """

    def define(composition: Callable[..., Any]) -> Op:
        def reference(_xp: Namespace, *inputs: Array, how: Any) -> Array | list[Array]:
            outer = mode.autocast, mode.recorder, mode.replay
            mode.autocast = mode.recorder = mode.replay = None
            try:
                result = composition(*map(wrap, inputs), how=how)
            finally:
                mode.autocast, mode.recorder, mode.replay = outer
            return [part._data for part in result] if isinstance(result, list) else result._data

        reference.__name__ = composition.__name__
        definition = op(kind=Kind.OPAQUE, **declaration)(reference)

        @definition.gradient("inputs")
        def _(dy: Tensor | list[Tensor], inputs: Sequence[Tensor], how: Any) -> list[Tensor | None]:
            keeps_history = mode.grad_enabled
            seeds = [widened(each) for each in (dy if isinstance(dy, list) else [dy])]
            with set_grad_enabled(True):
                own = [_apart(x, keeps_history) for x in inputs]
                outputs = composition(*own, how=how)
            found = grad(outputs, own, seeds, keeps_history, keeps_history, allow_unused=True)
            return [None if each is None else astype(each, x.dtype) for each, x in zip(found, inputs, strict=True)]

        return definition

    return define
