"""The update rules. Each has an array reference here, and a fused loop in `kernels.updates`."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..core.place import Array, Namespace
from ..core.tensor import Tensor
from ..kernels import updates
from ..regularizer import L1Decay, L2Decay
from ._optimizer import Clip, Decay, Entry, Optimizer, Parameters, Step
from .lr import LRScheduler


def _refuse(**switches: bool) -> None:
    for name, value in switches.items():
        if value:
            raise NotImplementedError(f"{name}=True is not supported. Leave it out.")


class SGD(Optimizer):
    """`w -= rate * g`."""

    _loop = updates.sgd

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        _refuse(multi_precision=multi_precision)
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)

    def _settings(self, step: Step) -> tuple[float, ...]:
        return step.rate, step.l2

    def _reference(self, _xp: Namespace, arrays: Sequence[Array], settings: tuple[float, ...]) -> None:
        (w, g), (rate, l2) = arrays, settings
        w -= rate * (g + l2 * w if l2 else g)


class Momentum(Optimizer):
    """`v = momentum * v + g`, then `w -= rate * v`, or with Nesterov's look-ahead `rate * (g + momentum * v)`."""

    _slots = ("velocity",)
    _loop = updates.momentum

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        momentum: float = 0.9,
        parameters: Parameters = None,
        use_nesterov: bool = False,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        multi_precision: bool = False,
        rescale_grad: float = 1.0,
        use_multi_tensor: bool = False,
        name: str | None = None,
    ) -> None:
        _refuse(multi_precision=multi_precision, use_multi_tensor=use_multi_tensor)
        own = {"momentum": momentum, "use_nesterov": use_nesterov, "rescale_grad": rescale_grad}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, **own)

    def _check(self, options: dict[str, Any]) -> None:
        super()._check(options)
        if not isinstance(options["momentum"], numbers.Real) or not float(options["momentum"]) >= 0:
            raise ValueError("momentum is a number of 0 or more. Pass the parameters by keyword: parameters=...")

    def _settings(self, step: Step) -> tuple[float, ...]:
        options = step.options
        return step.rate, step.l2, options["momentum"], options["use_nesterov"], options["rescale_grad"]

    def _reference(self, _xp: Namespace, arrays: Sequence[Array], settings: tuple[float, ...]) -> None:
        (w, g, v), (rate, l2, momentum, nesterov, rescale) = arrays, settings
        g = rescale * g + l2 * w if l2 else rescale * g
        v[...] = momentum * v + g
        w -= rate * (g + momentum * v if nesterov else v)


class Adam(Optimizer):
    """Steps by the gradient's running mean over the root of its running square. Steps count by parameter."""

    _slots: tuple[str, ...] = ("moment1", "moment2")
    _loop = updates.adam

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        use_multi_tensor: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        _refuse(
            lazy_mode=lazy_mode, multi_precision=multi_precision, use_multi_tensor=use_multi_tensor, amsgrad=amsgrad
        )
        super().__init__(
            learning_rate, parameters, weight_decay, grad_clip, name, beta1=beta1, beta2=beta2, epsilon=epsilon
        )

    def _check(self, options: dict[str, Any]) -> None:
        super()._check(options)
        for key, limit in (("beta1", 1), ("beta2", 1), ("epsilon", math.inf)):
            options[key] = float(options[key])
            if not 0 <= options[key] < limit:
                raise ValueError(f"{key} must be at least 0 and below {limit}, not {options[key]}.")

    def _settings(self, step: Step) -> tuple[float, ...]:
        beta1, beta2, keep = step.options["beta1"], step.options["beta2"], 1 - step.rate * step.shrink
        # Both bias corrections move out of the loop, into the rate and epsilon.
        root = math.sqrt(1 - beta2**step.number)
        rate, epsilon = step.rate * root / (1 - beta1**step.number), step.options["epsilon"] * root
        return rate, step.l2, keep, beta1, 1 - beta1, beta2, 1 - beta2, epsilon

    def _reference(self, xp: Namespace, arrays: Sequence[Array], settings: tuple[float, ...]) -> None:
        (w, g, m, v), (rate, l2, keep, beta1, rest1, beta2, rest2, epsilon) = arrays, settings
        g = (g + l2 * w if l2 else g).astype(m.dtype, copy=False)
        m[...] = beta1 * m + rest1 * g
        v[...] = beta2 * v + rest2 * g * g
        w[...] = keep * w.astype(m.dtype, copy=False) - rate * m / (xp.sqrt(v) + epsilon)

    def _counters(self, entry: Entry) -> dict[str, Array]:
        xp, dtype = (entry.parameter.place._namespace, "float64" if entry.parameter.dtype == "float64" else "float32")
        powers = {f"{beta}_pow_acc": entry.options[beta] ** (entry.steps + 1) for beta in ("beta1", "beta2")}
        return {slot: xp.asarray([power], dtype) for slot, power in powers.items()}

    def _steps_from(self, entry: Entry, counters: Mapping[str, Array]) -> int:
        slower = max(("beta1", "beta2"), key=lambda beta: entry.options[beta])
        beta, power = entry.options[slower], float(counters[f"{slower}_pow_acc"][0])
        # A power too small to store has stopped mattering, and so has the exact count.
        return max(0, round(math.log(max(power, 1e-300)) / math.log(beta)) - 1) if beta else 0


class AdamW(Adam):
    """Adam, after `w *= 1 - rate * weight_decay` where `apply_decay_param_fun(parameter.name)` allows.

    `lr_ratio(parameter)` multiplies each parameter's rate.
    """

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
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
        _refuse(use_lowprecision_moment=use_lowprecision_moment, lazy_mode=lazy_mode)
        _refuse(multi_precision=multi_precision, amsgrad=amsgrad)
        self._lr_ratio, self._is_decayed = lr_ratio, apply_decay_param_fun
        super().__init__(learning_rate, beta1, beta2, epsilon, parameters, weight_decay, grad_clip, name=name)

    def _check(self, options: dict[str, Any]) -> None:
        if isinstance(options["weight_decay"], L1Decay | L2Decay):
            raise TypeError("AdamW's weight_decay is a number. Use Adam for decay that joins the gradient.")
        super()._check(options)

    def _traits(self, entry: Entry) -> tuple[float, Decay, float]:
        parameter, multiplier = entry.parameter, super()._traits(entry)[0]
        if self._lr_ratio is not None:
            multiplier *= self._lr_ratio(parameter)
        shrinks = self._is_decayed is None or self._is_decayed(parameter.name)
        return (multiplier, parameter.__dict__.get("regularizer"), (shrinks and entry.options["weight_decay"]) or 0)
