"""Loss scaling, so that small gradients survive a backward pass in float16."""

from __future__ import annotations

import enum
import math
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from ..core.dtypes import float32, is_half
from ..core.mode import without_autocast
from ..core.op import quiet_context
from ..core.place import Array, Place
from ..core.tensor import Tensor, require_tensor, wrap
from ..ops.casting import widened
from ..optimizer import Optimizer

_LIMITS = np.finfo(np.float32)
# What each setting must be, and the words for that.
_RULES: dict[str, tuple[Callable[[float], bool], str]] = {
    "init_loss_scaling": (lambda value: 0 < value < math.inf, "positive"),
    "incr_ratio": (lambda value: 1 < value < math.inf, "above 1"),
    "decr_ratio": (lambda value: 0 < value < 1, "between 0 and 1"),
    "incr_every_n_steps": (lambda value: value >= 1, "at least 1"),
    "decr_every_n_nan_or_inf": (lambda value: value >= 1, "at least 1"),
}
_SAVED_SETTINGS = tuple(name for name in _RULES if name != "init_loss_scaling")

# Which scaler has last served each optimizer. `DataParallel.join` keeps that in step too.
scaler_of: weakref.WeakKeyDictionary[Optimizer, GradScaler] = weakref.WeakKeyDictionary()


def _checked(name: str, value: Any) -> Any:
    holds, words = _RULES[name]
    if not holds(value):
        raise ValueError(f"GradScaler's {name} must be {words}, not {value}.")
    return value


class _Stage(enum.Enum):
    UNSCALED = enum.auto()
    STEPPED = enum.auto()


def _unscale(optimizer: Optimizer, scale: float, done: Collection[Optimizer]) -> bool:
    """Divide the gradients by `scale`, unless those `done` have, and return whether all are finite."""
    unscaled = {id(parameter) for other in done for parameter in other._all_parameters}
    verdicts: dict[Place, list[Array]] = {}
    for parameter in optimizer._all_parameters:
        leaf, place = parameter._leaf, parameter.place
        if leaf is None or not leaf.filled or parameter._stop_gradient:
            continue
        if is_half(leaf.outputs[0][1]):  # Or the division would flush what the scale has just kept alive.
            leaf.convert(place, float32)
        gradient = leaf.value()
        if id(parameter) not in unscaled:
            gradient *= 1 / scale
            leaf.note_write()
        verdicts.setdefault(place, []).append(place._namespace.isfinite(gradient).all())
    return all(place._to_host(place._namespace.stack(flags)).all() for place, flags in verdicts.items())


class GradScaler:
    """Multiplies the loss by a scale, divides the gradients by it, and skips a step whose gradients are not finite.

    The scale shrinks by `decr_ratio` after `decr_every_n_nan_or_inf` such steps in a row, and grows by `incr_ratio`
    after `incr_every_n_steps` good ones. Ranks see the same gradients, and so decide alike.
    """

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 65536.0,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 2000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        given = (init_loss_scaling, incr_ratio, decr_ratio, incr_every_n_steps, decr_every_n_nan_or_inf)
        self._settings = {name: _checked(name, value) for name, value in zip(_RULES, given, strict=True)}
        self._enable, self._is_dynamic = bool(enable), bool(use_dynamic_loss_scaling)
        self._factor = float(np.float32(init_loss_scaling))
        self._good_steps = self._bad_steps = 0
        # Since the last update: how far each optimizer has come, and whether its gradients were finite.
        self._round: dict[Optimizer, tuple[_Stage, bool]] = {}

    @property
    def _scale(self) -> Tensor:
        """Paddle scripts log this."""
        return wrap(np.array([self._factor], np.float32))

    @without_autocast
    def scale(self, var: Tensor) -> Tensor:
        """The loss to call `backward` on, in at least float32."""
        require_tensor(var, "GradScaler.scale")
        return widened(var) * self._factor if self._enable else var

    def unscale_(self, optimizer: Optimizer) -> None:
        """Give the gradients their true size, to clip or log them. `step` does so if this was not called."""
        if not self._enable:
            return
        if optimizer in self._round:
            raise RuntimeError("This optimizer's gradients are already unscaled. Call step() and update() first.")
        scaler_of[optimizer] = self
        self._round[optimizer] = _Stage.UNSCALED, quiet_context().run(_unscale, optimizer, self._factor, self._round)

    def step(self, optimizer: Optimizer) -> None:
        """`optimizer.step()` with the true gradients, unless one of them is not finite."""
        if not self._enable:
            optimizer.step()
            return
        if optimizer not in self._round:
            self.unscale_(optimizer)
        stage, is_finite = self._round[optimizer]
        if stage is _Stage.STEPPED:
            raise RuntimeError("This optimizer has already stepped. Call the scaler's update() after each step().")
        if is_finite:
            optimizer.step()
        else:
            optimizer._skip_step()
        self._round[optimizer] = _Stage.STEPPED, is_finite
        if not self._is_dynamic:  # A fixed scale needs no update().
            del self._round[optimizer]

    def update(self) -> None:
        """End the round: adapt the scale to what `step` found."""
        verdicts, self._round = [is_finite for _, is_finite in self._round.values()], {}
        if not (verdicts and self._is_dynamic):
            return
        ratio = 1.0
        if all(verdicts):
            self._good_steps, self._bad_steps = self._good_steps + 1, 0
            if self._good_steps >= self._settings["incr_every_n_steps"]:
                self._good_steps, ratio = 0, self._settings["incr_ratio"]
        else:
            self._good_steps, self._bad_steps = 0, self._bad_steps + 1
            if self._bad_steps >= self._settings["decr_every_n_nan_or_inf"]:
                self._bad_steps, ratio = 0, self._settings["decr_ratio"]
        if float(_LIMITS.tiny) <= self._factor * ratio <= float(_LIMITS.max):
            self._factor = float(np.float32(self._factor * ratio))

    def minimize(self, optimizer: Optimizer, loss: Tensor | None = None) -> tuple[list[Any], list[Any]]:
        """`step` and `update`, for the gradients that `loss.backward()` has left. Returns what the optimizer's does."""
        reached = [parameter for parameter in optimizer._all_parameters if parameter.grad is not None]
        if loss is not None and not loss.stop_gradient and not reached:
            raise RuntimeError("minimize applies existing gradients, and there are none. Call loss.backward() first.")
        self.step(optimizer)
        self.update()
        return [], [(parameter, parameter.grad) for parameter in reached]

    def is_enable(self) -> bool:
        """Whether it scales at all."""
        return self._enable

    def is_use_dynamic_loss_scaling(self) -> bool:
        """Whether `update` adapts the scale."""
        return self._is_dynamic

    def get_init_loss_scaling(self) -> float:
        """The scale that it started from."""
        return self._settings["init_loss_scaling"]

    def set_init_loss_scaling(self, new_init_loss_scaling: float) -> None:
        """Start again from this scale."""
        self._set("init_loss_scaling", new_init_loss_scaling)
        self._factor = float(np.float32(new_init_loss_scaling))

    def get_incr_ratio(self) -> float:
        """The factor by which the scale grows."""
        return self._settings["incr_ratio"]

    def set_incr_ratio(self, new_incr_ratio: float) -> None:
        """Change the factor by which the scale grows."""
        self._set("incr_ratio", new_incr_ratio)

    def get_decr_ratio(self) -> float:
        """The factor by which the scale shrinks."""
        return self._settings["decr_ratio"]

    def set_decr_ratio(self, new_decr_ratio: float) -> None:
        """Change the factor by which the scale shrinks."""
        self._set("decr_ratio", new_decr_ratio)

    def get_incr_every_n_steps(self) -> int:
        """After how many finite steps in a row the scale grows."""
        return self._settings["incr_every_n_steps"]

    def set_incr_every_n_steps(self, new_incr_every_n_steps: int) -> None:
        """Change after how many finite steps in a row the scale grows."""
        self._set("incr_every_n_steps", new_incr_every_n_steps)

    def get_decr_every_n_nan_or_inf(self) -> int:
        """After how many overflows in a row the scale shrinks."""
        return self._settings["decr_every_n_nan_or_inf"]

    def set_decr_every_n_nan_or_inf(self, new_decr_every_n_nan_or_inf: int) -> None:
        """Change after how many overflows in a row the scale shrinks."""
        self._set("decr_every_n_nan_or_inf", new_decr_every_n_nan_or_inf)

    def _set(self, name: str, value: float) -> None:
        self._settings[name] = _checked(name, value)

    def state_dict(self) -> dict[str, Any]:
        """Under Paddle's keys. It is empty for a scaler that is not enabled."""
        if not self._enable:
            return {}
        return {
            "scale": self._scale.numpy(),
            **{name: self._settings[name] for name in _SAVED_SETTINGS},
            "incr_count": self._good_steps,
            "decr_count": self._bad_steps,
            "use_dynamic_loss_scaling": self._is_dynamic,
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Load what `state_dict` gave."""
        if not self._enable:
            return
        if missing := sorted(set(self.state_dict()) - set(state_dict)):
            raise ValueError(f"The scaler's state lacks {missing}. Was it saved by a scaler that was not enabled?")
        settings = {name: _checked(name, state_dict[name]) for name in _SAVED_SETTINGS}
        self._factor = _checked("init_loss_scaling", float(np.asarray(state_dict["scale"]).item()))
        self._settings |= settings
        self._good_steps, self._bad_steps = int(state_dict["incr_count"]), int(state_dict["decr_count"])
        self._is_dynamic = bool(state_dict["use_dynamic_loss_scaling"])

    set_state_dict = load_state_dict
