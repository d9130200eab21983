"""How often the right class is among the highest scores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.dtypes import bool_, float32, int32, int64, is_floating
from ..core.graph import Spec
from ..core.op import Kind, op
from ..core.place import Array, Namespace, refuse
from ..core.samples import Sample, indices
from ..core.tensor import Tensor, require_tensor
from ..ops import reductions
from ..ops.casting import astype, named
from ..ops.creation import constant
from ..ops.in_place import assign
from ..ops.logic import equal
from ..ops.shapes import with_shape
from ..ops.sorting import topk
from ._metric import Metric, on_host, share


@op(
    infer=lambda _guesses, label: Spec(label.shape[:1], bool_),
    kind=Kind.OPAQUE,
    samples=[Sample(indices(4, 2, below=3), indices(4, 1, below=3))],
)
def _is_guessed(xp: Namespace, guesses: Array, label: Array) -> Array:
    refuse(label < 0, "labels are classes from 0 up, but one is {}. Leave out the rows to ignore.", label)
    return xp.any(guesses == label, axis=1)


def _best_classes(scores: Tensor, k: int) -> Tensor:
    return topk(scores.detach(), k)[1]


def accuracy(
    input: Tensor,
    label: Tensor,
    k: int = 1,
    correct: Tensor | None = None,
    total: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """The share of the rows of `input` whose label is among their `k` highest scores, as a 0-d float32.

    `correct` and `total`, tensors of one element, take the two counts.
    """
    shape = require_tensor(input, "accuracy").shape
    if len(shape) != 2 or require_tensor(label, "accuracy").shape not in ([shape[0]], [shape[0], 1]):
        raise ValueError(
            f"accuracy needs scores of [samples, classes] and labels of [samples, 1], not {shape} and {label.shape}."
        )
    if is_floating(label.dtype):
        raise TypeError(f"accuracy needs integer labels, not {label._spec()}. Cast them with astype('int64').")
    samples, classes = shape
    if not 1 <= k <= classes:
        raise ValueError(f"The k of accuracy is from 1 to the {classes} classes of {input._spec()}, not {k}.")
    if any(count is not None and require_tensor(count, "accuracy").size != 1 for count in (correct, total)):
        raise ValueError("accuracy writes correct and total into tensors of one element. Make them with zeros([]).")
    hits = reductions.sum(_is_guessed(_best_classes(input, k), with_shape(label, [samples, 1])))
    if correct is not None:
        assign(with_shape(astype(hits, int32), correct.shape), correct)
    if total is not None:
        assign(constant(tuple(total.shape), samples, int32, total.place), total)
    return named(astype(hits, float32) / max(samples, 1), name)


class Accuracy(Metric):
    """The accuracy for each k in `topk`. With one k the scores are numbers, and with several they are lists."""

    _counts, _settings = ("total", "count"), ("topk",)

    def __init__(self, topk: Sequence[int] = (1,), name: str | None = None) -> None:
        if not isinstance(topk, Sequence) or min(topk, default=0) < 1:
            raise ValueError(f"Accuracy's topk lists counts of 1 or more, such as (1, 5), not {topk!r}.")
        self.topk, self.maxk = topk, max(topk)
        stem = name or "acc"
        self._name = [stem] if self.maxk == 1 else [f"{stem}_top{k}" for k in topk]
        self.reset()

    def reset(self) -> None:
        self.total, self.count = [0.0] * len(self.topk), [0] * len(self.topk)

    def compute(self, pred: Tensor, label: Tensor, *_args: Any) -> Tensor:
        """Ones where a sample's label is its best class, its second best, and so on along the last axis.

        `pred` is [..., classes]. `label` holds classes as [...] or [..., 1], or is one-hot or soft like `pred`.
        """
        shape, given = require_tensor(pred, "Accuracy").shape, require_tensor(label, "Accuracy").shape
        column = [*shape[:-1], 1]
        if not shape or given not in (column, shape[:-1], shape):
            raise ValueError(
                f"Accuracy got labels of {given} for scores of {shape}. "
                f"Pass classes as {shape[:-1]} or {column}, or one-hot rows as {shape}."
            )
        if given == shape != column:
            label = reductions.argmax(label, -1)
        guesses = _best_classes(pred, min(self.maxk, shape[-1]))
        return astype(equal(guesses, with_shape(astype(label, int64), column)), float32)

    def update(self, correct: Tensor | np.ndarray, *_args: Any) -> float | list[float]:
        """Count what `compute` returned, and give that batch's own accuracy."""
        marks = on_host(correct, self, "the result of compute")
        samples = math.prod(marks.shape[:-1])
        hits = [float(marks[..., :k].sum(dtype=np.float64)) for k in self.topk]
        self.total = [before + more for before, more in zip(self.total, hits, strict=True)]
        self.count = [before + samples for before in self.count]
        return _one_or_all([share(each, samples) for each in hits])

    def accumulate(self) -> float | list[float]:
        return _one_or_all([share(hits, samples) for hits, samples in zip(self.total, self.count, strict=True)])

    def name(self) -> list[str]:
        return self._name


def _one_or_all(scores: list[float]) -> float | list[float]:
    return scores[0] if len(scores) == 1 else scores
