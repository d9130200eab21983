"""The tree behind a Layer: registering parameters, buffers and sublayers, and finding them again.

Members live in the three registries alone, which Paddle scripts also edit directly.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

from ..core.tensor import Tensor
from ..ops.keywords import keywords
from ._parameter import Parameter

if TYPE_CHECKING:
    from ._layer import Layer

_REGISTRIES = ("_parameters", "_sub_layers", "_buffers")
_structure_changes = 0
_recurse = keywords(recurse="include_sublayers")


def structure_changes() -> int:
    """A count that grows whenever any layer gains a parameter or a sublayer."""
    return _structure_changes


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def require_kind(value: object, kind: type, caller: str) -> None:
    if value is not None and not isinstance(value, kind):
        wanted = "Layer" if kind is Members else kind.__name__
        raise TypeError(f"{caller} takes a {wanted} or None, not {type(value).__name__}.")


class Member:
    """Declares in a class that its layers have a member of this name, which then takes a fifth of the time to read.

    Otherwise `__getattr__` finds it, but only after Python has built an exception. The class shows no such attribute.
    """

    def __init__(self, registry: str) -> None:
        self._registry = registry

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    def __get__(self, layer: Members | None, owner: type) -> Any:
        try:
            return layer.__dict__[self._registry][self._name]
        except (KeyError, AttributeError):
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self._name!r}") from None


class Members:
    """Only Layer derives from it."""

    def __init__(self) -> None:
        self._parameters: dict[str, Parameter | None] = {}
        self._sub_layers: dict[str, Layer | None] = {}
        self._buffers: dict[str, Tensor | None] = {}
        self._non_persistable_buffer_names_set: set[str] = set()

    @property
    def _modules(self) -> dict[str, Layer | None]:
        return self._sub_layers

    # As attributes

    def __getattr__(self, name: str) -> Any:
        attributes = self.__dict__
        for registry in _REGISTRIES:
            if name in attributes.get(registry, ()):
                return attributes[registry][name]
        return object.__getattribute__(self, name)  # For its error, which may be a property's own.

    def __setattr__(self, name: str, value: object) -> None:
        attributes = self.__dict__
        if isinstance(value, _ADOPTED) and self._adopt(name, value):
            return
        for registry in _REGISTRIES:
            if name in attributes.get(registry, ()):
                if value is None:
                    attributes[registry][name] = None
                    return
                if not (registry == "_buffers" and name in self._non_persistable_buffer_names_set):
                    kind = "Layer" if registry == "_sub_layers" else "Tensor" if registry == "_buffers" else "Parameter"
                    cure = "" if kind == "Layer" else " To change its values, use set_value()."
                    raise TypeError(f"{name} is a {kind}, and cannot become a {type(value).__name__}.{cure}")
                self.__delattr__(name)
        object.__setattr__(self, name, value)

    def _adopt(self, name: str, value: object) -> bool:
        """Register an assigned value, unless it is a property's or has no place here."""
        if isinstance(getattr(type(self), name, None), property):
            return False
        if isinstance(value, Parameter | Members):
            self._require_initialised(name)
            self._register(self._parameters if isinstance(value, Parameter) else self._sub_layers, name, value)
        elif name in self.__dict__.get("_buffers", ()):
            self._buffers[name] = cast(Tensor, value)
        elif "_buffers" not in self.__dict__ or self._holder_of(name) is not None or hasattr(type(self), name):
            return False
        else:
            # So that it moves with the layer, and stays out of its state.
            self._buffers[name] = cast(Tensor, value)
            self._non_persistable_buffer_names_set.add(name)
        self.__dict__.pop(name, None)
        return True

    def __delattr__(self, name: str) -> None:
        registry = self._holder_of(name)
        if registry is None:
            object.__delattr__(self, name)
        else:
            del registry[name]
            self._non_persistable_buffer_names_set.discard(name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._parameters, *self._sub_layers, *self._buffers]

    # Registering

    def _holder_of(self, name: str) -> dict[str, Any] | None:
        return next((vars(self)[registry] for registry in _REGISTRIES if name in vars(self).get(registry, ())), None)

    def _require_initialised(self, name: str) -> None:
        if "_buffers" not in self.__dict__:
            raise RuntimeError(f"Call super().__init__() in {type(self).__name__} before assigning {name}.")

    def _register(self, registry: dict[str, Any], name: str, value: object) -> None:
        global _structure_changes
        if not isinstance(name, str):
            raise TypeError(f"A member of a layer needs a string for its name, not {name!r}.")
        holder = self._holder_of(name)
        if holder is not None and holder is not registry:
            self.__delattr__(name)
        registry[name] = value
        _structure_changes += 1

    def _register_tensor(self, registry: str, name: str, tensor: Tensor | None) -> None:
        self._require_initialised(name)
        if isinstance(name, str) and (not name or "." in name):
            raise KeyError(f"A layer's tensor needs a name without dots, not {name!r}.")
        if isinstance(name, str) and name not in vars(self)[registry] and hasattr(self, name):
            raise KeyError(f"{type(self).__name__} already has an attribute {name}. Choose another name.")
        self._register(vars(self)[registry], name, tensor)

    def add_parameter(self, name: str, parameter: Parameter | None) -> Any:
        """Register a parameter, as assigning it to the attribute `name` does, and return it."""
        require_kind(parameter, Parameter, "add_parameter")
        self._register_tensor("_parameters", name, parameter)
        return parameter

    def add_sublayer(self, name: str, sublayer: Layer | None) -> Any:
        """Register a sublayer, as assigning it to the attribute `name` does, and return it."""
        require_kind(sublayer, Members, "add_sublayer")
        self._require_initialised(name)
        self._register(self._sub_layers, name, sublayer)
        return sublayer

    @keywords(persistent="persistable")
    def register_buffer(self, name: str, tensor: Tensor | None, persistable: bool = True) -> None:
        """Keep a tensor that is not trained. A persistable one is part of `state_dict`."""
        require_kind(tensor, Tensor, "register_buffer")
        self._register_tensor("_buffers", name, tensor)
        scratch = self._non_persistable_buffer_names_set
        (scratch.discard if persistable else scratch.add)(name)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """`add_parameter`, by PyTorch's name."""
        self.add_parameter(name, param)

    def add_module(self, name: str, module: Layer | None) -> None:
        """`add_sublayer`, by PyTorch's name."""
        self.add_sublayer(name, module)

    register_module = add_module

    # By path

    def _find(self, target: str, kind: type, wanted: str) -> Any:
        path, _, name = target.rpartition(".")
        owner = self.get_sublayer(path)
        found = getattr(owner, name, None)
        if not isinstance(found, kind) or (wanted == "buffer" and name not in owner._buffers):
            raise AttributeError(f"{type(self).__name__} has no {wanted} {target!r}.")
        return found

    def get_sublayer(self, target: str) -> Layer:
        """The layer at a path such as 'features.0'."""
        return cast("Layer", self._find(target, Members, "sublayer") if target else self)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a path such as "head.weight"."""
        return cast(Parameter, self._find(target, Tensor, "parameter"))

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a path such as "block.mask"."""
        return cast(Tensor, self._find(target, Tensor, "buffer"))

    @keywords(module="layer")
    def set_sublayer(self, target: str, layer: Layer, strict: bool = False) -> None:
        """Put a layer at a path. With `strict`, there must be one already."""
        if not target or not isinstance(layer, Members):
            raise ValueError(f"set_sublayer takes a path and a Layer, not {target!r} and {type(layer).__name__}.")
        path, _, name = target.rpartition(".")
        owner = self.get_sublayer(path)
        if strict or hasattr(owner, name):
            self.get_sublayer(target)
        setattr(owner, name, layer)

    get_submodule, set_submodule = get_sublayer, set_sublayer

    # Listing

    def named_children(self) -> Iterator[tuple[str, Layer]]:
        """The direct sublayers, each once, with their names."""
        seen = set()
        for name, layer in self._sub_layers.items():
            if layer is not None and id(layer) not in seen:
                seen.add(id(layer))
                yield name, layer

    def children(self) -> Iterator[Layer]:
        """The direct sublayers, each once."""
        return (layer for _, layer in self.named_children())

    def named_sublayers(
        self,
        prefix: str = "",
        include_self: bool = False,
        layers_set: set[Layer] | None = None,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Layer]]:
        """Every layer below this one with its attribute path, parents first.

        Those in `layers_set` are left out, and with `remove_duplicate` those that are listed join it.
        """
        seen: set[int] = set()
        stack = [(prefix, cast("Layer", self))]
        while stack:
            path, layer = stack.pop()
            if remove_duplicate and id(layer) in seen:
                continue
            seen.add(id(layer))
            if (include_self or layer is not self) and (layers_set is None or layer not in layers_set):
                if remove_duplicate and layers_set is not None:
                    layers_set.add(layer)
                yield path, layer
            stack += [(_join(path, name), sub) for name, sub in reversed(layer._sub_layers.items()) if sub is not None]

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        """The layers at every depth below this one, each once."""
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def named_modules(
        self, memo: set[Layer] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Layer]]:
        """`named_sublayers`, starting with this layer."""
        return self.named_sublayers(prefix, True, memo, remove_duplicate)

    def modules(self) -> Iterator[Layer]:
        """This layer, and then its `sublayers`."""
        return (layer for _, layer in self.named_modules())

    def _named_tensors(self, registry: str, prefix: str, recurse: bool, once: bool) -> Iterator[tuple[str, Any]]:
        seen = set()
        for path, layer in self.named_sublayers(prefix, True, remove_duplicate=once) if recurse else [(prefix, self)]:
            for name, tensor in getattr(layer, registry).items():
                if tensor is not None and not (once and id(tensor) in seen):
                    seen.add(id(tensor))
                    yield _join(path, name), tensor

    @_recurse
    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters, with their attribute paths."""
        return self._named_tensors("_parameters", prefix, include_sublayers, remove_duplicate)

    @_recurse
    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        """A list of the parameters, each once. It has the frozen ones too, such as BatchNorm's statistics."""
        return [parameter for _, parameter in self.named_parameters(include_sublayers=include_sublayers)]

    @_recurse
    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers, with their attribute paths."""
        return self._named_tensors("_buffers", prefix, include_sublayers, remove_duplicate)

    @_recurse
    def buffers(self, include_sublayers: bool = True) -> list[Tensor]:
        """A list of the buffers, each once."""
        return [buffer for _, buffer in self.named_buffers(include_sublayers=include_sublayers)]


_ADOPTED = (Tensor, Members)
