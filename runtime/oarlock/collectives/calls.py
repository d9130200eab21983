"""The collectives. Each checks that all ranks agree on it, and does nothing on a rank outside its group.

`src` and `dst` are ranks of the whole job. With `sync_op=False` a call runs in the background, after the group's
earlier ones, and its task says when it has ended.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock_comm import dealing
from oarlock_comm.backlog import DONE, Task
from oarlock_comm.channel import Channel

from ..core.place import Array
from ..core.tensor import Tensor, require_tensor, wrap
from .running import (
    ReduceOp,
    arrays_like,
    empty_like,
    members,
    on_host,
    one_for_each_rank,
    position_of,
    reduction_of,
    require_list,
    run_collective,
    staged,
    to_write,
)
from .world import Group


def _overwrite(channel: Channel, tensor: Tensor, sync_op: bool, collective: Callable[..., None], *args: Any) -> Task:
    array = to_write(tensor)

    def work() -> None:
        if type(array) is np.ndarray:  # The commonest call of all, spared the cost of a context.
            return collective(array, *args)
        with staged([array], keeps_values=True) as (host,):
            return collective(host, *args)

    return run_collective(channel, sync_op, work)


def _fill(
    channel: Channel, results: Sequence[Array], inputs: Sequence[Array], sync_op: bool, deal: Callable[..., object]
) -> Task:
    """`deal` gets both lists as host arrays."""

    def work() -> None:
        with staged(results) as hosts:
            deal(hosts, list(map(on_host, inputs)))

    return run_collective(channel, sync_op, work)


def _refill(tensor_list: list[Tensor], tensors: list[Tensor], task: Task) -> Task:
    """Only after the call, so that one which is refused leaves the list as it was."""
    tensor_list[:] = tensors
    return task


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group | None = None, sync_op: bool = True) -> Task:
    """Replace `tensor` by its reduction over the ranks. All get the same bits."""
    reduction, channel = reduction_of(op, tensor, "all_reduce"), members(group, "all_reduce", sync_op)._channel
    return DONE if channel is None else _overwrite(channel, tensor, sync_op, channel.all_reduce, reduction)


def reduce(
    tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, group: Group | None = None, sync_op: bool = True
) -> Task:
    """Replace `tensor` on rank `dst` by its reduction over the ranks. The others keep theirs."""
    reduction, group = reduction_of(op, tensor, "reduce"), members(group, "reduce", sync_op)
    if (channel := group._channel) is None:
        return DONE
    target = position_of(dst, "dst", group, "reduce")
    if target == channel.rank:
        return _overwrite(channel, tensor, sync_op, channel.all_reduce, reduction, "reduce", target)
    return _fill(
        channel, [], [tensor._data], sync_op, lambda _, own: channel.all_reduce(own[0], reduction, "reduce", target)
    )


def broadcast(tensor: Tensor, src: int, group: Group | None = None, sync_op: bool = True) -> Task:
    """Replace `tensor` by that of rank `src`."""
    require_tensor(tensor, "broadcast")
    group = members(group, "broadcast", sync_op)
    if (channel := group._channel) is None:
        return DONE
    return _overwrite(channel, tensor, sync_op, channel.broadcast, position_of(src, "src", group, "broadcast"))


def all_gather(tensor_list: list[Tensor], tensor: Tensor, group: Group | None = None, sync_op: bool = True) -> Task:
    """Make `tensor_list` hold every rank's `tensor`, in rank order."""
    require_list(tensor_list, "all_gather")
    require_tensor(tensor, "all_gather")
    if (channel := members(group, "all_gather", sync_op)._channel) is None:
        return DONE
    rows = tensor.place._namespace.empty((channel.size, *tensor._data.shape), tensor.dtype)
    task = _fill(channel, [rows], [tensor._data], sync_op, lambda into, own: channel.all_gather(own[0], into[0]))
    return _refill(tensor_list, [wrap(rows[position, ...]) for position in range(channel.size)], task)


def gather(
    tensor: Tensor,
    gather_list: list[Tensor] | None = None,
    dst: int = 0,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task:
    """Make `gather_list` on rank `dst` hold every rank's `tensor`, in rank order. The others need no list."""
    require_tensor(tensor, "gather")
    group = members(group, "gather", sync_op)
    if (channel := group._channel) is None:
        return DONE
    root = position_of(dst, "dst", group, "gather")
    filled = require_list(gather_list, f"On rank {dst}, gather") if root == channel.rank else []
    parts = [empty_like(tensor) for _ in group.ranks if root == channel.rank]
    arrays = [part._data for part in parts]
    task = _fill(
        channel, arrays, [tensor._data], sync_op, lambda into, own: dealing.gather(channel, own[0], into, root)
    )
    return _refill(filled, parts, task)


def scatter(
    tensor: Tensor,
    tensor_list: Sequence[Tensor] | None = None,
    src: int = 0,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task:
    """Replace each rank's `tensor` by its entry in the `tensor_list` of rank `src`. The others need no list."""
    require_tensor(tensor, "scatter")
    group = members(group, "scatter", sync_op)
    if (channel := group._channel) is None:
        return DONE
    root = position_of(src, "src", group, "scatter")
    given = one_for_each_rank(tensor_list, group, "tensor_list", "scatter") if root == channel.rank else []
    parts = arrays_like(tensor, given, "scatter")
    return _fill(
        channel, [to_write(tensor)], parts, sync_op, lambda into, own: dealing.scatter(channel, into[0], own, root)
    )


def reduce_scatter(
    tensor: Tensor,
    tensor_list: Sequence[Tensor],
    op: ReduceOp = ReduceOp.SUM,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task:
    """Replace each rank's `tensor` by the reduction of its entries in all ranks' `tensor_list`."""
    reduction, group = reduction_of(op, tensor, "reduce_scatter"), members(group, "reduce_scatter", sync_op)
    if (channel := group._channel) is None:
        return DONE
    given = one_for_each_rank(tensor_list, group, "tensor_list", "reduce_scatter")
    parts = arrays_like(tensor, given, "reduce_scatter")

    def deal(into: list[np.ndarray], own: list[np.ndarray]) -> None:
        dealing.reduce_scatter(channel, into[0], own, reduction)

    return _fill(channel, [to_write(tensor)], parts, sync_op, deal)


def alltoall(
    out_tensor_list: list[Tensor], in_tensor_list: Sequence[Tensor], group: Group | None = None, sync_op: bool = True
) -> Task:
    """Send entry k of `in_tensor_list` to rank k, and receive entry k of `out_tensor_list` from it.

    An empty `out_tensor_list` gets tensors like those sent. A full one is written in place, and its shapes may differ.
    """
    require_list(out_tensor_list, "alltoall")
    group = members(group, "alltoall", sync_op)
    if (channel := group._channel) is None:
        return DONE
    sent = [
        require_tensor(t, "alltoall") for t in one_for_each_rank(in_tensor_list, group, "in_tensor_list", "alltoall")
    ]
    results = one_for_each_rank(out_tensor_list or list(map(empty_like, sent)), group, "out_tensor_list", "alltoall")
    if len({id(require_tensor(result, "alltoall")) for result in results}) < len(results):
        raise ValueError("alltoall's out_tensor_list holds one tensor several times. Pass an empty list instead.")
    task = _trade(channel, list(map(to_write, results)), [tensor._data for tensor in sent], sync_op, "alltoall")
    return _refill(out_tensor_list, results, task)


def alltoall_single(
    out_tensor: Tensor,
    in_tensor: Tensor,
    in_split_sizes: Sequence[int] | None = None,
    out_split_sizes: Sequence[int] | None = None,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task:
    """`alltoall` on two tensors that are cut along their first axis: evenly, or into so many rows for each rank."""
    group = members(group, "alltoall_single", sync_op)
    if (channel := group._channel) is None:
        return DONE
    sent = _cut(in_tensor, in_split_sizes, channel.size, "in")
    results = _cut(out_tensor, out_split_sizes, channel.size, "out")
    to_write(out_tensor)
    return _trade(channel, results, sent, sync_op, "alltoall_single")


def _trade(channel: Channel, results: list[Array], sent: list[Array], sync_op: bool, kind: str) -> Task:
    return _fill(channel, results, sent, sync_op, lambda into, own: dealing.alltoall(channel, own, into, kind))


def _cut(tensor: Tensor, sizes: Sequence[int] | None, count: int, side: str) -> list[Array]:
    rows = tensor.shape[0] if require_tensor(tensor, "alltoall_single").ndim else -1
    sizes = [rows // count] * count if sizes is None or not len(sizes) else list(map(operator.index, sizes))
    if len(sizes) != count or sum(sizes) != rows or min(sizes) < 0:
        raise ValueError(
            f"alltoall_single cannot cut {side}_tensor, which is {tensor._spec()}, into {sizes} rows for {count} "
            f"rank(s). Pass {side}_split_sizes with a count for each rank, which add up to its first axis."
        )
    return [tensor._data[low:high] for low, high in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def barrier(group: Group | None = None) -> Task:
    """Wait until every rank has come here."""
    if (channel := members(group, "barrier")._channel) is not None:
        channel.barrier()
    return DONE


def wait(tensor: Tensor, group: Group | None = None, use_calc_stream: bool = True) -> None:
    """Wait for all collectives and receives that `group` has in the background, and so for those on `tensor`.

    There is one stream, so both values of `use_calc_stream` name it.
    """
    require_tensor(tensor, "wait")
    if not isinstance(use_calc_stream, bool):
        raise TypeError(f"use_calc_stream is True or False, not {use_calc_stream!r}.")
    if (channel := members(group, "wait")._channel) is not None:
        channel.backlog.drain()
        channel.mailbox.drain(only_receives=True)


def all_gather_object(object_list: list[Any], obj: object, group: Group | None = None) -> None:
    """Make `object_list` hold every rank's `obj`, in rank order. Closures and local classes travel too."""
    require_list(object_list, "all_gather_object")
    if (channel := members(group, "all_gather_object")._channel) is not None:
        object_list[:] = channel.all_gather_object(obj)


def broadcast_object_list(object_list: list[Any], src: int, group: Group | None = None) -> None:
    """Make `object_list` hold the objects that it holds on rank `src`."""
    require_list(object_list, "broadcast_object_list")
    group = members(group, "broadcast_object_list")
    if (channel := group._channel) is not None:
        object_list[:] = channel.broadcast_object(object_list, position_of(src, "src", group, "broadcast_object_list"))


def scatter_object_list(
    out_object_list: list[Any], in_object_list: Sequence[Any] | None = None, src: int = 0, group: Group | None = None
) -> None:
    """Make each rank's `out_object_list` hold just its entry in the `in_object_list` of rank `src`."""
    caller = "scatter_object_list"
    require_list(out_object_list, caller)
    group = members(group, caller)
    if (channel := group._channel) is not None:
        root = position_of(src, "src", group, caller)
        values = one_for_each_rank(in_object_list, group, "in_object_list", caller) if root == channel.rank else None
        out_object_list[:] = [dealing.scatter_object(channel, values, root)]
