"""The marks that are kept of one rank's timeline, and the spans that they make. `oarlock_comm.spans` has their form."""

from __future__ import annotations

import binascii
import struct
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .clocks import HostClock

_MARK = struct.Struct("<qhh")
_LEAST_CHARGE = 16  # The marks that would take as much memory as an empty piece.


class Source:
    """The rank in one attempt. Its codes and its clock are its own."""

    def __init__(self, clock: HostClock) -> None:
        self.clock = clock
        self.legend: dict[int, tuple[str, str]] = {}
        self.tracks: dict[int, str] = {0: "main"}
        self.heard_at = self.spans = 0


class Span(NamedTuple):
    track: tuple[str, int]  # Its name, and how many before it have that name.
    category: str
    name: str
    start: int
    end: int
    is_cut: bool = False  # Whether its end is unknown.


class _Piece(NamedTuple):
    source: Source
    first: int  # How many marks its source has made before.
    data: bytes

    @property
    def size(self) -> int:
        return len(self.data) // _MARK.size

    def time_of(self, position: int) -> int:
        return _MARK.unpack_from(self.data, position * _MARK.size)[0]

    def leads_to(self, other: _Piece) -> bool:
        return other.source is self.source and other.first == self.first + self.size


class Reel:
    """The first and the last `room` marks, or nearly."""

    def __init__(self, room: int) -> None:
        self._head: list[_Piece] = []
        self._tail: deque[_Piece] = deque()
        self._head_room = self._tail_room = room

    def add(self, source: Source, first: int, legend: Any, tracks: Any, text: str) -> None:
        source.legend.update((code, (category, name)) for code, category, name in legend)
        source.tracks.update(tracks)
        piece = _Piece(source, first, binascii.a2b_base64(text))
        if self._head_room > 0:
            self._head.append(piece)
            self._head_room -= max(piece.size, _LEAST_CHARGE)
            return
        self._tail.append(piece)
        self._tail_room -= max(piece.size, _LEAST_CHARGE)
        while self._tail_room < 0 and len(self._tail) > 1:
            self._tail_room += max(self._tail.popleft().size, _LEAST_CHARGE)

    def spans(self) -> Iterator[Span]:
        """On the launcher's clock. One of the category "dropped" stands for each stretch that is not kept."""
        pieces = [*self._head, *self._tail]
        unbroken: list[_Piece] = []
        for position, piece in enumerate(pieces):
            unbroken.append(piece)
            following = pieces[position + 1] if position + 1 < len(pieces) else None
            if following is not None and piece.leads_to(following):
                continue
            source, end = piece.source, piece.time_of(piece.size - 1)
            has_gap = following is not None and following.first > 0
            yield from _paired(unbroken, end if has_gap else max(end, source.heard_at))
            if following is not None and has_gap:
                resumed = following.source.clock.here(following.time_of(0))
                yield Span(("main", 0), "dropped", "not kept", source.clock.here(end) + 1, resumed - 1)
            unbroken = []


def _paired(pieces: Sequence[_Piece], cut_at: int) -> Iterator[Span]:
    """An end without a start is passed over."""
    source = pieces[0].source
    names = [name for _, name in sorted(source.tracks.items())]
    tracks = {number: (names[at], names[:at].count(names[at])) for at, number in enumerate(sorted(source.tracks))}
    stacks: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    here, legend = source.clock.here, source.legend
    for piece in pieces:
        for time, track, code in _MARK.iter_unpack(piece.data):
            stack = stacks[track]
            if code >= 0:
                stack.append((code, time))
                continue
            while stack and stack[-1][0] != ~code:
                ended, start = stack.pop()
                yield Span(tracks[track], *legend[ended], here(start), here(time))
    for track, stack in stacks.items():
        for code, start in stack:
            yield Span(tracks[track], *legend[code], here(start), here(cut_at), is_cut=True)
