"""Image data."""

from . import datasets

__all__ = ["datasets"]
