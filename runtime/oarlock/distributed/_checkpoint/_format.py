"""The files of one checkpoint. What a released version wrote must be read for ever: see tests/stored."""

from __future__ import annotations

import errno
import hashlib
import io
import json
import os
from collections.abc import Callable, Mapping
from typing import IO, Any, NamedTuple, cast

import numpy as np

from oarlock_launch import __version__

from ..._files import _safetensors
from ..._files._arrays import Source
from ._outline import Part

MANIFEST = "checkpoint.json"
_FORMAT, _VERSION = "oarlock-checkpoint", 1
_OUTLINES, _PER_RANK, _ARRAYS = "state.json", "per-rank.safetensors", ".safetensors"
_PIECE_BYTES = 1 << 22
# Any other error, such as a missing permission, says nothing about the checkpoint.
_SIGNS_OF_DAMAGE = (errno.ENOENT, errno.EIO, errno.EISDIR, errno.ENOTDIR, errno.ELOOP, errno.EBADMSG)


class Damaged(Exception):
    """What is wrong with a checkpoint, as the end of a sentence."""


class Contents(NamedTuple):
    """Rank 0's parts by name, and for each rank the parts that differ there, with just the arrays that differ."""

    parts: dict[str, Part]
    differences: list[dict[str, Part]]

    def of_rank(self, rank: int, name: str) -> Part:
        part = self.parts[name]
        own = self.differences[rank].get(name)
        return part if own is None else Part(own.outline, part.arrays | own.arrays)


class _Hashing:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.hash = stream, hashlib.sha256()

    def write(self, data: Any) -> None:
        self.hash.update(data)
        self._stream.write(data)


def _write_file(path: str, fill: Callable[[IO[bytes]], object]) -> dict[str, Any]:
    with open(path, "xb") as stream:
        hashing = _Hashing(stream)
        fill(cast("IO[bytes]", hashing))
        stream.flush()
        os.fsync(stream.fileno())
        return {"bytes": stream.tell(), "sha256": hashing.hash.hexdigest()}


def _checksum(manifest: Mapping[str, Any]) -> str:
    fields = {key: value for key, value in manifest.items() if key != "sha256"}
    return hashlib.sha256(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def write(folder: str, step: int, contents: Contents) -> None:
    """Fill an empty folder, and sync each file."""
    files = {}

    def write_json(name: str, value: Any, indent: int | None = None) -> dict[str, Any]:
        text = json.dumps(value, indent=indent, allow_nan=False) + "\n"
        return _write_file(os.path.join(folder, name), lambda stream: stream.write(text.encode()))

    def write_arrays(name: str, arrays: dict[str, np.ndarray]) -> None:
        if arrays:
            files[name] = _write_file(os.path.join(folder, name), lambda stream: _safetensors.write(arrays, stream))

    for name, part in contents.parts.items():
        write_arrays(name + _ARRAYS, part.arrays)
    own = [(f"{rank}/{name}", part) for rank, parts in enumerate(contents.differences) for name, part in parts.items()]
    write_arrays(_PER_RANK, {f"{owner}/{key}": array for owner, part in own for key, array in part.arrays.items()})
    shared, *ranks = (
        {name: part.outline for name, part in parts.items()} for parts in (contents.parts, *contents.differences)
    )
    files[_OUTLINES] = write_json(_OUTLINES, {"parts": shared, "ranks": ranks})
    manifest = {"format": _FORMAT, "version": _VERSION, "oarlock": __version__, "step": step, "files": files}
    write_json(MANIFEST, manifest | {"sha256": _checksum(manifest)}, indent=1)


def _from_file(folder: str, name: str, use: Callable[[IO[bytes]], Any]) -> Any:
    try:
        with open(os.path.join(folder, name), "rb") as stream:
            return use(stream)
    except OSError as error:
        if error.errno not in _SIGNS_OF_DAMAGE:
            raise
        raise Damaged(f"{name} cannot be read ({error.strerror})") from None


def listed_files(folder: str, step: int) -> dict[str, Any]:
    """The size and checksum of each file, by a manifest that is whole and is that of `step`."""
    try:
        manifest = _from_file(folder, MANIFEST, json.load)
    except (ValueError, RecursionError):
        raise Damaged(f"{MANIFEST} is not valid JSON") from None
    if not isinstance(manifest, dict) or manifest.get("format") != _FORMAT:
        raise Damaged(f"{MANIFEST} is not a Checkpointer's")
    version = manifest.get("version")
    if type(version) is int and version > _VERSION:  # Whatever the checksum says: that may be a new kind too.
        raise ValueError(
            f"{folder} has checkpoint format version {version}, from oarlock {manifest.get('oarlock')}. This oarlock "
            f"({__version__}) reads versions up to {_VERSION}. Upgrade it to that release."
        )
    if manifest.get("sha256") != _checksum(manifest):
        raise Damaged(f"{MANIFEST} does not match its checksum")
    if manifest.get("step") != step:
        raise Damaged(f"it holds step {manifest.get('step')}, unlike its name")
    files = manifest.get("files")
    if not isinstance(files, dict) or _OUTLINES not in files or any(os.path.basename(name) != name for name in files):
        raise Damaged(f"{MANIFEST} lists other files than a checkpoint has")
    return files


def _checked(folder: str, name: str, expected: Mapping[str, Any], keep: bool) -> np.ndarray:
    """The file's bytes, if they are to be kept."""

    def read(stream: IO[bytes]) -> np.ndarray:
        size = os.fstat(stream.fileno()).st_size
        if size != expected["bytes"]:
            raise Damaged(f"{name} has {size:,} bytes, not {expected['bytes']:,}")
        data, digest = np.empty(size if keep else 0, np.uint8), hashlib.sha256()
        for start in range(0, size, _PIECE_BYTES):
            piece = stream.read(min(_PIECE_BYTES, size - start))
            digest.update(piece)
            if keep:
                data[start : start + len(piece)] = np.frombuffer(piece, np.uint8)
        if digest.hexdigest() != expected["sha256"]:
            raise Damaged(f"{name} does not match its checksum")
        return data

    return _from_file(folder, name, read)


def read(folder: str, step: int, keep: bool = True) -> dict[str, np.ndarray]:
    """The bytes of each file, or Damaged. Without `keep` this only checks them."""
    return {name: _checked(folder, name, expected, keep) for name, expected in listed_files(folder, step).items()}


def parse(files: dict[str, np.ndarray]) -> Contents:
    """Empties `files` as it goes, so that little is in memory twice."""

    def arrays_in(name: str) -> dict[str, np.ndarray]:
        if name not in files:
            return {}
        return _safetensors.read(Source(io.BytesIO(files.pop(name).tobytes())), return_numpy=True)

    outlines = json.loads(files.pop(_OUTLINES).tobytes())
    differences = [{name: Part(outline, {}) for name, outline in own.items()} for own in outlines["ranks"]]
    for address, array in arrays_in(_PER_RANK).items():
        rank, name, key = address.split("/", 2)
        differences[int(rank)][name].arrays[key] = array
    parts = {name: Part(outline, arrays_in(name + _ARRAYS)) for name, outline in outlines["parts"].items()}
    return Contents(parts, differences)
