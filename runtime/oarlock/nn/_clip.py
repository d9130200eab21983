"""Gradient clipping, for an optimizer's `grad_clip`. Parameters whose `need_clip` is false are left out."""

from __future__ import annotations

import builtins
import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import cast

import numpy as np

from ..autograd import no_grad
from ..core.dtypes import is_half, wider
from ..core.mode import without_autocast
from ..core.op import quiet_context
from ..core.place import Array
from ..core.tensor import Tensor
from ..kernels import clipping
from ..kernels.clipping import Limit
from ..ops.arithmetic import add_n, clip
from ..ops.casting import astype, widened
from ..ops.elementwise import sqrt, square
from ..ops.logic import where
from ..ops.reductions import sum

Pairs = Sequence[tuple[Tensor, Tensor]]


class _Clip:
    @without_autocast
    def __call__(self, params_grads: Pairs) -> Pairs:
        """The (parameter, gradient) pairs, with the gradients clipped."""
        with no_grad():
            return self._dygraph_clip(params_grads)

    def _dygraph_clip(self, params_grads: Pairs) -> Pairs:
        """Paddle's name for the method that subclasses override."""
        pairs = [pair for pair in params_grads if pair[1] is not None]
        chosen = [index for index, (parameter, _) in enumerate(pairs) if getattr(parameter, "need_clip", True)]
        clipped = self._clip([pairs[index][1] for index in chosen]) if chosen else []
        for index, gradient in zip(chosen, clipped, strict=True):
            pairs[index] = pairs[index][0], gradient
        return pairs

    def _clip(self, gradients: list[Tensor]) -> list[Tensor]:
        raise NotImplementedError

    def _limits(self, gradients: list[np.ndarray]) -> list[Limit | None]:
        """What `_clip` would do to each, or None for nothing."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in vars(self).items())})"


class ClipGradByValue(_Clip):
    """Limit each number to the range from `min` to `max`. By default `min` is `-max`."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max, self.min = float(max), float(-max if min is None else min)
        if not self.min <= self.max:
            raise ValueError(f"ClipGradByValue needs min <= max, but got {self.min} and {self.max}.")

    def _clip(self, gradients: list[Tensor]) -> list[Tensor]:
        return [clip(gradient, self.min, self.max) for gradient in gradients]

    def _limits(self, gradients: list[np.ndarray]) -> list[Limit | None]:
        return [Limit(low=self.min, high=self.max)] * len(gradients)


class _ByNorm(_Clip):
    auto_skip_clip = False

    def __init__(self, clip_norm: float) -> None:
        if not clip_norm > 0:
            raise ValueError(f"{type(self).__name__} needs a positive clip_norm, not {clip_norm}.")
        self.clip_norm = float(clip_norm)

    def _factor(self, gradients: list[Tensor]) -> Tensor:
        squares = [sum(square(widened(gradient))) for gradient in gradients]
        dtype = functools.reduce(wider, {part.dtype for part in squares})
        norm = sqrt(add_n([astype(part, dtype) for part in squares]))
        is_short = ~(norm > self.clip_norm) if self.auto_skip_clip else norm <= self.clip_norm
        return where(is_short, 1.0, self.clip_norm / norm)

    def _limit(self, squares: float, in_place: bool) -> Limit | None:
        norm = math.sqrt(squares)
        is_short = not norm > self.clip_norm if self.auto_skip_clip else norm <= self.clip_norm
        return None if is_short else Limit(self.clip_norm / norm, in_place=in_place)


class ClipGradByNorm(_ByNorm):
    """Scale each gradient down to a length of at most `clip_norm`."""

    def _clip(self, gradients: list[Tensor]) -> list[Tensor]:
        return [astype(widened(gradient) * self._factor([gradient]), gradient.dtype) for gradient in gradients]

    def _limits(self, gradients: list[np.ndarray]) -> list[Limit | None]:
        return [self._limit(clipping.sum_of_squares(gradient), in_place=False) for gradient in gradients]


class ClipGradByGlobalNorm(_ByNorm):
    """Scale all gradients alike, to a joint length of at most `clip_norm`. As in Paddle, they change in place.

    A length of NaN makes them all NaN, except with `auto_skip_clip`. `group_name` is only a label.
    """

    def __init__(self, clip_norm: float, group_name: str = "default_group", auto_skip_clip: bool = False) -> None:
        super().__init__(clip_norm)
        self.group_name, self.auto_skip_clip = group_name, auto_skip_clip

    def _clip(self, gradients: list[Tensor]) -> list[Tensor]:
        factor = self._factor(gradients)
        for gradient in gradients:
            if is_half(gradient.dtype):
                gradient.set_value(astype(widened(gradient) * factor, gradient.dtype))
            else:
                quiet_context().run(operator.imul, gradient._data, factor._data)
                gradient._note_write()
        return gradients

    def _limits(self, gradients: list[np.ndarray]) -> list[Limit | None]:
        return [self._limit(builtins.sum(map(clipping.sum_of_squares, gradients)), in_place=True)] * len(gradients)


def limits_for(clip: object, parameters: Sequence[Tensor], gradients: Sequence[Array]) -> list[Limit | None] | None:
    """What `clip` would do to each gradient, for the update to do as it reads them. None if `clip` must be called."""
    if type(clip) not in (ClipGradByValue, ClipGradByNorm, ClipGradByGlobalNorm) or "_dygraph_clip" in vars(clip):
        return None
    if not clipping.serves(gradients):
        return None
    is_clipped = [getattr(parameter, "need_clip", True) for parameter in parameters]
    limits = iter(cast(_Clip, clip)._limits(list(itertools.compress(gradients, is_clipped))))
    return [next(limits) if chosen else None for chosen in is_clipped]
