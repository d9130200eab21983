"""Attention in float32, a block of queries against a block of keys at a time.

No more than one block of scores ever exists, and blocks that are hidden are skipped. Backward computes the scores
again, from each query's largest score and sum. Skipping is exact only for finite values, since 0 * inf is NaN, so the
kernels decline when they meet any other.
"""

from .backward import gradients
from .forward import attention

__all__ = ["attention", "gradients"]
