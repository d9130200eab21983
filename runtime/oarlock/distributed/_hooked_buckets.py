"""Buckets that a comm hook averages: the gradients stay on their rank, and what the hook yields travels.

The n-th messages of all buckets form a round, with transport buckets of its own. The first round starts during
backward, in those that the last pass left. Only once all ranks are known to have sent the same sizes are the means
used, or else new transport buckets built, so starting never waits.
"""

from __future__ import annotations

import dataclasses
import itertools
import zlib
from collections.abc import Callable, Collection, Generator, Sequence
from typing import Any, TypeAlias

import numpy as np

from oarlock_comm import guard
from oarlock_comm.channel import Channel, Reports
from oarlock_comm.transport import Buckets, BucketSpec

from ..autograd import no_grad
from ..core.dtypes import is_floating
from ..core.mode import without_autocast
from ..core.place import Array, namespace_of
from ..core.tensor import Tensor, wrap
from ._agreement import require_agreement


@dataclasses.dataclass
class GradBucket:
    """What a comm hook gets. The lists have an item for each parameter in the bucket."""

    index: int  # Buckets start in this order.
    buffer: Tensor  # All of the gradients, flat, with zeros between them.
    names: list[str]
    parameters: list[Tensor]
    gradients: list[Tensor]  # Views of `buffer`.
    used: list[bool] | None = None  # After the first yield: whether any rank has used the parameter in this step.


Exchange: TypeAlias = Generator[Tensor, Tensor, None]
CommHook: TypeAlias = Callable[[GradBucket], Exchange]


def name_of(hook: CommHook) -> str:
    return getattr(hook, "__name__", type(hook).__name__)


def _spec(message: Array) -> BucketSpec:
    return message.dtype, message.size, namespace_of(message)


class _Round:
    def __init__(self, channel: Channel, kind: str) -> None:
        self._channel, self._signature = channel, guard.Signature(kind)
        self.wire: Buckets | None = None
        self._specs: list[BucketSpec] = []
        self._messages: list[Array] = []
        self._reports = Reports()

    def open(self, digest: int) -> None:
        self._messages = []
        if self.wire is not None:
            self.wire.begin(digest)

    def send(self, message: Array) -> None:
        seat = len(self._messages)
        self._messages.append(message)
        if self.wire is not None and seat < len(self._specs):
            if _spec(message) == self._specs[seat]:
                self.wire.arrays[seat][...] = message.ravel()
            self.wire.start_next()

    def close(self) -> list[Array]:
        """The mean of each message."""
        channel, messages, kind = self._channel, self._messages, self._signature.kind
        specs = list(map(_spec, messages))
        checksum = zlib.crc32(str([(dtype.name, size, xp is np) for dtype, size, xp in specs]).encode())
        report = np.array([checksum], np.uint32).view(np.uint8)
        if self.wire is None:
            table = channel.all_gather(report, kind=kind)
        else:
            for _ in self._specs[len(messages) :]:
                self.wire.start_next()
            table = channel.finish(self.wire, self._signature, report.tobytes(), self._reports)
        if (table != report).any():
            require_agreement(
                channel,
                [f"{dtype}[{size}] on {'the CPU' if xp is np else 'a GPU'}" for dtype, size, xp in specs],
                kind,
                f"the ranks yield different tensors in {kind}",
                "A comm hook must yield the same sizes and dtypes, equally often, on every rank.",
            )
        if specs != self._specs:
            self.wire, self._specs = channel.buckets(specs, kind) if specs else None, specs
            self.open(0)
            for message in messages:
                self.send(message)
            return self.close()
        self._messages, means = [], self.wire.arrays if self.wire is not None else ()
        # Copies, because a hook may keep them, and the next pass writes here.
        return [mean.reshape(message.shape).copy() for mean, message in zip(means, messages, strict=True)]


def _unchanged(array: Array) -> Exchange:
    array[...] = (yield wrap(array))._data


class HookedBuckets:
    """`Buckets`, but the means are there only after `complete`. Those without parameters bypass the hook."""

    def __init__(self, channel: Channel, hook: CommHook, specs: Sequence[BucketSpec], name: str) -> None:
        self._channel, self._hook, self._name = channel, hook, name
        self.arrays = [xp.zeros(size, dtype) for dtype, size, xp in specs]
        self._views: list[GradBucket] = []
        self._gaps: list[list[Array]] = []
        self._rounds: list[_Round] = []
        self._waiting: list[Exchange] = []
        self._started = 0

    def describe(self, members: Sequence[Sequence[tuple[str, Tensor]]], offsets: Sequence[Sequence[int]]) -> None:
        """The named parameters of each bucket, whose gradients have moved in, and the bounds of their seats."""
        for index, (array, bucket, bounds) in enumerate(zip(self.arrays, members, offsets, strict=False)):
            names, parameters = map(list, zip(*bucket, strict=True))
            gradients = [wrap(parameter._own_leaf().memory()) for _, parameter in bucket]
            self._views.append(GradBucket(index, wrap(array), names, parameters, gradients))
            seats = zip(gradients, itertools.pairwise(bounds), strict=True)
            self._gaps.append([array[low + each.size : high] for each, (low, high) in seats if low + each.size < high])

    def _round(self, number: int) -> _Round:
        if number == len(self._rounds):
            self._rounds.append(_Round(self._channel, f"round {number + 1} of the comm hook of {self._name}"))
        return self._rounds[number]

    def begin(self, digest: int) -> None:
        self._started, self._waiting = 0, []
        self._round(0).open(digest)

    def start_next(self) -> None:
        index, self._started = self._started, self._started + 1
        if index < len(self._views):
            self._views[index].used = None
            for gap in self._gaps[index]:  # A NaN that a hook left there would spoil all later steps.
                gap.fill(0)
            exchange = self._hook(self._views[index])
            if not isinstance(exchange, Generator):
                raise TypeError(
                    f"The comm hook {name_of(self._hook)} returned {type(exchange).__name__}. Write it as a "
                    "generator, which gets the mean over ranks by `mean = yield tensor`."
                )
        else:
            exchange = _unchanged(self.arrays[index])
        if (message := self._resume(exchange, None)) is not None:
            self._rounds[0].send(message)

    def advance(self) -> None:
        if (wire := self._rounds[0].wire) is not None:
            wire.advance()

    def finish(self) -> None:
        """The rounds are collectives of the group, so they cannot end inside the one that calls this."""

    def complete(self, used: Collection[str]) -> None:
        """Run the hooks to their ends. `used` names the parameters that any rank has used."""
        for view in self._views:
            view.used = [name in used for name in view.names]
        for number in itertools.count():
            answered, self._waiting = zip(self._waiting, self._rounds[number].close(), strict=True), []
            messages = [self._resume(exchange, wrap(mean)) for exchange, mean in answered]
            if not self._waiting:
                return
            following = self._round(number + 1)
            following.open(0)
            for message in messages:
                if message is not None:
                    following.send(message)

    @without_autocast
    def _resume(self, exchange: Exchange, mean: Any) -> Array | None:
        """The hook's next message, or None at its end."""
        try:
            with no_grad(), np.errstate(all="ignore"):
                message = exchange.send(mean)
        except StopIteration as end:
            if end.value is not None:
                raise TypeError(
                    f"The comm hook {name_of(self._hook)} returned a value. Write its result into the bucket "
                    "instead: bucket.buffer[:] = result"
                ) from None
            return None
        if not (isinstance(message, Tensor) and is_floating(message.dtype)):
            given = message._spec() if isinstance(message, Tensor) else type(message).__name__
            raise TypeError(f"The comm hook {name_of(self._hook)} yielded {given}. Yield one tensor of floats.")
        self._waiting.append(exchange)
        return message._data
