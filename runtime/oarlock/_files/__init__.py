"""Weights and training state on disk."""

from ._calls import load, save

__all__ = ["load", "save"]
