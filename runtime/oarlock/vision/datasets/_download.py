"""Fetch a dataset's file into a cache, which only ever shows whole files with the right checksum."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = "str | os.PathLike[str]"

_HOME, _MIRROR = "OARLOCK_DATA_HOME", "OARLOCK_DATA_MIRROR"
_SILENCE_SECONDS = 30.0
_ATTEMPTS = 2
_CHUNK_BYTES = 1 << 20


def _cache() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "oarlock", "datasets")
    return Path(os.environ.get(_HOME) or default).expanduser()


def _md5(path: Path) -> str | None:
    digest = hashlib.md5(usedforsecurity=False)
    try:
        with open(path, "rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                digest.update(chunk)
    except FileNotFoundError:
        return None
    return digest.hexdigest()


@contextlib.contextmanager
def _turn(path: Path) -> Iterator[None]:
    """Let one process fetch while the others wait. Where there are no locks all fetch, which is only slower."""
    with open(path.with_name(f"{path.name}.lock"), "a") as lock:
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _fetch(url: str, md5: str, path: Path) -> str | None:
    """Returns what went wrong, if anything did."""
    import http.client  # These two are slow to import.
    import urllib.request

    partial = path.with_name(f"{path.name}.{os.urandom(4).hex()}.part")
    try:
        with urllib.request.urlopen(url, timeout=_SILENCE_SECONDS) as response, open(partial, "xb") as file:
            shutil.copyfileobj(response, file, _CHUNK_BYTES)
        if (found := _md5(partial)) != md5:
            return f"what came has the MD5 checksum {found}, not {md5}"
        os.replace(partial, path)
    except (OSError, ValueError, http.client.HTTPException) as error:
        return str(error)
    finally:
        partial.unlink(missing_ok=True)
    return None


def locate(given: PathLike | None, folder: str, url: str, md5: str, download: bool) -> str:
    """The path that the user gave, or else that of a checked copy of `url` in the cache."""
    if given is not None:
        return os.path.expanduser(given)
    name = url.rpartition("/")[2]
    path = _cache() / folder / name
    if _md5(path) == md5:
        return str(path)
    if not download:
        state = "is corrupt" if path.exists() else "does not exist"
        raise FileNotFoundError(f"{path} {state}. Pass download=True, or the path of your own copy.")
    if mirror := os.environ.get(_MIRROR):
        url = f"{mirror.rstrip('/')}/{folder}/{name}"
    path.parent.mkdir(parents=True, exist_ok=True)
    with _turn(path):
        if _md5(path) == md5:
            return str(path)
        print(f"Downloading {url} to {path}", file=sys.stderr)
        for _ in range(_ATTEMPTS):
            if (problem := _fetch(url, md5, path)) is None:
                for abandoned in path.parent.glob(f"{name}.*.part"):
                    abandoned.unlink(missing_ok=True)
                return str(path)
    if _md5(path) == md5:  # Without locks, another process may have won.
        return str(path)
    raise OSError(f"Could not download {url}: {problem}. Put the file at {path}, or set {_MIRROR} to a mirror.")
