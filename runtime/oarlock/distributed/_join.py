"""`DataParallel.join`: what may enter the block, and how the last finisher's state reaches all ranks at its end."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from oarlock_comm.channel import Channel

from ..amp._scaler import scaler_of
from ..collectives.world import Group
from ..core.place import CPU, moved
from ..optimizer import Optimizer
from ..optimizer.lr import LRScheduler
from ._agreement import require_agreement, sync_params_buffers
from ._attendance import Attendance
from ._checkpoint._outline import put_together, take_apart
from ._reducer import Reducer


class _Block(NamedTuple):
    reducers: list[Reducer]
    members: list[Any]  # Optimizers, and whatever else has a state.


def require_stateful(members: Sequence[Any]) -> None:
    for member in members:
        if isinstance(member, type) or not all(hasattr(member, name) for name in ("state_dict", "set_state_dict")):
            raise TypeError(
                "join takes optimizers, and other objects with state_dict() and set_state_dict(), each as an "
                f"argument of its own, but got a {type(member).__name__}."
            )


@contextlib.contextmanager
def joined(group: Group, reducer: Reducer, members: Sequence[Any]) -> Iterator[None]:
    """Blocks nest: the end of an inner one also serves the models of those around it."""
    channel = group._channel
    assert channel is not None
    attendance: Any = channel.attendance or Attendance(channel)
    outer = _Block(attendance.reducers, attendance.members)
    members = list({id(member): member for member in (*outer.members, *members)}.values())
    reducers = sorted({reducer, *outer.reducers, *_reducers_behind(members)}, key=lambda each: each.order)
    block = _Block(reducers, members)
    _require_servable(group, block)
    require_agreement(
        channel,
        [*(each.name for each in reducers), *(type(member).__name__ for member in members)],
        "the start of model.join()",
        "the ranks pass different things to join",
        "Pass the same optimizers, in the same order, on every rank.",
    )
    _enrol(channel, attendance, block)
    try:
        yield
        _hand_over(group, block, attendance.stand_in())
    except BaseException:
        for each in reducers:  # The ranks that were in a pass have given up their buckets.
            each.layout.buckets = None
        raise
    finally:
        for each in reducers:
            each.attendance = None
        _enrol(channel, attendance, outer)


def _enrol(channel: Channel, attendance: Attendance, block: _Block) -> None:
    attendance.reducers, attendance.members = block
    Channel.joined, channel.attendance = (channel, attendance) if block.reducers else (None, None)
    for reducer in block.reducers:
        reducer.attendance = attendance


def _reducers_behind(members: Sequence[Any]) -> set[Reducer]:
    """Those of other wrappers that the optimizers train."""
    optimizers = [member for member in members if isinstance(member, Optimizer)]
    leaves = [parameter._leaf for optimizer in optimizers for parameter in optimizer._all_parameters]
    return {leaf.watcher for leaf in leaves if leaf is not None and isinstance(leaf.watcher, Reducer)}


def _require_servable(group: Group, block: _Block) -> None:
    if any(reducer.order[0] != group.id for reducer in block.reducers) or Channel.joined not in (None, group._channel):
        raise RuntimeError("join serves one group of ranks at a time. Wrap all its models with the same group.")
    if any(getattr(member, "_sharding", None) is not None for member in block.members):
        raise RuntimeError(
            "join cannot serve a sharded optimizer, whose every step needs every rank. Leave it unsharded, or give "
            "all ranks the same number of batches, as DistributedBatchSampler does."
        )
    if any(reducer.is_under_local_sgd and not reducer.syncs for reducer in block.reducers):
        raise RuntimeError(
            "join cannot serve LocalSGD: it ends with one rank's weights, so the others' steps would be lost. Give "
            "all ranks the same number of batches, as DistributedBatchSampler does."
        )


def _hand_over(group: Group, block: _Block, progress: tuple[int, int]) -> None:
    channel = group._channel
    assert channel is not None
    optimizers = [member for member in block.members if isinstance(member, Optimizer)]
    found = dict.fromkeys(scaler_of[optimizer] for optimizer in optimizers if optimizer in scaler_of)
    scalers = [scaler for scaler in found if scaler not in block.members]
    reports = channel.all_gather_object((progress, len(scalers)), "the end of model.join()")
    progresses, scaler_counts = zip(*reports, strict=True)
    last = progresses.index(max(progresses))
    for reducer in block.reducers:
        outline, reducer.updates = channel.broadcast_object((reducer.layout.outline(()), reducer.updates), last)
        reducer.layout.follow(outline)
        reducer.drift.check_soon()
        sync_params_buffers(reducer.model, group, group.ranks[last])
        _copy_gradients(channel, reducer, last)
    knows_scalers = len(set(scaler_counts)) == 1
    for member in block.members + scalers * knows_scalers:
        _copy_state(channel, member, last)
    if not knows_scalers:
        raise RuntimeError(
            "A rank had no batch, so it cannot tell which GradScaler the others used, and its scale is out of date. "
            "Pass the scaler too: model.join(optimizer, scaler)"
        )


def _copy_gradients(channel: Channel, reducer: Reducer, source: int) -> None:
    """A rank that stood in holds the last mean, whether or not the others have cleared it since."""
    leaves = reducer.own_leaves()
    states = channel.broadcast_object([(leaf.exists, leaf.filled) for leaf in leaves], source)
    for leaf, (exists, filled) in zip(leaves, states, strict=True):
        if not exists:
            leaf.discard()
        elif filled:
            values = moved(leaf.value(), CPU)
            channel.broadcast(values, source)
            leaf.assign(moved(values, leaf._place))
        else:
            leaf.zero()
            leaf.exists = True


def _copy_state(channel: Channel, member: Any, source: int) -> None:
    is_source = channel.rank == source
    part = channel.broadcast_object(take_apart(member.state_dict(), "state") if is_source else None, source)
    if not isinstance(member, Optimizer):
        if not is_source:
            member.set_state_dict(put_together(part))
        return
    roster = member._current_roster()
    # Plain rates are not in the state, and a script may have changed them.
    rates = member.get_lr(), [group.options.get("learning_rate") for group in roster.groups]
    rate, multipliers = channel.broadcast_object(rates, source)
    if is_source:
        return
    # A parameter that no wrapper averages is each rank's own, and so is its state.
    own = [entry for entry in roster.entries if entry.parameter._leaf is None or entry.parameter._leaf.watcher is None]
    kept = [(entry.state, entry.powers, entry.master, entry.master_version) for entry in own]
    member.set_state_dict(put_together(part))
    for entry, state in zip(own, kept, strict=True):
        entry.state, entry.powers, entry.master, entry.master_version = state
    if not isinstance(member._learning_rate, LRScheduler):
        member.set_lr(rate)
    for group, multiplier in zip(roster.groups, multipliers, strict=True):
        if multiplier is not None:
            group.options["learning_rate"] = multiplier
