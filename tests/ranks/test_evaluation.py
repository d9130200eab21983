import numpy as np
import pytest

import oarlock as ol
from oarlock import io, metric

from .support import SIZE, several_ranks


class Seen(metric.Metric):
    def __init__(self):
        self.reset()

    def reset(self):
        self.ids = []

    def update(self, ids):
        self.ids += ids.tolist()

    def merge(self, other):
        self.ids += other.ids

    def accumulate(self):
        return sorted(self.ids)

    def name(self):
        return "seen"


def evaluate(loader):
    metrics = Seen(), metric.Accuracy((1, 2)), metric.Precision(), metric.Recall(), metric.Auc(num_thresholds=99)
    seen, accuracy, precision, recall, auc = metrics
    for ids, scores, labels in loader:
        seen.update(ids)
        accuracy.update(accuracy.compute(scores, labels))
        precision.update(scores[:, 1], labels)
        recall.update(scores[:, 1], labels)
        auc.update(scores, labels)
    return metrics


@pytest.mark.parametrize("count", [1, 10, 11])
def test_each_sample_counts_once_and_metrics_equal_one_process(count):
    rng = np.random.default_rng(0)
    data = [(i, np.float32([1 - p, p]), int(rng.integers(2))) for i, p in enumerate(rng.random(count))]
    loader = io.DataLoader(data, batch_sampler=io.DistributedEvalSampler(data, 2))
    assert len(loader) == len(list(loader))
    for ours, truth in zip(evaluate(loader), evaluate(io.DataLoader(data, batch_size=4)), strict=True):
        before = ours.accumulate()
        assert ours.across_ranks().accumulate() == ours.across_ranks().accumulate() == truth.accumulate()
        assert ours.accumulate() == before


@several_ranks
def test_metrics_that_cannot_be_combined():
    with pytest.raises(ValueError, match="topk"):
        metric.Accuracy((1 + ol.distributed.get_rank() % SIZE,)).across_ranks()
    with pytest.raises(NotImplementedError, match="merge"):
        metric.Metric.merge(Seen(), Seen())
