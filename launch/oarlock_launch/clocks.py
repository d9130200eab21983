"""Turn another host's times into the launcher's, from round trips to a keeper there."""

from __future__ import annotations

from typing import NamedTuple

_DRIFT = 2e-5  # How fast two clocks are taken to move apart.


class _Trip(NamedTuple):
    there: int
    offset: int
    error: int


class HostClock:
    """The offset moves evenly from a quick early trip's to a quick late one's, so order and nesting are kept.

    Without any trip, the clock is the launcher's own. Times are nanoseconds.
    """

    def __init__(self) -> None:
        self._early: _Trip | None = None
        self._late: _Trip | None = None

    def note_trip(self, sent: int, there: int, back: int) -> None:
        trip = _Trip(there, (sent + back) // 2 - there, (back - sent) // 2)
        self._early = min(self._early or trip, trip, key=lambda each: each.error + _DRIFT * each.there)
        self._late = min(self._late or trip, trip, key=lambda each: each.error - _DRIFT * each.there)

    def here(self, there: int) -> int:
        early, late = self._early, self._late
        if early is None or late is None:
            return there
        if there <= early.there:
            return there + early.offset
        if there >= late.there:
            return there + late.offset
        return there + early.offset + (late.offset - early.offset) * (there - early.there) // (late.there - early.there)
