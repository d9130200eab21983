"""`to_static`: a function that is replaced by its compiled graph wherever that gives the eager result."""

from __future__ import annotations

import copy
import functools
import inspect
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from oarlock_comm.callers import warn
from oarlock_comm.spans import FORWARD, span

from ..core.dtypes import get_default_dtype
from ..core.ir import Value
from ..core.mode import Unrecordable, kernels, mode
from ..core.place import as_place
from ..core.tensor import Tensor
from ..nn import Layer
from ..static._plan import Plan
from ..static._primitives import prim
from ._code import Unfollowable
from ._nests import leaves, map_leaves, outline
from ._program_cache import Entry, ProgramCache, Traced
from ._specs import as_specs, described, named_arguments
from ._trace import filled, trace
from ._witness import SideEffect

# Compiling costs far more than a call, so it stops for a function whose traces are not used again.
_MOST_MISSES, _MOST_NEW_SIGNATURES = 8, 16
# What was in the way may pass, as a warm-up does. So it tries again, after ever more eager calls in a row.
_RETRIES = {4**power for power in range(3, 16)}
_switch = types.SimpleNamespace(is_on=True)


def enable_to_static(enable_to_static_bool: bool) -> None:
    """With False, all compiled functions run eagerly, as for debugging."""
    if not isinstance(enable_to_static_bool, bool):
        raise TypeError(f"enable_to_static takes True or False, not {enable_to_static_bool!r}.")
    _switch.is_on = enable_to_static_bool


def _has_numbers(leaf: object) -> bool:
    """An array of names or paths stays what it is."""
    return isinstance(leaf, np.ndarray) and leaf.dtype.kind not in "OSUTMm"


def _as_tensor(leaf: Any) -> object:
    return Tensor(leaf) if _has_numbers(leaf) else leaf


class StaticFunction:
    """What `to_static` makes of a function, or of a layer's `forward`."""

    dygraph_function: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], input_spec: Sequence[Any] | None, full_graph: bool) -> None:
        function = function.dygraph_function if isinstance(function, StaticFunction) else function
        functools.update_wrapper(self, function, updated=())
        self.dygraph_function, self.program_cache = function, ProgramCache()
        self._specs, self._full_graph = as_specs(input_spec), full_graph
        owner = getattr(function, "__self__", None)
        self._layer = owner if isinstance(owner, Layer) else None
        self._training = True
        self._new_signatures = 0  # In a row.
        self._has_warned = False

    def __get__(self, instance: Any, _owner: type | None = None) -> Any:
        """As a method, it has a cache for each object."""
        if instance is None or isinstance(self.dygraph_function, types.MethodType):
            return self
        method = types.MethodType(self.dygraph_function, instance)
        if mode.recorder is not None and mode.refusals is not None:
            return method
        if not hasattr(instance, "__dict__"):
            return types.MethodType(self, instance)
        own, key = vars(instance).setdefault("_static_functions", {}), self.dygraph_function.__qualname__
        if key not in own or own[key].dygraph_function != method:
            own[key] = StaticFunction(method, self._specs, self._full_graph)
        return own[key]

    def __deepcopy__(self, memo: dict[int, Any]) -> StaticFunction:
        return StaticFunction(copy.deepcopy(self.dygraph_function, memo), self._specs, self._full_graph)

    def __reduce__(self) -> tuple[Any, ...]:
        return StaticFunction, (self.dygraph_function, self._specs, self._full_graph)

    def train(self) -> None:
        self._set_training(True)

    def eval(self) -> None:
        """A function then keeps nothing for backward, which must run it again. For a layer it is the layer's `eval`."""
        self._set_training(False)

    def _set_training(self, training: bool) -> None:
        if self._layer is not None:
            self._layer._set_training(training)
        else:
            self._training = training

    def rollback(self) -> Callable[..., Any]:
        """The function as it was. A layer gets it back as its `forward`."""
        if self._layer is not None and self._layer.forward is self:
            self._layer.forward = self.dygraph_function  # type: ignore[method-assign]
        return self.dygraph_function

    def get_traced_count(self) -> int:
        return len(self.program_cache)

    @property
    def concrete_program(self) -> Traced:
        return self.program_cache.last()[-1][0]

    @property
    def main_program(self) -> Any:
        return self.concrete_program.main_program

    @span(FORWARD)
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        now = mode.__dict__
        if now["recorder"] is not None or not _switch.is_on:
            return self.dygraph_function(*args, **kwargs)
        tensors: list[Tensor] = []
        others: list[object] = []
        try:
            shapes = outline((args, kwargs) if kwargs else args, tensors, others)
        except RecursionError:
            self._warn("one of its arguments contains itself.")
            shapes = None
        if shapes is None:
            return self.dygraph_function(*args, **kwargs)
        if others and any(map(_has_numbers, others)):
            args, kwargs = map_leaves(_as_tensor, (args, kwargs))
            return self(*args, **kwargs)
        repeats = None
        if len(tensors) > 1 and len({id(tensor) for tensor in tensors}) < len(tensors):
            ids = list(map(id, tensors))
            repeats, tensors = tuple(map(ids.index, ids)), list(dict(zip(ids, tensors, strict=True)).values())
        policy, training = now["autocast"], self._training if self._layer is None else self._layer.training
        settings = now["grad_enabled"], policy and policy.key, training, get_default_dtype(), as_place(None)._device
        key = shapes, (settings, prim.enabled, kernels.enabled, repeats, not kwargs)

        cache = self.program_cache
        entry = cache._entries.fetch(key, Entry)
        for traced in entry.variants:
            if traced._guards.hold(tensors):
                entry.misses = self._new_signatures = 0
                if traced is not entry.variants[0]:
                    entry.variants.remove(traced)
                    entry.add(traced)
                break
        else:
            outcome = self._trace(entry, args, kwargs, tensors, key[1])
            if not isinstance(outcome, Traced):
                return self._run_eagerly(entry, outcome, args, kwargs)
            traced = outcome
        cache._last, recorded = traced, traced._trace
        inputs = tensors + recorded.captured
        if recorded.written and _is_shared(inputs, recorded.written, tensors):
            return self.dygraph_function(*args, **kwargs)
        return filled(recorded.results, traced._plan(inputs))

    def _trace(self, entry: Entry, args: Any, kwargs: Any, tensors: list[Tensor], settings: Hashable) -> Any:
        """A new trace, or the error that prevented one, or None if there is to be none now."""
        self._new_signatures += not entry.misses
        entry.misses += 1
        if entry.is_eager and entry.misses not in _RETRIES:
            return None
        arguments = named_arguments(self.dygraph_function, args, kwargs) if _has_signature(self) else []
        pairs = zip(self._specs or (), arguments, strict=False)
        specs = {id(x): spec for given, (name, value) in pairs for spec, x in described(given, value, name)}
        if entry.misses > _MOST_MISSES and entry.misses not in _RETRIES:
            name = entry.variants[0]._guards.changed_name() if entry.variants and not self._has_warned else None
            example = "" if name is None else f", such as {name!r},"
            self._warn(f"the Python values that it can read{example} change from call to call. Pass those as tensors.")
            return None
        if entry.misses == 1 and self._new_signatures > _MOST_NEW_SIGNATURES:
            self._warn("each call has new shapes or Python arguments. A call that is repeated will be compiled.")
            return None

        names = {id(leaf): name for name, value in arguments for leaf in leaves(value) if leaf is value}
        names |= {key: spec.name for key, spec in specs.items() if spec.name}
        values = [Value(x._spec(), x.place, names.get(id(x), f"input_{at}")) for at, x in enumerate(tensors)]
        cut = {key for key, spec in specs.items() if spec.stop_gradient}
        call = (args, kwargs) if not cut else _without_gradients((args, kwargs), cut)
        try:
            recorded, guards = trace(self.dygraph_function, call, values)
        except Exception as error:
            return error
        tracked = [mode.grad_enabled and not x._stop_gradient and id(x) not in cut for x in tensors + recorded.captured]
        open_call = map_leaves(lambda leaf: repr(specs[id(leaf)]) if id(leaf) in specs else leaf, (args, kwargs))
        plan = Plan(recorded.graph, recorded.written, tracked, saves=self._training)
        signature = outline(open_call, [], []), settings
        entry.is_eager = False
        entry.add(traced := Traced(recorded, guards, plan, signature, as_specs([args, kwargs])))
        return traced

    def _run_eagerly(self, entry: Entry, error: Exception | None, args: Any, kwargs: Any) -> Any:
        is_array = isinstance(error, Unrecordable) and "as an array" in str(error)
        if self._full_graph and (is_array or isinstance(error, Unfollowable)):
            raise RuntimeError(f"{self._title} cannot be one graph: {error} Pass full_graph=False.") from None
        result = self.dygraph_function(*args, **kwargs)  # If the function is at fault, this says so best.
        if isinstance(error, SideEffect) and not entry.has_had_side_effect:
            entry.has_had_side_effect = True
        elif error is not None:
            entry.is_eager = True
            self._warn(str(error) if isinstance(error, Unrecordable) else f"tracing it failed with {error!r}.")
        return result

    @property
    def _title(self) -> str:
        return getattr(self.dygraph_function, "__qualname__", type(self.dygraph_function).__name__)

    def _warn(self, reason: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn(f"to_static runs {self._title} eagerly: {reason}")


def _has_signature(function: StaticFunction) -> bool:
    try:
        inspect.signature(function.dygraph_function)
    except ValueError:
        return False
    return True


def _without_gradients(call: Any, ids: set[int]) -> Any:
    aliases = {id(leaf): leaf.detach() for leaf in leaves(call) if id(leaf) in ids}
    return map_leaves(lambda leaf: aliases.get(id(leaf), leaf), call)


def _is_shared(inputs: Sequence[Tensor], written: Sequence[int], arguments: Sequence[Tensor]) -> bool:
    """Whether an argument shows a buffer that the call changes, as the graph does not know."""
    versions = [tensor._version for tensor in arguments if tensor._version is not None]
    return bool(versions) and any(inputs[position]._version in versions for position in written)


def to_static(
    function: Any = None,
    input_spec: Sequence[Any] | None = None,
    build_strategy: None = None,
    backend: str | None = "CINN",
    *,
    full_graph: bool | None = None,
) -> Any:
    """Compile a function, or a Layer's `forward` in place, for each signature that it is called with.

    Results and gradients are those of eager code. What a graph cannot do makes the function run eagerly, with one
    warning. With `full_graph`, turning a tensor into an array raises instead, as in Paddle, and so does reading
    Python state that cannot be followed. One compiler serves both of Paddle's backends.
    """
    if build_strategy is not None:
        raise NotImplementedError("The compiler has no options. Leave out build_strategy.")
    if backend not in ("CINN", None):
        raise ValueError(f"to_static's backend is 'CINN' or None, not {backend!r}.")
    if function is None:
        return functools.partial(to_static, input_spec=input_spec, full_graph=full_graph)
    if isinstance(function, Layer):
        model = function._model()
        model.forward = StaticFunction(model.forward, input_spec, bool(full_graph))  # type: ignore[method-assign]
        return function
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"to_static takes a function or a Layer, not {function!r}.")
    return StaticFunction(function, input_spec, bool(full_graph))


def not_to_static(func: Callable[..., Any] | None = None) -> Any:
    """Returns the function. In Paddle it is then traced without its source being rewritten, as all are here."""
    return not_to_static if func is None else func
