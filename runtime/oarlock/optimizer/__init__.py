"""Optimizers, and in `lr` their schedules."""

from . import lr
from ._adam import Adam, AdamW, Lamb
from ._optimizer import Optimizer
from ._rules import SGD, Adadelta, Adagrad, Momentum, RMSProp

__all__ = ["SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Lamb", "Momentum", "Optimizer", "RMSProp", "lr"]
