"""Taking the mean over ranks in the loss instead of in the reducer. Either way it is taken exactly once.

A scaled loss is stamped with the number of ranks that it was divided among. The reducer multiplies what a
pass through that stamp contributes by the same number, so its averaging amounts to a sum for that pass
alone, and gradients left by other passes are not disturbed.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Iterator

import numpy as np

from ..autograd._walk import Walk
from ..collectives.world import Group, get_world_size, resolve
from ..core.graph import Scope
from ..core.op import Kind, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, floats
from ..core.tensor import Tensor, require_tensor
from ..ops.casting import as_floating
from ..ops.creation import as_scalar
from ..ops.specs import like_input


class Scaled(Scope):
    __slots__ = ("ranks",)

    carries_over = True

    def __init__(self, ranks: int) -> None:
        self.ranks = ranks


_is_among_replicas = False


@contextlib.contextmanager
def among_replicas() -> Iterator[None]:
    """Losses stay as they are in this block, where dividing by the number of ranks would show in the rounding."""
    global _is_among_replicas
    outer, _is_among_replicas = _is_among_replicas, True
    try:
        yield
    finally:
        _is_among_replicas = outer


def gain_of(scopes: Collection[Scope]) -> int:
    """What the contributions of a pass through `scopes` are multiplied by before they are averaged."""
    gains = {scope.ranks for scope in scopes if isinstance(scope, Scaled)}
    if len(gains) > 1:
        raise RuntimeError(
            f"This backward pass goes through losses that were scaled for groups of {sorted(gains)} ranks. "
            "Run a pass for each, or leave out scale_loss."
        )
    return gains.pop() if gains else 1


@op(
    infer=like_input,
    kind=Kind.ELEMENTWISE,
    samples=[Sample(floats(), weight=1, total=3), Sample(floats(2), weight=0, total=3)],
)
def _scale_loss(xp: Namespace, loss: Array, *, weight: float, total: float) -> Array:
    return loss / (total / weight) if weight else xp.zeros_like(loss)


@_scale_loss.gradient("loss")
def _(dy: Tensor, weight: float, total: float) -> Tensor | None:
    # None, because zeros would turn into NaN on their way back through a NaN loss.
    return dy / (total / weight) if weight else None


def scale_loss(loss: Tensor, weight: float | Tensor | None = None) -> Tensor:
    """`loss / world_size`, or `loss * weight / (the sum of all ranks' weights)`, which all ranks must call.

    What a backward pass through the result contributes is summed over the ranks, not averaged again. With
    each rank's count of samples as its weight, that is the gradient of the mean over all samples. A rank
    of weight 0 contributes zeros, even if its loss is NaN.
    """
    return scale_loss_within(resolve(None, "scale_loss"), loss, weight)


def scale_loss_within(group: Group | None, loss: Tensor, weight: float | Tensor | None) -> Tensor:
    """For a group of None, this rank trains alone."""
    require_tensor(loss, "scale_loss")
    if _is_among_replicas:
        if weight is not None:
            raise ValueError(
                "scale_loss cannot weigh replicas, since those whose turn is still to come have no weight yet. "
                "Divide each one's summed loss by a fixed number instead."
            )
        return loss
    channel = None if group is None else group._channel
    ranks = 1 if channel is None else channel.size
    if weight is None:
        own, total = 1.0, float(ranks)
    else:
        own = float(as_scalar(weight))
        if not 0 <= own < math.inf:
            raise ValueError(f"scale_loss needs a finite weight of 0 or more, such as a count of samples, not {own}.")
        if channel is not None and channel.attendance is not None:
            total, ranks = channel.attendance.weigh(own)
        else:
            weights = np.array(own)
            if channel is not None:
                channel.all_reduce(weights, kind="scale_loss")
            total = float(weights)
    if any(isinstance(scope, Scaled) for scope in (Walk([loss._edge]).scopes if loss._edge else ())):
        raise RuntimeError("This loss has already been through scale_loss. Scale it once.")
    if ranks == 1 and own:
        return loss
    with Scaled(ranks):
        return _scale_loss(as_floating(loss), weight=own, total=total)


def scale_unscaled_pass(seeds: list[Tensor], scopes: Collection[Scope]) -> tuple[list[Tensor], Collection[Scope]]:
    """What `init_parallel_env(scale_loss=True)` makes every backward pass do first."""
    if _is_among_replicas or any(isinstance(scope, Scaled) for scope in scopes):
        return seeds, scopes
    ranks = get_world_size()
    return [seed / ranks for seed in seeds], [*scopes, Scaled(ranks)]
