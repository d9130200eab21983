"""Scores of predictions."""

from .._import_paths import add_paths as _add_paths
from ._accuracy import Accuracy, accuracy
from ._binary import Auc, Precision, Recall
from ._metric import Metric

__all__ = ["Accuracy", "Auc", "Metric", "Precision", "Recall", "accuracy"]

_add_paths(__name__, {"metrics": " ".join(__all__)})
