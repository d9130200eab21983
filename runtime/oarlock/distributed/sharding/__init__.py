"""Optimizers whose state is shared out among the ranks."""

from ._group_sharded import group_sharded_parallel, save_group_sharded_model

__all__ = ["group_sharded_parallel", "save_group_sharded_model"]
