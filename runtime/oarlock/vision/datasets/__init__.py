"""Image datasets."""

from ._digits import Digits

__all__ = ["Digits"]
