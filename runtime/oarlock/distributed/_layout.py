"""Where a wrapper's gradients live: which parameters are in which bucket, and building that anew."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from oarlock_comm.channel import Channel
from oarlock_comm.transport import Buckets

from ..core.dtypes import DType
from ..core.graph import Watcher
from ..core.leaf import Leaf
from ..core.tensor import Tensor
from ._agreement import require_agreement
from ._bucket_plan import assign_buckets, cut_into_parts
from ._hooked_buckets import CommHook, HookedBuckets, name_of
from ._statistics import Statistics

_ALIGNMENT = 64  # Bytes. Each gradient starts on a cache line.


class Outline(NamedTuple):
    """What a rank that has missed some steps must copy, to build the same buckets. An item for each parameter."""

    frozen: list[bool]
    dtypes: list[DType]  # Of the gradients, which a GradScaler widens.
    inside: list[bool]
    is_built: bool


class Layout:
    """Parameters that have never been trainable stay out of it."""

    def __init__(
        self,
        parameters: Sequence[tuple[str, Tensor]],
        owner: Watcher,
        channel: Channel,
        limits: Sequence[int],
        name: str,
        replicas: int | None,
    ) -> None:
        self._replicas = replicas  # Of logical ones, or None where each rank is one.
        self._named, self._owner, self._channel, self._limits, self._name = parameters, owner, channel, limits, name
        self.parameters = [parameter for _, parameter in parameters]
        self.leaves = [parameter._own_leaf() for parameter in self.parameters]
        self.statistics = Statistics(self.parameters)
        self.hook: CommHook | None = None
        self.group_indices: list[list[int]] = []
        self.buckets: Buckets | None = None  # None until they are built anew.
        self.members: list[list[Leaf]] = []  # In the order in which the buckets start.
        self.bucket_of: dict[Leaf, int] = {}
        self.outside = list(range(len(parameters)))

    @property
    def is_in_parts(self) -> bool:
        """Whether `members` are parts of the buckets of `group_indices`. A comm hook gets whole ones."""
        return self._channel.transport.spans_hosts and self.hook is None

    def _belongs_inside(self, index: int, reached: Collection[Leaf]) -> bool:
        leaf = self.leaves[index]
        return leaf in self.bucket_of or not self.parameters[index]._stop_gradient or leaf.unsynced or leaf in reached

    def lacks_any(self, reached: Collection[Leaf]) -> bool:
        return any(self._belongs_inside(index, reached) for index in self.outside)

    def named_inside(self) -> list[tuple[str, Tensor]]:
        return [pair for pair, leaf in zip(self._named, self.leaves, strict=True) if leaf in self.bucket_of]

    def build(self, reached: Collection[Leaf], allow_unused: bool, claim: bool = False) -> Buckets:
        """All ranks do so together. `claim` takes the parameters from any earlier wrapper."""
        leaves = self.leaves
        owned = [index for index, leaf in enumerate(leaves) if claim or leaf.watcher is self._owner]
        inside = [index for index in owned if self._belongs_inside(index, reached)]
        chosen = set(inside)
        require_agreement(
            self._channel,
            [
                f"buckets of {self._limits} bytes",
                f"find_unused_parameters={allow_unused}",
                "no comm hook" if self.hook is None else f"the comm hook {name_of(self.hook)}",
                *(self._describe(index, index in chosen) for index in range(len(leaves))),
            ],
            f"the bucket layout of {self._name}",
            "the ranks set up DataParallel differently",
            "Pass the same arguments, and set stop_gradient, dtypes and places alike, on every rank.",
        )
        kinds = [(leaves[i]._place, *leaves[i].outputs[0]) for i in inside]
        sizes = [((place, dtype), math.prod(shape) * dtype.itemsize) for place, shape, dtype in kinds]
        self.group_indices = assign_buckets(sizes, self._limits)
        # Backward reaches the last layers first.
        plan = self.group_indices[::-1]
        if self.is_in_parts:
            plan = cut_into_parts(plan, sizes)
        indices = [[inside[k] for k in bucket] for bucket in plan]
        members = [[leaves[index] for index in bucket] for bucket in indices]
        offsets = [[0, *itertools.accumulate(map(_padded_size, bucket))] for bucket in members]
        specs = [
            (bucket[0].outputs[0][1], ends[-1], bucket[0]._place._namespace)
            for bucket, ends in zip(members, offsets, strict=True)
        ] + self.statistics.lay_out()
        buckets: Buckets
        if self._replicas is not None:
            buckets = self._channel.folded_buckets(specs, f"the bucket memory of {self._name}", self._replicas)
        elif self.hook is None:
            buckets = self._channel.buckets(specs, f"the bucket memory of {self._name}")
        else:
            buckets = HookedBuckets(self._channel, self.hook, specs, self._name)

        for leaf in leaves if claim else ():
            if leaf.watcher is not None:
                leaf.watcher.release(leaf)
            leaf.watcher = self._owner
        for array, bucket, starts in zip(buckets.arrays, members, offsets, strict=False):
            for leaf, start in zip(bucket, starts, strict=False):
                shape = leaf.outputs[0][0]
                leaf.move_to(array[start : start + math.prod(shape)].reshape(shape))
        self.statistics.take_memory(buckets.arrays[len(members) :])
        if isinstance(buckets, HookedBuckets):
            buckets.describe([[self._named[index] for index in bucket] for bucket in indices], offsets)
        self.buckets, self.members = buckets, members
        self.bucket_of = {leaf: number for number, bucket in enumerate(members) for leaf in bucket}
        self.outside = [index for index in owned if index not in chosen]
        return buckets

    def _describe(self, index: int, is_trainable: bool) -> str:
        leaf = self.leaves[index]
        place = "a GPU" if leaf._place.is_gpu_place() else "the CPU"
        state = "trainable" if is_trainable else "frozen"
        return f"{self._named[index][0]} is {state}, as {leaf.outputs[0][1]} on {place}"

    def frozen(self) -> list[bool]:
        return [parameter._stop_gradient for parameter in self.parameters]

    def outline(self, reached: Collection[Leaf]) -> Outline:
        inside = [self._belongs_inside(index, reached) for index in range(len(self.leaves))]
        return Outline(self.frozen(), [leaf.outputs[0][1] for leaf in self.leaves], inside, self.buckets is not None)

    def follow(self, outline: Outline) -> set[Leaf]:
        """Returns the leaves to `build` for."""
        for parameter, leaf, frozen, dtype in zip(self.parameters, self.leaves, *outline[:2], strict=True):
            parameter.stop_gradient = frozen
            leaf.convert(leaf._place, dtype)
        if not outline.is_built:
            self.buckets = None
        return set(itertools.compress(self.leaves, outline.inside))


def _padded_size(leaf: Leaf) -> int:
    shape, dtype = leaf.outputs[0]
    per_line = _ALIGNMENT // dtype.itemsize
    return -(-math.prod(shape) // per_line) * per_line
