"""The collectives. Each checks that all ranks agree on it, and does nothing on a rank outside its group."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock_comm import transport

from ..core.tensor import Tensor, require_tensor
from .world import Group, resolve


class ReduceOp(enum.IntEnum):
    SUM = transport.SUM
    MAX = transport.MAX
    MIN = transport.MIN
    PROD = transport.PROD
    AVG = transport.AVG


class Task:
    """What a collective returns. Collectives complete before they return, even with `sync_op=False`."""

    def wait(self) -> bool:
        return True

    def is_completed(self) -> bool:
        return True


_DONE = Task()
_REDUCTIONS = {op: int(op) for op in ReduceOp}


def _complete(sync_op: bool) -> Task:
    if not isinstance(sync_op, bool):
        raise TypeError(f"sync_op is True or False, not {sync_op!r}.")
    return _DONE


def _overwrite(tensor: Tensor, collective: Callable[[np.ndarray, int], None], argument: int) -> None:
    """Run a collective that works in place on host memory."""
    data = tensor._data
    host = data if type(data) is np.ndarray else tensor.numpy()
    collective(host, argument)
    if host is not data:
        data[...] = tensor.place._namespace.asarray(host)
    tensor._note_write()


def _position_of(src: int, group: Group, caller: str) -> int:
    if src not in group.ranks:
        raise ValueError(f"{caller} got src={src!r}, which is not one of the ranks {group.ranks}.")
    return group.ranks.index(src)


def _require_list(value: object, caller: str) -> None:
    if not isinstance(value, list):
        raise TypeError(f"{caller} fills a list, given first, but got {type(value).__name__}.")


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group | None = None, sync_op: bool = True) -> Task:
    """Replace `tensor` by its reduction over the ranks. All get the same bits."""
    require_tensor(tensor, "all_reduce")
    if op not in _REDUCTIONS:
        raise ValueError(f"all_reduce's op is one of ReduceOp.SUM, MAX, MIN, PROD and AVG, not {op!r}.")
    task, channel = _complete(sync_op), resolve(group, "all_reduce")._channel
    if channel is not None:
        _overwrite(tensor, channel.all_reduce, _REDUCTIONS[op])
    return task


def broadcast(tensor: Tensor, src: int, group: Group | None = None, sync_op: bool = True) -> Task:
    """Replace `tensor` by that of rank `src`, which is a rank of the whole job."""
    require_tensor(tensor, "broadcast")
    task, group = _complete(sync_op), resolve(group, "broadcast")
    if group._channel is not None:
        _overwrite(tensor, group._channel.broadcast, _position_of(src, group, "broadcast"))
    return task


def all_gather(tensor_list: list[Tensor], tensor: Tensor, group: Group | None = None, sync_op: bool = True) -> Task:
    """Make `tensor_list` hold every rank's `tensor`, in rank order."""
    _require_list(tensor_list, "all_gather")
    require_tensor(tensor, "all_gather")
    task, channel = _complete(sync_op), resolve(group, "all_gather")._channel
    if channel is not None:
        tensor_list[:] = [Tensor(row, tensor.place) for row in channel.all_gather(tensor.numpy())]
    return task


def barrier(group: Group | None = None) -> Task:
    """Wait until every rank has come here."""
    if (channel := resolve(group, "barrier")._channel) is not None:
        channel.barrier()
    return _DONE


def all_gather_object(object_list: list[Any], obj: object, group: Group | None = None) -> None:
    """Make `object_list` hold every rank's `obj`, in rank order. Closures and local classes travel too."""
    _require_list(object_list, "all_gather_object")
    if (channel := resolve(group, "all_gather_object")._channel) is not None:
        object_list[:] = channel.all_gather_object(obj)


def broadcast_object_list(object_list: list[Any], src: int, group: Group | None = None) -> None:
    """Make `object_list` hold the objects that it holds on rank `src`."""
    _require_list(object_list, "broadcast_object_list")
    group = resolve(group, "broadcast_object_list")
    if group._channel is not None:
        object_list[:] = group._channel.broadcast_object(object_list, _position_of(src, group, "broadcast_object_list"))
