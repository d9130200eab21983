"""The base of all models: a tree of layers, with their parameters, buffers and hooks."""

from __future__ import annotations

import re
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..core import names
from ..core.dtypes import DTypeLike
from ..core.graph import HookHandle
from ..core.tensor import Tensor
from ..ops.creation import to_tensor
from ._parameter import AttrLike, Fill, Parameter, make_parameter

_REGISTRIES = ("_parameters", "_sub_layers", "_buffers")
_structure_changes = 0


def structure_changes() -> int:
    """A count that grows whenever any layer gains a parameter or a sublayer."""
    return _structure_changes


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", name).lower()


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Layer:
    """Subclass it, call `super().__init__()`, assign sublayers and parameters as attributes, and define `forward`."""

    def __init__(self, name_scope: str | None = None, dtype: DTypeLike | None = None) -> None:
        self._parameters: dict[str, Parameter | None] = {}
        self._sub_layers: dict[str, Layer | None] = {}
        self._buffers: dict[str, Tensor | None] = {}
        self._scratch_buffers: set[str] = set()  # Those that are not persistable.
        self._pre_hooks: dict[object, Callable[..., Any]] = {}
        self._post_hooks: dict[object, Callable[..., Any]] = {}
        self._full_name = names.generate(name_scope or _snake_case(type(self).__name__))
        self._dtype = dtype
        self.training = True

    def full_name(self) -> str:
        return self._full_name

    # Calling

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method. Define one.")

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        if not (self._pre_hooks or self._post_hooks):
            return self.forward(*inputs, **kwargs)
        for hook in list(self._pre_hooks.values()):
            if (changed := hook(self, inputs)) is not None:
                inputs = changed if isinstance(changed, tuple) else (changed,)
        outputs = self.forward(*inputs, **kwargs)
        for hook in list(self._post_hooks.values()):
            if (changed := hook(self, inputs, outputs)) is not None:
                outputs = changed
        return outputs

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(layer, inputs)` before forward. What it returns, unless None, replaces the inputs."""
        return HookHandle(self._pre_hooks, hook)

    def register_forward_post_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(layer, inputs, outputs)` after forward. What it returns, unless None, replaces the outputs."""
        return HookHandle(self._post_hooks, hook)

    def train(self) -> Layer:
        return self._set_training(True)

    def eval(self) -> Layer:
        """Switch off dropout and the like. Gradients are still recorded."""
        return self._set_training(False)

    def _set_training(self, training: bool) -> Layer:
        for layer in self.sublayers(include_self=True):
            layer.training = training
        return self

    # Registering. Members live in the registries alone, which Paddle scripts also edit directly.

    def __getattr__(self, name: str) -> Any:
        attributes = self.__dict__
        for registry in _REGISTRIES:
            if name in attributes.get(registry, ()):
                return attributes[registry][name]
        return object.__getattribute__(self, name)  # For its error, which may be a property's own.

    def __setattr__(self, name: str, value: object) -> None:
        attributes = self.__dict__
        if isinstance(value, Parameter | Layer):
            if "_buffers" not in attributes:
                raise RuntimeError(f"Call super().__init__() in {type(self).__name__} before assigning {name}.")
            self._register(self._parameters if isinstance(value, Parameter) else self._sub_layers, name, value)
            return
        for registry, kind in zip(_REGISTRIES, (Parameter, Layer, Tensor), strict=True):
            if name in attributes.get(registry, ()):
                if not (value is None or isinstance(value, kind)):
                    cure = " To change its values, use set_value()." if kind is Parameter else ""
                    raise TypeError(f"{name} is a {kind.__name__}, and cannot become a {type(value).__name__}.{cure}")
                attributes[registry][name] = value
                return
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        for registry in _REGISTRIES:
            if name in self.__dict__[registry]:
                del self.__dict__[registry][name]
                return
        object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._parameters, *self._sub_layers, *self._buffers]

    def _register(self, registry: dict[str, Any], name: str, value: object) -> None:
        global _structure_changes
        if not isinstance(name, str) or not name or "." in name:
            raise ValueError(f"A member of a layer needs a name without dots, not {name!r}.")
        for other in (self.__dict__, self._parameters, self._sub_layers, self._buffers):
            if other is not registry:
                other.pop(name, None)
        registry[name] = value
        _structure_changes += 1

    def create_parameter(
        self,
        shape: Sequence[int],
        attr: AttrLike = None,
        dtype: DTypeLike | None = None,
        is_bias: bool = False,
        default_initializer: Fill | None = None,
    ) -> Any:
        """A new parameter, or None if `attr` is False. Assign it to an attribute to register it."""
        kind = self._dtype if dtype is None else dtype
        return make_parameter(self._full_name, shape, kind, attr, is_bias, default_initializer)

    def add_parameter(self, name: str, parameter: Parameter | None) -> Parameter | None:
        self._register(self._parameters, name, _require(parameter, Parameter, "add_parameter"))
        return parameter

    def add_sublayer(self, name: str, sublayer: Layer | None) -> Layer | None:
        self._register(self._sub_layers, name, _require(sublayer, Layer, "add_sublayer"))
        return sublayer

    def register_buffer(self, name: str, tensor: Tensor | None, persistable: bool = True) -> None:
        """Keep a tensor that is not trained. A persistable one is part of `state_dict`."""
        self._register(self._buffers, name, _require(tensor, Tensor, "register_buffer"))
        (self._scratch_buffers.discard if persistable else self._scratch_buffers.add)(name)

    # Listing

    def named_children(self) -> Iterator[tuple[str, Layer]]:
        seen = set()
        for name, layer in self._sub_layers.items():
            if layer is not None and id(layer) not in seen:
                seen.add(id(layer))
                yield name, layer

    def children(self) -> Iterator[Layer]:
        return (layer for _, layer in self.named_children())

    def named_sublayers(
        self, prefix: str = "", include_self: bool = False, *, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Layer]]:
        """Every layer below this one with its attribute path, parents first."""
        seen: set[int] = set()
        stack: list[tuple[str, Layer]] = [(prefix, self)]
        while stack:
            path, layer = stack.pop()
            if remove_duplicate and id(layer) in seen:
                continue
            seen.add(id(layer))
            if include_self or layer is not self:
                yield path, layer
            stack += [(_join(path, name), sub) for name, sub in reversed(layer._sub_layers.items()) if sub is not None]

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def _named_tensors(self, registry: str, prefix: str, recurse: bool, once: bool) -> Iterator[tuple[str, Any]]:
        seen = set()
        for path, layer in self.named_sublayers(prefix, True, remove_duplicate=once) if recurse else [(prefix, self)]:
            for name, tensor in getattr(layer, registry).items():
                if tensor is not None and not (once and id(tensor) in seen):
                    seen.add(id(tensor))
                    yield _join(path, name), tensor

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_tensors("_parameters", prefix, include_sublayers, remove_duplicate)

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        return [parameter for _, parameter in self.named_parameters(include_sublayers=include_sublayers)]

    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_tensors("_buffers", prefix, include_sublayers, remove_duplicate)

    def buffers(self, include_sublayers: bool = True) -> list[Tensor]:
        return [buffer for _, buffer in self.named_buffers(include_sublayers=include_sublayers)]

    def apply(self, fn: Callable[[Layer], object]) -> Layer:
        """Call `fn` on every sublayer, children first, and then on this layer."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        for parameter in self.parameters():
            parameter.clear_gradient(set_to_zero)

    # State

    def state_dict(
        self,
        destination: dict[str, Tensor] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
    ) -> dict[str, Tensor]:
        """The parameters and persistable buffers themselves, not copies, by attribute path."""
        state = OrderedDict() if destination is None else destination
        for name, tensor in (*self._parameters.items(), *self._buffers.items()):
            if tensor is not None and name not in self._scratch_buffers:
                state[structured_name_prefix + name] = tensor
        for name, layer in self._sub_layers.items() if include_sublayers else ():
            if layer is not None:
                layer.state_dict(state, include_sublayers, f"{structured_name_prefix}{name}.")
        return state

    def set_state_dict(
        self, state_dict: Mapping[str, Tensor | np.ndarray], use_structured_name: bool = True
    ) -> tuple[list[str], list[str]]:
        """Copy values in. Returns the keys that were not loaded, and those that belong to nothing here."""
        own = {path if use_structured_name else tensor.name: tensor for path, tensor in self.state_dict().items()}
        # All are converted first, so that a bad value changes nothing.
        values = {key: to_tensor(state_dict[key], tensor.dtype) for key, tensor in own.items() if key in state_dict}
        missing = []
        for key, tensor in own.items():
            if key in values and values[key].shape == tensor.shape:
                tensor.set_value(values[key])
                continue
            missing.append(key)
            reason = f"its shape is {values[key].shape}, not {tensor.shape}" if key in values else "it is not there"
            warnings.warn(f"set_state_dict left {key} as it was, because {reason}.", stacklevel=2)
        return missing, [key for key in state_dict if key not in own]

    def extra_repr(self) -> str:
        """What `repr` shows between the brackets."""
        return ""

    def __repr__(self) -> str:
        lines = [f"({name}): {layer!r}".replace("\n", "\n  ") for name, layer in self._sub_layers.items()]
        inside = "".join(f"\n  {line}" for line in lines) + "\n" * bool(lines)
        return f"{type(self).__name__}({self.extra_repr()}{inside})"


def _require(value: object, kind: type, caller: str) -> object:
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{caller} takes a {kind.__name__} or None, not {type(value).__name__}.")
    return value
