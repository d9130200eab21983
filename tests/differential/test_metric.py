"""The metrics."""

import numpy as np
import pytest

from .support import integers, normal, uniform

SCORES, LABELS = normal(30, 6), integers(0, 6, 30, 1)
TIED = np.array([[0.1, 0.5, 0.5], [0.3, 0.3, 0.3], [np.nan, 1, 0], [0.2, 0.2, 0.1]], "float32")

FUNCTION = {
    "best": (SCORES, LABELS, 1),
    "top 3": (SCORES, LABELS.astype("int32"), 3),
    "all": (SCORES.astype("float64"), LABELS, 6),
    "ties": (TIED, [[1], [0], [0], [1]], 1),
    "unknown class": (SCORES, LABELS + 2, 2),
    "no samples": (SCORES[:0], LABELS[:0], 1),
}


@pytest.mark.parametrize("case", FUNCTION)
def test_accuracy_function(compare, case):
    scores, labels, k = FUNCTION[case]
    compare(lambda fw, x, y: fw.metric.accuracy(input=x, label=y, k=k, name="top"), scores, labels)


def test_accuracy_fills_in_its_counts(compare):
    def run(fw, x, y):
        correct, total = fw.zeros([], "int32"), fw.zeros([], "int32")
        return fw.metric.accuracy(x, y, 2, correct, total), correct, total

    compare(run, SCORES, LABELS)


LAYOUTS = {
    "column": (SCORES, LABELS),
    "vector": (SCORES, LABELS[:, 0].astype("int32")),
    "float classes": (SCORES, LABELS.astype("float32")),
    "one-hot": (SCORES, np.eye(6, dtype="int64")[LABELS[:, 0]]),
    "soft": (SCORES, uniform(0, 1, 30, 6)),
    "sequences": (normal(4, 3, 6), integers(0, 6, 4, 3, 1)),
    "ties": (TIED, np.array([1, 0, 0, 1])),
}


@pytest.mark.parametrize("topk", [(1,), (2,), [1, 5], (3, 1)], ids=str)
@pytest.mark.parametrize("case", LAYOUTS)
def test_accuracy(compare, case, topk):
    def run(fw, x, y):
        metric = fw.metric.Accuracy(topk, name=None if len(topk) == 1 else "hit")
        results = [metric.name(), metric.accumulate(), metric.compute(x, y)]
        results += [metric.update(metric.compute(x, y)), metric.update(metric.compute(x[:3], y[:3]).numpy())]
        results += [metric.accumulate(), metric.count[:]]
        metric.reset()
        return results, metric.accumulate()

    compare(run, *LAYOUTS[case], grad=False)


PROBABILITIES = np.concatenate([uniform(0, 1, 60), np.array([0, 0.5, 0.5, 1, 1], "float32")])
TRUTH = (PROBABILITIES + normal(65) * 0.3 > 0.5).astype("int64")
PAIRS = np.stack([1 - PROBABILITIES, PROBABILITIES], 1)
BINARY = {
    "precision": (lambda m: m.Precision(), PROBABILITIES, TRUTH),
    "precision of columns": (lambda m: m.Precision("p"), PROBABILITIES[:, None], TRUTH[:, None].astype("float32")),
    "precision of nothing": (lambda m: m.Precision(), PROBABILITIES * 0, TRUTH),
    "precision of logits": (lambda m: m.Precision(), normal(65) * 2, TRUTH),
    "recall": (lambda m: m.Recall(), PROBABILITIES, TRUTH),
    "recall of a column": (lambda m: m.Recall(name="r"), PROBABILITIES[:, None], TRUTH.astype("bool")),
    "recall of nothing": (lambda m: m.Recall(), PROBABILITIES, TRUTH * 0),
    "auc": (lambda m: m.Auc(), PAIRS, TRUTH[:, None]),
    "coarse auc": (lambda m: m.Auc("ROC", 4, "area"), PAIRS.astype("float64"), TRUTH),
    "auc of one class": (lambda m: m.Auc(), PAIRS, TRUTH * 0),
}


@pytest.mark.parametrize("case", BINARY)
def test_binary_metric(compare, case):
    make, *arrays = BINARY[case]

    def run(fw, x, y):
        metric = make(fw.metric)
        results = [metric.name(), metric.accumulate(), metric.update(*metric.compute(x, y)), metric.accumulate()]
        metric.update(preds=x.numpy()[:20], labels=y.numpy()[:20])
        results += [metric.accumulate(), isinstance(metric, fw.metric.Metric)]
        results += [getattr(metric, count, None) for count in ("tp", "fp", "fn", "_stat_pos", "_stat_neg")]
        metric.reset()
        return results, metric.accumulate()

    compare(run, *arrays, grad=False, tol=1e-12)
