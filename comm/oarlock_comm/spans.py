"""Mark what a rank is doing, for `launch --trace`. In any other job `span` hands back the function itself.

A mark only appends three numbers to one list: the time, the track, and a code. At a span's start that is its own
code. At its end it is the complement of the enclosing span's, so every mark says what its track does from then on.
"""

from __future__ import annotations

import collections
import functools
import os
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Taken out, since a subprocess of the rank is not traced.
IS_ON = bool(os.environ.pop("OARLOCK_RANK_TRACE", ""))

# A span is recorded only inside those of earlier categories. So a model's sublayers leave no marks, nor do the
# collectives of a checkpoint.
CATEGORIES = (
    "other",
    "forward",
    "backward",
    "optimizer",
    "loading",
    "communication",
    "waiting",
    "checkpoint",
    "compiling",
)
OTHER, FORWARD, BACKWARD, OPTIMIZER, LOADING, COMMUNICATION, WAITING, CHECKPOINT, COMPILING = range(len(CATEGORIES))

_MOST_NAMES = 2000  # Later ones go by their category's.

now = time.perf_counter_ns
marks: Any = []
legend = list(enumerate(CATEGORIES))  # Each code's category and name.
tracks: list[Track] = []

_codes: list[dict[str, int]] = [{name: category} for category, name in legend]
_naming = threading.RLock()


class Track:
    """A row of the timeline, whose spans nest."""

    __slots__ = ("code", "level", "name", "number", "thread")

    def __init__(self, name: str, thread: threading.Thread | None = None) -> None:
        self.name, self.thread = name, thread
        self.code = self.level = OTHER
        with _naming:
            self.number = len(tracks)
            tracks.append(self)


MAIN = Track("main")


class _Here(threading.local):
    def __init__(self) -> None:
        """Threads come and go, so one takes over the track of an ended namesake."""
        thread = threading.current_thread()
        if thread is threading.main_thread():
            self.track = MAIN
            return
        name = "background calls" if thread.name.startswith("oarlock-") else "another thread"
        with _naming:
            ended = (track for track in tracks if track.name == name and track.thread and not track.thread.is_alive())
            self.track = next(ended, None) or Track(name)
            self.track.thread = thread


_here = _Here()


def code_of(category: int, name: str) -> int:
    codes = _codes[category]
    with _naming:
        if name not in codes and len(legend) < _MOST_NAMES:
            legend.append((category, name))
            codes[name] = len(legend) - 1
    return codes.get(name, category)


def span(
    category: int, name: str | Callable[[Any], str] | None = None, *, hides: int = OTHER
) -> Callable[[_Function], _Function]:
    """Record the calls of a function. `name` may be a function of the tuple of their positional arguments.

    With `hides`, they nest as those of that later category do.
    """

    def decorate(function: _Function) -> _Function:
        if not IS_ON:
            return function
        fixed = None if callable(name) else code_of(category, name or CATEGORIES[category])
        naming: Any = name
        codes, level = _codes[category], max(category, hides)

        @functools.wraps(function)
        def traced(*args: Any, **kwargs: Any) -> Any:
            track = _here.track
            outer_level = track.level
            if outer_level >= level:
                return function(*args, **kwargs)
            outer, code = track.code, fixed or codes.get(naming(args)) or code_of(category, naming(args))
            try:
                track.code, track.level = code, level
                marks.extend((now(), track.number, code))
                return function(*args, **kwargs)
            finally:
                track.code, track.level = outer, outer_level
                marks.extend((now(), track.number, ~outer))
                del args  # A traceback that is kept must not keep them.

        return cast(_Function, traced)

    return decorate


def discard_marks() -> None:
    """For a process in which nobody takes them, such as a loader's worker."""
    global marks, _naming
    marks, _naming = collections.deque(maxlen=0), threading.RLock()


if IS_ON:
    os.register_at_fork(after_in_child=discard_marks)
