"""Generated names, DLPack, and ops of your own."""

from . import dlpack, unique_name
from ._custom_op import CustomOp, define_op

__all__ = ["CustomOp", "define_op", "dlpack", "unique_name"]
