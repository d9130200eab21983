"""Write a timeline in Chrome's trace format. The file appears whole, or an earlier one stays."""

from __future__ import annotations

import contextlib
import errno
import functools
import gzip
import json
import os
import tempfile
from collections.abc import Iterable, Iterator

from .reel import Span


def require_writable(path: str) -> None:
    """Raises OSError, and changes nothing."""
    if path == os.devnull:
        return
    target = os.path.realpath(path)
    if not os.path.basename(path) or (os.path.exists(target) and not os.path.isfile(target)):
        raise OSError(errno.EINVAL, "It names no ordinary file")
    with contextlib.suppress(FileNotFoundError):
        os.close(os.open(target, os.O_WRONLY))
    tempfile.TemporaryFile(dir=os.path.dirname(target)).close()


def write(path: str, events: Iterable[str]) -> None:
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f".oarlock-trace-{os.urandom(8).hex()}")
    try:
        with gzip.open(draft, "xt", compresslevel=3) if path.endswith(".gz") else open(draft, "x") as file:
            file.write('{"displayTimeUnit":"ms","traceEvents":[')
            file.writelines(f"{',' * bool(position)}\n{event}" for position, event in enumerate(events))
            file.write("\n]}\n")
        os.replace(draft, target)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)


def _metadata(kind: str, process: int, thread: int, **args: object) -> str:
    return json.dumps({"ph": "M", "name": kind, "pid": process, "tid": thread, "args": args})


@functools.cache
def _label(category: str, name: str) -> str:
    return f'"cat":"{category}","name":{json.dumps(name)}'


def restart_event(number: int, at: int) -> str:
    return json.dumps({"ph": "i", "s": "g", "name": f"restart {number}", "pid": 0, "tid": 0, "ts": at / 1e3})


def rank_events(rank: int, host: str, spans: Iterable[Span], origin: int, ids: Iterator[int]) -> Iterator[str]:
    """A rank is a process, and each of its tracks a thread. `ids` gives numbers that are unique in the file."""
    ordered = sorted(spans, key=lambda span: (span.start, -span.end))
    process = next(ids)
    others = dict.fromkeys(span.track for span in ordered)
    tracks = dict.fromkeys([("main", 0), *sorted(others, key=lambda track: not track[0].startswith("bucket"))])
    threads = {track: next(ids) if at else process for at, track in enumerate(tracks)}
    yield _metadata("process_name", process, process, name=f"rank {rank} on {host}")
    yield _metadata("process_sort_index", process, process, sort_index=rank)
    for (name, _), thread in threads.items():
        yield _metadata("thread_name", process, thread, name=name)
        yield _metadata("thread_sort_index", process, thread, sort_index=thread)
    for track, category, name, start, end, is_cut in ordered:
        note = ',"args":{"unfinished":true}' * is_cut
        yield (
            f'{{"ph":"X",{_label(category, name)},"pid":{process},"tid":{threads[track]},'
            f'"ts":{(start - origin) / 1e3:.3f},"dur":{max(end - start, 0) / 1e3:.3f}{note}}}'
        )
