"""Learning-rate schedules. An optimizer reads its schedule, and the script advances it with `step()`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

__all__ = ["CosineAnnealingDecay", "ExponentialDecay", "LRScheduler", "StepDecay"]


class LRScheduler:
    """Subclass it and define `get_lr` from `base_lr` and `last_epoch`."""

    def __init__(self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False) -> None:
        if not learning_rate >= 0:
            raise ValueError(f"A learning rate is 0 or more, not {learning_rate}.")
        self.base_lr = self.last_lr = float(learning_rate)
        self.last_epoch, self.verbose = last_epoch, verbose
        self.step()

    def __call__(self) -> float:
        return self.last_lr

    def get_lr(self) -> float:
        raise NotImplementedError(f"{type(self).__name__} has no get_lr method. Define one.")

    def step(self, epoch: int | None = None) -> None:
        """Go to the next epoch, or to the one given."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.last_lr = self.get_lr()
        if self.verbose:
            print(f"{type(self).__name__}: the learning rate is {self.last_lr} in epoch {self.last_epoch}.")

    def state_dict(self) -> dict[str, Any]:
        return {"last_epoch": self.last_epoch, "last_lr": self.last_lr}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.last_epoch, self.last_lr = state_dict["last_epoch"], state_dict["last_lr"]


def _positive(value: int, name: str) -> int:
    if not value > 0:
        raise ValueError(f"{name} must be positive, not {value}.")
    return value


class StepDecay(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(
        self, learning_rate: float, step_size: int, gamma: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.step_size, self.gamma = _positive(step_size, "step_size"), gamma
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


class ExponentialDecay(StepDecay):
    """Multiplies the rate by `gamma` every epoch."""

    def __init__(self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False) -> None:
        super().__init__(learning_rate, 1, gamma, last_epoch, verbose)


class CosineAnnealingDecay(LRScheduler):
    """Falls to `eta_min` in `T_max` epochs along half a cosine, and then rises again."""

    def __init__(
        self, learning_rate: float, T_max: int, eta_min: float = 0, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.T_max, self.eta_min = _positive(T_max, "T_max"), eta_min
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.eta_min + (self.base_lr - self.eta_min) * (1 + math.cos(math.pi * self.last_epoch / self.T_max)) / 2
