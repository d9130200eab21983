"""Starting a parallel run, and Paddle's descriptions of it."""

from __future__ import annotations

import os

from ..collectives import world
from ..collectives.world import Group, get_rank, get_world_size
from ..core import slots
from ..device._gpu import own_gpu_number
from ._loss_scaling import scale_unscaled_pass


def init_parallel_env(*, scale_loss: bool | None = None) -> Group | None:
    """Connect to the other ranks, and return the group of all. In a single process, warn and return None.

    With `scale_loss=True`, `backward` divides every loss by the number of ranks unless `scale_loss` has,
    and gradients are summed. A later call that leaves the argument out keeps the setting.
    """
    group = world.join()
    if group is None:
        world.warn_if_not_launched()
    elif scale_loss is not None:
        slots.adjust_pass = scale_unscaled_pass if scale_loss else None
    return group


class ParallelEnv:
    """This process's place in the job. As in Paddle, `local_rank` is the rank in the whole job."""

    def __init__(self) -> None:
        self.rank = self.local_rank = get_rank()
        self.world_size = self.nranks = get_world_size()
        # MPI needs no endpoints, so these are empty unless Paddle's variables are set.
        self.current_endpoint = os.environ.get("PADDLE_CURRENT_ENDPOINT", "")
        self.trainer_endpoints = os.environ.get("PADDLE_TRAINER_ENDPOINTS", "").split(",")

    @property
    def device_id(self) -> int:
        """The GPU that `set_device("gpu")` gives this rank."""
        return own_gpu_number()

    dev_id = device_id


class ParallelStrategy:
    """How many ranks a DataParallel spans: all of its group, or 1 for a model that trains alone."""

    def __init__(self) -> None:
        self.nranks = 1
        self.local_rank = 0
        self.current_endpoint = ""
        self.trainer_endpoints: list[str] = []
