"""Checkpoints of a whole run. docs/checkpoints.md gives the promises and the format."""

from ._checkpointer import Checkpointer

__all__ = ["Checkpointer"]
