"""Share memory with other array libraries."""

from ..core.tensor import Tensor, require_tensor
from ..ops.dlpack import from_dlpack

__all__ = ["from_dlpack", "to_dlpack"]


def to_dlpack(x: Tensor) -> object:
    """A DLPack capsule over the memory of `x`, good for one use."""
    return require_tensor(x, "to_dlpack").detach().__dlpack__()
