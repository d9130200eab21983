"""Ops that stand for a composition of others, so that one kernel can run it whole.

The composition is the only definition. The reference runs it, and the rule runs it again and differentiates it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..autograd import grad, set_grad_enabled
from ..core.dtypes import float32, is_floating, is_half
from ..core.graph import Spec
from ..core.lengths import is_open
from ..core.mode import Unrecordable, mode
from ..core.op import Effect, Kind, Op, Precision, op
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


def _postponed(rule: Callable[..., list[Tensor | None]]) -> Op:
    """An op that applies `rule` when its Program runs. It takes `count` gradients, and then the rule's inputs."""

    def gradients(xp: Namespace, *arrays: Array, count: int, how: Any) -> list[Array]:
        tensors = list(map(wrap, arrays))
        found = zip(rule(tensors[:count], tensors[count:], how), arrays[count:], strict=True)
        return [xp.zeros_like(array) if each is None else each._data for each, array in found]

    def infer(*specs: Spec, count: int, how: Any) -> list[Spec]:
        return list(specs[count:])

    definition = Op(gradients, infer, Kind.OPAQUE, (), Effect.NONE, Precision.KEEP, None)

    @definition.gradient("arrays")
    def _(dy: Tensor) -> None:
        raise Unrecordable("A recurrent layer has no second derivative along an open axis. Fix the number of steps.")

    return definition


def fused(steps: Callable[..., int] | None = None, **declaration: Any) -> Callable[[Callable[..., Any]], Op]:
    """Define an op from `composition(*inputs, how)`, a function of tensors. `how` is its one attribute.

    If the composition loops, `steps(first input, how)` says how often. The other keywords are those of `op`. A
    backward kernel can read `inputs`, which are all saved.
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
        def rule(dy: Tensor | list[Tensor], inputs: Sequence[Tensor], how: Any) -> list[Tensor | None]:
            keeps_history = mode.grad_enabled
            seeds = [widened(each) for each in (dy if isinstance(dy, list) else [dy])]
            if steps is not None and is_open(steps(inputs[0], how)):
                return _postponed(rule)(*seeds, *inputs, count=len(seeds), how=how)
            with set_grad_enabled(True):
                own = [_apart(x, keeps_history) for x in inputs]
                outputs = composition(*own, how=how)
            found = grad(outputs, own, seeds, keeps_history, keeps_history, allow_unused=True)
            return [None if each is None else astype(each, x.dtype) for each, x in zip(found, inputs, strict=True)]

        return definition

    return define
