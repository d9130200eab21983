"""`jit.load`: a saved model as a Layer."""

from __future__ import annotations

import hashlib
import io
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import _files
from .._files._calls import NoSuchFile
from ..core.ir import Graph, Value, replay
from ..core.lengths import is_open
from ..core.mode import changed_mode, mode
from ..core.place import as_place
from ..core.tensor import Tensor, require_tensor
from ..nn import Layer
from ..nn._parameter import Parameter
from ..static._binding import bind, solve
from ..static._run_program import OpenPlan
from ._attributes import require
from ._checks import verify
from ._format import FORMAT, VERSION, Stored, read_program
from ._nests import keyed_leaves
from ._trace import filled

# What Python raises when a part of a file is not of the type or the size that its position calls for.
_MISFITS = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RuntimeError)


def file_names(path: str | os.PathLike[str]) -> tuple[str, str]:
    prefix = os.fspath(path)
    if not os.path.basename(prefix):
        raise ValueError(
            f"A saved model's path ends in the start of its files' names, as in 'out/model', not {prefix!r}."
        )
    return f"{prefix}.json", f"{prefix}.safetensors"


class _VerifiedPlan(OpenPlan):
    def bound(self, inputs: Sequence[Tensor]) -> Graph:
        graph = super().bound(inputs)
        verify(graph, [tensor._data for tensor in inputs])
        return graph

    def traced(self, inputs: list[Tensor]) -> list[Tensor]:
        """Adds its calls to the trace of a model that it is part of."""
        place = inputs[0].place if inputs else as_place(None)
        specs = {value: tensor._spec() for value, tensor in zip(self.graph.inputs, inputs, strict=True)}
        lengths = solve(specs, self.conditions)
        with changed_mode(conditions=None):  # The shape rules run again once the lengths are known.
            graph = bind(self.graph, lengths, place)
        # Only `save` traces with open axes, and what it writes is verified when that is loaded.
        if not any(is_open(*spec.shape) for spec in specs.values()):
            xp = place._namespace
            with changed_mode(recorder=None, refusals=None, conditions=None):
                verify(graph, [xp.zeros(*x._spec()) if isinstance(x._data, Value) else x._data for x in inputs])
        with changed_mode(autocast=None):
            outputs = replay(graph, inputs)
        count = len(outputs) - len(self.written)
        for position, new in zip(self.written, outputs[count:], strict=True):
            inputs[position].set_value(new)
        return outputs[:count]


def _in_saved_order(given: list[tuple[tuple[str, ...], Any]], homes: Sequence[tuple[str, ...]]) -> list[Any]:
    """Tensors that were saved in dicts and are given in dicts go by their keys."""
    wanted = homes[: len(given)]
    if not (any(homes) and any(keys for keys, _ in given)):
        return [leaf for _, leaf in given]
    if sorted(keys for keys, _ in given) != sorted(wanted):
        raise TypeError(f"This model takes tensors under the keys {homes}, but got {[keys for keys, _ in given]}.")
    return [given.pop([keys for keys, _ in given].index(home))[1] for home in wanted]


class TranslatedLayer(Layer):
    """What `load` returns. It starts in eval mode, and has the saved layer's parameters under their old keys."""

    _unwatched = ("_description", "_plans", "_programs")  # What they say never changes, so no trace needs a guard.

    def __init__(self, document: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        self._description = document["programs"]
        self._homes: dict[str, tuple[dict[str, Any], str]] = {}  # Each key's registry, and its name there.
        for key, entry in document["weights"].items():
            twin = self._homes[entry["same_as"]] if "same_as" in entry else None
            self._add(key, entry, Tensor(arrays[key]) if twin is None else twin[0][twin[1]])
        tensors = self._tensors()
        self._programs = {name: read_program(self._description[name], tensors) for name in {"eval", *self._description}}
        self._plans: dict[str, _VerifiedPlan] = {}
        self.eval()

    def _add(self, key: str, entry: Mapping[str, Any], tensor: Tensor) -> None:
        *path, name = key.split(".")
        owner: Any = self
        for step in path:  # Into the registries, where no name can replace a method.
            owner = owner._sub_layers.setdefault(step, Layer())
        is_parameter = entry["role"] in ("parameter", "statistic")
        if is_parameter and not isinstance(tensor, Parameter):
            tensor = Parameter(tensor, bool(entry["trainable"]))
        if entry["role"] == "statistic":
            vars(tensor)["_is_running_statistic"] = True
        if entry["role"] == "constant":
            owner._non_persistable_buffer_names_set.add(name)
        registry = owner._parameters if is_parameter else owner._buffers
        registry[name], self._homes[key] = tensor, (registry, name)

    def _tensors(self) -> dict[str, Tensor]:
        return {key: registry[name] for key, (registry, name) in self._homes.items()}

    def __getstate__(self) -> dict[str, Any]:
        """A copy reads its programs again, since ops and compiled code are not to be copied."""
        return vars(self) | {"_programs": {}, "_plans": {}}

    def _program(self) -> tuple[Stored, _VerifiedPlan]:
        name = "train" if self.training and "train" in self._description else "eval"
        if name not in self._programs:
            self._programs[name] = read_program(self._description[name], self._tensors())
        stored = self._programs[name]
        if name not in self._plans:
            self._plans[name] = _VerifiedPlan(stored.graph, stored.written, stored.conditions)
        return stored, self._plans[name]

    def forward(self, *inputs: Any, **named: Any) -> Any:
        """Takes the saved inputs in their order, nested or not, or by name."""
        stored, plan = self._program()
        names = [value.name for value in stored.graph.inputs[: len(stored.graph.inputs) - len(stored.keys)]]
        given = _in_saved_order([pair for pair in keyed_leaves(inputs) if pair[1] is not None], stored.homes)
        if len(given) > len(names) or set(named) != set(names[len(given) :]):
            raise TypeError(f"This model takes the tensors {names}, but got {len(given)} and {sorted(named)} by name.")
        given += [named[name] for name in names[len(given) :]]
        tensors = [Tensor(x) if isinstance(x, np.ndarray) else require_tensor(x, "A loaded model") for x in given]
        weights = [registry[name] for registry, name in map(self._homes.__getitem__, stored.keys)]
        run = plan if mode.refusals is None else plan.traced
        return filled(stored.results, run(tensors + weights))


def load(path: str | os.PathLike[str]) -> TranslatedLayer:
    """The model that `save` wrote under this path, on the current place. Nothing in its files is run as code."""
    program_file, weights_file = file_names(path)
    for name in (program_file, weights_file):
        if not os.path.isfile(name):
            raise NoSuchFile(
                f"There is no {name}. jit.load takes the path that oarlock's jit.save was given, without an extension."
            )
    with open(program_file, "rb") as text, open(weights_file, "rb") as binary:
        source, weights = text.read(), binary.read()
    try:
        document = json.loads(source)
        require(isinstance(document, dict) and document.get("format") == FORMAT, "oarlock's jit.save did not write it")
        version = document["version"]
        require(version in range(1, VERSION + 1), f"its format has version {version!r}, which needs a newer oarlock")
        require(hashlib.sha256(weights).hexdigest() == document["sha256"], f"{weights_file} was not saved with it")
        return TranslatedLayer(document, _files.load(io.BytesIO(weights), return_numpy=True))
    except _MISFITS as error:
        reason = str(error) if type(error) is ValueError else f"it is damaged ({error!r})"
        raise ValueError(f"Cannot load {program_file}: {reason}.") from None
