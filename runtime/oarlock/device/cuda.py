"""NVIDIA GPUs."""

from __future__ import annotations

from ..core.place import Place, as_place
from ._gpu import gpu_count as device_count
from ._gpu import gpu_in_use

__all__ = ["device_count", "empty_cache", "synchronize"]


def synchronize(device: Place | str | int | None = None) -> None:
    """Wait for the work that has been queued on this rank's GPU, or on the one given."""
    as_place("gpu" if device is None else f"gpu:{device}" if isinstance(device, int) else device)._synchronize()


def empty_cache() -> None:
    """Hand back to the driver the GPU memory that no tensor uses."""
    if (gpu := gpu_in_use()) is not None:
        gpu._namespace.get_default_memory_pool().free_all_blocks()
