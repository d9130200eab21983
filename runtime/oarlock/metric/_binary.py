"""Scores of classifiers with two classes."""

from __future__ import annotations

import numpy as np

from ..core.tensor import Tensor
from ._metric import Metric, on_host, share

Values = Tensor | np.ndarray


def _paired(metric: Metric, scores: np.ndarray, labels: Values) -> tuple[np.ndarray, np.ndarray]:
    """The scores and the labels as vectors of one length."""
    truth = on_host(labels, metric, "labels")
    if scores.size != truth.size:
        raise ValueError(
            f"{type(metric).__name__} got {scores.size} predictions for labels of {list(truth.shape)}. "
            "Pass one probability of the positive class, and one label of 0 or 1, for each sample."
        )
    return scores.ravel(), truth.ravel()


class Precision(Metric):
    """The share of the predicted positives that are right. A probability of 0.5 or more predicts a positive."""

    _counts = ("tp", "fp")

    def __init__(self, name: str = "precision") -> None:
        self._name = name
        self.reset()

    def reset(self) -> None:
        self.tp = self.fp = 0

    def update(self, preds: Values, labels: Values) -> None:
        scores, truth = _paired(self, on_host(preds, self, "preds"), labels)
        chosen = truth[np.floor(scores + 0.5) == 1]
        right = int(np.count_nonzero(chosen == 1))
        self.tp += right
        self.fp += len(chosen) - right

    def accumulate(self) -> float:
        return share(self.tp, self.tp + self.fp)

    def name(self) -> str:
        return self._name


class Recall(Metric):
    """The share of the positives that are found. A probability of more than 0.5 predicts a positive."""

    _counts = ("tp", "fn")

    def __init__(self, name: str = "recall") -> None:
        self._name = name
        self.reset()

    def reset(self) -> None:
        self.tp = self.fn = 0

    def update(self, preds: Values, labels: Values) -> None:
        scores, truth = _paired(self, on_host(preds, self, "preds"), labels)
        of_positives = scores[truth == 1]
        found = int(np.count_nonzero(np.rint(of_positives) == 1))
        self.tp += found
        self.fn += len(of_positives) - found

    def accumulate(self) -> float:
        return share(self.tp, self.tp + self.fn)

    def name(self) -> str:
        return self._name


class Auc(Metric):
    """The area under a curve, from a histogram of the probabilities in `num_thresholds + 1` bins.

    `curve` is 'ROC', or 'PR' for precision against recall. That area is summed in steps: it is the average precision.
    """

    _counts, _settings = ("_stat_pos", "_stat_neg"), ("_num_thresholds",)

    def __init__(self, curve: str = "ROC", num_thresholds: int = 4095, name: str = "auc") -> None:
        if curve not in ("ROC", "PR"):
            raise ValueError(f"Auc's curve is 'ROC' or 'PR', not {curve!r}.")
        if num_thresholds < 1:
            raise ValueError(f"Auc needs a num_thresholds of 1 or more, not {num_thresholds}.")
        self._curve, self._num_thresholds, self._name = curve, num_thresholds, name
        self.reset()

    def reset(self) -> None:
        # Scripts for Paddle sum these two over the ranks, by these names.
        self._stat_pos, self._stat_neg = np.zeros((2, self._num_thresholds + 1))

    def update(self, preds: Values, labels: Values) -> None:
        """`preds` is [samples, 2], with the probability of the positive class in its second column."""
        table = on_host(preds, self, "preds")
        if table.ndim != 2 or table.shape[1] < 2:
            raise ValueError(
                f"Auc needs preds of [samples, 2], not {list(table.shape)}. From the probabilities p of the "
                "positive class, make them with concat([1 - p, p], axis=1)."
            )
        scores, truth = _paired(self, table[:, 1], labels)
        bins = np.trunc(scores * self._num_thresholds)
        outside = ~((bins >= 0) & (bins <= self._num_thresholds))
        if outside.any():
            raise ValueError(f"Auc needs probabilities from 0 to 1, but got {scores[outside][0]}. Apply softmax first.")
        for counts, chosen in ((self._stat_pos, truth != 0), (self._stat_neg, truth == 0)):
            counts += np.bincount(bins[chosen].astype(np.intp), minlength=len(counts))

    def accumulate(self) -> float:
        positives, negatives = self._stat_pos[::-1], self._stat_neg[::-1]
        found, mistaken = np.cumsum(positives), np.cumsum(negatives)  # As the threshold falls.
        if self._curve == "PR":
            return share(np.sum(positives * found / np.maximum(found + mistaken, 1)), found[-1])
        return share(np.sum(negatives * (found - positives / 2)), found[-1] * mistaken[-1])

    def name(self) -> str:
        return self._name
