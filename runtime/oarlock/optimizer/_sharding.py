"""An optimizer whose ranks each keep and update a share, and then tell each other the new weights.

Every rank has the whole mean gradient, so all work out the same clipping, settings and shares without a word.
The update is the ordinary one, on slices, which is why it gives the ordinary bits.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from ..core.dtypes import DType
from ..core.place import CPU, Array, moved, place_of
from ..core.tensor import Tensor
from ..kernels.clipping import Limit, apply_in_place
from ._groups import Entry
from ._plan import Plan, Rule
from ._shares import Share, deal
from ._step import Step

if TYPE_CHECKING:
    from oarlock_comm.channel import Channel

_GATHERING = "a sharded optimizer's state_dict(), which every rank must call"


class Sharding:
    def __init__(self, channel: Channel, is_averaged: Callable[[Tensor], bool]) -> None:
        """A parameter whose gradient is not averaged is each rank's own, so it is kept whole."""
        self.channel, self._is_averaged = channel, is_averaged

    def __reduce__(self) -> NoReturn:
        raise TypeError("A sharded optimizer belongs to its job, so it cannot be copied. Copy its state_dict().")

    def assign(self, entries: Sequence[Entry], everyone: Sequence[Entry], whole_axes: Callable[[Entry], int]) -> None:
        """Give shares to those of `entries` that lack a fitting one, and cut down any state that they have.

        This communicates only to take back a share that no longer fits.
        """
        waiting: dict[DType, dict[Entry, int]] = {}
        for entry in entries:
            weight, axes = entry.parameter._data, whole_axes(entry)
            if not weight.flags.c_contiguous:
                axes = max(axes, weight.ndim - 1)
            is_shared = weight.size > 0 and self._is_averaged(entry.parameter)
            if entry.share is not None and not (is_shared and entry.share.whole_axes >= axes):
                _replace_arrays(entry, self.whole)
                entry.share = None
            if entry.share is None and is_shared:
                waiting.setdefault(weight.dtype, {})[entry] = axes
        for dtype, members in waiting.items():
            wanted = [(entry.parameter._data.shape, axes) for entry, axes in members.items()]
            earlier = [each.share for each in everyone if each.share is not None and each.parameter.dtype == dtype]
            for entry, share in zip(members, deal(wanted, earlier, self.channel.rank, self.channel.size), strict=True):
                entry.share = share
        if any(entry.state for members in waiting.values() for entry in members):
            cut = {entry for members in waiting.values() for entry in members}
            for entry in everyone:  # Those that stay whole move out too, or they would keep the old block alive.
                _replace_arrays(entry, lambda entry, array: (entry.own(array) if entry in cut else array).copy())

    def whole(self, entry: Entry, own: Array) -> Array:
        """A new array of the parameter's shape, from each rank's `own` part of it."""
        if (share := entry.share) is None:
            return own.copy()
        array = np.empty(share.shape, own.dtype)
        entry.own(array)[...] = moved(own, CPU)
        Exchange(self.channel, [(share, array)]).run(_GATHERING)
        return moved(array, place_of(own))


def _replace_arrays(entry: Entry, change: Callable[[Entry, Array], Array]) -> None:
    if entry.state is not None:
        entry.state = [change(entry, array) for array in entry.state]
    if entry.master is not None:
        entry.master = change(entry, entry.master)


class Exchange:
    """Makes some arrays whole on all ranks, where each has filled in its own share."""

    def __init__(self, channel: Channel, arrays: Sequence[tuple[Share, Array]]) -> None:
        self._channel = channel
        self._parts: list[list[np.ndarray]] = [[] for _ in range(channel.size)]
        # What is on a GPU, or not contiguous, travels as a copy.
        self._sent: list[tuple[Array, np.ndarray]] = []
        self._received: list[tuple[Array, np.ndarray]] = []
        for share, array in arrays:
            for rank in share.ranges:
                part = host = share.part(array, rank)
                if type(part) is not np.ndarray or not part.flags.c_contiguous:
                    host = np.empty(part.shape, part.dtype)
                    (self._sent if rank == channel.rank else self._received).append((part, host))
                self._parts[rank].append(host.ravel().view(np.uint8))
        layout = [(share.shape, share.ranges, array.dtype.char) for share, array in arrays]
        self._layout = f"{len(arrays)} tensor(s) in layout {zlib.crc32(repr(layout).encode()):08x}"

    def run(self, call: str) -> None:
        for part, host in self._sent:
            host[...] = moved(part, CPU)
        self._channel.all_gather_parts(self._parts, f"{call}, for {self._layout}")
        for part, host in self._received:
            part[...] = moved(host, place_of(part))


class ShardedPlan(Plan):
    def __init__(self, step: Step, rules: Sequence[Rule], channel: Channel) -> None:
        super().__init__(step, rules)
        selection = step.selection
        self._shares = {k: entry.share for k, entry in enumerate(selection.entries) if entry.share is not None}
        self._exchange = Exchange(channel, [(share, selection.weights[k]) for k, share in self._shares.items()])
        # A part of any other gradient may be a copy, which would go stale.
        self._lasts = all(step.gradients[k].flags.c_contiguous for k in self._shares)

    def is_for(self, step: Step) -> bool:
        return self._lasts and super().is_for(step)

    def run(self, step: Step) -> None:
        for k in self._shares:
            if (parameter := step.selection.parameters[k])._own_leaf().unsynced:
                raise RuntimeError(
                    f"The gradient of {parameter.name} has not been averaged, and a sharded optimizer updates it for "
                    "all ranks. Run the last forward and backward before step() outside no_sync()."
                )
        super().run(step)
        for k, adjustment in step.adjustments.items():
            if k in self._shares and (limit := Limit(*adjustment[:4])).in_place:
                _limit_the_rest(step.gradients[k], self._shares[k], limit)
        # Weights cannot drift apart here, so only the guard can notice ranks whose schedules have.
        self._exchange.run(f"a sharded optimizer's step() at the rate {step.rate:.6g}")


def _limit_the_rest(gradient: np.ndarray, share: Share, limit: Limit) -> None:
    """The update has clipped only this rank's part of `.grad`."""
    units, own = gradient.reshape(-1, *share.unit), share.ranges.get(share.rank, slice(0, 0))
    for part in (units[: own.start], units[own.stop :]):
        if part.size:
            apply_in_place(part, limit)
