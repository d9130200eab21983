"""What the collectives share: checking arguments, taking turns, and seeing tensors as host arrays."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from oarlock_comm import transport
from oarlock_comm.backlog import DONE, Backlog, Task
from oarlock_comm.channel import Channel

from ..core.mode import require_unrecorded, require_untraced
from ..core.place import Array, place_of
from ..core.tensor import Tensor, require_tensor, wrap
from .world import Group, resolve


class ReduceOp(enum.IntEnum):
    """How a reduction combines the ranks' values."""

    SUM = transport.SUM
    MAX = transport.MAX
    MIN = transport.MIN
    PROD = transport.PROD
    AVG = transport.AVG


_REDUCTIONS = {op: int(op) for op in ReduceOp}


def reduction_of(op: ReduceOp, tensor: Tensor, caller: str) -> int:
    require_tensor(tensor, caller)
    if op not in _REDUCTIONS:
        raise ValueError(f"{caller}'s op is one of ReduceOp.SUM, MAX, MIN, PROD and AVG, not {op!r}.")
    transport.require_reducible(tensor.dtype, _REDUCTIONS[op])
    return _REDUCTIONS[op]


def members(group: Group | None, caller: str, sync_op: bool = True) -> Group:
    require_untraced("calls a collective")
    require_unrecorded("calls a collective")
    if not isinstance(sync_op, bool):
        raise TypeError(f"sync_op is True or False, not {sync_op!r}.")
    group = resolve(group, caller)
    if group._channel is not None:
        group._channel.require_usable()
    return group


def position_of(rank: int | None, role: str, group: Group, caller: str) -> int:
    if rank is None or rank not in group.ranks:
        raise ValueError(f"{caller} got {role}={rank!r}, which is not one of the ranks {group.ranks}.")
    return group.ranks.index(rank)


def require_list(value: object, caller: str) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError(f"{caller} fills a list, but got {type(value).__name__}. Pass an empty one.")
    return value


def one_for_each_rank(values: Sequence[Any] | None, group: Group, role: str, caller: str) -> list[Any]:
    if not isinstance(values, list | tuple) or len(values) != group.nranks:
        given = f"one of {len(values)}" if isinstance(values, list | tuple) else type(values).__name__
        raise ValueError(f"{caller}'s {role} is a list with an entry for each of {group.nranks} rank(s), not {given}.")
    return list(values)


def arrays_like(model: Tensor, tensors: Sequence[Tensor], caller: str) -> list[Array]:
    for index, tensor in enumerate(tensors):
        if require_tensor(tensor, caller)._spec() != model._spec():
            raise ValueError(
                f"{caller} needs every entry of tensor_list to be {model._spec()}, as its tensor is, but entry "
                f"{index} is {tensor._spec()}. Pad or cast it first."
            )
    return [tensor._data for tensor in tensors]


def empty_like(tensor: Tensor) -> Tensor:
    return wrap(tensor.place._namespace.empty(tensor._data.shape, tensor.dtype))


def to_write(tensor: Tensor) -> Array:
    """The array of a tensor that a collective is about to change."""
    tensor._note_write()
    return tensor._data


def on_host(array: Array) -> np.ndarray:
    return array if type(array) is np.ndarray else place_of(array)._to_host(array)


@contextlib.contextmanager
def staged(arrays: Sequence[Array], keeps_values: bool = False) -> Iterator[list[np.ndarray]]:
    """Host arrays to write in place of `arrays`: they themselves, unless they are on a GPU."""
    hosts = [on_host(a) if keeps_values or type(a) is np.ndarray else np.empty(a.shape, a.dtype) for a in arrays]
    yield hosts
    for array, host in zip(arrays, hosts, strict=True):
        if host is not array:
            array[...] = place_of(array)._namespace.asarray(host)


def run_collective(channel: Channel, sync_op: bool, work: Callable[[], object]) -> Task:
    if not sync_op:
        channel.require_outside_join("A background collective")
    return run(channel.backlog, sync_op, work)


def run(backlog: Backlog | None, sync_op: bool, work: Callable[[], object]) -> Task:
    """`work` reads its tensors only when its turn comes, since an earlier call may still be writing them."""
    if backlog is not None:
        if not sync_op:
            return backlog.start(work)
        backlog.drain()
    work()
    return DONE
