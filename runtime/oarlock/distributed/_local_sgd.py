"""Training in rounds: each rank takes some steps alone, and then all average their weights."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from oarlock_comm.transport import AVG

from ..collectives.world import Group, resolve, warn_if_not_launched
from ..core.dtypes import is_floating
from ..core.op import quiet_context
from ..core.place import CPU, moved
from ..core.tensor import Tensor, wrap
from ..nn import Layer
from ..optimizer import Optimizer
from ..optimizer._groups import Entry, working_dtype
from ..optimizer.lr import LRScheduler
from ._agreement import is_replicated, require_agreement, require_model_and_its_optimizer, sync_params_buffers
from ._bucket_plan import assign_buckets
from ._data_parallel import NO_HOOK_UNDER_LOCAL_SGD, DataParallel
from ._drift import Drift
from ._folding_reducer import NO_LOCAL_SGD, folding_reducer_of

_MESSAGE_BYTES = 1 << 24
_STATE_KEYS = ("optimizer", "steps", "steps_in_round", "trained", "starts", "velocities")


class LocalSGD:
    """Use it in place of `optimizer`. Gradients stay on their rank, and each `every` steps the ranks average `model`.

    Construction gives every rank of `group` the first one's weights. Call `synchronize` after the last step.

    With `outer_learning_rate` or `outer_momentum` this is DiLoCo, which uses 0.7 and 0.9: the mean change of a round
    is the gradient for a step of SGD with Nesterov's momentum, from where the round began.

    A DataParallel over the whole group stops averaging gradients. One over fewer ranks, such as a host's, goes on.
    """

    def __init__(
        self,
        model: Layer,
        optimizer: Optimizer,
        every: int,
        outer_learning_rate: float = 1.0,
        outer_momentum: float = 0.0,
        group: Group | None = None,
    ) -> None:
        require_model_and_its_optimizer(model, optimizer, "LocalSGD")
        _check_settings(every, outer_learning_rate, outer_momentum)
        if optimizer._sharding is not None:
            raise ValueError("LocalSGD needs each rank's own optimizer, and this one is sharded. Use one or the other.")
        if folding_reducer_of(model.parameters()) is not None:
            raise ValueError(NO_LOCAL_SGD)
        group = resolve(group, "LocalSGD")
        if group._channel is None:
            raise ValueError(f"This rank is not in the group of ranks {group.ranks}. Use LocalSGD on members only.")
        reducer = model._reducer if isinstance(model, DataParallel) else None
        replaced = reducer if reducer is not None and set(reducer._channel.ranks) == set(group.ranks) else None
        if replaced is not None and replaced.layout.hook is not None:
            raise ValueError(NO_HOOK_UNDER_LOCAL_SGD)
        warn_if_not_launched()
        self._model = model._layers if isinstance(model, DataParallel) else model
        self._optimizer, self._channel = optimizer, group._channel
        self._every, self._rate, self._momentum = int(every), float(outer_learning_rate), float(outer_momentum)
        self._has_outer_step = (self._rate, self._momentum) != (1, 0)
        self._drift = Drift(self._channel, "LocalSGD")
        self._steps = self._steps_in_round = 0
        # By the parameters' paths. The arrays are on the host, and only an outer step needs them.
        self._trained: set[str] = set()
        self._starts: dict[str, np.ndarray] = {}
        self._velocities: dict[str, np.ndarray] = {}

        require_agreement(
            self._channel,
            [f"every={self._every}", f"outer_learning_rate={self._rate}", f"outer_momentum={self._momentum}"],
            "LocalSGD",
            "the ranks set up LocalSGD differently",
            "Pass the same arguments on every rank.",
        )
        sync_params_buffers(self._model, group, group.ranks[0])
        if replaced is not None:
            model.grad_need_sync, replaced.is_under_local_sgd = False, True

    def __reduce__(self) -> NoReturn:
        raise TypeError("A LocalSGD belongs to its job, so it cannot be copied. Copy its state_dict().")

    # As an optimizer

    def step(self) -> None:
        """The optimizer's step, and after the last of a round `synchronize`."""
        self._note_trainable()
        self._optimizer.step()
        self._count_step()

    def _skip_step(self) -> None:
        """A GradScaler skips a step on this rank alone, and the round must still end on all together."""
        self._note_trainable()
        self._count_step()

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """The optimizer's `clear_grad`."""
        self._optimizer.clear_grad(set_to_zero)

    def get_lr(self) -> float:
        """The optimizer's `get_lr`."""
        return self._optimizer.get_lr()

    def set_lr(self, value: float) -> None:
        """The optimizer's `set_lr`."""
        self._optimizer.set_lr(value)

    @property
    def _learning_rate(self) -> float | LRScheduler:
        return self._optimizer._learning_rate

    @property
    def _all_parameters(self) -> list[Tensor]:
        return self._optimizer._all_parameters

    # Rounds

    def _parameters(self) -> Iterator[tuple[str, Tensor]]:
        return ((path, p) for path, p in self._model.named_parameters() if is_floating(p.dtype) and is_replicated(p))

    def _entries(self) -> dict[int, Entry]:
        return {id(entry.parameter): entry for entry in self._optimizer._current_roster().entries}

    def _note_trainable(self) -> None:
        """A round begins at its first step, so that weights loaded before that are no part of its change."""
        new = {path: p for path, p in self._parameters() if not p.stop_gradient and path not in self._trained}
        self._trained.update(new)
        if new and self._has_outer_step:
            entries = self._entries()
            self._starts |= {path: _values(p, entries.get(id(p))) for path, p in new.items()}

    def _count_step(self) -> None:
        self._steps += 1
        self._steps_in_round += 1
        if self._steps_in_round >= self._every:
            self.synchronize()

    def synchronize(self) -> None:
        """End the round now, so that all ranks hold one model, BatchNorm's statistics included. All must call it."""
        chosen = [(path, p) for path, p in self._parameters() if path in self._trained or _is_statistic(p)]
        require_agreement(
            self._channel,
            [f"after {self._steps} steps", *(f"{path} has changed" for path, _ in chosen)],
            "the end of a round of LocalSGD",
            "the ranks disagree on a round of LocalSGD",
            "Every rank must take as many steps, and freeze the same parameters.",
        )
        entries = self._entries()
        # Statistics travel in float64, so that the mean of equal values is that value.
        dtypes = [np.dtype(np.float64) if _is_statistic(p) else working_dtype(p.dtype) for _, p in chosen]
        sizes = [((CPU, dtype), p.size * dtype.itemsize) for dtype, (_, p) in zip(dtypes, chosen, strict=True)]
        for indices in assign_buckets(sizes, [_MESSAGE_BYTES]):
            members = [chosen[index] for index in indices]
            flat = np.concatenate(
                [_values(p, entries.get(id(p))).ravel() for _, p in members], dtype=dtypes[indices[0]]
            )
            self._channel.all_reduce(flat, AVG, "the average of LocalSGD")
            means = np.split(flat, list(itertools.accumulate(p.size for _, p in members[:-1])))
            for (path, parameter), mean in zip(members, means, strict=True):
                values = quiet_context().run(self._outer_step, path, mean.reshape(parameter._data.shape))
                _assign(parameter, entries.get(id(parameter)), values)
        self._steps_in_round, self._trained, self._starts = 0, set(), {}
        if self._has_outer_step:  # Which, unlike a mean, would carry on any difference between the ranks' starts.
            self._drift.watch(chosen)
            self._drift.check()

    def _outer_step(self, path: str, mean: np.ndarray) -> np.ndarray:
        if (start := self._starts.get(path)) is None:
            return mean
        change = start - mean
        if self._momentum:
            velocity = self._velocities[path] = np.asarray(self._momentum * self._velocities.get(path, 0) + change)
            change = change + self._momentum * velocity
        return np.asarray(start - self._rate * change)

    # State

    def state_dict(self) -> dict[str, Any]:
        """The optimizer's state and the round's, without communicating. Like the weights, it is this rank's own."""
        return {
            "optimizer": self._optimizer.state_dict(),
            "steps": self._steps,
            "steps_in_round": self._steps_in_round,
            "trained": sorted(self._trained),
            "starts": {path: wrap(array.copy()) for path, array in self._starts.items()},
            "velocities": {path: wrap(array.copy()) for path, array in self._velocities.items()},
        }

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Load what `state_dict` gave. If it does not fit, this raises and changes nothing."""
        if not isinstance(state_dict, Mapping) or not state_dict.keys() >= {*_STATE_KEYS}:
            raise ValueError(
                f"LocalSGD's state is a dict with the keys {', '.join(_STATE_KEYS)}. Load a plain optimizer's state "
                "into the optimizer that LocalSGD wraps."
            )
        starts, velocities = (self._fitted(state_dict[key]) for key in ("starts", "velocities"))
        trained, counts = set(state_dict["trained"]), (int(state_dict["steps"]), int(state_dict["steps_in_round"]))
        if starts.keys() != (trained if self._has_outer_step else set()) or (velocities and not self._momentum):
            raise ValueError(
                "This state is of a LocalSGD with another kind of outer step. Pass the outer_learning_rate and "
                "outer_momentum that it was saved with."
            )
        self._optimizer.set_state_dict(state_dict["optimizer"])
        self._steps, self._steps_in_round = counts
        self._trained, self._starts, self._velocities = trained, starts, velocities

    def _fitted(self, saved: Mapping[str, Any]) -> dict[str, np.ndarray]:
        parameters, arrays = dict(self._parameters()), {}
        for path, value in saved.items():
            array = value.numpy() if isinstance(value, Tensor) else np.asarray(value)
            if path not in parameters or parameters[path]._data.shape != array.shape:
                raise ValueError(f"The model has no parameter {path} of shape {list(array.shape)}. Build the same one.")
            arrays[path] = array.astype(working_dtype(parameters[path].dtype))
        return arrays


def _check_settings(every: Any, rate: Any, momentum: Any) -> None:
    if isinstance(every, bool) or not isinstance(every, numbers.Integral) or int(every) < 1:
        raise ValueError(f"LocalSGD's every is a whole number of steps, 1 or more, not {every!r}.")
    if not isinstance(rate, numbers.Real) or not 0 < float(rate) < math.inf:
        raise ValueError(f"LocalSGD's outer_learning_rate is a positive number, not {rate!r}.")
    if not isinstance(momentum, numbers.Real) or not 0 <= float(momentum) < 1:
        raise ValueError(f"LocalSGD's outer_momentum is a number from 0 to below 1, not {momentum!r}.")


def _is_statistic(parameter: Tensor) -> bool:
    return getattr(parameter, "_is_running_statistic", False)


def _values(parameter: Tensor, entry: Entry | None) -> np.ndarray:
    """A copy on the host, with a master's extra digits."""
    array = parameter._data if entry is None or entry.master is None else entry.current_master()
    return moved(array, CPU).astype(working_dtype(parameter.dtype))


def _assign(parameter: Tensor, entry: Entry | None, values: np.ndarray) -> None:
    array = moved(values, parameter.place)
    parameter._data[...] = array.astype(parameter.dtype, copy=False)
    parameter._note_write()
    if entry is not None and entry.master is not None:
        entry.master = array.copy()
