"""Scores of predictions."""

from ._accuracy import Accuracy, accuracy
from ._binary import Auc, Precision, Recall
from ._metric import Metric

__all__ = ["Accuracy", "Auc", "Metric", "Precision", "Recall", "accuracy"]
