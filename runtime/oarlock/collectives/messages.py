"""Point to point. Messages between two ranks arrive in the order of sending, apart from the group's collectives."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from typing import Any

from oarlock_comm.backlog import DONE, Task
from oarlock_comm.pickling import pickled

from ..core.tensor import Tensor, require_tensor
from .running import members, position_of, require_list, run, staged, to_write
from .world import Group


def send(tensor: Tensor, dst: int = 0, group: Group | None = None, sync_op: bool = True) -> Task:
    """Send a copy of `tensor` to rank `dst`, without waiting. Without `sync_op`, the task ends on its receipt."""
    require_tensor(tensor, "send")
    group = members(group, "send", sync_op)
    if (channel := group._channel) is None:
        return DONE
    peer = _peer(dst, None, "dst", group, "send")
    task = channel.mailbox.send(tensor.numpy(), peer)
    return DONE if sync_op else task


def recv(tensor: Tensor, src: int = 0, group: Group | None = None, sync_op: bool = True) -> Task:
    """Replace `tensor` by the next one that rank `src` sends here, which must have its dtype and shape."""
    require_tensor(tensor, "recv")
    group = members(group, "recv", sync_op)
    if (channel := group._channel) is None:
        return DONE
    peer, array = _peer(src, None, "src", group, "recv"), to_write(tensor)

    def work() -> None:
        with staged([array]) as (host,):
            channel.mailbox.receive(host, peer)

    return run(channel.mailbox.backlog_from(peer), sync_op, work)


def isend(tensor: Tensor, dst: int, group: Group | None = None) -> Task:
    """`send` with `sync_op=False`."""
    return send(tensor, dst, group, sync_op=False)


def irecv(tensor: Tensor, src: int | None = None, group: Group | None = None) -> Task:
    """`recv` with `sync_op=False`. In a group of two, `src` may be left out."""
    group = members(group, "irecv")
    if src is None and group.is_member():
        if group.nranks > 2:
            raise ValueError(f"irecv cannot take from whichever rank sends. Pass src, one of {group.ranks}.")
        src = group.ranks[-1 - group.rank]
    return recv(tensor, src or 0, group, sync_op=False)


class P2POp:
    """One entry for `batch_isend_irecv`: `op` is `isend` or `irecv`."""

    def __init__(self, op: Callable[..., Task], tensor: Tensor, peer: int, group: Group | None = None) -> None:
        if op not in (isend, irecv):
            raise ValueError(f"P2POp's op is dist.isend or dist.irecv, not {op!r}.")
        self.op, self.tensor, self.peer, self.group = op, require_tensor(tensor, "P2POp"), peer, group


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Task]:
    """Start them all, and give their tasks in the same order. The sends take their copies before any receive."""
    if not isinstance(p2p_op_list, list | tuple) or not all(isinstance(each, P2POp) for each in p2p_op_list):
        raise TypeError("batch_isend_irecv takes a list of P2POp, such as P2POp(dist.isend, tensor, peer).")
    order = sorted(enumerate(p2p_op_list), key=lambda pair: pair[1].op is irecv)
    tasks = {index: each.op(each.tensor, each.peer, each.group) for index, each in order}
    return [tasks[index] for index in range(len(tasks))]


def _peer(rank: int | None, position: int | None, role: str, group: Group, caller: str) -> int:
    if position is None:
        position = position_of(rank, role, group, caller)
    elif rank is not None or position not in range(group.nranks):
        raise ValueError(f"{caller} takes either {role}, or {role}_in_group from 0 to {group.nranks - 1}.")
    assert group._channel is not None
    group._channel.require_outside_join(caller, position)
    return position


def send_object_list(
    object_list: list[Any], dst: int | None = None, group: Group | None = None, dst_in_group: int | None = None
) -> None:
    """`send` for any objects that cloudpickle takes."""
    if not isinstance(object_list, list | tuple):
        raise TypeError(f"send_object_list takes a list, not {type(object_list).__name__}. Pass [obj].")
    group = members(group, "send_object_list")
    if (channel := group._channel) is not None:
        peer = _peer(0 if dst is None and dst_in_group is None else dst, dst_in_group, "dst", group, "send_object_list")
        channel.mailbox.send(pickled(object_list), peer, is_pickle=True)


def recv_object_list(
    object_list: list[Any], src: int | None = None, group: Group | None = None, src_in_group: int | None = None
) -> None:
    """Make `object_list` hold the next objects that rank `src` sends here."""
    require_list(object_list, "recv_object_list")
    group = members(group, "recv_object_list")
    if (channel := group._channel) is not None:
        peer = _peer(0 if src is None and src_in_group is None else src, src_in_group, "src", group, "recv_object_list")
        object_list[:] = pickle.loads(channel.mailbox.receive(None, peer).data)
