"""The update rules on two bias-corrected moments. Adam's also has a fused loop in `kernels.updates`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..core.dtypes import DType
from ..core.place import Array, Namespace
from ..core.tensor import Tensor
from ..kernels import updates
from ..regularizer import L1Decay, L2Decay
from ._groups import Clip, Decay, Entry, Option, Options, Parameters, Powers
from ._optimizer import Optimizer, Traits
from ._plan import Rule
from ._rules import with_l2
from ._step import Settings
from .lr import LRScheduler


class _Moments(Optimizer):
    _slots: tuple[str, ...] = ("moment1", "moment2")
    _power_slots = ("beta1_pow_acc", "beta2_pow_acc")
    _beta1, _beta2, _epsilon = Option("beta1"), Option("beta2"), Option("epsilon")


@functools.lru_cache(64)
def _rounded(kind: Any, *betas: float) -> list[float]:
    return [float(kind(beta)) for beta in betas]


def _averaging(options: Options, powers: Powers) -> tuple[float, float, float, float]:
    """The betas, rounded as their powers are, and both bias corrections folded into a factor and an epsilon."""
    first, second = powers
    root = math.sqrt(1 - float(second))
    beta1, beta2 = _rounded(first.__class__, float(options["beta1"]), float(options["beta2"]))
    return beta1, beta2, root / (1 - float(first)), float(options["epsilon"]) * root


def _is_lazy(entry: Entry) -> bool:
    return bool(entry.options["lazy_mode"] and vars(entry.parameter).get("_has_sparse_gradient"))


class Adam(_Moments):
    """Steps by the gradient's running mean over the root of its running square, or with `amsgrad` of its peak.

    The betas and epsilon may be tensors, which are read at each step. `use_multi_tensor` changes nothing, because
    all parameters are always updated in one call. With `lazy_mode`, the table of an embedding that is `sparse`
    keeps the weights and moments of the rows whose gradient is zero.
    """

    _loop = updates.adam
    _lazy_mode = Option("lazy_mode")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-8,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        use_multi_tensor: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        self._beta1, self._beta2, self._epsilon, self._lazy_mode = beta1, beta2, epsilon, lazy_mode
        self._multi_precision, self._use_multi_tensor, self._amsgrad = multi_precision, use_multi_tensor, amsgrad
        if amsgrad:
            self._slots = (*self._slots, "moment2_max")
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)

    def _whole_axes(self, entry: Entry) -> int:
        return 1 if _is_lazy(entry) else 0

    def _rule_for(self, entry: Entry) -> Rule:
        if _is_lazy(entry):
            return Rule(self._lazy_reference)
        return Rule(self._reference, None if self._amsgrad else self._loop)

    def _settings(self, options: Options, rate: float, l2: float, shrink: float, powers: Powers) -> Settings:
        beta1, beta2, correction, epsilon = _averaging(options, powers)
        return rate * correction, l2, 1 - rate * shrink, beta1, 1 - beta1, beta2, 1 - beta2, epsilon

    def _reference(self, xp: Namespace, arrays: Sequence[Array], settings: Settings) -> None:
        (w, g, m, v, *peak), (rate, l2, keep, beta1, rest1, beta2, rest2, epsilon) = arrays, settings
        g = with_l2(g, w, l2)
        m[...] = beta1 * m + rest1 * g
        v[...] = beta2 * v + rest2 * g * g
        if peak:
            v = xp.maximum(peak[0], v, out=peak[0])
        w[...] = keep * w - rate * m / (xp.sqrt(v) + epsilon)

    def _lazy_reference(self, xp: Namespace, arrays: Sequence[Array], settings: Settings) -> None:
        w, g, *state = arrays
        resting, touched = [settings[2] * w, *(array.copy() for array in state)], (g != 0).any(axis=-1, keepdims=True)
        self._reference(xp, arrays, settings)
        for array, old in zip((w, *state), resting, strict=True):
            array[...] = xp.where(touched, array, old)


class AdamW(Adam):
    """Adam, after `w *= 1 - rate * weight_decay` where `apply_decay_param_fun(parameter.name)` allows.

    `lr_ratio(parameter)` multiplies each parameter's rate. With `use_lowprecision_moment`, a 16-bit parameter
    that has no master keeps its moments in 16 bits too.
    """

    _weight_decay = Option("weight_decay")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-8,
        parameters: Parameters = None,
        weight_decay: float = 0.01,
        use_lowprecision_moment: bool = False,
        lr_ratio: Callable[[Tensor], float] | None = None,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: Clip = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        _require_functions(lr_ratio=lr_ratio, apply_decay_param_fun=apply_decay_param_fun)
        self._lr_ratio, self._apply_decay_param_fun = lr_ratio, apply_decay_param_fun
        self._use_lowprecision_moment = use_lowprecision_moment
        super().__init__(
            learning_rate,
            beta1,
            beta2,
            epsilon,
            parameters,
            weight_decay,
            grad_clip,
            lazy_mode,
            multi_precision,
            amsgrad=amsgrad,
            name=name,
        )

    def _check(self, options: Options) -> None:
        if isinstance(options["weight_decay"], L1Decay | L2Decay):
            raise TypeError("AdamW's weight_decay is a number. Use Adam for decay that joins the gradient.")
        super()._check(options)

    def _state_dtype(self, parameter: Tensor) -> DType:
        is_narrow = self._use_lowprecision_moment and not self._multi_precision
        return parameter.dtype if is_narrow else super()._state_dtype(parameter)

    def _asks_about_each(self, _options: Options) -> bool:
        return self._lr_ratio is not None or self._apply_decay_param_fun is not None

    def _traits(self, entry: Entry) -> Traits:
        parameter, multiplier = entry.parameter, Optimizer._traits(self, entry)[0]
        if self._lr_ratio is not None:
            multiplier *= self._lr_ratio(parameter)
        shrinks = self._apply_decay_param_fun is None or self._apply_decay_param_fun(parameter.name)
        shrink = entry.options["weight_decay"] if shrinks else 0
        return multiplier, parameter.__dict__.get("regularizer"), float(shrink or 0)


class Lamb(_Moments):
    """Adam's step plus `lamb_weight_decay * w`, scaled for each parameter to `rate` times the length of `w`.

    A parameter without decay, as when `exclude_from_weight_decay_fn(parameter)` holds, has its step scaled only
    with `always_adapt`.
    """

    _lamb_weight_decay = Option("lamb_weight_decay")
    _exclude_from_weight_decay_fn = Option("exclude_from_weight_decay_fn")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-6,
        parameters: Parameters = None,
        grad_clip: Clip = None,
        exclude_from_weight_decay_fn: Callable[[Tensor], bool] | None = None,
        multi_precision: bool = False,
        always_adapt: bool = False,
        name: str | None = None,
    ) -> None:
        _require_functions(exclude_from_weight_decay_fn=exclude_from_weight_decay_fn)
        self._beta1, self._beta2, self._epsilon = beta1, beta2, epsilon
        self._lamb_weight_decay, self._exclude_from_weight_decay_fn = lamb_weight_decay, exclude_from_weight_decay_fn
        self._multi_precision, self.always_adapt = multi_precision, always_adapt
        super().__init__(learning_rate, parameters, None, grad_clip, name)

    def _whole_axes(self, entry: Entry) -> int:
        return entry.parameter.ndim

    def _asks_about_each(self, options: Options) -> bool:
        return options["exclude_from_weight_decay_fn"] is not None

    def _traits(self, entry: Entry) -> Traits:
        options, (multiplier, decay, _) = entry.options, super()._traits(entry)
        excludes = options["exclude_from_weight_decay_fn"]
        return multiplier, decay, 0 if excludes and excludes(entry.parameter) else float(options["lamb_weight_decay"])

    def _settings(self, options: Options, rate: float, l2: float, shrink: float, powers: Powers) -> Settings:
        return rate, l2, shrink, *_averaging(options, powers)

    def _reference(self, xp: Namespace, arrays: Sequence[Array], settings: Settings) -> None:
        (w, g, m, v), (rate, l2, shrink, beta1, beta2, correction, epsilon) = arrays, settings
        g = with_l2(g, w, l2)
        m[...] = beta1 * m + (1 - beta1) * g
        v[...] = beta2 * v + (1 - beta2) * g * g
        step = correction * m / (xp.sqrt(v) + epsilon) + shrink * w
        if shrink or self.always_adapt:
            length, step_length = xp.sqrt(xp.sum(w * w)), xp.sqrt(xp.sum(step * step))
            step = step * xp.where((length > 0) & (step_length > 0), length / step_length, 1)
        w -= rate * step


def _require_functions(**arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None and not callable(value):
            raise TypeError(f"{name} is a function or None, not {type(value).__name__}.")
