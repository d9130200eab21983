"""Layers that hold other layers or parameters. A plain list or dict would not register them."""

from __future__ import annotations

import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any

from ..core.tensor import Tensor
from ..ops.casting import astype
from ..ops.keywords import keywords
from ._layer import Layer
from ._members import require_kind
from ._parameter import Parameter


class _Container(Layer):
    """Of sublayers, unless `_holds_parameters`."""

    _holds_parameters = False

    @property
    def _items(self) -> dict[str, Any]:
        return self._parameters if self._holds_parameters else self._sub_layers

    def _put(self, name: str, item: Any) -> None:
        require_kind(item, Parameter if self._holds_parameters else Layer, type(self).__name__)
        self._register(self._items, name, item)

    def __len__(self) -> int:
        return len(self._items)


class _List(_Container):
    def _name_at(self, index: int) -> str:
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"Index {index} is out of range for a {type(self).__name__} of {len(self)}.")
        return list(self._items)[index]

    def _refill(self, items: Iterable[Any]) -> None:
        self._items.clear()
        self._extend(items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items.values())

    def __getitem__(self, index: int | slice) -> Any:
        return self._part(list(self)[index]) if isinstance(index, slice) else self._items[self._name_at(index)]

    def _part(self, items: list[Any]) -> Layer:
        raise NotImplementedError

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(self._name_at(index), item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._refill(items)

    def _append(self, item: Any) -> Any:
        number = len(self)
        while str(number) in self._items:
            number += 1
        self._put(str(number), item)
        return self

    def _extend(self, items: Iterable[Any]) -> Any:
        for item in list(items):
            self._append(item)
        return self

    def _insert(self, index: int, item: Any) -> None:
        if not -len(self) <= operator.index(index) <= len(self):
            raise IndexError(
                f"Index {index} is out of range for inserting into a {type(self).__name__} of {len(self)}."
            )
        self._append(item)  # Checks it before anything moves.
        items = list(self)
        items.insert(index, items.pop())
        self._refill(items)


class LayerList(_List):
    """A list of layers, named by their positions."""

    @keywords(modules="sublayers")
    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        self._extend(() if sublayers is None else sublayers)

    @keywords(module="sublayer")
    def append(self, sublayer: Layer) -> Any:
        """Add a layer at the end, and return the list."""
        return self._append(sublayer)

    @keywords(modules="sublayers")
    def extend(self, sublayers: Iterable[Layer]) -> Any:
        """Add layers at the end, and return the list."""
        return self._extend(sublayers)

    @keywords(module="sublayer")
    def insert(self, index: int, sublayer: Layer) -> None:
        """Add a layer before position `index`. Those after it are numbered anew."""
        self._insert(index, sublayer)

    def pop(self, key: int | slice) -> Any:
        """Remove the layer at a position, and return it."""
        item = self[key]
        del self[key]
        return item

    def __add__(self, other: Iterable[Layer]) -> LayerList:
        return LayerList([*self, *other])

    def __iadd__(self, other: Iterable[Layer]) -> LayerList:
        self._extend(other)
        return self

    def _part(self, items: list[Any]) -> Layer:
        return LayerList(items)


class ParameterList(_List):
    """A list of parameters, named by their positions."""

    _holds_parameters = True

    def __init__(self, parameters: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._extend(() if parameters is None else parameters)

    def append(self, parameter: Parameter) -> Any:
        """Add a parameter at the end, and return the list."""
        return self._append(parameter)

    def extend(self, parameters: Iterable[Parameter]) -> Any:
        """Add parameters at the end, and return the list."""
        return self._extend(parameters)

    def __setitem__(self, index: int, item: Any) -> None:
        """As in Paddle, the parameter that is there stays and takes the values, if it has their shape."""
        held = self[index]
        if isinstance(item, Tensor) and held is not None and item.shape == held.shape:
            held.set_value(astype(item.detach(), held.dtype))
        else:
            super().__setitem__(index, item)

    def _part(self, items: list[Any]) -> Layer:
        return ParameterList(items)


class Sequential(_List):
    """Calls its layers in turn. They are given bare, as (name, layer) pairs, or in one dict."""

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        for layer in layers[0].items() if len(layers) == 1 and isinstance(layers[0], Mapping) else layers:
            if not isinstance(layer, tuple | list):
                self._append(layer)
            elif len(layer) == 2 and isinstance(layer[0], str):
                self._put(*layer)
            else:
                raise TypeError("Sequential takes layers or (name, layer) pairs. Unpack a list: Sequential(*layers).")

    def _part(self, items: list[Any]) -> Layer:
        return Sequential(*items)

    def __getitem__(self, index: int | slice | str) -> Any:
        return self._items[index] if isinstance(index, str) else super().__getitem__(index)

    def __setitem__(self, index: int | str, item: Any) -> None:
        if index == len(self):
            self._append(item)
        else:
            self._put(index if isinstance(index, str) else self._name_at(index), item)

    def __delitem__(self, index: int | slice | str) -> None:
        """The others keep their names, and so their keys in `state_dict`."""
        if isinstance(index, slice):
            for name in list(self._items)[index]:
                del self._items[name]
        else:
            del self._items[index if isinstance(index, str) else self._name_at(index)]

    def append(self, module: Layer) -> Any:
        """Add a layer at the end, and return the sequence."""
        return self._append(module)

    def extend(self, sequential: Iterable[Layer]) -> Any:
        """Add layers at the end, and return the sequence."""
        return self._extend(sequential)

    def insert(self, index: int, module: Layer) -> Sequential:
        """Add a layer before position `index`. That needs layers that are numbered, not named."""
        if not all(name.isdecimal() for name in self._items):
            raise ValueError("insert numbers the layers anew, and these have names. Build a new Sequential.")
        self._insert(index, module)
        return self

    def forward(self, input: Any) -> Any:
        for layer in self._items.values():
            input = layer(input)
        return input


class _Dict(_Container):
    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        self._items.pop(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def keys(self) -> KeysView[str]:
        """The names, in the order of adding."""
        return self._items.keys()

    def values(self) -> ValuesView[Any]:
        """The members, in the order of adding."""
        return self._items.values()

    def items(self) -> ItemsView[str, Any]:
        """The pairs of a name and its member."""
        return self._items.items()

    def pop(self, key: str) -> Any:
        """Remove the member of this name, and return it."""
        return self._items.pop(key)

    def clear(self) -> None:
        """Remove all members."""
        self._items.clear()

    def _update(self, items: Any) -> None:
        for key, item in dict(items).items():
            self._put(key, item)


class LayerDict(_Dict):
    """Layers by name, in the order in which they were added."""

    @keywords(modules="sublayers")
    def __init__(self, sublayers: Any = None) -> None:
        super().__init__()
        self._update(() if sublayers is None else sublayers)

    @keywords(modules="sublayers")
    def update(self, sublayers: Any) -> None:
        """Add or replace layers, from a mapping or from pairs."""
        self._update(sublayers)


class ParameterDict(_Dict):
    """Parameters by name, in the order in which they were added."""

    _holds_parameters = True

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self._update(() if parameters is None else parameters)

    def update(self, parameters: Any) -> None:
        """Add or replace parameters, from a mapping or from pairs."""
        self._update(parameters)
