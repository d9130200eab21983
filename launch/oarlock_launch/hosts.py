"""Read a list of hosts, from `--hosts` or from a hostfile in MPICH's or Open MPI's form."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

# No name can pass for an option of the remote shell, or for syntax.
_NAME = re.compile(r"(\w[\w.-]*@)?\w[\w.-]*", re.ASCII)
_SLOTS, _MOST_SLOTS = ("slots", "slot", "cpu", "count"), ("max_slots", "max-slots")
_FORMS = "Write `host`, `host:4` or `host slots=4`."


class Request(NamedTuple):
    """`slots` is None where the user gave no number."""

    name: str
    slots: int | None


def from_list(text: str) -> list[Request]:
    return _read_all(((f"entry {n} of --hosts", entry) for n, entry in enumerate(text.split(","), 1)), "--hosts")


def from_file(path: str) -> list[Request]:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            text = file.read()
    except OSError as error:
        raise ValueError(f"cannot read the hostfile {path!r} ({error.strerror}). Check the path.") from None
    if "\0" in text:
        raise ValueError(f"the hostfile {path!r} is not UTF-8 text. Save it as that.")
    lines = enumerate(text.split("\n"), 1)
    return _read_all(((f"line {n} of {path}", line.partition("#")[0]) for n, line in lines), path)


def _read_all(entries: Iterable[tuple[str, str]], source: str) -> list[Request]:
    """A host that is named again gets more slots, as in the node files of batch systems."""
    hosts: dict[str, Request] = {}
    for where, entry in entries:
        if not entry.strip():
            continue
        try:
            host = _read(entry)
        except ValueError as error:
            raise ValueError(f"{where}, {entry.strip()!r}: {error}. {_FORMS}") from None
        if earlier := hosts.get(host.name.lower()):
            host = Request(earlier.name, (earlier.slots or 1) + (host.slots or 1))
        hosts[host.name.lower()] = host
    if not hosts:
        raise ValueError(f"{source} names no host. {_FORMS}")
    return list(hosts.values())


def _read(entry: str) -> Request:
    first, *settings = re.sub(r"\s*([:=])\s*", r"\1", entry).split()
    name, colon, count = first.partition(":")
    if not _NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not a host name or an IPv4 address")
    counts, limits = [_count(count)] if colon else [], []
    for setting in settings:
        key, equals, value = setting.lower().partition("=")
        if equals and key in _SLOTS:
            counts.append(_count(value))
        elif equals and key in _MOST_SLOTS:
            limits.append(_count(value))
        elif setting.isdecimal():
            counts.append(_count(setting))
        else:
            raise ValueError(f"{setting!r} is not understood")
    if len(set(counts)) > 1:
        raise ValueError("it gives two numbers of slots")
    if counts and limits and counts[0] > min(limits):
        raise ValueError("it has more slots than max_slots")
    return Request(name, min(counts + limits, default=None))


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"the number of slots must be a whole number of at least 1, not {text!r}")
    return int(text)
