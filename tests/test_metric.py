"""What Paddle cannot check of the metrics."""

import numpy as np
import pytest

import oarlock as ol
from oarlock.metric import Accuracy, Auc, Metric, Precision, Recall, accuracy

from .support import normal


def test_classes_need_no_last_axis():
    scores = ol.to_tensor(normal(3, 4, 4))
    metric, best = Accuracy(), scores.argmax(-1)
    assert metric.update(metric.compute(scores, best)) == accuracy(scores[0], best[0]).item() == 1


def test_accuracy_counts_exactly_past_the_range_of_float32():
    metric = Accuracy()
    metric.update(np.broadcast_to(np.float32(1), (2**24, 1)))
    metric.update(np.ones((1, 1), "float32"))
    assert metric.total == [2**24 + 1] and metric.accumulate() == 1


def test_an_empty_batch_changes_nothing():
    metric = Accuracy((1, 2))
    assert metric.update(metric.compute(ol.zeros([0, 3]), ol.zeros([0, 1], "int64"))) == metric.accumulate() == [0, 0]
    for other in (Precision(), Recall(), Auc()):
        other.update(np.zeros((0, 2)), np.zeros(0))
        assert other.accumulate() == 0


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
@pytest.mark.parametrize("curve, area", [("ROC", 3 / 4), ("PR", (1 + 2 / 3) / 2)])
def test_the_area_of_each_curve(curve, area, dtype):
    metric, p = Auc(curve), ol.to_tensor([0.1, 0.4, 0.35, 1.0], dtype)
    metric.update(ol.stack([1 - p, p], 1), np.array([0, 0, 1, 1]))
    assert metric.accumulate() == pytest.approx(area)


def test_a_metric_must_define_its_four_methods():
    with pytest.raises(TypeError, match="abstract"):
        type("Bare", (Metric,), {})()


ERRORS = {
    "one is -100": lambda: accuracy(ol.ones([2, 3]), ol.to_tensor([[0], [-100]])),
    r"labels of \[samples, 1\]": lambda: accuracy(ol.ones([2, 3]), ol.ones([3, 1], "int64")),
    "integer labels": lambda: accuracy(ol.ones([2, 3]), ol.ones([2, 1])),
    "k of accuracy": lambda: accuracy(ol.ones([2, 3]), ol.ones([2, 1], "int64"), 4),
    "tensors of one element": lambda: accuracy(ol.ones([2, 3]), ol.ones([2, 1], "int64"), total=ol.ones([2])),
    r"such as \(1, 5\)": lambda: Accuracy(5),
    "one-hot rows": lambda: Accuracy().compute(ol.ones([2, 3]), ol.ones([2, 2])),
    "4 predictions for labels": lambda: Precision().update(np.ones((2, 2)), np.ones(2)),
    "Tensor or a NumPy array": lambda: Recall().update([1.0], np.ones(1)),
    "'ROC' or 'PR'": lambda: Auc("roc"),
    "num_thresholds of 1 or more": lambda: Auc(num_thresholds=0),
    r"preds of \[samples, 2\]": lambda: Auc().update(np.ones((2, 1)), np.ones(2)),
    "got -0.5. Apply softmax": lambda: Auc().update(np.array([[1, -0.5]]), np.ones(1)),
    "got nan": lambda: Auc().update(np.array([[1, np.nan]]), np.ones(1)),
}


@pytest.mark.parametrize("message", ERRORS)
def test_a_mistake_is_explained(message):
    with pytest.raises((ValueError, TypeError), match=message):
        ERRORS[message]()
