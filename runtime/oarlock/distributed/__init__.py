"""Training on several ranks: the job, its collectives, and DataParallel."""

from oarlock_comm.guard import CollectiveMismatch, CollectiveTimeout

from ..collectives.calls import (
    all_gather,
    all_gather_object,
    all_reduce,
    alltoall,
    alltoall_single,
    barrier,
    broadcast,
    broadcast_object_list,
    gather,
    reduce,
    reduce_scatter,
    scatter,
    scatter_object_list,
    wait,
)
from ..collectives.messages import (
    P2POp,
    batch_isend_irecv,
    irecv,
    isend,
    recv,
    recv_object_list,
    send,
    send_object_list,
)
from ..collectives.running import ReduceOp
from ..collectives.world import (
    Group,
    destroy_process_group,
    get_backend,
    get_group,
    get_rank,
    get_world_size,
    is_available,
    is_initialized,
    new_group,
)
from . import comm_hooks, fleet, sharding
from ._checkpoint import Checkpointer
from ._local_sgd import LocalSGD
from ._replicas import Replicas
from ._spawn import spawn
from .parallel import DataParallel, ParallelEnv, ParallelStrategy, init_parallel_env, scale_loss, sync_params_buffers

__all__ = [
    "Checkpointer",
    "CollectiveMismatch",
    "CollectiveTimeout",
    "DataParallel",
    "Group",
    "LocalSGD",
    "P2POp",
    "ParallelEnv",
    "ParallelStrategy",
    "ReduceOp",
    "Replicas",
    "all_gather",
    "all_gather_object",
    "all_reduce",
    "alltoall",
    "alltoall_single",
    "barrier",
    "batch_isend_irecv",
    "broadcast",
    "broadcast_object_list",
    "comm_hooks",
    "destroy_process_group",
    "fleet",
    "gather",
    "get_backend",
    "get_group",
    "get_rank",
    "get_world_size",
    "init_parallel_env",
    "irecv",
    "is_available",
    "is_initialized",
    "isend",
    "new_group",
    "recv",
    "recv_object_list",
    "reduce",
    "reduce_scatter",
    "scale_loss",
    "scatter",
    "scatter_object_list",
    "send",
    "send_object_list",
    "sharding",
    "spawn",
    "sync_params_buffers",
    "wait",
]
