"""Ranks, groups and collectives on tensors. Public through `oarlock.distributed`."""
