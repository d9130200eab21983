"""`jit.save`: a model's graphs as JSON, and its weights as safetensors."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import io
import json
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from oarlock_comm.callers import warn

from .. import _files
from .._files._atomic import replacing
from ..core.graph import Spec
from ..core.ir import Value
from ..core.lengths import TYPICAL, open_shape
from ..core.mode import Unrecordable, changed_mode
from ..core.place import as_place
from ..core.tensor import Tensor, wrap
from ..nn import Layer
from ..nn._parameter import Parameter
from ..static._input_spec import InputSpec
from ._format import FORMAT, VERSION, read_program, write_program
from ._load import TranslatedLayer, file_names
from ._nests import keyed_leaves, leaves, map_leaves
from ._specs import as_specs
from ._static_function import StaticFunction
from ._trace import Trace, trace

# Code is traced as if its open axes had the first of these lengths that it accepts.
_TYPICAL_LENGTHS = (TYPICAL, 8, 960)


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    signature = inspect.signature(function.forward if isinstance(function, Layer) else function)
    named = [each.name for each in signature.parameters.values() if each.kind < each.VAR_POSITIONAL]
    return [*named, *(f"input_{index}" for index in range(len(named), count))][:count]


def _traced(function: Callable[..., Any], call: Any, typical: int, place: Any) -> Trace:
    args, kwargs = call
    named = [*zip(_parameter_names(function, len(args)), args, strict=True), *kwargs.items()]
    defaults = [
        name if leaf is argument else f"{name}_{index}"
        for name, argument in named
        for index, leaf in enumerate(leaves(argument))
        if isinstance(leaf, InputSpec)
    ]
    values: list[Value] = []

    def stand_in(leaf: Any) -> Any:
        if not isinstance(leaf, InputSpec):
            return leaf
        name = leaf.name or defaults[len(values)]
        if name in [value.name for value in values]:
            raise Unrecordable(f"two inputs are named {name!r}.")
        values.append(Value(Spec(open_shape(name, leaf.shape, typical), leaf.dtype), place, name))
        tensor = wrap(values[-1])
        tensor.stop_gradient = leaf.stop_gradient
        return tensor

    return trace(function, map_leaves(stand_in, call), values, is_guarded=False)[0]


def _trace_open(function: Callable[..., Any], call: Any, place: Any) -> Trace:
    errors = []
    for typical in _TYPICAL_LENGTHS:
        try:
            with changed_mode(grad_enabled=True, autocast=None):
                return _traced(function, call, typical, place)
        except (ValueError, IndexError, AssertionError) as error:
            errors.append(error)
    raise errors[0]


@contextlib.contextmanager
def _in_mode(layer: Layer | None, training: bool) -> Iterator[None]:
    flags = [(each, each.training) for each in layer.sublayers(include_self=True)] if layer is not None else []
    if layer is not None:
        (layer.train if training else layer.eval)()
    try:
        yield
    finally:
        for each, flag in flags:
            each.training = flag


def _example_call(compiled: object, input_spec: Sequence[Any] | None) -> Any:
    specs = as_specs(input_spec)
    if specs is None and isinstance(compiled, StaticFunction):
        if compiled._specs is None and (last := compiled.program_cache._last) is not None:
            return last._example
        specs = compiled._specs
    if specs is None:
        raise ValueError("jit.save needs to know the inputs. Pass input_spec=[InputSpec([None, ...]), ...].")
    return specs, {}


def _describe(model: Any, input_spec: Sequence[Any] | None) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The programs, and the tensors by key."""
    layer: Any = model._model() if isinstance(model, Layer) else getattr(model, "_layer", None)
    function = layer.forward if isinstance(model, Layer) else model
    call = _example_call(function, input_spec)
    tensors: dict[str, Tensor] = {} if layer is None else dict(layer.to_static_state_dict(use_hook=False))
    place = next((tensor.place for tensor in tensors.values()), as_place(None))
    function = layer if isinstance(model, Layer) else function  # With its hooks.

    def key_of(tensor: Tensor) -> str:
        key = next((key for key, each in tensors.items() if each is tensor), f"_captured_{len(tensors)}")
        tensors[key] = tensor
        return key

    homes = [keys for keys, leaf in keyed_leaves([call[0], *call[1].values()]) if isinstance(leaf, InputSpec)]
    programs = {}
    for name in ("eval", "train") if layer is not None else ("eval",):
        with _in_mode(layer, name == "train"):
            try:
                traced = _trace_open(function, call, place)
            except Exception as error:
                if name == "eval":
                    raise
                warn(f"The saved model will train as it evaluates. In training mode, {error}")
                continue
        graph = traced.graph
        held = [*zip(graph.inputs[::-1], traced.captured[::-1], strict=False)]
        held += [(value, wrap(array)) for value, array in graph.constants.items()]
        programs[name] = write_program(traced, {value: key_of(tensor) for value, tensor in held}, homes)
    if programs.get("train") == programs["eval"]:
        del programs["train"]
    return programs, tensors


def _role(tensor: Tensor, is_state: bool) -> str:
    if not isinstance(tensor, Parameter):
        return "buffer" if is_state else "constant"
    return "statistic" if getattr(tensor, "_is_running_statistic", False) else "parameter"


def save(layer: Any, path: str | os.PathLike[str], input_spec: Sequence[Any] | None = None) -> None:
    """Write a Layer or a function as `<path>.json` and `<path>.safetensors`, which `load` needs no source for.

    `input_spec` has an InputSpec, an example tensor or a plain value for each argument. By default it is the one given
    to `to_static`, or else describes the last call. A layer is saved both as it evaluates and as it trains.
    """
    if not callable(layer):
        raise TypeError(
            f"jit.save takes a Layer or a function, not {type(layer).__name__}. For a state dict, use save."
        )
    program_file, weights_file = file_names(path)
    if isinstance(layer, TranslatedLayer):
        if input_spec is not None:
            raise ValueError("A loaded model keeps the inputs that it was saved with. Leave out input_spec.")
        programs, tensors = layer._description, layer._tensors()
    else:
        try:
            programs, tensors = _describe(layer, input_spec)
        except Unrecordable as error:
            raise RuntimeError(f"jit.save cannot make one graph of this model: {error}") from None
    for program in programs.values():
        read_program(program, tensors)  # What could not be loaded is refused now.

    state = set(map(id, layer.state_dict().values())) if isinstance(layer, Layer) else set()
    first_keys = {id(tensor): key for key, tensor in reversed(tensors.items())}
    entries = {
        key: {"role": _role(tensor, id(tensor) in state), "trainable": not tensor.stop_gradient}
        | ({} if first_keys[id(tensor)] == key else {"same_as": first_keys[id(tensor)]})
        for key, tensor in tensors.items()
    }
    weights = io.BytesIO()
    _files.save({key: tensors[key] for key in entries if "same_as" not in entries[key]}, weights, safetensors=True)
    digest = hashlib.sha256(weights.getbuffer()).hexdigest()
    document = {"format": FORMAT, "version": VERSION, "sha256": digest, "weights": entries, "programs": programs}
    # Both are written in full before either replaces its file, and the digest shows a pair that does not match.
    with replacing(program_file) as text, replacing(weights_file) as binary:
        text.write(json.dumps(document, allow_nan=False, separators=(",", ":")).encode())
        binary.write(weights.getbuffer())
