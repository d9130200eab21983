"""The one pool of threads that kernels run on.

A step is hundreds of kernels that each take microseconds, so the threads are native: they never touch the GIL, and they
spin for a moment before they sleep. They never yield, since on a busy machine that gives the core away for
milliseconds. Each has a queue of shares, the same part of every range so that its data stays in its cache, and takes
from the others when its own is empty. So the caller never waits for a thread that has not started. A forked child
starts its own threads.
"""

from __future__ import annotations

import ctypes
import functools
import os
import time
from collections.abc import Callable
from typing import Any

from oarlock_comm.jit import Lazy, address_of, c_function, compiled, inlined, intrinsic, linked
from oarlock_launch.cores import requested_threads, share_of_cores, usable_cores

from .native import address, atomic_add, atomic_load, atomic_replace, call_address, pause, pointer

# Sharing pays from about this much work a thread: elements streamed, or tens of multiply-adds.
_SMALLEST_SHARE = 1 << 13
_SHARES_PER_THREAD = 8
_SPIN_NANOSECONDS = 500_000
_PAUSES_PER_LOOK = 64  # At the clock.
_MONOTONIC = time.CLOCK_MONOTONIC

# The pool is an array of words. Those that different threads write lie in different cache lines.
_THREADS, _STARTED, _CREATE, _CLOCK, _LOCK, _UNLOCK, _WAIT, _BROADCAST, _IDENTITY, _SHARE = range(10)
_BODY, _ARGUMENTS, _COUNT, _SHARES, _TEAM = range(16, 21)
_BUSY, _UNFINISHED = 32, 48
# Two counts of jobs that threads can wait on. Each has its sleepers, a mutex and a condition behind it.
_POSTED, _FINISHED, _QUEUES = 64, 112, 160
_SLEEPERS, _MUTEX, _CONDITION = 1, 16, 32
_QUEUE_WORDS, _TIME = 16, 8  # A thread's words: its queue's length, and room to read the clock.
_C_FUNCTIONS = {
    _CREATE: "pthread_create",
    _CLOCK: "clock_gettime",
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
        _slots = max(_threads, _pool()[_STARTED] + 1)
        _staff()


def share_cores(ranks_on_cores: int) -> None:
    """Take this rank's share of the cores, unless the user or the launcher has set a number of threads."""
    if requested_threads(os.environ) is None:
        import threadpoolctl

        set_thread_count(share_of_cores(ranks_on_cores))
        threadpoolctl.threadpool_limits(_threads)


@functools.cache
def _pool() -> Any:
    """It is never freed, because its threads outlive the interpreter."""
    libc, words = ctypes.CDLL(None), ctypes.c_int64 * (_QUEUES + _MOST_THREADS * _QUEUE_WORDS)
    libc.valloc.restype = ctypes.c_void_p
    pool = words.from_address(libc.valloc(ctypes.c_size_t(ctypes.sizeof(words))))

    def reset() -> None:
        kept = pool[_THREADS], pool[_SHARE]
        ctypes.memset(pool, 0, ctypes.sizeof(pool))
        pool[_THREADS], pool[_SHARE] = kept
        for word, name in _C_FUNCTIONS.items():
            pool[word] = ctypes.cast(getattr(libc, name), ctypes.c_void_p).value or 0
        for count in (_POSTED, _FINISHED):
            libc.pthread_mutex_init(ctypes.byref(pool, 8 * (count + _MUTEX)), None)
            libc.pthread_cond_init(ctypes.byref(pool, 8 * (count + _CONDITION)), None)

    pool[_THREADS], pool[_SHARE] = 1, 0
    reset()
    os.register_at_fork(after_in_child=reset)
    return pool


def _staff() -> None:
    """A rank with one thread never compiles or loads the code that shares work."""
    pool = _pool()
    if _threads > 1 and not pool[_SHARE]:
        pool[_SHARE] = c_function(_share)
    pool[_THREADS] = _threads


@address_of
def _pool_address() -> int:
    return ctypes.addressof(_pool())


@address_of
def _staffed_pool_address() -> int:
    _staff()
    return ctypes.addressof(_pool())


@inlined
def _await_change(pool: Any, count: Any, old: int, thread: int, spin_nanoseconds: int) -> None:
    clock, spins, deadline = pool + (_QUEUES + thread * _QUEUE_WORDS + _TIME), 0, 0
    while atomic_load(count) == old:
        pause()
        spins += 1
        if spins % _PAUSES_PER_LOOK == 0:
            call_address(pool[_CLOCK], (_MONOTONIC, address(clock)))
            now = clock[0] * 1_000_000_000 + clock[1]
            deadline = deadline or now + spin_nanoseconds
            if now >= deadline:
                call_address(pool[_LOCK], (address(count + _MUTEX),))
                atomic_add(count + _SLEEPERS, 1)
                while atomic_load(count) == old:
                    call_address(pool[_WAIT], (address(count + _CONDITION), address(count + _MUTEX)))
                atomic_add(count + _SLEEPERS, -1)
                call_address(pool[_UNLOCK], (address(count + _MUTEX),))


@inlined
def _advance(pool: Any, count: Any) -> None:
    atomic_add(count, 1)
    if atomic_load(count + _SLEEPERS):
        call_address(pool[_LOCK], (address(count + _MUTEX),))
        call_address(pool[_UNLOCK], (address(count + _MUTEX),))  # Now each sleeper is waiting, or has seen the change.
        call_address(pool[_BROADCAST], (address(count + _CONDITION),))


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
            if atomic_add(pool + _UNFINISHED, -1) == 1:
                _advance(pool, pool + _FINISHED)


def _serve(thread: int) -> None:
    pool = pointer(_pool_address(), 0)
    while True:
        seen, is_wanted = atomic_load(pool + _POSTED), thread < pool[_THREADS]
        if is_wanted:
            _drain(pool, thread)
        _await_change(pool, pool + _POSTED, seen, thread, _SPIN_NANOSECONDS * is_wanted)


@address_of
def _server() -> int:
    return c_function(_serve)


def _share(body: int, arguments: int, count: int, shares: int, threads: int) -> None:
    pool = pointer(_pool_address(), 0)
    while pool[_STARTED] < threads - 1:  # The shares of a thread that cannot be made go to the others.
        pool[_STARTED] += 1
        call_address(pool[_CREATE], (address(pool + _IDENTITY), 0, _server(), pool[_STARTED]))

    team, finished = min(threads, shares), atomic_load(pool + _FINISHED)
    if shares < count:
        shares -= shares % team
    pool[_BODY], pool[_ARGUMENTS], pool[_COUNT], pool[_SHARES], pool[_TEAM] = body, arguments, count, shares, team
    atomic_add(pool + _UNFINISHED, shares)
    for owner in range(team):
        atomic_add(pool + (_QUEUES + owner * _QUEUE_WORDS), (owner + 1) * shares // team - owner * shares // team)
    _advance(pool, pool + _POSTED)
    _drain(pool, 0)
    _await_change(pool, pool + _FINISHED, finished, 0, _SPIN_NANOSECONDS)


@linked
def _run(body: int, arguments: int, count: int, work: int) -> None:
    pool = pointer(_staffed_pool_address(), 0)
    threads = atomic_load(pool + _THREADS)
    shares = min(count, work // _SMALLEST_SHARE, threads * _SHARES_PER_THREAD)
    if threads == 1 or shares <= 1 or not atomic_replace(pool + _BUSY, 0, 1):  # Or another Python thread has it.
        call_address(body, (0, count, 0, arguments))
    else:
        call_address(pool[_SHARE], (body, arguments, count, shares, threads))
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
