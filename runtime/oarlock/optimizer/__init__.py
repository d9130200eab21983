"""Optimizers, and in `lr` their schedules."""

from . import lr
from ._optimizer import Optimizer
from ._rules import SGD, Adam, AdamW, Momentum

__all__ = ["SGD", "Adam", "AdamW", "Momentum", "Optimizer", "lr"]
