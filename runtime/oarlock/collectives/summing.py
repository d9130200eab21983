"""A sum over the ranks that backward can go through."""

from __future__ import annotations

import numpy as np

from ..core.mode import mode
from ..core.op import Effect, Kind, Precision, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, floats
from ..core.tensor import Tensor
from ..ops.specs import like_input
from .running import on_host
from .world import get_group

_BACKWARD = "the backward pass of "


@op(
    infer=like_input,
    kind=Kind.OPAQUE,
    precision=Precision.KEEP,
    samples=[Sample(floats(3), group_id=0, purpose="")],
    effects=Effect.COLLECTIVE,
)
def sum_over_ranks(xp: Namespace, x: Array, *, group_id: int, purpose: str) -> Array:
    """It runs on the group's own sequence, which buckets do not use. Callers keep it out of recorded graphs."""

    def collective() -> np.ndarray:
        channel, total = get_group(group_id)._channel, np.array(on_host(x))
        assert channel is not None
        channel.all_reduce(total, kind=purpose)
        return total

    return xp.asarray(collective() if mode.remember is None else mode.remember(collective).copy())


@sum_over_ranks.gradient("x")
def _(dy: Tensor, x: Tensor, group_id: int, purpose: str) -> Tensor:
    """Every rank's loss depends on this rank's term."""
    return sum_over_ranks(dy.to(x.place), group_id=group_id, purpose=_BACKWARD + purpose)


def first_purpose(kind: str) -> str:
    """That of the sum which a collective of this kind is, or is a gradient of."""
    return kind.replace(_BACKWARD, "")
