"""A sum over the ranks that backward can go through."""

from __future__ import annotations

import numpy as np

from ..core.op import Effect, Kind, Precision, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, floats
from ..core.tensor import Tensor
from ..ops.specs import like_input
from .running import on_host
from .world import get_group


@op(
    infer=like_input,
    kind=Kind.OPAQUE,
    precision=Precision.KEEP,
    samples=[Sample(floats(3), group_id=0, purpose="")],
    effects=Effect.COLLECTIVE,
)
def sum_over_ranks(xp: Namespace, x: Array, *, group_id: int, purpose: str) -> Array:
    """It runs on the group's own sequence, which buckets do not use. Callers keep it out of recorded graphs."""
    channel, total = get_group(group_id)._channel, np.array(on_host(x))
    assert channel is not None
    channel.all_reduce(total, kind=purpose)
    return xp.asarray(total)


@sum_over_ranks.gradient("x")
def _(dy: Tensor, x: Tensor, group_id: int, purpose: str) -> Tensor:
    """Every rank's loss depends on this rank's term.

    Reading `x` makes a block under `recompute` replay before this sum, even on a rank where no other rule has run.
    """
    return sum_over_ranks(dy.to(x.place), group_id=group_id, purpose=f"the backward pass of {purpose}")
