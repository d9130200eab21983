"""What a forward may change in a model, kept from passing between the replicas that happen to share a rank.

Each replica starts from the step's common values. The reducer averages BatchNorm's statistics. Other buffers may be
counts or indices, which have no mean, so the first replica's are kept.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from oarlock_comm.callers import warn
from oarlock_comm.channel import Channel

from ..core.place import CPU, Array, moved
from ..core.tensor import Tensor, wrap
from ..nn import Layer, SyncBatchNorm
from ..nn._layer import structure_changes
from ._agreement import is_replicated


def _path(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _mark(tensor: Tensor | None) -> tuple[Any, ...]:
    """Differs after any write, and for any other tensor. It holds the version, so that no id is used again."""
    if tensor is None:
        return ()
    version = tensor._version or tensor._shared_version()
    return id(tensor), id(tensor._data), version, version.count


class _Buffer(NamedTuple):
    """As the step found it. `values` is None for one that is not persistable."""

    layer: Layer
    name: str
    tensor: Tensor | None
    mark: tuple[Any, ...]
    values: Array | None

    @property
    def now(self) -> Tensor | None:
        return self.layer._buffers.get(self.name)

    @property
    def is_persistable(self) -> bool:
        return self.name not in self.layer._non_persistable_buffer_names_set


def require_separate_batches(model: Layer) -> None:
    for path, layer in model.named_sublayers(include_self=True):
        if isinstance(layer, SyncBatchNorm):
            raise ValueError(
                f"Replicas take turns, so they cannot share the batch of a SyncBatchNorm ({path or 'the model'}). "
                "Use BatchNorm, whose batch is each replica's on any number of ranks."
            )


class ForwardState:
    def __init__(self, model: Layer, parameters: Sequence[tuple[str, Tensor]], channel: Channel) -> None:
        self._model, self._channel = model, channel
        self._statistics = [p for _, p in parameters if getattr(p, "_is_running_statistic", False)]
        self._weights = [(path, p) for path, p in parameters if not getattr(p, "_is_running_statistic", False)]
        self._layers: list[tuple[str, Layer]] = []
        self._listed_at = -1
        self._has_warned = False
        # As the step found them.
        self._common: list[Array] = []
        self._weight_marks: list[tuple[Any, ...]] = []
        self._buffers: dict[str, _Buffer] = {}
        # What the first replica has changed: whether it put another tensor there, and the values.
        self._kept: dict[str, tuple[bool, Array | None]] = {}

    def begin_step(self) -> None:
        if self._listed_at != structure_changes():
            require_separate_batches(self._model)
            self._layers, self._listed_at = list(self._model.named_sublayers(include_self=True)), structure_changes()
        self._common = [tensor._data.copy() for tensor in self._statistics]
        self._weight_marks = [_mark(weight) for _, weight in self._weights]
        earlier, self._buffers, self._kept = self._buffers, {}, {}
        for prefix, layer in self._layers:
            for name, tensor in layer._buffers.items():
                path, buffer = _path(prefix, name), _Buffer(layer, name, tensor, _mark(tensor), None)
                if path in earlier and earlier[path].mark == buffer.mark:  # Most are constants, and some are large.
                    buffer = earlier[path]
                elif tensor is not None and buffer.is_persistable:
                    buffer = buffer._replace(values=tensor._data.copy())
                if is_replicated(tensor):
                    self._buffers[path] = buffer

    def end_turn(self, replica: int) -> None:
        for (path, weight), mark in zip(self._weights, self._weight_marks, strict=True):
            if _mark(weight) != mark:
                raise RuntimeError(
                    f"The parameter {path} was changed in a replica's turn, so later replicas on this rank would see "
                    "other weights. Change it after the loop over each(), or make it a buffer."
                )
        if self._listed_at != structure_changes():
            self._require_no_new_buffers()
        for path, buffer in self._changed():
            if not buffer.is_persistable:
                self._warn(path)
            elif replica == 0:
                now = buffer.now
                self._kept[path] = now is not buffer.tensor, None if now is None else moved(now._data, CPU).copy()
        self.rewind()

    def _require_no_new_buffers(self) -> None:
        for prefix, layer in self._layers:
            for name in layer._buffers.keys() - layer._non_persistable_buffer_names_set:
                if (path := _path(prefix, name)) not in self._buffers and is_replicated(layer._buffers[name]):
                    raise RuntimeError(
                        f"The buffer {path} was registered in a replica's turn, so the replicas do not start from "
                        "the same one. Register it before training, if only as None."
                    )

    def _changed(self) -> list[tuple[str, _Buffer]]:
        return [(path, buffer) for path, buffer in self._buffers.items() if _mark(buffer.now) != buffer.mark]

    def _warn(self, path: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn(
                f"A replica's turn has changed {path}, which is not in the model's state. If the next turn reads it, "
                "the result depends on the number of ranks. Make it a persistable buffer with register_buffer."
            )

    def rewind(self) -> None:
        """Put back the step's common values."""
        for tensor, values in zip(self._statistics, self._common, strict=True):
            tensor._data[...] = values
        for path, buffer in self._changed():
            if buffer.is_persistable:
                buffer.layer._buffers[buffer.name] = buffer.tensor
                if buffer.tensor is not None and _mark(buffer.tensor) != buffer.mark:
                    buffer.tensor.data = wrap(buffer.values)
                self._buffers[path] = buffer._replace(mark=_mark(buffer.tensor))

    def end_step(self) -> None:
        """Give all ranks the first replica's buffers."""
        if self._channel.size > 1 and any(buffer.is_persistable for buffer in self._buffers.values()):
            self._kept = self._channel.broadcast_object(self._kept, 0)
        for path, (is_replaced, values) in self._kept.items():
            layer, name, tensor, _, _ = self._buffers[path]
            place = self._weights[0][1].place if tensor is None else tensor.place
            kept = None if values is None else wrap(moved(values, place))
            if is_replaced or tensor is None or kept is None:
                layer._buffers[name] = kept
            else:
                tensor.data = kept
