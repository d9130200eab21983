"""Average gradients across ranks while backward is still running.

Gradients are views into a few flat buckets, so many small tensors travel as one message. A bucket starts
when its last gradient is final, but never before the one ahead of it: two ranks may finish their gradients
in different orders. Starting waits for nobody. At the end of the pass the ranks compare which parameters
they used, in a collective of the wrapper's group, so a rank that is doing something else is found at once.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence
from typing import NoReturn

import numpy as np

from oarlock_comm import guard
from oarlock_comm.transport import Buckets

from ..collectives.world import Group
from ..core.graph import Scope
from ..core.leaf import Leaf
from ..core.place import Array, namespace_of
from ..core.tensor import Tensor
from ._bucket_plan import assign_buckets
from ._drift import Drift
from ._loss_scaling import gain_of
from ._replicas import require_agreement
from ._statistics import Statistics
from ._usage import FROZEN, IDLE, USED, Usage

_ALIGNMENT = 64  # Bytes. Each gradient starts on a cache line.


class Forward(Scope):
    """One call of a wrapper: whether it ran under `no_sync`, and which parameters were frozen then."""

    __slots__ = ("frozen", "local", "watcher")

    per_replica = True

    def __init__(self, reducer: Reducer | None) -> None:
        self.watcher = reducer
        if reducer is not None:
            self.local, self.frozen = not reducer.syncs, reducer.frozen()


class Reducer:
    """The watcher of a wrapper's parameters: see `core.graph.Watcher` for the calls that it gets."""

    def __init__(
        self, parameters: Sequence[tuple[str, Tensor]], group: Group, limits: Sequence[int], allow_unused: bool
    ) -> None:
        assert group._channel is not None
        self._channel, self._limits, self.allow_unused = group._channel, limits, allow_unused
        self.order = (group.id, next(group._wrappers))
        self.syncs = True
        self._name = f"DataParallel {self.order[1]}"
        self._paths = [path for path, _ in parameters]
        self._parameters = [parameter for _, parameter in parameters]
        self._leaves = [parameter._own_leaf() for parameter in self._parameters]
        self._usage = Usage(self._paths, group.ranks)
        self._all_used = np.full(len(parameters), USED, np.uint8)
        self._statistics = Statistics(self._parameters)
        self._drift = Drift(self._channel, self._name)
        self._updates = 0

        # The layout. Parameters that have never been trainable stay out of it.
        self.group_indices: list[list[int]] = []
        self._buckets: Buckets | None = None
        self._members: list[list[Leaf]] = []  # In the order in which the buckets start.
        self._bucket_of: dict[Leaf, int] = {}
        self._outside = list(range(len(parameters)))

        # The pass under way. `_active` is None in a local pass, and between passes.
        self._active: Buckets | None = None
        self._signature = guard.Signature(f"the backward pass of {self._name}")
        self._gain = 1
        self._forwards: list[Forward] = []
        self._awaited: list[int] = []
        self._started = 0
        self._untouched: dict[Leaf, Array | None] = {}  # What parameters unused here held before.

        self._lay_out((), claim=True)

    def frozen(self) -> list[bool]:
        return [parameter._stop_gradient for parameter in self._parameters]

    def __reduce__(self) -> NoReturn:
        raise TypeError("A DataParallel belongs to its job, so it cannot be copied. Copy the layer that it wraps.")

    # The layout

    def _needs_place(self, index: int, reached: Collection[Leaf]) -> bool:
        leaf = self._leaves[index]
        return not self._parameters[index]._stop_gradient or leaf.unsynced or leaf in reached

    def _lay_out(self, reached: Collection[Leaf], claim: bool = False) -> Buckets:
        """Build the buckets anew. All ranks do so together."""
        owned = [index for index, leaf in enumerate(self._leaves) if claim or leaf.watcher is self]
        inside = [i for i in owned if self._leaves[i] in self._bucket_of or self._needs_place(i, reached)]
        chosen = set(inside)
        require_agreement(
            self._channel,
            [
                f"buckets of {self._limits} bytes",
                f"find_unused_parameters={self.allow_unused}",
                *(self._describe(index, index in chosen) for index in range(len(self._paths))),
            ],
            f"the bucket layout of {self._name}",
            "the ranks set up DataParallel differently",
            "Pass the same arguments, and set stop_gradient, dtypes and places alike, on every rank.",
        )
        kinds = [(self._leaves[i]._place, *self._leaves[i].outputs[0]) for i in inside]
        sizes = [((place, dtype), math.prod(shape) * dtype.itemsize) for place, shape, dtype in kinds]
        self.group_indices = assign_buckets(sizes, self._limits)
        # Backward reaches the last layers first.
        members = [[self._leaves[inside[k]] for k in bucket] for bucket in reversed(self.group_indices)]
        offsets = [[0, *itertools.accumulate(map(_padded_size, bucket))] for bucket in members]
        specs = [
            (bucket[0].outputs[0][1], ends[-1], bucket[0]._place._namespace)
            for bucket, ends in zip(members, offsets, strict=True)
        ]
        buckets = self._channel.buckets(specs + self._statistics.lay_out(), f"the bucket memory of {self._name}")

        for leaf in self._leaves if claim else ():
            if leaf.watcher is not None:
                leaf.watcher.release(leaf)
            leaf.watcher = self
        for array, bucket, starts in zip(buckets.arrays, members, offsets, strict=False):
            for leaf, start in zip(bucket, starts, strict=False):
                shape = leaf.outputs[0][0]
                leaf.move_to(array[start : start + math.prod(shape)].reshape(shape))
        self._statistics.take_memory(buckets.arrays[len(members) :])
        self._buckets, self._members = buckets, members
        self._bucket_of = {leaf: number for number, bucket in enumerate(members) for leaf in bucket}
        self._outside = [index for index in owned if index not in chosen]
        self._drift.watch([(self._paths[index], self._parameters[index]) for index in inside])
        return buckets

    def _describe(self, index: int, is_trainable: bool) -> str:
        leaf = self._leaves[index]
        place = "a GPU" if leaf._place.is_gpu_place() else "the CPU"
        return (
            f"{self._paths[index]} is {'trainable' if is_trainable else 'frozen'}, as {leaf.outputs[0][1]} on {place}"
        )

    def release(self, leaf: Leaf) -> None:
        self._buckets = None
        self._bucket_of.pop(leaf, None)

    def count_update(self) -> None:
        self._updates += 1

    # A backward pass

    def begin(self, leaves: Collection[Leaf], scopes: Collection[Scope]) -> None:
        self._channel.require_usable()
        self._gain = gain_of(scopes)
        self._forwards = []
        syncs = None
        for scope in scopes:
            if scope.watcher is self and isinstance(scope, Forward):
                self._forwards.append(scope)
                syncs = syncs or not scope.local
        if not (self.syncs if syncs is None else syncs):
            self._drift.note_local_pass()
            return
        buckets = self._buckets
        if buckets is None or (self._outside and any(self._needs_place(index, leaves) for index in self._outside)):
            buckets = self._lay_out(leaves)
        self._awaited = [sum(map(leaves.__contains__, bucket)) for bucket in self._members]
        self._started, self._untouched = 0, {}
        self._signature = guard.Signature(self._signature.kind, self._updates)
        self._active = buckets
        buckets.begin(guard.digest(self._signature))

    def deliver(self, leaf: Leaf, gradient: Array | None, final: bool) -> None:
        active = self._active
        if not final and active is not None and self._bucket_of.get(leaf, math.inf) < self._started:
            raise RuntimeError(
                f"A backward pass inside a hook reached {self._paths[self._leaves.index(leaf)]}, whose gradient "
                "was already being averaged. Add that loss to the outer one instead."
            )
        if self._gain != 1 and gradient is not None:
            gradient = namespace_of(gradient).multiply(gradient, self._gain, out=None if leaf.filled else leaf.memory())
        leaf.add(gradient)
        leaf.unsynced = True
        if final and active is not None:
            awaited, bucket = self._awaited, self._bucket_of[leaf]
            awaited[bucket] -= 1
            if not awaited[bucket]:
                while self._started < len(awaited) and not awaited[self._started]:
                    self._start_next(active)

    def _start_next(self, buckets: Buckets) -> None:
        for leaf in self._members[self._started]:
            if not leaf.unsynced:
                self._untouched[leaf] = leaf.value().copy() if leaf.filled else None
            if not leaf.filled:
                leaf.value()  # A gradient that this rank lacks counts as zeros.
        self._started += 1
        buckets.start_next()

    def finish(self) -> None:
        buckets = self._active
        if buckets is None:
            return
        while self._started < len(self._members):
            self._start_next(buckets)
        self._statistics.send(buckets)
        table = self._channel.finish(buckets, self._signature, self._statuses())
        self._active = None
        self._statistics.receive()

        for leaf, used in zip(self._leaves, self._usage.used_anywhere(table), strict=True):
            if used and leaf in self._bucket_of:
                leaf.exists, leaf.unsynced = True, False
                if leaf._loan is not None:
                    leaf.note_write()
            elif leaf in self._untouched:
                leaf.restore(self._untouched[leaf])
        self._untouched = {}
        if not self.allow_unused:
            self._usage.require_steady(table)
        self._drift.passes_left -= 1
        if not self._drift.passes_left:
            self._drift.check()

    def _statuses(self) -> np.ndarray:
        statuses = [USED if leaf.unsynced and leaf.watcher is self else IDLE for leaf in self._leaves]
        if IDLE not in statuses:
            return self._all_used
        masks = [forward.frozen for forward in self._forwards] or [self.frozen()]
        for index, frozen in enumerate(zip(*masks, strict=True)):
            if statuses[index] == IDLE and all(frozen):
                statuses[index] = FROZEN
        return np.frombuffer(bytearray(statuses), np.uint8)

    def abandon(self) -> None:
        """Other ranks may still write to the buckets, so the gradients move out. The next pass builds new ones."""
        if self._active is None:
            return
        self._active = self._buckets = None
        for leaf in self._bucket_of:
            leaf.move_to(None)
        for leaf, value in self._untouched.items():
            leaf.restore(value)
        self._untouched = {}


def _padded_size(leaf: Leaf) -> int:
    shape, dtype = leaf.outputs[0]
    per_line = _ALIGNMENT // dtype.itemsize
    return -(-math.prod(shape) // per_line) * per_line
