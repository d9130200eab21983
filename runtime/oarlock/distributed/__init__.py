"""Training on several ranks: the job, its collectives, and DataParallel."""

from oarlock_comm.guard import CollectiveMismatch, CollectiveTimeout

from ..collectives.calls import (
    ReduceOp,
    all_gather,
    all_gather_object,
    all_reduce,
    barrier,
    broadcast,
    broadcast_object_list,
)
from ..collectives.world import Group, get_rank, get_world_size, is_initialized, new_group
from . import fleet
from ._checkpoint import Checkpointer
from .parallel import DataParallel, ParallelEnv, ParallelStrategy, init_parallel_env, scale_loss, sync_params_buffers

__all__ = [
    "Checkpointer",
    "CollectiveMismatch",
    "CollectiveTimeout",
    "DataParallel",
    "Group",
    "ParallelEnv",
    "ParallelStrategy",
    "ReduceOp",
    "all_gather",
    "all_gather_object",
    "all_reduce",
    "barrier",
    "broadcast",
    "broadcast_object_list",
    "fleet",
    "get_rank",
    "get_world_size",
    "init_parallel_env",
    "is_initialized",
    "new_group",
    "scale_loss",
    "sync_params_buffers",
]
