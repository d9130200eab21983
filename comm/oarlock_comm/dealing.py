"""Collectives in which a rank sends each other rank something different. Roots are positions in the group."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import guard
from .channel import Channel
from .guard import Signature
from .pickling import pickled
from .transport import AVG, REDUCTION_NAMES, require_reducible, widened

_COMBINERS = (np.add, np.maximum, np.minimum, np.multiply, np.add)
_NOTHING = np.empty(0, np.uint8)


def _only_at(root: int, array: np.ndarray, size: int) -> list[np.ndarray]:
    return [array if position == root else _NOTHING for position in range(size)]


def scatter(channel: Channel, into: np.ndarray, parts: Sequence[np.ndarray] | None, root: int) -> None:
    """The root's `parts` are all like `into`."""
    signature = Signature("scatter", None, into.dtype, into.shape, root=channel.ranks[root])
    channel.exchange(signature, parts or [_NOTHING] * channel.size, _only_at(root, into, channel.size))


def gather(channel: Channel, array: np.ndarray, into: Sequence[np.ndarray] | None, root: int) -> None:
    signature = Signature("gather", None, array.dtype, array.shape, target=channel.ranks[root])
    channel.exchange(signature, _only_at(root, array, channel.size), into or [_NOTHING] * channel.size)


def reduce_scatter(channel: Channel, into: np.ndarray, parts: Sequence[np.ndarray], reduction: int) -> None:
    """Each rank gets the reduction, in rank order, of the parts that bear its number."""
    require_reducible(into.dtype, reduction)
    signature = Signature("reduce_scatter", None, into.dtype, into.shape, REDUCTION_NAMES[reduction])
    rows = np.empty((channel.size, into.size), into.dtype)
    channel.exchange(signature, parts, list(rows))
    total = widened(rows[0])
    with np.errstate(all="ignore"):
        for row in rows[1:]:
            _COMBINERS[reduction](total, widened(row), out=total)
        into[...] = (total / channel.size if reduction == AVG else total).reshape(into.shape)


def alltoall(channel: Channel, outgoing: Sequence[np.ndarray], incoming: Sequence[np.ndarray], kind: str) -> None:
    """The parts may all differ, so the ranks first compare what each sends with what its receiver expects."""
    own = [[Signature(kind, None, part.dtype, part.shape) for part in parts] for parts in (outgoing, incoming)]
    table = channel.all_gather_object((*own, guard.call_site()), kind)
    for source, (sent, _, source_site) in enumerate(table):
        for target, (_, expected, target_site) in enumerate(table):
            if sent[target] != expected[source]:
                ranks = [channel.ranks[source], channel.ranks[target]]
                ends = sent[target]._replace(target=ranks[1]), expected[source]._replace(root=ranks[0])
                raise guard.misfit(ranks, list(zip(ends, (source_site, target_site), strict=True)))
    channel.exchange(Signature(f"the data of {kind}"), outgoing, incoming)


def scatter_object(channel: Channel, values: Sequence[object] | None, root: int) -> Any:
    parts = [_NOTHING] * channel.size if values is None else list(map(pickled, values))
    sizes = np.array([part.size for part in parts], np.int64)
    channel.broadcast(sizes, root, "scatter_object_list")
    data = np.empty(sizes[channel.rank], np.uint8)
    channel.exchange(Signature("the data of scatter_object_list"), parts, _only_at(root, data, channel.size))
    return pickle.loads(data.data)
