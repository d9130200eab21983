"""The update rules without bias correction. SGD and Momentum also have a fused loop in `kernels.updates`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..core.place import Array, Namespace
from ..kernels import updates
from ._groups import Clip, Decay, Entry, Option, Options, Parameters, Powers
from ._optimizer import Optimizer
from ._step import Settings
from .lr import LRScheduler


def with_l2(gradient: Array, weight: Array, l2: float) -> Array:
    return gradient + l2 * weight if l2 else gradient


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
        self._multi_precision = multi_precision
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)

    def _settings(self, _options: Options, rate: float, l2: float, _shrink: float, _powers: Powers) -> Settings:
        return rate, l2

    def _reference(self, _xp: Namespace, arrays: Sequence[Array], settings: Settings) -> None:
        (w, g), (rate, l2) = arrays, settings
        w -= rate * with_l2(g, w, l2)


class Momentum(Optimizer):
    """`v = momentum * v + g`, then `w -= rate * v`, or with Nesterov's look-ahead `rate * (g + momentum * v)`.

    `use_multi_tensor` changes nothing, because all parameters are always updated in one call.
    """

    _slots = ("velocity",)
    _loop = updates.momentum
    _momentum, _use_nesterov, _rescale_grad = Option("momentum"), Option("use_nesterov"), Option("rescale_grad")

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
        self._momentum, self._use_nesterov, self._rescale_grad = momentum, bool(use_nesterov), rescale_grad
        self._multi_precision, self._use_multi_tensor = multi_precision, use_multi_tensor
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)

    def _add_param_group(self, param_group: Mapping[str, Any]) -> None:
        # As in Paddle, a group's None means no decay here, and the optimizer's decay for the other rules.
        if isinstance(param_group, Mapping) and param_group.get("weight_decay", 0) is None:
            param_group = {**param_group, "weight_decay": 0.0}
        super()._add_param_group(param_group)

    def _settings(self, options: Options, rate: float, l2: float, _shrink: float, _powers: Powers) -> Settings:
        return rate, l2, float(options["momentum"]), options["use_nesterov"], options["rescale_grad"]

    def _reference(self, _xp: Namespace, arrays: Sequence[Array], settings: Settings) -> None:
        (w, g, v), (rate, l2, momentum, nesterov, rescale) = arrays, settings
        g = with_l2(rescale * g, w, l2)
        v[...] = momentum * v + g
        w -= rate * (g + momentum * v if nesterov else v)


class Adagrad(Optimizer):
    """Steps by the gradient over the root of the sum of its squares so far."""

    _slots = ("moment",)
    _epsilon, initial_accumulator_value = Option("epsilon"), Option("initial_accumulator_value")

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        epsilon: float = 1e-6,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        self._epsilon, self.initial_accumulator_value = epsilon, initial_accumulator_value
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)

    def _start(self, entry: Entry) -> None:
        for total in entry.state or ():
            total.fill(float(entry.options["initial_accumulator_value"]))

    def _settings(self, options: Options, rate: float, l2: float, _shrink: float, _powers: Powers) -> Settings:
        return rate, l2, float(options["epsilon"])

    def _reference(self, xp: Namespace, arrays: Sequence[Array], settings: Settings) -> None:
        (w, g, total), (rate, l2, epsilon) = arrays, settings
        g = with_l2(g, w, l2)
        total += g * g
        w -= rate * g / (xp.sqrt(total) + epsilon)


class Adadelta(Optimizer):
    """Steps by the gradient, times the running size of earlier steps over the running size of the gradient."""

    _slots = ("_avg_squared_grad", "_avg_squared_update")
    _epsilon, _rho = Option("epsilon"), Option("rho")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        epsilon: float = 1e-6,
        rho: float = 0.95,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        self._epsilon, self._rho = epsilon, rho
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)

    def _settings(self, options: Options, rate: float, l2: float, _shrink: float, _powers: Powers) -> Settings:
        return rate, l2, float(options["rho"]), float(options["epsilon"])

    def _reference(self, xp: Namespace, arrays: Sequence[Array], settings: Settings) -> None:
        (w, g, gradients, steps), (rate, l2, rho, epsilon) = arrays, settings
        g = with_l2(g, w, l2)
        gradients[...] = rho * gradients + (1 - rho) * g * g
        step = xp.sqrt((steps + epsilon) / (gradients + epsilon)) * g
        steps[...] = rho * steps + (1 - rho) * step * step
        w -= rate * step


class RMSProp(Optimizer):
    """Momentum on the gradient over the root of its running square, or if `centered` of its running variance."""

    _slots = ("momentum", "mean_square", "mean_grad")
    _rho, _epsilon, _momentum, _centered = Option("rho"), Option("epsilon"), Option("momentum"), Option("centered")

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        self._rho, self._epsilon, self._momentum, self._centered = rho, epsilon, momentum, centered
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)

    def _settings(self, options: Options, rate: float, l2: float, _shrink: float, _powers: Powers) -> Settings:
        return rate, l2, *(float(options[key]) for key in ("rho", "epsilon", "momentum", "centered"))

    def _reference(self, xp: Namespace, arrays: Sequence[Array], settings: Settings) -> None:
        (w, g, v, square, mean), (rate, l2, rho, epsilon, momentum, centered) = arrays, settings
        g = with_l2(g, w, l2)
        square[...] = spread = rho * square + (1 - rho) * g * g
        if centered:
            mean[...] = rho * mean + (1 - rho) * g
            spread = xp.maximum(square - mean * mean, 0)  # Rounding can take a steady gradient's below zero.
        v[...] = momentum * v + rate * g / xp.sqrt(spread + epsilon)
        w -= v
