"""Learning-rate schedules. An optimizer reads its schedule, and the script advances it with `step()`."""

from __future__ import annotations

import bisect
import itertools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock_comm.callers import warn

from ..core.tensor import Tensor

__all__ = [
    "CosineAnnealingDecay",
    "ExponentialDecay",
    "LRScheduler",
    "LambdaDecay",
    "LinearWarmup",
    "MultiStepDecay",
    "NoamDecay",
    "OneCycleLR",
    "PiecewiseDecay",
    "PolynomialDecay",
    "ReduceOnPlateau",
    "StepDecay",
]

_AFTER_WARMUP_KEY = "LinearWarmup_LR"


def _bounded(value: Any, name: str, *, zero: bool = False, most: float = math.inf) -> Any:
    """`value`, which must be above 0, or with `zero` may also be 0."""
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} is a number, not {type(value).__name__}.")
    if not 0 <= float(value) <= most or (value == 0 and not zero):
        wanted = ("0 or more" if zero else "positive") + (f" and at most {most}" if most < math.inf else "")
        raise ValueError(f"{name} must be {wanted}, not {value}.")
    return value


def _one_of(value: str, name: str, *choices: str) -> str:
    if value not in choices:
        raise ValueError(f"{name} is {' or '.join(map(repr, choices))}, not {value!r}.")
    return value


class LRScheduler:
    """Subclass it and define `get_lr` from `base_lr` and `last_epoch`. To save more, override `state_keys`."""

    def __init__(self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False) -> None:
        self.base_lr = self.last_lr = float(_bounded(learning_rate, "learning_rate", zero=True))
        self.last_epoch, self.verbose = last_epoch, verbose
        self.step()

    def __call__(self) -> float:
        return self.last_lr

    def get_lr(self) -> float:
        """Compute the rate for `last_epoch`. To read the present one, call the schedule."""
        raise NotImplementedError(f"{type(self).__name__} has no get_lr method. Define one.")

    def _get_closed_form_lr(self) -> float:
        """The rate after a jump. A schedule whose `get_lr` builds on `last_lr` overrides this."""
        return self.get_lr()

    def step(self, epoch: int | None = None) -> None:
        """Go to the next epoch, or to the one given."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.last_lr = self.get_lr() if epoch is None else self._get_closed_form_lr()
        self._announce()

    def _announce(self) -> None:
        if self.verbose:
            print(f"{type(self).__name__}: the learning rate is {self.last_lr} in epoch {self.last_epoch}.")

    def state_keys(self) -> None:
        """Set `self.keys` to the names of the attributes that make up the state."""
        self.keys = ["last_epoch", "last_lr"]

    def state_dict(self) -> dict[str, Any]:
        """The attributes that `state_keys` names."""
        self.state_keys()
        state = {key: vars(self)[key] for key in self.keys if key in vars(self)}
        return {key: float(value) if isinstance(value, Tensor) else value for key, value in state.items()}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Load what `state_dict` gave. Nothing changes if a part is missing."""
        self._require(state_dict)
        if unused := [key for key in state_dict if key not in self._needed_keys()]:
            warn(f"{type(self).__name__} has no use for the state's {unused}.")
        vars(self).update({key: state_dict[key] for key in self.keys})

    def set_dict(self, state_dict: Mapping[str, Any]) -> None:
        """An older name of `set_state_dict`."""
        self.set_state_dict(state_dict)

    def _needed_keys(self) -> list[str]:
        self.state_keys()
        return self.keys

    def _require(self, state_dict: Mapping[str, Any]) -> None:
        if missing := [key for key in self._needed_keys() if key not in state_dict]:
            raise RuntimeError(f"{type(self).__name__} needs {missing} in its state. Is this another schedule's?")


class StepDecay(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(
        self, learning_rate: float, step_size: int, gamma: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.step_size, self.gamma = _bounded(step_size, "step_size"), _bounded(gamma, "gamma", zero=True, most=1)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


class ExponentialDecay(LRScheduler):
    """Multiplies the rate by `gamma` every epoch."""

    def __init__(self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False) -> None:
        self.gamma = _bounded(gamma, "gamma", most=1)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma**self.last_epoch


class MultiStepDecay(LRScheduler):
    """Multiplies the rate by `gamma` at each of the epochs in `milestones`."""

    def __init__(
        self,
        learning_rate: float,
        milestones: Sequence[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if any(earlier >= later for earlier, later in itertools.pairwise(milestones)):
            raise ValueError(f"milestones must rise, but they are {milestones}.")
        self.milestones, self.gamma = milestones, _bounded(gamma, "gamma", zero=True, most=1)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** bisect.bisect_right(self.milestones, self.last_epoch)


class PiecewiseDecay(LRScheduler):
    """`values[k]` before the epoch `boundaries[k]`, and the last value after all of them."""

    def __init__(
        self, boundaries: Sequence[int], values: Sequence[float], last_epoch: int = -1, verbose: bool = False
    ) -> None:
        if not 0 < len(boundaries) < len(values):
            raise ValueError(
                f"PiecewiseDecay needs some boundaries and one more value, not {len(boundaries)} and {len(values)}."
            )
        self.boundaries, self.values = boundaries, values
        super().__init__(last_epoch=last_epoch, verbose=verbose)

    def get_lr(self) -> float:
        ahead = (value for end, value in zip(self.boundaries, self.values, strict=False) if self.last_epoch < end)
        return next(ahead, self.values[-1])


class PolynomialDecay(LRScheduler):
    """Falls to `end_lr` in `decay_steps`. With `cycle`, it then aims at the next multiple of them, and so on."""

    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        end_lr: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.decay_steps, self.power = _bounded(decay_steps, "decay_steps"), _bounded(power, "power")
        self.end_lr, self.cycle = end_lr, cycle
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        rounds = max(1, math.ceil(self.last_epoch / self.decay_steps)) if self.cycle else 1
        left = max(0.0, 1 - self.last_epoch / (rounds * self.decay_steps))
        return self.end_lr + (self.base_lr - self.end_lr) * left**self.power


class NoamDecay(LRScheduler):
    """Rises in a line for `warmup_steps`, and then is `learning_rate / sqrt(d_model * epoch)`."""

    def __init__(
        self, d_model: int, warmup_steps: int, learning_rate: float = 1.0, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.d_model, self.warmup_steps = _bounded(d_model, "d_model"), _bounded(warmup_steps, "warmup_steps")
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        warmth = min(1, self.last_epoch / self.warmup_steps)
        return self.base_lr * warmth / math.sqrt(self.d_model * max(self.last_epoch, self.warmup_steps))


class LambdaDecay(LRScheduler):
    """`learning_rate * lr_lambda(epoch)`."""

    def __init__(
        self, learning_rate: float, lr_lambda: Callable[[int], float], last_epoch: int = -1, verbose: bool = False
    ) -> None:
        if not callable(lr_lambda):
            raise TypeError(f"lr_lambda is a function of the epoch, not {type(lr_lambda).__name__}.")
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.lr_lambda(self.last_epoch)


def _half_cosine(progress: float) -> float:
    """From 1 at 0, to 0 at 1."""
    return (1 + math.cos(math.pi * progress)) / 2


class CosineAnnealingDecay(LRScheduler):
    """Falls to `eta_min` in `T_max` epochs along half a cosine, and then rises again.

    `step()` goes on from the last rate, even one that was loaded or assigned. `step(epoch)` goes back to the curve.
    """

    def __init__(
        self, learning_rate: float, T_max: int, eta_min: float = 0, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.T_max, self.eta_min = _bounded(T_max, "T_max"), float(eta_min)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch == 0:
            return self.base_lr
        before, now = (_half_cosine(epoch / self.T_max) for epoch in (self.last_epoch - 1, self.last_epoch))
        if before == 0:
            return self.last_lr + (self.base_lr - self.eta_min) * now
        return self.eta_min + (self.last_lr - self.eta_min) * now / before

    def _get_closed_form_lr(self) -> float:
        return self.eta_min + (self.base_lr - self.eta_min) * _half_cosine(self.last_epoch / self.T_max)


class LinearWarmup(LRScheduler):
    """Rises from `start_lr` towards `end_lr` for `warmup_steps`. Then `learning_rate`, or its schedule, begins."""

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if isinstance(learning_rate, ReduceOnPlateau):
            raise TypeError("LinearWarmup has no metric to give a ReduceOnPlateau. Switch with set_lr_scheduler.")
        if not isinstance(learning_rate, LRScheduler):
            _bounded(learning_rate, "learning_rate", zero=True)
        self.learning_rate, self.warmup_steps = learning_rate, _bounded(warmup_steps, "warmup_steps")
        self.start_lr, self.end_lr = _bounded(start_lr, "start_lr", zero=True, most=end_lr), end_lr
        super().__init__(start_lr, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch < self.warmup_steps:
            return self.start_lr + (self.end_lr - self.start_lr) * self.last_epoch / self.warmup_steps
        if not isinstance(self.learning_rate, LRScheduler):
            return self.learning_rate
        self.learning_rate.step(self.last_epoch - self.warmup_steps)
        return self.learning_rate()

    def _needed_keys(self) -> list[str]:
        return super()._needed_keys() + [_AFTER_WARMUP_KEY] * isinstance(self.learning_rate, LRScheduler)

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if isinstance(self.learning_rate, LRScheduler):
            state[_AFTER_WARMUP_KEY] = self.learning_rate.state_dict()
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._require(state_dict)
        if isinstance(self.learning_rate, LRScheduler):
            self.learning_rate.set_state_dict(state_dict[_AFTER_WARMUP_KEY])
        super().set_state_dict(state_dict)


class OneCycleLR(LRScheduler):
    """Rises from `max_learning_rate / divide_factor` for `phase_pct` of the steps, then falls to the end rate.

    With `three_phase`, it first falls back to its start as quickly as it rose.
    """

    def __init__(
        self,
        max_learning_rate: float,
        total_steps: int,
        divide_factor: float = 25.0,
        end_learning_rate: float = 0.0001,
        phase_pct: float = 0.3,
        anneal_strategy: str = "cos",
        three_phase: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.total_steps = _bounded(total_steps, "total_steps")
        self._is_cosine = _one_of(anneal_strategy, "anneal_strategy", "cos", "linear") == "cos"
        start = _bounded(max_learning_rate, "max_learning_rate", zero=True) / _bounded(divide_factor, "divide_factor")
        peak = _bounded(phase_pct, "phase_pct", zero=True, most=1) * total_steps - 1
        if three_phase and phase_pct >= 0.5:
            raise ValueError(f"Three phases need a phase_pct below 0.5, not {phase_pct}.")
        self._corners = [(0, start), (peak, max_learning_rate), *([(2 * peak, start)] if three_phase else [])]
        self._corners.append((total_steps - 1, _bounded(end_learning_rate, "end_learning_rate", zero=True)))
        super().__init__(start, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch > self.total_steps:
            raise ValueError(f"OneCycleLR was planned for {self.total_steps} steps, and this is {self.last_epoch}.")
        phases = list(itertools.pairwise(self._corners))
        (begin, first), (end, last) = next((phase for phase in phases if self.last_epoch <= phase[1][0]), phases[-1])
        progress = (self.last_epoch - begin) / (end - begin) if end != begin else 1
        return last + (first - last) * (_half_cosine(progress) if self._is_cosine else 1 - progress)


class ReduceOnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once the metric has failed to improve for more than `patience` epochs.

    To improve is to beat the best by `threshold`. The `cooldown` epochs after a cut do not count, and a cut of
    `epsilon` or less is not made.
    """

    def __init__(
        self,
        learning_rate: float,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        epsilon: float = 1e-8,
        verbose: bool = False,
    ) -> None:
        self.mode = _one_of(mode.lower(), "mode", "min", "max")
        self.threshold_mode = _one_of(threshold_mode.lower(), "threshold_mode", "rel", "abs")
        self.factor, self.patience, self.threshold = _bounded(factor, "factor", zero=True, most=1), patience, threshold
        self.cooldown, self.min_lr, self.epsilon, self.verbose = cooldown, min_lr, epsilon, verbose
        self.base_lr = self.last_lr = float(_bounded(learning_rate, "learning_rate", zero=True))
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0
        self.best: float | None = None

    def state_keys(self) -> None:
        self.keys = ["cooldown_counter", "best", "num_bad_epochs", "last_epoch", "last_lr"]

    def get_lr(self) -> float:
        return self.last_lr

    def step(self, metrics: float | Tensor | np.ndarray, epoch: int | None = None) -> None:  # type: ignore[override]
        """End an epoch whose metric was the one number in `metrics`."""
        if not isinstance(metrics, numbers.Real | Tensor | np.ndarray) or np.size(metrics) != 1:
            raise TypeError(f"ReduceOnPlateau.step takes one number, such as the mean loss, not {metrics!r}.")
        value = float(metrics.item() if isinstance(metrics, np.ndarray) else metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
            return
        self.num_bad_epochs += 1
        if self._improves(value):
            self.best, self.num_bad_epochs = value, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            lower = max(self.min_lr, self.factor * self.last_lr)
            if self.last_lr - lower > self.epsilon:
                self.last_lr = lower
                self._announce()

    def _improves(self, value: float) -> bool:
        if self.best is None:
            return True
        margin = self.threshold * (self.best if self.threshold_mode == "rel" else 1)
        return value < self.best - margin if self.mode == "min" else value > self.best + margin
