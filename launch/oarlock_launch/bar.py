"""Draw the live progress bar: for the launcher, or for a script that has the terminal to itself.

The bar is one line that never wraps, so erasing that line removes all of it. It changes no mode of the terminal, and
does not hide the cursor, so even a process that is killed leaves nothing to undo.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from rich.console import Console

ERASE = "\r\x1b[K"
_SHORTEST_BAR, _LONGEST_BAR = 8, 30
_MARGIN = 3  # For the cursor, and the ^C that a terminal echoes.
_GAP = "  "


class Status(NamedTuple):
    label: str
    fraction: float | None  # None if the end is not known.
    scores: Sequence[str]  # The most important first.
    speed: str
    time_left: str


def can_show_bar(descriptor: int) -> bool:
    """A job in the background must not draw over the shell's prompt."""
    if not os.isatty(descriptor) or os.environ.get("TERM") == "dumb":
        return False
    with contextlib.suppress(OSError):
        return os.tcgetpgrp(descriptor) == os.getpgrp()
    return True


def render(status: Status, descriptor: int, encoding: str) -> str:
    """What replaces the cursor's line by the bar, for that terminal's present width."""
    from rich.progress_bar import ProgressBar
    from rich.text import Text

    width = max(1, _columns(descriptor) - _MARGIN)
    label, facts, room = _fitted(status, width)
    console = _console()
    line = Text.assemble((label, "bold"), _GAP if label else "")
    if room and status.fraction is not None:
        options = console.options.update_width(room)
        options.encoding = encoding.lower()
        drawn = Text()
        for segment in console.render(ProgressBar(1, status.fraction, room, complete_style="cyan"), options):
            drawn.append(segment.text, segment.style)
        drawn.align("left", room)
        line += drawn + _GAP
    line.append(facts)
    line.truncate(width)
    with console.capture() as capture:
        console.print(line, end="", soft_wrap=True)
    return f"\r{capture.get()}\x1b[K"


def _fitted(status: Status, width: int) -> tuple[str, str, int]:
    """The label, the facts and the bar's length. A narrow line loses the step, lesser scores, the bar, the label."""
    label, _, scores, speed, time_left = status
    name = label.partition(_GAP)[0]
    for shown, count in [(label, len(scores)), *((name, count) for count in range(len(scores), 0, -1))]:
        facts = _GAP.join(filter(None, [*scores[:count], speed, time_left]))
        if (room := width - len(shown + facts) - 2 * len(_GAP)) >= _SHORTEST_BAR:
            return shown, facts, min(room, _LONGEST_BAR)
    facts = _GAP.join(filter(None, [*scores[:1], speed.replace(" samples", ""), time_left]))
    return name if len(name + _GAP + facts) <= width else "", facts, 0


def _columns(descriptor: int) -> int:
    with contextlib.suppress(OSError):
        return os.get_terminal_size(descriptor).columns or 80
    return 80


@functools.cache
def _console() -> Console:
    from rich.console import Console

    return Console(force_terminal=True, force_jupyter=False, highlight=False)
