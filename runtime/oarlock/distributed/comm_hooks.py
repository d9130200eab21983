"""Hooks for `DataParallel.register_comm_hook`, which trade exactness for fewer bytes on a slow network."""

from ._hooked_buckets import Exchange as _Exchange
from ._hooked_buckets import GradBucket
from ._power_sgd import PowerSGD

__all__ = ["GradBucket", "PowerSGD", "bf16_compress"]


def bf16_compress(bucket: GradBucket) -> _Exchange:
    """Send gradients as bfloat16, which has float32's range and three digits. 16-bit ones go as they are."""
    buffer = bucket.buffer
    mean = yield buffer.astype("bfloat16") if buffer.dtype.itemsize > 2 else buffer
    buffer._data[...] = mean._data
