"""What `Model.prepare` makes of `amp_configs`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from .. import amp

_CASTING = ("level", "dtype", "custom_white_list", "custom_black_list", "use_promote")
_SCALING = (
    "init_loss_scaling",
    "incr_ratio",
    "decr_ratio",
    "incr_every_n_steps",
    "decr_every_n_nan_or_inf",
    "use_dynamic_loss_scaling",
)


class Precision(NamedTuple):
    level: str
    dtype: Any
    casting: Callable[[], AbstractContextManager[None]]
    scaler: amp.GradScaler


def read_precision(configs: str | Mapping[str, Any] | None) -> Precision | None:
    """None for plain float32."""
    if not configs:
        return None
    if not isinstance(configs, str | Mapping):
        raise TypeError(f"amp_configs is a level such as 'O1', or a dict, not a {type(configs).__name__}.")
    given = {"level": "O1", "dtype": "float16", **({"level": configs} if isinstance(configs, str) else configs)}
    if given["level"] not in ("O0", "O1", "O2"):
        raise ValueError(f"The level of amp_configs is 'O0', 'O1' or 'O2', not {given['level']!r}.")
    if unknown := sorted(given.keys() - {*_CASTING, *_SCALING}):
        raise ValueError(f"amp_configs has no {', '.join(unknown)}. Its keys are {', '.join(_CASTING + _SCALING)}.")
    if given["level"] == "O0":
        return None
    casting = functools.partial(amp.auto_cast, **{key: given[key] for key in _CASTING if key in given})
    with casting():  # A bad dtype or list is refused now, not in the first step.
        scaler = amp.GradScaler(**{key: given[key] for key in _SCALING if key in given})
    return Precision(given["level"], given["dtype"], casting, scaler)
