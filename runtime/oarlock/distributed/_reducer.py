"""Average gradients across ranks while backward is still running.

Gradients are views into a few flat buckets, so many small tensors travel as one message. A bucket starts
when its last gradient is final, but never before the one ahead of it: two ranks may finish their gradients
in different orders. Starting waits for nobody. At the end of the pass the ranks compare which parameters
they used, in a collective of the wrapper's group, so a rank that is doing something else is found at once.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NoReturn

import numpy as np

from oarlock_comm import guard
from oarlock_comm.channel import Reports
from oarlock_comm.transport import Buckets

from ..collectives.world import Group
from ..core.graph import Scope
from ..core.leaf import Leaf
from ..core.place import Array, namespace_of
from ..core.tensor import Tensor
from ..nn import Layer
from ._attendance import Attendance, Roll
from ._drift import Drift
from ._hooked_buckets import HookedBuckets
from ._layout import Layout
from ._loss_scaling import gain_of
from ._usage import FROZEN, IDLE, USED, Usage, with_stand_ins


class Forward(Scope):
    """One call of a wrapper: whether it ran under `no_sync`, and which parameters were frozen then."""

    __slots__ = ("frozen", "local", "watcher")

    per_replica = True

    def __init__(self, reducer: Reducer | None) -> None:
        self.watcher = reducer
        if reducer is not None:
            self.local, self.frozen = not reducer.syncs, reducer.layout.frozen()


class Reducer:
    """The watcher of a wrapper's parameters: see `core.graph.Watcher` for the calls that it gets."""

    def __init__(
        self,
        model: Layer,
        parameters: Sequence[tuple[str, Tensor]],
        group: Group,
        limits: Sequence[int],
        allow_unused: bool,
        replicas: int | None = None,
    ) -> None:
        assert group._channel is not None
        self.model, self._channel, self.allow_unused = model, group._channel, allow_unused
        self.order = (group.id, next(group._wrappers))
        self.syncs = True
        self.is_under_local_sgd = False  # Which has turned `syncs` off for good.
        self.name = f"DataParallel {self.order[1]}"
        self.updates = 0
        self.attendance: Attendance | None = None  # Inside `join`.
        self.layout = Layout(parameters, self, self._channel, limits, self.name, replicas)
        self.drift = Drift(self._channel, self.name)
        self._paths = [path for path, _ in parameters]
        self._leaves = self.layout.leaves
        self._usage = Usage(self._leaves, self._paths, group.ranks)
        self._all_used, self._reports = bytes([USED] * len(parameters)), Reports()

        # The pass under way. `_active` is None in a local pass, and between passes.
        self._active: Buckets | None = None
        self._signature = guard.Signature(f"the backward pass of {self.name}")
        self._gain = 1
        self._forwards: list[Forward] = []
        self._awaited: list[int] = []
        self._started = 0
        self._untouched: dict[Leaf, Array | None] = {}  # What parameters unused here held before.

        self.lay_out((), claim=True)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A DataParallel belongs to its job, so it cannot be copied. Copy the layer that it wraps.")

    def lay_out(self, reached: Collection[Leaf], claim: bool = False) -> Buckets:
        buckets = self.layout.build(reached, self.allow_unused, claim)
        self.drift.watch(self.layout.named_inside())
        return buckets

    def own_leaves(self) -> list[Leaf]:
        return [leaf for leaf in self._leaves if leaf.watcher is self]

    def release(self, leaf: Leaf) -> None:
        self.layout.buckets = None
        self.layout.bucket_of.pop(leaf, None)

    def count_update(self) -> None:
        self.updates += 1

    # A backward pass

    def begin(self, leaves: Collection[Leaf], scopes: Collection[Scope]) -> None:
        self._channel.require_usable()
        self._forwards = []
        syncs = None
        for scope in scopes:
            if scope.watcher is self and isinstance(scope, Forward):
                self._forwards.append(scope)
                syncs = syncs or not scope.local
        self._gain = 1 if len(scopes) == len(self._forwards) else gain_of(scopes)
        is_local = not (self.syncs if syncs is None else syncs)
        if self.attendance is not None:
            self.attendance.note_pass(self, leaves, is_local)
        if is_local:
            self.drift.note_local_pass()
        else:
            self._open(leaves)

    def _open(self, leaves: Collection[Leaf], is_standing_in: bool = False) -> Buckets:
        layout = self.layout
        buckets = layout.buckets
        if buckets is None or (layout.outside and layout.lacks_any(leaves)):
            if self.attendance is not None and not is_standing_in:
                self.attendance.announce_layout(self, leaves)
            buckets = self.lay_out(leaves)
        awaited, bucket_of = [0] * len(layout.members), layout.bucket_of
        for leaf in leaves:
            if leaf in bucket_of:
                awaited[bucket_of[leaf]] += 1
        self._awaited = awaited
        self._started, self._untouched = 0, {}
        self._signature = guard.Signature(self._signature.kind, self.updates)
        self._active = buckets
        buckets.begin(guard.digest(self._signature))
        return buckets

    def deliver(self, leaf: Leaf, gradient: Array | None, final: bool) -> None:
        active = self._active
        if not final and active is not None and self.layout.bucket_of.get(leaf, math.inf) < self._started:
            raise RuntimeError(
                f"A backward pass inside a hook reached {self._paths[self._leaves.index(leaf)]}, whose gradient "
                "was already being averaged. Add that loss to the outer one instead."
            )
        if self._gain != 1 and gradient is not None:
            gradient = namespace_of(gradient).multiply(gradient, self._gain, out=None if leaf.filled else leaf.memory())
        leaf.add(gradient)
        leaf.unsynced = True
        if final and active is not None:
            self._count_final(leaf, active)

    def deliver_in_place(self, leaf: Leaf) -> None:
        if self._gain != 1:
            _multiply([leaf.memory()], self._gain)
        leaf.unsynced = True
        if self._active is not None:
            self._count_final(leaf, self._active)

    def _count_final(self, leaf: Leaf, buckets: Buckets) -> None:
        awaited, bucket = self._awaited, self.layout.bucket_of[leaf]
        awaited[bucket] -= 1
        if not awaited[bucket]:
            while self._started < len(awaited) and not awaited[self._started]:
                self._start_next(buckets)

    def _start_next(self, buckets: Buckets) -> None:
        for leaf in self.layout.members[self._started]:
            if not leaf.unsynced:
                self._untouched[leaf] = leaf.value().copy() if leaf.filled else None
            if not leaf.filled:
                leaf.value()  # A gradient that this rank lacks counts as zeros.
        self._started += 1
        buckets.start_next()

    def finish(self) -> None:
        buckets = self._active
        if buckets is not None:
            self._start_rest(buckets)
            self._conclude(buckets, None if self.attendance is None else self.attendance.announce_reduction(self))

    def _start_rest(self, buckets: Buckets, counts: bool = True) -> None:
        while self._started < len(self._awaited):
            self._start_next(buckets)
        self.layout.statistics.send(buckets, counts)

    def _conclude(self, buckets: Buckets, roll: Roll | None) -> None:
        table = self._channel.finish(buckets, self._signature, self._statuses(), self._reports)
        if roll is not None:
            table = with_stand_ins(table, roll.checked)
        used = self._usage.used_anywhere(table)
        if type(buckets) is HookedBuckets:
            buckets.complete(set(used.values()))
        self._active = None
        if roll is not None and not roll.counted.all():
            _multiply(buckets.arrays, roll.counted.size / int(roll.counted.sum()))  # The others have sent zeros.
        self.layout.statistics.receive()

        bucket_of, untouched = self.layout.bucket_of, self._untouched
        for leaf in used:
            if leaf in bucket_of:
                leaf.exists, leaf.unsynced = True, False
                if leaf._loan is not None:
                    leaf.note_write()
                if untouched:
                    untouched.pop(leaf, None)
        if untouched:
            self._restore_untouched()
        if not self.allow_unused and (roll is None or roll.checked.any()):
            self._usage.require_steady(table)
        if roll is None or roll.checked.all():  # The weights of a rank that stands in are behind.
            self.drift.count_pass()

    def reduce_without_pass(self, roll: Roll | None) -> None:
        """Stand in for a pass in the reduction that `roll` describes, or with None announce one."""
        counts = roll is None or bool(roll.counted[self._channel.rank])
        if roll is not None:
            self.updates = roll.updates
        for leaf in () if counts else self.own_leaves():
            leaf.zero()
        self._forwards = []
        try:
            buckets = self._open((), is_standing_in=roll is not None)
            if roll is None:
                self.finish()
            else:
                self._start_rest(buckets, counts)
                self._conclude(buckets, roll)
        except BaseException:
            self.abandon()
            raise

    def _statuses(self) -> bytes:
        for leaf in self._leaves:
            if not leaf.unsynced or leaf.watcher is not self:
                break
        else:
            return self._all_used
        statuses = [USED if leaf.unsynced and leaf.watcher is self else IDLE for leaf in self._leaves]
        masks = [forward.frozen for forward in self._forwards] or [self.layout.frozen()]
        for index, frozen in enumerate(zip(*masks, strict=True)):
            if statuses[index] == IDLE and all(frozen):
                statuses[index] = FROZEN
        return bytes(statuses)

    def abandon(self) -> None:
        """Other ranks may still write to the buckets, so the gradients move out. The next pass builds new ones."""
        if self._active is None:
            return
        self._active = self.layout.buckets = None
        for leaf in self.layout.bucket_of:
            leaf.move_to(None)
        self._restore_untouched()

    def _restore_untouched(self) -> None:
        for leaf, value in self._untouched.items():
            leaf.restore(value)
        self._untouched = {}


@np.errstate(all="ignore")
def _multiply(arrays: Sequence[Array], factor: float) -> None:
    for array in arrays:
        if array.itemsize < 4:  # The factor itself would be rounded.
            array[...] = array.astype(np.float32) * factor
        else:
            array *= factor
