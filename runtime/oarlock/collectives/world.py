"""This process's place in the job, and the groups that it belongs to."""

from __future__ import annotations

import datetime
import itertools
import operator
import warnings
from collections.abc import Sequence

from oarlock_comm import environment, job
from oarlock_comm.callers import warn
from oarlock_comm.channel import Channel
from oarlock_launch import line

from ..core.random import set_replica
from ..kernels.threads import share_cores


class Group:
    """Some ranks of the job. `rank` is this process's position among them, or -1 if it is not a member."""

    def __init__(self, id: int, ranks: Sequence[int], channel: Channel | None) -> None:
        self.id, self.ranks = id, list(ranks)
        self.rank = -1 if channel is None else channel.rank
        self.nranks = self.world_size = len(ranks)
        self._channel = channel
        self._wrappers = itertools.count()
        self._is_destroyed = False

    def is_member(self) -> bool:
        """Whether this process is in the group."""
        return self._channel is not None

    def get_group_rank(self, rank: int) -> int:
        """The position in this group of a rank of the job, or -1."""
        return self.ranks.index(rank) if rank in self.ranks else -1

    def __repr__(self) -> str:
        transport = "" if self._channel is None else f", transport={self._channel.transport.name}"
        return f"Group(id={self.id}, rank={self.rank}, ranks={self.ranks}{transport})"


_world: Group | None = None
_alone = Group(0, [0], job.alone())
_subgroups: dict[int, Group] = {}
_group_ids = itertools.count(1)
_warned_under: object = None

set_replica(environment.placement().rank)


def join() -> Group | None:
    """Connect to the other ranks, if there are any and it has not been done."""
    global _world
    if _world is None and get_world_size() > 1:
        channel, ranks_on_cores = job.join_job(line.current)
        share_cores(ranks_on_cores)
        set_replica(channel.rank)
        _world = Group(0, channel.ranks, channel)
    if _world is not None:
        _world._is_destroyed = False
    return _world


def warn_if_not_launched() -> None:
    """Once a program, or once in each `catch_warnings` block, which has a list of filters of its own."""
    global _warned_under
    if not environment.placement().launched and _warned_under is not warnings.filters:
        _warned_under = warnings.filters
        warn("oarlock is running as a single process. To train on N ranks, start it with: launch --nproc N script.py")


def resolve(group: Group | None, caller: str) -> Group:
    """The group that an argument stands for."""
    if group is not None:
        if not isinstance(group, Group):
            raise TypeError(f"{caller} takes a group from new_group(), not {type(group).__name__}.")
        if group._is_destroyed:
            raise RuntimeError(f"{caller} got a group that destroy_process_group() has ended. Make a new_group().")
        return group
    if _world is not None and not _world._is_destroyed:
        return _world
    if get_world_size() > 1:
        raise RuntimeError(
            f"{caller} needs the other {get_world_size() - 1} rank(s) of this job, which are not connected. "
            "Call oarlock.distributed.init_parallel_env() first."
        )
    return _alone


def is_initialized() -> bool:
    """Whether `init_parallel_env` has connected this process to other ranks."""
    return _world is not None and not _world._is_destroyed


def get_rank(group: Group | None = None) -> int:
    """This process's rank in the job, or in `group`."""
    if group is None:
        return environment.placement().rank if _world is None else _world.rank
    return resolve(group, "get_rank").rank


def get_world_size(group: Group | None = None) -> int:
    """The number of ranks in the job, or in `group`."""
    if group is None:
        return environment.placement().size if _world is None else _world.world_size
    return resolve(group, "get_world_size").world_size


def new_group(
    ranks: Sequence[int] | None = None, backend: str | None = None, timeout: datetime.timedelta | None = None
) -> Group:
    """A group of some ranks, with a sequence of collectives of its own. Every rank of the job must call it."""
    if backend is not None and str(backend).lower() not in ("mpi", "gloo"):  # The second is Paddle's name on CPUs.
        raise ValueError(f"oarlock has no backend {backend!r}. Leave it out: the transport is chosen by itself.")
    if timeout is not None and not (isinstance(timeout, datetime.timedelta) and timeout.total_seconds() > 0):
        raise ValueError(f"new_group's timeout is a positive datetime.timedelta, not {timeout!r}.")
    world = resolve(None, "new_group")
    members = world.ranks if ranks is None else sorted(map(operator.index, ranks))
    if not members or len(set(members)) < len(members) or not set(members) <= set(world.ranks):
        raise ValueError(f"A group needs distinct ranks from 0 to {world.nranks - 1}, not {members}.")
    assert world._channel is not None
    channel = world._channel.split(members, environment.timeout() if timeout is None else timeout.total_seconds())
    group = Group(next(_group_ids), members, channel)
    _subgroups[group.id] = group
    return group


def get_group(id: int = 0) -> Group:
    """The group with this `id`. That of all ranks has 0."""
    if id == 0:
        return resolve(None, "get_group")
    if id not in _subgroups:
        raise ValueError(f"There is no group {id!r}. The ids in use are {[0, *_subgroups]}.")
    return _subgroups[id]


def get_backend(group: Group | None = None) -> str:
    """Always "MPI", whether or not the ranks also share memory."""
    resolve(group, "get_backend")
    return "MPI"


def is_available() -> bool:
    """Whether oarlock was built with its distributed part, which it always is."""
    return True


def destroy_process_group(group: Group | None = None) -> None:
    """Wait for what `group` has under way, and refuse it from then on. Without one, do that for all groups.

    The process stays in its job, so `init_parallel_env()` brings back the group of all ranks.
    """
    is_all = group is None or resolve(group, "destroy_process_group").id == 0
    for each in (*_subgroups.values(), _world) if is_all else (group,):
        if each is not None:
            if each._channel is not None:
                each._channel.backlog.drain()
                each._channel.mailbox.drain()
            each._is_destroyed = True
            _subgroups.pop(each.id, None)
