"""The names that Paddle keeps in `distributed.parallel`."""

from ._agreement import sync_params_buffers
from ._data_parallel import DataParallel
from ._loss_scaling import scale_loss
from ._setup import ParallelEnv, ParallelStrategy, init_parallel_env

__all__ = ["DataParallel", "ParallelEnv", "ParallelStrategy", "init_parallel_env", "scale_loss", "sync_params_buffers"]
