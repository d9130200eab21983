"""Trade time for memory."""

from ...autograd._recompute import recompute, recompute_sequential

__all__ = ["recompute", "recompute_sequential"]
