"""Give each bucket a track of the timeline, since it travels beside backward and beside other buckets."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from . import spans
from .spans import COMMUNICATION, OTHER, WAITING, now, span
from .transport import Buckets, BucketSpec

_MOST_TRACKS = 1000


@functools.cache  # Buckets that are built anew keep their tracks.
def _track(owner: str, position: int) -> int:
    return spans.Track(f"bucket {position} of {owner}").number


class _Flights:
    """A bucket's span lasts from its start until this rank knows that its mean is there."""

    def __init__(self, specs: Sequence[BucketSpec], owner: str) -> None:
        sizes = [
            dtype.itemsize * count / 2**20 for dtype, count, _ in specs[: max(0, _MOST_TRACKS - len(spans.tracks))]
        ]
        self._starts = [
            (_track(owner, position), spans.code_of(COMMUNICATION, f"bucket {position} ({size:.3g} MB)"))
            for position, size in enumerate(sizes)
        ]
        self._under_way: dict[int, int] = {}

    def start(self, position: int) -> None:
        if position < len(self._starts):
            track, code = self._starts[position]
            self._under_way[position] = track
            spans.marks.extend((now(), track, code))

    def end(self, position: int) -> None:
        if (track := self._under_way.pop(position, None)) is not None:
            spans.marks.extend((now(), track, ~OTHER))

    def end_all(self) -> None:
        for position in list(self._under_way):
            self.end(position)


class TracedBuckets:
    def __init__(self, buckets: Buckets, specs: Sequence[BucketSpec], owner: str) -> None:
        self._buckets, self._flights, self._started = buckets, _Flights(specs, owner), 0
        self.arrays = buckets.arrays
        if hasattr(buckets, "on_arrival"):
            buckets.on_arrival = self._flights.end

    def begin(self, digest: int) -> None:
        self._started = 0
        self._buckets.begin(digest)

    def start_next(self) -> None:
        self._flights.start(self._started)
        self._started += 1
        self._buckets.start_next()

    def advance(self) -> None:
        self._buckets.advance()

    @span(COMMUNICATION, "averaging", hides=WAITING)
    def finish(self) -> None:
        self._buckets.finish()
        self._flights.end_all()

    def __del__(self) -> None:
        self._flights.end_all()  # Those of a pass that has failed.


def with_spans(buckets: Buckets, specs: Sequence[BucketSpec], kind: str) -> Buckets:
    """`buckets` themselves, unless the job is traced."""
    return TracedBuckets(buckets, specs, kind.removeprefix("the bucket memory of ")) if spans.IS_ON else buckets
