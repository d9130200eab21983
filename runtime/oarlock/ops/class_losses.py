"""Losses on scores for classes. A mean over labels always divides by the labels kept, and is 0 if none is."""

from __future__ import annotations

import math

from ..core.dtypes import int64, is_floating
from ..core.graph import Spec
from ..core.op import Kind, Precision, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, floats, indices
from ..core.tensor import Tensor, require_tensor
from ..kernels import cross_entropy as kernels
from ..kernels.checks import refuse_unknown_classes
from .activations import log_probabilities, log_softmax, softmax
from .arithmetic import clip
from .casting import astype, named, widened
from .creation import positions
from .elementwise import log
from .embedding import class_ids, indicators
from .keywords import keywords
from .logic import equal, not_equal, where
from .losses import REDUCTIONS, check_reduction, reduced
from .rectifiers import as_floats
from .reductions import mean, sum
from .shapes import move_axis, squeeze, unsqueeze, with_shape


def _loss_of_rows(logits: Spec, label: Spec, *, ignore_index: int, reduction: str) -> Spec:
    return Spec(label.shape if reduction == "none" else (), logits.dtype)


@op(
    infer=_loss_of_rows,
    kind=Kind.OPAQUE,
    precision=Precision.FULL,
    kernel=kernels.cross_entropy,
    samples=[
        Sample(floats(rows, 3), indices(rows, below=3), ignore_index=ignore_index, reduction=reduction)
        for rows, ignore_index in ((5, 1), (1, -100), (0, -100))
        for reduction in REDUCTIONS
    ],
)
def _softmax_cross_entropy(xp: Namespace, logits: Array, label: Array, *, ignore_index: int, reduction: str) -> Array:
    refuse_unknown_classes(label, logits.shape[1], ignore_index)
    kept = label != ignore_index
    picked = log_probabilities(xp, logits, 1)[xp.arange(len(label)), xp.where(kept, label, 0)]
    losses = xp.where(kept, -picked, 0)
    if reduction != "none":
        losses = losses.sum() / (xp.maximum(kept.sum(), 1) if reduction == "mean" else 1)
    return losses.astype(logits.dtype)


@_softmax_cross_entropy.gradient("logits", kernel=kernels.cross_entropy_gradient)
def _(dy: Tensor, logits: Tensor, label: Tensor, ignore_index: int, reduction: str) -> Tensor:
    kept, dy, logits = not_equal(label, ignore_index), widened(dy), widened(logits)
    if reduction == "mean":
        dy = dy / clip(sum(kept), min=1)
    target = astype(indicators(label, logits.shape[1]), logits.dtype)
    return where(unsqueeze(kept, 1), (softmax(logits) - target) * unsqueeze(dy, -1), 0)


def _class_weights(weight: Tensor | None, scores: Tensor) -> Tensor | None:
    if weight is None:
        return None
    if require_tensor(weight, "weight").shape != scores.shape[-1:]:
        raise ValueError(f"weight needs one value for each of the {scores.shape[-1]} classes, not {weight._spec()}.")
    return astype(weight, scores.dtype)


def _logs_where(counts: Tensor, scores: Tensor, are_logs: bool) -> Tensor:
    """0 where a score does not count. A probability of 0 there must not reach `log`, or its gradient is NaN."""
    return where(counts, scores, 0) if are_logs else log(where(counts, scores, 1))


def _picked_losses(
    scores: Tensor, label: Tensor, weight: Tensor | None, ignore_index: int, smoothing: float = 0, are_logs: bool = True
) -> tuple[Tensor, Tensor]:
    """The loss and the weight of each label, for probabilities or their logarithms on the last axis."""
    weight, rows, classes = _class_weights(weight, scores), math.prod(label.shape), scores.shape[-1]
    kept = not_equal(label, ignore_index)
    ids = with_shape(where(kept, class_ids(label, classes, ignore_index), 0), (rows,))
    picked = with_shape(with_shape(scores, (rows, classes))[positions(rows, scores.place), ids], label.shape)
    losses = -_logs_where(kept, picked, are_logs)
    weights = astype(kept, scores.dtype) if weight is None else where(kept, with_shape(weight[ids], label.shape), 0)
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * mean(_logs_where(unsqueeze(kept, -1), scores, are_logs), -1)
        if weight is not None:
            weights = where(kept, (1 - smoothing) * weights + smoothing * mean(weight), 0)
    return losses * weights, weights


def _soft_losses(
    scores: Tensor, target: Tensor, weight: Tensor | None, smoothing: float, are_logs: bool
) -> tuple[Tensor, Tensor | None]:
    weight, target = _class_weights(weight, scores), astype(target.detach(), scores.dtype)
    if smoothing:
        target = label_smooth(target, None, smoothing)
    impossible = equal(target, 0) & equal(scores, -math.inf if are_logs else 0)  # Such a class costs nothing.
    losses = -sum(target * _logs_where(~impossible, scores, are_logs), -1)
    if weight is None:
        return losses, None
    weights = sum(target * weight, -1)
    return losses * weights, weights


def _labels_for(scores: Tensor, label: Tensor, axis: int, ignore_index: int, caller: str) -> Tensor:
    """The labels as int64, checked against scores whose classes have moved from `axis` to the end."""
    ids, shape = label, scores._data.shape
    if len(ids._data.shape) == len(shape) and ids._data.shape[axis] == 1:
        ids = squeeze(ids, axis)
    if ids._data.shape != shape[:-1]:
        cure = " Labels that are probabilities need cross_entropy's soft_label=True." * is_floating(label.dtype)
        raise ValueError(
            f"{caller} needs labels of shape {list(shape[:-1])} for these scores, which have "
            f"{shape[-1]} classes on axis {axis}, but got {label.shape}.{cure}"
        )
    if ids._data.dtype == int64:
        return ids
    return class_ids(ids, shape[-1], ignore_index) if is_floating(ids.dtype) else astype(ids, int64)


@keywords(target="label")
def cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
    name: str | None = None,
) -> Tensor:
    """The cross-entropy of logits against class numbers, or with `soft_label` against probabilities.

    With `use_softmax=False` the input holds probabilities. `weight` has a value for each class.
    With `label_smoothing`, the labels' shape says which kind they are.
    """
    check_reduction(reduction)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing is a share from 0 to 1, not {label_smoothing}.")
    data = require_tensor(input, "cross_entropy")._data
    if not (data.ndim and is_floating(data.dtype)):
        raise TypeError(f"cross_entropy needs float scores with an axis of classes, not {input._spec()}.")
    require_tensor(label, "cross_entropy")
    scores = input if axis == -1 else move_axis(input, axis, -1)
    label_is_soft = label.shape == input.shape if label_smoothing else soft_label
    ids = None if label_is_soft else _labels_for(scores, label, axis, ignore_index, "cross_entropy")

    if ids is not None and use_softmax and weight is None and not label_smoothing:
        if data.ndim != 2:
            rows = math.prod(ids.shape)
            scores, ids = with_shape(scores, (rows, scores.shape[-1])), with_shape(ids, (rows,))
        loss = _softmax_cross_entropy(scores, ids, ignore_index=int(ignore_index), reduction=reduction)
        return named(with_shape(loss, label.shape) if reduction == "none" else loss, name)

    scores = log_softmax(widened(scores)) if use_softmax else widened(scores)
    weights: Tensor | None
    if ids is not None:
        losses, weights = _picked_losses(scores, ids, weight, ignore_index, label_smoothing, use_softmax)
    elif label.shape != input.shape:
        raise ValueError(f"cross_entropy needs soft labels of the scores' shape, {input.shape}, not {label.shape}.")
    elif ignore_index >= 0:
        raise ValueError("cross_entropy's ignore_index applies to class numbers. Leave it out with soft labels.")
    else:
        losses, weights = _soft_losses(scores, move_axis(label, axis, -1), weight, label_smoothing, use_softmax)
    keeps_class_axis = label_smoothing or label.ndim == input.ndim
    return reduced(unsqueeze(losses, axis) if keeps_class_axis else losses, reduction, input, name, weights)


def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Tensor | tuple[Tensor, Tensor]:
    """The unreduced `cross_entropy`, with a length of 1 on the axis of classes, and if asked the softmax too.

    The stable method is used whatever `numeric_stable_mode` says.
    """
    losses = cross_entropy(logits, label, None, ignore_index, "none", soft_label, axis)
    losses = losses if losses.ndim == logits.ndim else unsqueeze(losses, axis)
    return (losses, softmax(logits, axis)) if return_softmax else losses


def nll_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """The negative log-likelihood, for log-probabilities with the classes on axis 1."""
    if require_tensor(input, "nll_loss").ndim < 2:
        raise ValueError(f"nll_loss needs scores of shape [rows, classes, ...], not {input._spec()}.")
    scores = move_axis(widened(as_floats(input, "nll_loss")), 1, -1)
    ids = _labels_for(scores, require_tensor(label, "nll_loss"), 1, ignore_index, "nll_loss")
    weight = None if weight is None else require_tensor(weight, "nll_loss").detach()
    losses, weights = _picked_losses(scores, ids, weight, ignore_index)
    return reduced(losses, reduction, input, name, weights)


def label_smooth(
    label: Tensor, prior_dist: Tensor | None = None, epsilon: float = 0.1, name: str | None = None
) -> Tensor:
    """Probabilities on the last axis, with the share `epsilon` given over to `prior_dist`, or else spread evenly."""
    if not 0 <= epsilon <= 1:
        raise ValueError(f"label_smooth's epsilon is a share from 0 to 1, not {epsilon}.")
    label = as_floats(label, "label_smooth")
    classes, kept = math.prod(label.shape[-1:]), widened(label) * (1 - epsilon)
    if prior_dist is None:
        return named(astype(kept + epsilon / max(classes, 1), label.dtype), name)
    if require_tensor(prior_dist, "label_smooth").size != classes:
        raise ValueError(f"label_smooth needs a prior_dist of {classes} classes, not {prior_dist._spec()}.")
    prior = astype(with_shape(prior_dist.detach(), label.shape[-1:]), kept.dtype)
    return named(astype(kept + prior * epsilon, label.dtype), name)
