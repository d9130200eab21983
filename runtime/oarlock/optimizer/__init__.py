"""Optimizers, and in `lr` their schedules."""

from .._import_paths import add_paths as _add_paths
from . import lr
from ._adam import Adam, AdamW, Lamb
from ._optimizer import Optimizer
from ._rules import SGD, Adadelta, Adagrad, Momentum, RMSProp

__all__ = ["SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Lamb", "Momentum", "Optimizer", "RMSProp", "lr"]

_add_paths(__name__, {name.lower(): name for name in __all__ if name != "lr"})
