"""Replacing a file so that a reader, a crash or another writer only ever meets a whole one."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from typing import IO


@contextlib.contextmanager
def replacing(path: str) -> Iterator[IO[bytes]]:
    """A stream whose content takes the place of `path` if the block ends well."""
    try:
        old = os.stat(path)
    except FileNotFoundError:
        old = None
    if old is not None and not stat.S_ISREG(old.st_mode):  # A pipe or /dev/null must stay what it is.
        with open(path, "wb") as stream:
            yield stream
        return
    if old is not None and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)

    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    os.makedirs(folder, exist_ok=True)
    temporary = os.path.join(folder, f".saving-{os.urandom(8).hex()}.tmp")
    try:
        nameless = _open_nameless(folder)
        with nameless or open(temporary, "xb") as stream:
            _inherit(stream, old)
            yield stream
            _sync(stream)
            if nameless is not None:
                _give_name(nameless, temporary, old)
        os.replace(temporary, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
    with contextlib.suppress(OSError):  # The file is in place, so it is too late to fail.
        sync_folder(folder)


def sync_folder(folder: str) -> None:
    """Make the names in it outlast a power cut, where the file system can."""
    try:
        with opened_folder(folder) as descriptor:
            os.fsync(descriptor)
            if sys.platform == "darwin":  # There, fsync leaves the data in the drive's cache.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    except OSError as error:
        if error.errno in (errno.EIO, errno.ENOSPC, errno.EDQUOT):
            raise


def _open_nameless(folder: str) -> IO[bytes] | None:
    """A file that vanishes with the process, even a killed one. Only Linux has them, on most file systems."""
    try:
        return open(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666), "w+b")
    except (AttributeError, OSError):
        return None


def _give_name(stream: IO[bytes], name: str, old: os.stat_result | None) -> None:
    try:
        with opened_folder("/proc/self/fd") as descriptors:
            os.link(str(stream.fileno()), name, src_dir_fd=descriptors)
    except OSError:
        stream.seek(0)
        with open(name, "xb") as copy:
            _inherit(copy, old)
            shutil.copyfileobj(stream, copy)
            _sync(copy)


def _inherit(stream: IO[bytes], old: os.stat_result | None) -> None:
    """The old file's owners and permissions, as far as this user and this file system allow."""
    if old is None:
        return
    for user, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.fchown(stream.fileno(), user, group)
    with contextlib.suppress(OSError):
        os.fchmod(stream.fileno(), stat.S_IMODE(old.st_mode))


def _sync(stream: IO[bytes]) -> None:
    stream.flush()
    os.fsync(stream.fileno())


@contextlib.contextmanager
def opened_folder(folder: str) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
