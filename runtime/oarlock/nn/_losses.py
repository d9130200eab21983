"""Losses as layers. `functional` describes each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..core.tensor import Tensor
from ..ops import class_losses, losses
from ..ops.keywords import keywords
from ._layer import Layer
from ._stateless import Stateless


class _Loss(Stateless):
    _reductions: tuple[str, ...] = losses.REDUCTIONS

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        losses.check_reduction(options.get("reduction", options.get("_reduction", "")), self._reductions)
        super().__init__(function, **options)

    extra_repr = Layer.extra_repr


class _OfLabels(_Loss):
    @keywords(target="label")
    def forward(self, input: Tensor, label: Tensor) -> Any:
        return self._function(input, label, *self._options())


class CrossEntropyLoss(_OfLabels):
    """The loss of logits against class numbers or soft labels. The classes lie along `axis`, by default the last."""

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        soft_label: bool = False,
        axis: int = -1,
        use_softmax: bool = True,
        label_smoothing: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(
            class_losses.cross_entropy,
            weight=weight,
            ignore_index=ignore_index,
            reduction=reduction,
            soft_label=soft_label,
            axis=axis,
            use_softmax=use_softmax,
            label_smoothing=label_smoothing,
            name=name,
        )


class NLLLoss(_OfLabels):
    """Minus the log-probability that the input gives to each label. The classes lie along axis 1."""

    def __init__(
        self, weight: Tensor | None = None, ignore_index: int = -100, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(
            class_losses.nll_loss, _weight=weight, _ignore_index=ignore_index, _reduction=reduction, _name=name
        )


class MSELoss(_OfLabels):
    """The squared error."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__(losses.mse_loss, reduction=reduction)


class L1Loss(_OfLabels):
    """The absolute error."""

    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(losses.l1_loss, reduction=reduction, name=name)


class SmoothL1Loss(_OfLabels):
    """Huber's loss: quadratic for errors below `delta`, and linear beyond."""

    def __init__(
        self, reduction: str = "mean", delta: float = 1.0, is_huber: bool = True, name: str | None = None
    ) -> None:
        super().__init__(losses.smooth_l1_loss, reduction=reduction, delta=delta, is_huber=is_huber, name=name)


class BCELoss(_OfLabels):
    """The cross-entropy of probabilities against labels from 0 to 1."""

    def __init__(self, weight: Tensor | None = None, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(losses.binary_cross_entropy, weight=weight, reduction=reduction, name=name)


class BCEWithLogitsLoss(_Loss):
    """`BCELoss` of the sigmoid of logits, without overflow. `pos_weight` multiplies the positive labels' part."""

    def __init__(
        self,
        weight: Tensor | None = None,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            losses.binary_cross_entropy_with_logits,
            weight=weight,
            reduction=reduction,
            pos_weight=pos_weight,
            name=name,
        )

    def forward(self, logit: Tensor, label: Tensor) -> Any:
        return self._function(logit, label, *self._options())


class KLDivLoss(_OfLabels):
    """label * (log(label) - input), where the input holds log-probabilities."""

    _reductions = (*losses.REDUCTIONS, "batchmean")

    def __init__(self, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(losses.kl_div, reduction=reduction, log_target=log_target)


class MarginRankingLoss(_Loss):
    """max(0, margin - label * (input - other)), for labels of 1 and -1."""

    def __init__(self, margin: float = 0.0, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(losses.margin_ranking_loss, margin=margin, reduction=reduction, name=name)

    def forward(self, input: Tensor, other: Tensor, label: Tensor) -> Any:
        return self._function(input, other, label, *self._options())


class CosineEmbeddingLoss(_Loss):
    """1 - cosine for pairs labelled 1, and max(0, cosine - margin) for those labelled -1."""

    def __init__(self, margin: float = 0, reduction: str = "mean", name: str | None = None) -> None:
        if not -1 <= margin <= 1:
            raise ValueError(f"CosineEmbeddingLoss's margin is a cosine from -1 to 1, not {margin}.")
        super().__init__(losses.cosine_embedding_loss, margin=margin, reduction=reduction, name=name)

    def forward(self, input1: Tensor, input2: Tensor, label: Tensor) -> Any:
        return self._function(input1, input2, label, *self._options())


class TripletMarginLoss(_Loss):
    """How far the input is from being nearer to `positive` than to `negative` by `margin`."""

    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        epsilon: float = 1e-6,
        swap: bool = False,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(
            losses.triplet_margin_loss, margin=margin, p=p, epsilon=epsilon, swap=swap, reduction=reduction, name=name
        )

    def forward(self, input: Tensor, positive: Tensor, negative: Tensor) -> Any:
        return self._function(input, positive, negative, *self._options())
