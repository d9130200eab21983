"""Notice replicas whose weights have drifted apart. Equal gradients keep them equal only if all else is equal too."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock_comm import guard
from oarlock_comm.callers import warn
from oarlock_comm.channel import Channel
from oarlock_comm.transport import MAX

from ..core.tensor import Tensor

# In synchronised passes. The first check comes early, since most causes are there from the start.
FIRST_CHECK, INTERVAL = 10, 100
# Of a parameter's largest weight. Unlike CPUs round unlike, and that is no reason to end a run.
_ROUNDING = 1e-5
_MOST_NAMED = 10
_CURE = (
    "Give every rank the same optimizer settings, schedule and loaded weights, and change weights and gradients "
    "alike on all. dist.sync_params_buffers(model) makes them equal again."
)


def _on_host(tensor: Tensor) -> np.ndarray:
    return tensor._data if type(tensor._data) is np.ndarray else tensor.numpy()


def _checksum(tensor: Tensor) -> int:
    """A sum of its bits, at the speed of memory."""
    data = _on_host(tensor).ravel("K").view(np.uint8)
    whole = data.size - data.size % 8
    return (int(data[:whole].view(np.uint64).sum()) + int.from_bytes(data[whole:].tobytes(), "little")) % 2**64


class Drift:
    """Checks now and then, as the reducer counts its passes."""

    def __init__(self, channel: Channel, name: str) -> None:
        self._channel, self._name = channel, name
        self.passes_left = FIRST_CHECK
        self._parameters: Sequence[tuple[str, Tensor]] = ()
        self._earlier: list[int] | None = None
        self._has_warned = False

    def watch(self, parameters: Sequence[tuple[str, Tensor]]) -> None:
        """Those that are trained. One that never was may hold each rank's own state."""
        self._parameters, self._earlier = parameters, None

    def check_soon(self) -> None:
        """The weights have just been made equal, but perhaps not all that moves them."""
        self.passes_left, self._earlier = min(self.passes_left, FIRST_CHECK), None

    def _checksums(self) -> list[int]:
        return [_checksum(tensor) for _, tensor in self._parameters]

    def note_local_pass(self) -> None:
        """Methods such as SAM move each rank's weights by its own gradient for one pass, and then back."""
        if self.passes_left == 1 and self._earlier is None:
            self._earlier = self._checksums()

    def count_pass(self) -> None:
        self.passes_left -= 1
        if not self.passes_left:
            self.check()

    def check(self) -> None:
        now = self._checksums()
        sums, self._earlier, self.passes_left = self._earlier or now, None, INTERVAL
        table = self._channel.all_gather(np.array([*sums, sums != now], np.uint64))
        differing = np.flatnonzero((table[:, :-1] != table[0, :-1]).any(axis=0)).tolist()
        if not differing:
            return
        if table[:, -1].any():
            self._warn(differing, f"differ between ranks. {_CURE}")
            return

        distances = {index: self._distance(index) for index in differing}
        drifted = [index for index in differing if distances[index][1]]
        if drifted:
            odd = {index: guard.odd_ones(self._channel.ranks, table[:, index].tolist()) for index in drifted}
            lines = [
                f"  {self._parameters[index][0]}: on {guard.name_ranks(odd[index])}, by up to {distances[index][0]:.3g}"
                for index in drifted[:_MOST_NAMED]
            ]
            lines += [f"  and {len(drifted) - _MOST_NAMED} more"] * (len(drifted) > _MOST_NAMED)
            text = "\n".join([f"the weights of {self._name} have drifted apart ({guard.call_site()}).", *lines, _CURE])
            raise guard.CollectiveMismatch(text)._blaming(odd[drifted[0]])
        for index in differing:
            self._take_first_ranks(self._parameters[index][1])
        if rounded := [index for index in differing if distances[index][0]]:
            self._warn(rounded, "differ between ranks by rounding, as on unlike CPUs. All take the first rank's.")

    def _distance(self, index: int) -> tuple[float, bool]:
        """The furthest that any rank is from the first, and whether that is more than rounding. NaN equals NaN."""
        own = self._parameters[index][1].numpy()
        first = own.copy()
        self._channel.broadcast(first, 0)
        tolerance = _ROUNDING if own.itemsize > 2 else 2.0**-7
        own, first = own.astype(np.float64), first.astype(np.float64)
        unequal = (own != first) & ~(np.isnan(own) & np.isnan(first))
        distance = np.array(np.abs(own[unequal] - first[unequal]).max(initial=0.0))
        self._channel.all_reduce(distance, MAX)
        return float(distance), not distance <= tolerance * np.abs(first[np.isfinite(first)]).max(initial=0.0)

    def _take_first_ranks(self, tensor: Tensor) -> None:
        """No version changes, so that a graph which is retained still runs."""
        values = tensor.numpy()
        self._channel.broadcast(values, 0)
        tensor._data[...] = tensor.place._namespace.asarray(values)

    def _warn(self, indices: Sequence[int], text: str) -> None:
        if self._channel.rank == 0 and not self._has_warned:
            self._has_warned = True
            paths = ", ".join(self._parameters[index][0] for index in indices[:_MOST_NAMED])
            warn(f"The weights of {paths} {text}")
