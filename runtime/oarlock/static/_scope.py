"""Where the parameters of Programs, and their optimizers' state, are kept between runs."""

from __future__ import annotations

import contextlib
import copy
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.place import Place
from ..core.tensor import Tensor
from ..nn._parameter import Parameter
from ..ops.moving import convert_
from ..optimizer import Optimizer

# The tensors and optimizers that some scope holds as they are, by id.
_claimed: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Variable:
    """A scope's entry. As in Paddle, `numpy.array(get_tensor())` reads it and `get_tensor().set(array)` writes it."""

    def __init__(self, tensor: Tensor | None = None) -> None:
        self._tensor = tensor

    def get_tensor(self) -> Variable:
        return self

    def set(self, array: np.ndarray, place: Place | str | None = None) -> None:
        if self._tensor is None:
            self._tensor = Tensor(array, place)
        else:
            self._tensor.set_value(Tensor(array, place))

    def shape(self) -> list[int]:
        return list(self.__array__().shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self._tensor is None:
            raise ValueError("This variable has no value yet. Give it one with set().")
        return self._tensor.__array__(dtype, copy)


class Scope:
    """The first scope in which a parameter is used holds the layer's own tensor. Any other holds a copy."""

    def __init__(self) -> None:
        self._variables: dict[str, Variable] = {}
        # By the id of the original, for as long as that lives: this scope's copy, or None if it is the original.
        self._copies: dict[int, Any] = {}

    def find_var(self, name: str) -> Variable | None:
        """The variable of this name, or None."""
        return self._variables.get(name)

    def var(self, name: str) -> Variable:
        """The variable of this name, which is made if there is none."""
        return self._variables.setdefault(name, Variable())

    def _own(self, original: Any, make_copy: Any) -> Any:
        key = id(original)
        if key not in self._copies:
            self._copies[key] = make_copy() if key in _claimed else None
            _claimed[key] = original
            weakref.finalize(original, self._copies.pop, key, None)
        return original if self._copies[key] is None else self._copies[key]

    def _tensor_for(self, original: Tensor, place: Place, is_state: bool = True) -> Tensor:
        """This scope's version of a parameter or a buffer, on `place`."""
        if not (is_state or isinstance(original, Parameter)):
            return original.to(place)
        is_new = id(original) not in self._copies
        tensor: Tensor = self._own(original, lambda: copy.copy(original))
        convert_(tensor, place, None)
        if is_new:
            variable = self.var(original.name)
            if variable._tensor is not None and not isinstance(variable._tensor, Parameter):  # It was set beforehand.
                tensor.set_value(variable._tensor)
            variable._tensor = tensor
        return tensor

    def _optimizer_for(self, original: Optimizer, place: Place) -> Optimizer:
        members = {id(member): self._tensor_for(member, place) for member in original._all_parameters}
        if all(key == id(member) for key, member in members.items()):
            return original

        def make_copy() -> Optimizer:
            twin = copy.deepcopy(original, dict(members))
            forget_state(twin)
            return twin

        _claimed[id(original)] = original
        optimizer: Optimizer = self._own(original, make_copy)
        optimizer._learning_rate = original._learning_rate
        return optimizer


def forget_state(optimizer: Optimizer) -> None:
    optimizer._plan = None
    for entry in optimizer._current_roster().entries:
        entry.forget()


_current = [Scope()]


def global_scope() -> Scope:
    """The scope that an Executor uses unless it is given one."""
    return _current[-1]


@contextlib.contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    """Make `scope` the global one inside a block."""
    if not isinstance(scope, Scope):
        raise TypeError(f"scope_guard takes a Scope, not {type(scope).__name__}.")
    _current.append(scope)
    try:
        yield
    finally:
        _current.pop()
