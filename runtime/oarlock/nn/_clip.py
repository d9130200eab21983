"""Gradient clipping, for an optimizer's `grad_clip`. Parameters whose `need_clip` is false are left out."""

from __future__ import annotations

from collections.abc import Sequence

from ..autograd import no_grad
from ..core.dtypes import float32
from ..core.tensor import Tensor
from ..ops.arithmetic import add_n, clip, maximum
from ..ops.casting import astype
from ..ops.elementwise import sqrt, square
from ..ops.reductions import sum

Pairs = Sequence[tuple[Tensor, Tensor]]


class _Clip:
    def __call__(self, params_grads: Pairs) -> Pairs:
        """The (parameter, gradient) pairs, with the gradients clipped."""
        pairs = [pair for pair in params_grads if pair[1] is not None]
        chosen = [index for index, (parameter, _) in enumerate(pairs) if getattr(parameter, "need_clip", True)]
        with no_grad():
            clipped = self._clip([pairs[index][1] for index in chosen]) if chosen else []
        for index, gradient in zip(chosen, clipped, strict=True):
            pairs[index] = pairs[index][0], gradient
        return pairs

    def _clip(self, gradients: list[Tensor]) -> list[Tensor]:
        raise NotImplementedError


class ClipGradByValue(_Clip):
    """Limit each number to the range from `min` to `max`. By default `min` is `-max`."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max, self.min = float(max), float(-max if min is None else min)
        if not self.min <= self.max:
            raise ValueError(f"ClipGradByValue needs min <= max, but got {self.min} and {self.max}.")

    def _clip(self, gradients: list[Tensor]) -> list[Tensor]:
        return [clip(gradient, self.min, self.max) for gradient in gradients]


class _ByNorm(_Clip):
    def __init__(self, clip_norm: float) -> None:
        if not clip_norm > 0:
            raise ValueError(f"{type(self).__name__} needs a positive clip_norm, not {clip_norm}.")
        self.clip_norm = float(clip_norm)

    def _factor(self, gradients: list[Tensor]) -> Tensor:
        wide = (astype(gradient, float32) if gradient.dtype.itemsize < 4 else gradient for gradient in gradients)
        return self.clip_norm / maximum(sqrt(add_n([sum(square(gradient)) for gradient in wide])), self.clip_norm)


class ClipGradByNorm(_ByNorm):
    """Scale each gradient down to a length of at most `clip_norm`."""

    def _clip(self, gradients: list[Tensor]) -> list[Tensor]:
        return [astype(gradient * self._factor([gradient]), gradient.dtype) for gradient in gradients]


class ClipGradByGlobalNorm(_ByNorm):
    """Scale all gradients alike, to a joint length of at most `clip_norm`. As in Paddle, they change in place."""

    def _clip(self, gradients: list[Tensor]) -> list[Tensor]:
        factor = self._factor(gradients)
        for gradient in gradients:
            gradient._data *= factor._data
            gradient._shared_version().bump()
        return gradients
