"""The one pool of threads that kernels run on.

A step is hundreds of kernels that each take microseconds, so the threads are native: they never touch the GIL, and
they spin for a moment before they sleep. Each has a queue of shares, the same part of every range so that its data
stays in its cache, and takes from the others when its own is empty. So the caller never waits for a thread that has
not started. A forked child starts its own threads.
"""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

from oarlock_comm.jit import Lazy, address_of, c_function, compiled, inlined, intrinsic, linked
from oarlock_launch.cores import requested_threads, share_of_cores, usable_cores

from .native import address, atomic_add, atomic_load, atomic_replace, call_address, pause, pointer

# Sharing pays from about this much work a thread: elements streamed, or tens of multiply-adds.
_SMALLEST_SHARE = 1 << 13
_SHARES_PER_THREAD = 8
_PAUSES_PER_YIELD = 32
_SPINS = 1 << 16  # A few milliseconds.

# The pool is an array of words. Those that different threads write lie in different cache lines.
_THREADS, _STARTED, _CREATE, _YIELD, _LOCK, _UNLOCK, _WAIT, _BROADCAST, _IDENTITY = range(9)
_ROUND, _BODY, _ARGUMENTS, _COUNT, _SHARES, _TEAM = range(16, 22)
_BUSY, _SLEEPERS, _UNFINISHED, _MUTEX, _CONDITION, _QUEUES = range(32, 128, 16)
_QUEUE_WORDS = 16
_C_FUNCTIONS = {
    _CREATE: "pthread_create",
    _YIELD: "sched_yield",
    _LOCK: "pthread_mutex_lock",
    _UNLOCK: "pthread_mutex_unlock",
    _WAIT: "pthread_cond_wait",
    _BROADCAST: "pthread_cond_broadcast",
}
_MOST_THREADS = 1024

_threads = min(requested_threads(os.environ) or usable_cores(), _MOST_THREADS)
_slots = _threads


def thread_count() -> int:
    return _threads


def thread_slots() -> int:
    """A bound for a body's `thread`. It counts threads that are no longer wanted, as one may not have noticed yet."""
    return _slots


def set_thread_count(count: int) -> None:
    global _threads, _slots
    _threads = _slots = min(count, _MOST_THREADS)
    if _pool.cache_info().currsize:
        _pool()[_THREADS], _slots = _threads, max(_threads, _pool()[_STARTED] + 1)


def share_cores(ranks_on_host: int) -> None:
    """Take this rank's share of the cores, unless the user or the launcher has set a number of threads."""
    if requested_threads(os.environ) is None:
        import threadpoolctl

        set_thread_count(share_of_cores(ranks_on_host))
        threadpoolctl.threadpool_limits(_threads)


@functools.cache
def _pool() -> Any:
    """It is never freed, because its threads outlive the interpreter."""
    libc, words = ctypes.CDLL(None), ctypes.c_int64 * (_QUEUES + _MOST_THREADS * _QUEUE_WORDS)
    libc.valloc.restype = ctypes.c_void_p
    pool = words.from_address(libc.valloc(ctypes.c_size_t(ctypes.sizeof(words))))

    def reset() -> None:
        ctypes.memset(pool, 0, ctypes.sizeof(pool))
        pool[_THREADS] = _threads
        for word, name in _C_FUNCTIONS.items():
            pool[word] = ctypes.cast(getattr(libc, name), ctypes.c_void_p).value or 0
        libc.pthread_mutex_init(ctypes.byref(pool, 8 * _MUTEX), None)
        libc.pthread_cond_init(ctypes.byref(pool, 8 * _CONDITION), None)

    reset()
    os.register_at_fork(after_in_child=reset)
    return pool


@address_of
def _pool_address() -> int:
    return ctypes.addressof(_pool())


@inlined
def _idle(pool: Any, spins: int) -> None:
    if spins % _PAUSES_PER_YIELD:
        pause()
    else:
        call_address(pool[_YIELD], (0,))


@inlined
def _drain(pool: Any, thread: int) -> None:
    """Run shares until none is left. The job's fields hold still for as long as a claimed share is unfinished."""
    visited = 0
    while visited < atomic_load(pool + _TEAM):
        owner = (thread + visited) % atomic_load(pool + _TEAM)
        queue = pool + (_QUEUES + owner * _QUEUE_WORDS)
        left = atomic_load(queue)
        if left == 0:
            visited += 1
        elif atomic_replace(queue, left, left - 1):
            count, shares = pool[_COUNT], pool[_SHARES]
            share = (owner + 1) * shares // pool[_TEAM] - left
            start, stop = count * share // shares, count * (share + 1) // shares
            call_address(pool[_BODY], (start, stop, thread, pool[_ARGUMENTS]))
            atomic_add(pool + _UNFINISHED, -1)


def _serve(thread: int) -> None:
    pool, seen, spins = pointer(_pool_address(), 0), 0, 0
    while True:
        spins += 1
        if atomic_load(pool + _ROUND) != seen:
            seen = atomic_load(pool + _ROUND)
            if thread < pool[_THREADS]:
                _drain(pool, thread)
                spins = 0
        elif spins < _SPINS:
            _idle(pool, spins)
        else:
            call_address(pool[_LOCK], (address(pool + _MUTEX),))
            atomic_add(pool + _SLEEPERS, 1)
            while atomic_load(pool + _ROUND) == seen:
                call_address(pool[_WAIT], (address(pool + _CONDITION), address(pool + _MUTEX)))
            atomic_add(pool + _SLEEPERS, -1)
            call_address(pool[_UNLOCK], (address(pool + _MUTEX),))


@address_of
def _server() -> int:
    return c_function(_serve)


@linked
def _run(body: int, arguments: int, count: int, work: int) -> None:
    pool = pointer(_pool_address(), 0)
    threads = pool[_THREADS]
    shares = min(count, work // _SMALLEST_SHARE, threads * _SHARES_PER_THREAD)
    if threads == 1 or shares <= 1 or not atomic_replace(pool + _BUSY, 0, 1):  # Or another Python thread has it.
        call_address(body, (0, count, 0, arguments))
        return
    while pool[_STARTED] < threads - 1:  # The shares of a thread that cannot be made go to the others.
        pool[_STARTED] += 1
        call_address(pool[_CREATE], (address(pool + _IDENTITY), 0, _server(), pool[_STARTED]))

    team = min(threads, shares)
    if shares < count:
        shares -= shares % team
    pool[_BODY], pool[_ARGUMENTS], pool[_COUNT], pool[_SHARES], pool[_TEAM] = body, arguments, count, shares, team
    atomic_add(pool + _UNFINISHED, shares)
    for owner in range(team):
        atomic_add(pool + (_QUEUES + owner * _QUEUE_WORDS), (owner + 1) * shares // team - owner * shares // team)
    atomic_add(pool + _ROUND, 1)
    if atomic_load(pool + _SLEEPERS):
        call_address(pool[_LOCK], (address(pool + _MUTEX),))
        call_address(pool[_BROADCAST], (address(pool + _CONDITION),))
        call_address(pool[_UNLOCK], (address(pool + _MUTEX),))

    _drain(pool, 0)
    spins = 0
    while atomic_load(pool + _UNFINISHED):
        spins += 1
        _idle(pool, spins)
    atomic_add(pool + _BUSY, -1)


@intrinsic
def _bind(typing: Any, body: Any, arguments: Any) -> Any:
    """The address of a C function (start, stop, thread, saved) that calls `body`, and that of the saved arguments."""
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils

    call = typing.resolve_function_type(body, (types.intp,) * 3 + tuple(arguments), {})

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word, result = cgutils.intp_t, body.dispatcher.overloads[call.args]
        saved = cgutils.alloca_once_value(builder, args[1])
        entry = ir.Function(builder.module, ir.FunctionType(ir.IntType(32), [word] * 4), "entry")
        entry.linkage = "internal"
        inner = ir.IRBuilder(entry.append_basic_block())
        rest = cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(entry.args[3], saved.type)))
        context.call_internal_no_propagate(inner, result.fndesc, call, [*entry.args[:3], *rest])
        inner.ret(ir.IntType(32)(0))
        context.add_linking_libs([result.library])
        return context.make_tuple(builder, signature.return_type, [builder.ptrtoint(x, word) for x in (entry, saved)])

    return types.UniTuple(types.intp, 2)(body, arguments), generate


def parallel(body: Callable[..., None], *, any_layout: bool = False) -> Lazy:
    """Make `body(start, stop, thread, *args)` a kernel to call as `kernel(count, work, *args)`.

    Calls of the body cover range(count), on as many threads as `work` pays for. What it computes for a task must not
    depend on how the range is cut. `thread` is below `thread_slots()`, and no other running call has the same.
    The body cannot raise.
    """
    part = inlined(body)

    def kernel(count: int, work: int, *arguments: Any) -> None:
        entry, saved = _bind(part, arguments)
        _run((entry, saved, count, work))

    kernel.__name__ = body.__name__
    return compiled(any_layout=any_layout)(kernel)
