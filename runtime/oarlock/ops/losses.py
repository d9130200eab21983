"""Losses on values, on single probabilities and on pairs. Those on classes are in `class_losses`.

As in Paddle, labels that are probabilities are constants: no gradient flows to them.
"""

from __future__ import annotations

from ..core.dtypes import is_half
from ..core.mode import mode
from ..core.op import Kind, Precision, op
from ..core.place import Array, Namespace, refuse
from ..core.samples import Sample, shares
from ..core.tensor import Tensor, require_tensor
from .activations import log_sigmoid, relu, sigmoid
from .arithmetic import clip, minimum
from .casting import astype, named, widened
from .distances import pairwise_distance
from .elementwise import abs, exp, log, sqrt, square
from .logic import equal, where
from .rectifiers import as_floats, hardtanh
from .reductions import mean, sum
from .specs import like_input

REDUCTIONS = ("mean", "sum", "none")
_LOWEST_LOG = -100
_IGNORED_LABEL = -100


def check_reduction(reduction: str, choices: tuple[str, ...] = REDUCTIONS) -> None:
    if reduction not in choices:
        raise ValueError(f"This loss's reduction is one of {', '.join(map(repr, choices))}, not {reduction!r}.")


def reduced(losses: Tensor, reduction: str, like: Tensor, name: str | None, weights: Tensor | None = None) -> Tensor:
    """The result of a loss whose input is `like`. With `weights`, which the losses carry, a mean divides by their sum.

    Losses are worked out in at least float32, and stay so under `amp.auto_cast`.
    """
    check_reduction(reduction)
    if reduction == "sum":
        losses = sum(losses)
    elif reduction == "mean" and weights is None:
        losses = mean(losses)
    elif reduction == "mean" and weights is not None:
        total = sum(weights)
        losses = sum(losses) / where(equal(total, 0), 1, total)
    return named(astype(losses, like.dtype) if is_half(like.dtype) and mode.autocast is None else losses, name)


def _wide(x: Tensor, caller: str) -> Tensor:
    return widened(as_floats(x, caller))


def _require_same_shape(input: Tensor, label: Tensor, caller: str) -> None:
    if require_tensor(input, caller).shape != require_tensor(label, caller).shape:
        raise ValueError(f"{caller} needs tensors of one shape, but got {input._spec()} and {label._spec()}.")


def _with_label(input: Tensor, label: Tensor, caller: str) -> tuple[Tensor, Tensor]:
    _require_same_shape(input, label, caller)
    wide = _wide(input, caller)
    return wide, astype(label.detach(), wide.dtype)


def _error(input: Tensor, label: Tensor, caller: str) -> Tensor:
    return widened(require_tensor(input, caller)) - (widened(label) if isinstance(label, Tensor) else label)


def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    """(input - label) ** 2."""
    return reduced(square(_error(input, label, "square_error_cost")), "none", input, None)


def mse_loss(input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None) -> Tensor:
    """The squared error."""
    return reduced(square(_error(input, label, "mse_loss")), reduction, input, name)


def l1_loss(input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None) -> Tensor:
    """The absolute error."""
    return reduced(abs(_error(input, label, "l1_loss")), reduction, input, name)


def smooth_l1_loss(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    is_huber: bool = True,
    name: str | None = None,
) -> Tensor:
    """Huber's loss: quadratic within `delta`, linear beyond. Without `is_huber` it is divided by `delta`."""
    if delta < 0 or (delta == 0 and not is_huber):
        raise ValueError(f"smooth_l1_loss needs a positive delta, not {delta}.")
    _require_same_shape(input, label, "smooth_l1_loss")
    error = _error(input, label, "smooth_l1_loss")
    slope = hardtanh(error, -delta, delta)
    losses = slope * (error - 0.5 * slope)
    return reduced(losses if is_huber else losses / delta, reduction, input, name)


@op(
    infer=like_input,
    kind=Kind.ELEMENTWISE,
    precision=Precision.FULL,
    samples=[Sample(shares(2, 3), shares(2, 3))],
)
def _binary_cross_entropy(xp: Namespace, p: Array, label: Array) -> Array:
    refuse((p < 0) | (p > 1), "{} is not a probability. For logits, use binary_cross_entropy_with_logits.", p)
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
    losses = _binary_cross_entropy(*_with_label(input, label, "binary_cross_entropy"))
    return reduced(losses if weight is None else losses * weight, reduction, input, name)


def log_loss(input: Tensor, label: Tensor, epsilon: float = 1e-4, name: str | None = None) -> Tensor:
    """The unreduced `binary_cross_entropy`, with `epsilon` added inside both logarithms."""
    p, target = _with_label(input, label, "log_loss")
    return reduced(-(target * log(p + epsilon) + (1 - target) * log(1 - p + epsilon)), "none", input, name)


def _logit_losses(logit: Tensor, label: Tensor, pos_weight: Tensor | None) -> Tensor:
    positive = label if pos_weight is None else label * require_tensor(pos_weight, "pos_weight").detach()
    losses = -(positive * log_sigmoid(logit) + (1 - label) * log_sigmoid(-logit))
    return where(equal(label, _IGNORED_LABEL), 0, losses)


def binary_cross_entropy_with_logits(
    logit: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(logit)`, without overflow.

    `pos_weight` scales the positive term. A label of -100 costs nothing, but counts in the mean.
    """
    losses = _logit_losses(*_with_label(logit, label, "binary_cross_entropy_with_logits"), pos_weight)
    return reduced(losses if weight is None else losses * weight, reduction, logit, name)


def sigmoid_focal_loss(
    logit: Tensor,
    label: Tensor,
    normalizer: Tensor | None = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
    name: str | None = None,
) -> Tensor:
    """Binary cross-entropy, times the probability of the wrong answer to the power `gamma`, over `normalizer`.

    Positive labels weigh `alpha`, and negative ones 1 - alpha.
    """
    if normalizer is not None and require_tensor(normalizer, "sigmoid_focal_loss").ndim > 1:
        raise ValueError(f"sigmoid_focal_loss needs a normalizer of shape [] or [1], not {normalizer._spec()}.")
    score, target = _with_label(logit, label, "sigmoid_focal_loss")
    losses = _logit_losses(score, target, None) * (target * (2 * alpha - 1) + (1 - alpha))
    if gamma:
        wrong = sigmoid(-score) * target + sigmoid(score) * (1 - target)
        certain = wrong < 1e-30  # There a power below 1 has an infinite slope.
        losses = losses * where(certain, 0, where(certain, 1, wrong) ** gamma)
    return reduced(losses if normalizer is None else losses / normalizer, reduction, logit, name)


def kl_div(
    input: Tensor, label: Tensor, reduction: str = "mean", log_target: bool = False, name: str | None = None
) -> Tensor:
    """label * (log(label) - input), for an input of log-probabilities. With `log_target`, `label` holds logs too.

    The reduction 'batchmean' divides the sum by the length of the first axis.
    """
    check_reduction(reduction, (*REDUCTIONS, "batchmean"))
    _require_same_shape(input, label, "kl_div")
    logs, target = _wide(input, "kl_div"), _wide(label, "kl_div").detach()
    chances, target_logs = (exp(target), target) if log_target else (target, log(target))
    impossible = chances <= 0  # Such an outcome costs nothing, whatever the input says.
    losses = where(impossible, 0, chances) * where(impossible, 0, target_logs - logs)
    if reduction == "batchmean":
        losses, reduction = sum(losses) / (input.shape[0] if input.ndim else 1), "none"
    return reduced(losses, reduction, input, name)


def margin_ranking_loss(
    input: Tensor, other: Tensor, label: Tensor, margin: float = 0.0, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """By how much `input` fails to lead `other` by the margin, where the label is 1, or to trail it, where -1."""
    lead = _wide(input, "margin_ranking_loss") - _wide(other, "margin_ranking_loss")
    sign = astype(require_tensor(label, "margin_ranking_loss"), lead.dtype)
    return reduced(relu(margin - lead * sign), reduction, input, name)


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, label: Tensor, margin: float = 0, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """1 minus the rows' cosine where the label is 1, and how far the cosine passes the margin where it is -1."""
    caller = "cosine_embedding_loss"
    _require_same_shape(input1, input2, caller)
    rows = len(input1) if input1.ndim == 2 else 1
    if input1.ndim not in (1, 2) or require_tensor(label, caller).shape not in ([rows], [1]):
        raise ValueError(
            f"{caller} needs two vectors or matrices and a label for each row, "
            f"but got inputs of shape {input1.shape} and labels of shape {label.shape}."
        )
    first, second = _wide(input1, caller), _wide(input2, caller)
    cosine = sum(first * second, -1) / (sqrt(sum(square(first), -1) + 1e-11) * sqrt(sum(square(second), -1) + 1e-11))
    losses = where(equal(label, 1), 1 - cosine, where(equal(label, -1), clip(cosine - margin, min=0), 0))
    return reduced(losses, reduction, input1, name)


def triplet_margin_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    epsilon: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """By how much `positive` fails to be nearer to the input than `negative` is, by the margin.

    With `swap`, the distance of `negative` is to the nearer of the other two.
    """
    caller = "triplet_margin_loss"
    if margin < 0:
        raise ValueError(f"{caller} needs a margin of 0 or more, not {margin}.")
    _require_same_shape(input, positive, caller)
    _require_same_shape(input, negative, caller)
    anchor, near, far = (_wide(each, caller) for each in (input, positive, negative))
    gap = pairwise_distance(anchor, far, p, epsilon)
    if swap:
        gap = minimum(gap, pairwise_distance(near, far, p, epsilon))
    return reduced(clip(pairwise_distance(anchor, near, p, epsilon) - gap + margin, min=0), reduction, input, name)
