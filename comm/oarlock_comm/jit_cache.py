"""Keep compiled functions on disk.

Numba's own cache misses changes to what a function calls, and processes that compile at once overwrite each other's
entries in its index. Here a file's name is a digest of all that its code depends on, the CPU included. So a file is
never stale and never changes: it appears whole, by a rename, and whoever finds it may use it.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import hashlib
import os
import pickle
import sys
import time
import types
from collections.abc import Iterator
from typing import Any

from .collector import without_collections
from .environment import local_rank
from .spans import COMPILING, span

_CHECKSUM_BYTES = 32
_PATIENCE = 120.0  # Seconds to wait for another process's result, before compiling it here too.
_CONSTANTS = (bool, int, float, str, bytes, type(None))


def fingerprint(function: Any) -> tuple[str, list[Any]]:
    """A digest of a function's code and of all of ours that it names, and those things.

    It reads the code in memory, since the files may have been replaced after they were imported. What is found at
    run time counts by its name and arity alone.
    """
    digest, reached = hashlib.sha256(), {}

    def visit_code(code: types.CodeType, namespace: dict[str, Any]) -> None:
        digest.update(code.co_code + repr(code.co_names).encode())
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                visit_code(constant, namespace)
            else:
                visit(constant)
        for name in code.co_names:
            value = namespace.get(name)
            if isinstance(value, types.ModuleType) and value.__name__.startswith("oarlock"):
                visit([vars(value).get(attribute) for attribute in code.co_names])
            else:
                visit(value)

    def visit(value: Any) -> None:
        if isinstance(value, (tuple, list)):
            for item in value:
                visit(item)
        elif isinstance(value, dict):
            visit(list(value.items()))
        elif isinstance(value, frozenset):
            visit(sorted(value, key=repr))
        elif isinstance(value, _CONSTANTS) or (hasattr(value, "dtype") and not callable(value)):
            digest.update(repr(value).encode() + (value.tobytes() if hasattr(value, "tobytes") else b""))
        elif id(value) not in reached:
            reached[id(value)] = value
            visit([getattr(value, name, None) for name in ("__name__", "_fields", "arity")])
            if not isinstance(value, types.FunctionType):
                if not getattr(value, "is_found_at_run_time", False):
                    visit(getattr(value, "__dict__", {}).get("__wrapped__"))
            elif not value.__module__.startswith(("numpy", "numba")):
                visit_code(value.__code__, value.__globals__)
                visit([value.__module__, value.__defaults__, [cell.cell_contents for cell in value.__closure__ or ()]])

    visit(function)
    return digest.hexdigest(), list(reached.values())


def _is_private(folder: str) -> bool:
    status = os.lstat(folder)
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


@functools.cache
def _folders() -> tuple[list[str], str | None]:
    """The folders to read, and the last of them, to write, unless none can be written."""
    import tempfile

    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    chosen = os.environ.get("NUMBA_CACHE_DIR") or home
    readable = [os.path.join(chosen, "oarlock")] if chosen is not home or os.path.isabs(home) else []
    for folder in readable:
        with contextlib.suppress(OSError):
            os.makedirs(folder, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return readable, folder
    with contextlib.suppress(OSError):
        spare = os.path.join(tempfile.gettempdir(), f"oarlock-kernels-{os.getuid()}")
        os.makedirs(spare, 0o700, exist_ok=True)
        if _is_private(spare):  # It holds code, and anyone could have made it.
            return [*readable, spare], spare
    return readable, None


@functools.cache
def _announce() -> None:
    folder = _folders()[1]
    if local_rank() == 0 and sys.stderr is not None:
        kept = (
            f"Later runs find them in {folder}."
            if folder
            else "To keep them, set NUMBA_CACHE_DIR to a writable folder."
        )
        sys.stderr.write(f"oarlock: compiling kernels for this CPU, which takes some seconds. {kept}\n")
        sys.stderr.flush()


@contextlib.contextmanager
def _turn(name: str) -> Iterator[None]:
    """Let one process compile while the others wait for its file. This saves work, but nothing depends on it."""
    folder, deadline = _folders()[1], time.monotonic() + _PATIENCE
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # Some file systems have no locks.
            if folder is not None:
                path = os.path.join(folder, f"{name}.lock")
                lock = stack.enter_context(open(path, "ab"))
                stack.callback(_remove, path)
                while time.monotonic() < deadline and not _try_lock(lock):
                    time.sleep(0.01)
        yield


def _try_lock(file: Any) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def _read(name: str) -> bytes | None:
    for folder in _folders()[0]:
        with contextlib.suppress(OSError), open(os.path.join(folder, name), "rb") as file:
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
            if hashlib.sha256(content).digest() == checksum:
                return content
    return None


def _write(name: str, content: bytes) -> None:
    folder = _folders()[1]
    if folder is None:
        return
    partial = os.path.join(folder, f"{name}.{os.urandom(8).hex()}")
    try:
        with open(partial, "xb") as file:
            file.write(hashlib.sha256(content).digest() + content)
        os.replace(partial, os.path.join(folder, name))
    except OSError:  # A full disk only costs the next run its time.
        _remove(partial)


class _Store:
    """Takes the place of a dispatcher's cache, whose two methods it has."""

    def __init__(self, dispatcher: Any, digest: str) -> None:
        import llvmlite
        import numba
        import numpy

        self._function, self._compile = dispatcher.py_func.__name__.strip("_"), dispatcher.compile
        self._dispatcher = dispatcher
        versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, numpy.__version__
        settings = numba.config.OPT, numba.config.BOUNDSCHECK, numba.config.LOOP_VECTORIZE
        self._key = repr((digest, versions, settings, dispatcher.targetctx.codegen().magic_tuple()))

    def _name(self, signature: Any) -> str:
        def spelled(kind: Any) -> str:  # A named tuple's type does not print its fields.
            return f"{kind}{getattr(kind, 'fields', '')}{[spelled(part) for part in getattr(kind, 'types', ())]}"

        key = self._key + "".join(map(spelled, signature))
        return f"{self._function}-{hashlib.sha256(key.encode()).hexdigest()[:32]}"

    @span(COMPILING, lambda args: f"compiling {args[0]._function}")
    def compile(self, signature: Any) -> Any:
        from numba.core.compiler_lock import global_compiler_lock

        name = self._name(signature)
        with global_compiler_lock, without_collections():
            if signature in self._dispatcher.overloads or _read(name) is not None:
                return self._compile(signature)
            _announce()
            with _turn(name):
                return self._compile(signature)

    def load_overload(self, signature: Any, context: Any) -> Any:
        from numba.core.compiler import CompileResult

        content = _read(self._name(signature))
        if content is None:
            return None
        return CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, result: Any) -> None:
        from numba.core.serialize import dumps

        if not result.library.has_dynamic_globals:
            _write(self._name(signature), dumps(result._reduce()))


def attach(dispatcher: Any, digest: str) -> None:
    store = _Store(dispatcher, digest)
    dispatcher._cache, dispatcher.compile = store, store.compile
