"""Loss functions. A mean over labels always divides by the labels kept, and is 0 if none is."""

from __future__ import annotations

import math

from ..core.dtypes import as_dtype, int64, is_floating
from ..core.graph import Spec
from ..core.op import Kind, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, floats, indices, shares
from ..core.tensor import Tensor, require_tensor
from ..kernels import cross_entropy as kernels
from .activations import log_probabilities, log_sigmoid, log_softmax, softmax
from .arithmetic import clip
from .casting import astype, named, promote
from .creation import arange
from .elementwise import abs, log, square
from .indexing import take_along_axis
from .logic import equal, not_equal, where
from .reductions import mean, sum
from .shapes import move_axis, squeeze, unsqueeze, with_shape
from .specs import like_input

_LOWEST_LOG = -100


def _check_reduction(reduction: str) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"A loss's reduction is 'mean', 'sum' or 'none', not {reduction!r}.")


def _reduce(losses: Tensor, reduction: str, name: str | None, weights: Tensor | None = None) -> Tensor:
    """With `weights`, which the losses already carry, the mean divides by their sum."""
    _check_reduction(reduction)
    if reduction == "none":
        return named(losses, name)
    if reduction == "sum":
        return sum(losses, name=name)
    if weights is None:
        return mean(losses, name=name)
    total = sum(weights)
    return named(sum(losses) / where(equal(total, 0), 1, total), name)


def _refuse_bad_labels(label: Array, classes: int, ignore_index: int | None) -> None:
    bad = (label < 0) | (label >= classes)
    if ignore_index is not None:
        bad = bad & (label != ignore_index)
    if bad.any():
        raise ValueError(f"the label {label[bad][0]} is not one of the {classes} classes, 0 to {classes - 1}.")


@op(infer=like_input, kind=Kind.OPAQUE, samples=[Sample(indices(4, below=3), classes=3, ignore_index=1)])
def _class_ids(xp: Namespace, label: Array, *, classes: int, ignore_index: int | None) -> Array:
    """The labels, checked, with 0 for those that are ignored."""
    _refuse_bad_labels(label, classes, ignore_index)
    return label.copy() if ignore_index is None else xp.where(label == ignore_index, 0, label)


def _as_labels(label: Tensor, caller: str) -> Tensor:
    if is_floating(require_tensor(label, caller).dtype):
        raise TypeError(
            f"{caller} needs integer labels, not {label._spec()}. Cast them with astype('int64'), "
            "or give cross_entropy soft_label=True if they are probabilities."
        )
    return astype(label, int64)


def one_hot(x: Tensor, num_classes: int = -1, name: str | None = None) -> Tensor:
    """A new last axis with 1 at each label and 0 elsewhere. By default the largest label is the last class."""
    label = _as_labels(x, "one_hot")
    classes = int(label.max()) + 1 if num_classes == -1 else num_classes
    ids = _class_ids(label, classes=classes, ignore_index=None)
    return named(astype(equal(unsqueeze(ids, -1), arange(classes)), as_dtype(None)), name)


def _loss_of_rows(logits: Spec, label: Spec, *, ignore_index: int, reduction: str) -> Spec:
    return Spec(label.shape if reduction == "none" else (), logits.dtype)


@op(
    infer=_loss_of_rows,
    kind=Kind.OPAQUE,
    kernel=kernels.cross_entropy,
    samples=[
        Sample(floats(rows, 3), indices(rows, below=3), ignore_index=ignore_index, reduction=reduction)
        for rows, ignore_index in ((5, 1), (1, -100), (0, -100))
        for reduction in ("mean", "sum", "none")
    ],
)
def _softmax_cross_entropy(xp: Namespace, logits: Array, label: Array, *, ignore_index: int, reduction: str) -> Array:
    _refuse_bad_labels(label, logits.shape[1], ignore_index)
    kept = label != ignore_index
    picked = log_probabilities(xp, logits, 1)[xp.arange(len(label)), xp.where(kept, label, 0)]
    losses = xp.where(kept, -picked, 0)
    if reduction != "none":
        losses = losses.sum() / (xp.maximum(kept.sum(), 1) if reduction == "mean" else 1)
    return losses.astype(logits.dtype)


@_softmax_cross_entropy.gradient("logits", kernel=kernels.cross_entropy_gradient)
def _(dy: Tensor, logits: Tensor, label: Tensor, ignore_index: int, reduction: str) -> Tensor:
    kept = not_equal(label, ignore_index)
    if reduction == "mean":
        dy = dy / clip(sum(kept), min=1)
    target = astype(equal(unsqueeze(label, 1), arange(logits.shape[1])), logits.dtype)
    return where(unsqueeze(kept, 1), (softmax(logits) - target) * unsqueeze(dy, -1), 0)


def _check_class_weight(weight: Tensor | None, classes: int) -> None:
    if weight is not None and require_tensor(weight, "weight").shape != [classes]:
        raise ValueError(f"weight needs one value for each of the {classes} classes, not {weight._spec()}.")


def _picked_losses(
    scores: Tensor, label: Tensor, weight: Tensor | None, ignore_index: int, smoothing: float = 0, are_logs: bool = True
) -> tuple[Tensor, Tensor]:
    """The loss and the weight of each label, for probabilities or their logarithms on the last axis."""
    classes = scores.shape[-1]
    _check_class_weight(weight, classes)
    ids, kept = _class_ids(label, classes=classes, ignore_index=ignore_index), not_equal(label, ignore_index)
    picked = squeeze(take_along_axis(scores, unsqueeze(ids, -1), -1), -1)
    losses = -_logs_where(kept, picked, are_logs)
    weights = astype(kept, scores.dtype) if weight is None else where(kept, weight[ids], 0)
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * mean(_logs_where(unsqueeze(kept, -1), scores, are_logs), -1)
        if weight is not None:
            weights = where(kept, (1 - smoothing) * weights + smoothing * mean(weight), 0)
    return losses * weights, weights


def _logs_where(counts: Tensor, scores: Tensor, are_logs: bool) -> Tensor:
    """0 where a score does not count. A probability of 0 there must not reach `log`, or its gradient is NaN."""
    return where(counts, scores, 0) if are_logs else log(where(counts, scores, 1))


def _labels_for(scores: Tensor, label: Tensor, axis: int, caller: str) -> Tensor:
    """The labels, checked against scores whose classes have moved from `axis` to the end."""
    ids = _as_labels(label, caller)
    if ids.ndim == scores.ndim and ids.shape[axis] == 1:
        ids = squeeze(ids, axis)
    if ids._data.shape != scores._data.shape[:-1]:
        raise ValueError(
            f"{caller} needs labels of shape {scores.shape[:-1]} for these scores, which have "
            f"{scores.shape[-1]} classes on axis {axis}, but got {label.shape}."
        )
    return ids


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
    """
    _check_reduction(reduction)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing is a share from 0 to 1, not {label_smoothing}.")
    if not (require_tensor(input, "cross_entropy").ndim and is_floating(input.dtype)):
        raise TypeError(f"cross_entropy needs float scores with an axis of classes, not {input._spec()}.")
    scores = input if axis == -1 else move_axis(input, axis, -1)
    label_is_soft = soft_label or (label_smoothing and is_floating(require_tensor(label, "label").dtype))
    ids = None if label_is_soft else _labels_for(scores, label, axis, "cross_entropy")

    if ids is not None and use_softmax and weight is None and not label_smoothing:
        if scores.ndim != 2:
            rows = math.prod(ids.shape)
            scores, ids = with_shape(scores, (rows, scores.shape[-1])), with_shape(ids, (rows,))
        loss = _softmax_cross_entropy(scores, ids, ignore_index=int(ignore_index), reduction=reduction)
        return named(with_shape(loss, label.shape) if reduction == "none" else loss, name)

    scores = log_softmax(scores) if use_softmax else scores
    weights: Tensor | None
    if ids is None:
        if ignore_index != -100:
            raise ValueError("ignore_index applies to class numbers. Leave it out with soft labels.")
        losses, weights = _soft_losses(scores, move_axis(label, axis, -1), weight, label_smoothing, use_softmax)
    else:
        losses, weights = _picked_losses(scores, ids, weight, ignore_index, label_smoothing, use_softmax)
    keeps_class_axis = ids is None or label_smoothing or label.ndim == input.ndim
    return _reduce(unsqueeze(losses, axis) if keeps_class_axis else losses, reduction, name, weights)


def _soft_losses(
    scores: Tensor, target: Tensor, weight: Tensor | None, smoothing: float, are_logs: bool
) -> tuple[Tensor, Tensor | None]:
    if target.shape != scores.shape:
        raise ValueError(f"Soft labels need the shape of the scores, {scores.shape}, not {target.shape}.")
    _check_class_weight(weight, target.shape[-1])
    target = astype(target, scores.dtype) * (1 - smoothing) + smoothing / target.shape[-1]
    impossible = equal(target, 0) & equal(scores, -math.inf if are_logs else 0)  # Such a class costs nothing.
    losses = -sum(target * _logs_where(~impossible, scores, are_logs), -1)
    if weight is None:
        return losses, None
    weights = sum(target * weight, -1)
    return losses * weights, weights


def nll_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """The negative log-likelihood, for log-probabilities with the classes on axis 1."""
    scores = move_axis(require_tensor(input, "nll_loss"), 1, -1)
    losses, weights = _picked_losses(scores, _labels_for(scores, label, 1, "nll_loss"), weight, ignore_index)
    return _reduce(losses, reduction, name, weights)


def _error(input: Tensor, label: Tensor, caller: str) -> Tensor:
    return require_tensor(input, caller) - label


def mse_loss(input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None) -> Tensor:
    return _reduce(square(_error(input, label, "mse_loss")), reduction, name)


def l1_loss(input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None) -> Tensor:
    return _reduce(abs(_error(input, label, "l1_loss")), reduction, name)


def smooth_l1_loss(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    is_huber: bool = True,
    name: str | None = None,
) -> Tensor:
    """Huber's loss: quadratic within `delta`, linear beyond. Without `is_huber` it is divided by `delta`."""
    if delta <= 0:
        raise ValueError(f"smooth_l1_loss needs a positive delta, not {delta}.")
    error = abs(_error(input, label, "smooth_l1_loss"))
    losses = where(error <= delta, 0.5 * square(error), delta * (error - 0.5 * delta))
    return _reduce(losses if is_huber else losses / delta, reduction, name)


def _require_same_shape(input: Tensor, label: Tensor, caller: str) -> None:
    if require_tensor(input, caller).shape != require_tensor(label, caller).shape:
        raise ValueError(f"{caller} needs a label for each input, but got {input._spec()} and {label._spec()}.")


@op(infer=like_input, kind=Kind.ELEMENTWISE, samples=[Sample(shares(2, 3), shares(2, 3))])
def _binary_cross_entropy(xp: Namespace, p: Array, label: Array) -> Array:
    if ((p < 0) | (p > 1)).any():
        raise ValueError("the input must hold probabilities. For logits, use binary_cross_entropy_with_logits.")
    # Bounded, here and in the gradient, so that a certain and wrong answer costs a finite amount.
    return -(label * xp.maximum(xp.log(p), _LOWEST_LOG) + (1 - label) * xp.maximum(xp.log1p(-p), _LOWEST_LOG))


@_binary_cross_entropy.gradient("p")
def _(dy: Tensor, p: Tensor, label: Tensor) -> Tensor:
    return dy * (p - label) / clip(p * (1 - p), min=1e-12)


@_binary_cross_entropy.gradient("label")
def _(dy: Tensor, p: Tensor) -> Tensor:
    return dy * (clip(log(1 - p), min=_LOWEST_LOG) - clip(log(p), min=_LOWEST_LOG))


def binary_cross_entropy(
    input: Tensor, label: Tensor, weight: Tensor | None = None, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """The cross-entropy of probabilities against labels from 0 to 1."""
    _require_same_shape(input, label, "binary_cross_entropy")
    losses = _binary_cross_entropy(*promote(input, label, "binary_cross_entropy"))
    return _reduce(losses if weight is None else losses * weight, reduction, name)


def binary_cross_entropy_with_logits(
    logit: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(logit)`, without overflow. `pos_weight` scales the positive term."""
    _require_same_shape(logit, label, "binary_cross_entropy_with_logits")
    positive = label if pos_weight is None else label * pos_weight
    losses = -(positive * log_sigmoid(logit) + (1 - label) * log_sigmoid(-logit))
    return _reduce(losses if weight is None else losses * weight, reduction, name)
