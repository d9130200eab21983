"""Where a tensor's gradient accumulates.

Clearing a gradient usually writes nothing: the leaf only notes that it is zero, so the next backward pass
can write its result straight into the same memory. The zeros are filled in if anyone looks first. While a
user holds the gradient, or a view of it, every change is made for real.
"""

from __future__ import annotations

import weakref
from collections.abc import Collection
from typing import TYPE_CHECKING

from . import slots
from .dtypes import DType
from .graph import Node, Scope, Version, Watcher
from .place import Array, Place, moved, place_of

if TYPE_CHECKING:
    from .tensor import Tensor


class Loan(Version):
    """The version of a gradient's memory. It knows which tensors show that memory to the user."""

    __slots__ = ("holders", "scopes")

    def __init__(self) -> None:
        super().__init__()
        self.holders: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self.scopes: Collection[Scope] = ()  # Those that carry over from the latest pass.

    def admit(self, tensor: Tensor) -> None:
        super().admit(tensor)
        self.holders[id(tensor)] = tensor


class Leaf(Node):
    """The end of the graph for one tensor, and the owner of its `.grad`."""

    __slots__ = ("_loan", "_place", "array", "exists", "filled", "unsynced", "watcher")

    def __init__(self, like: Array) -> None:
        super().__init__((), ((like.shape, like.dtype),))
        self.scopes = ()
        self._place = place_of(like)
        self._loan: Loan | None = None
        self.array: Array | None = None
        self.exists = False  # Whether `.grad` is other than None.
        self.filled = False  # Whether `array` holds it. If it exists and is not filled, it is zero.
        self.unsynced = False  # Whether a pass has added to it since the ranks last averaged it.
        self.watcher: Watcher | None = None

    def memory(self) -> Array:
        """The gradient's array, with whatever it holds."""
        if self.array is None:
            self.array = self._place._empty(*self.outputs[0])
        return self.array

    def value(self) -> Array:
        """The gradient, which must exist."""
        if not self.filled:
            self.memory().fill(0)
            self.filled = True
        return self.array

    def add(self, gradient: Array | None) -> None:
        """Accumulate. None stands for zeros, and the leaf's own memory for a result already written there."""
        self.exists = True
        if gradient is None:
            return
        if self.filled:
            slots.add_into(self.array, gradient)
            self.note_write()
        else:
            if gradient is not self.array:
                self.memory()[...] = gradient
            self.filled = True

    def assign(self, gradient: Array) -> None:
        if gradient is not self.array:
            self._end_loan()
            self.memory()[...] = gradient
        self.exists = self.filled = True

    def zero(self) -> None:
        self.unsynced = False
        if self._loan is not None and self._holders():
            self.memory().fill(0)
            self.note_write()
        else:
            self.filled = False

    def discard(self) -> None:
        self.exists = self.filled = self.unsynced = False
        self._end_loan()

    def restore(self, gradient: Array | None) -> None:
        """Put back what the array held, which None says was nothing."""
        if gradient is None and not self._holders():
            self.filled = False
        else:
            self.memory()[...] = 0 if gradient is None else gradient

    def move_to(self, array: Array | None) -> None:
        """Keep the gradient in `array` from now on, or in memory of its own if that is None."""
        old, self.array = self.array, array
        if self.filled:
            self.memory()[...] = old
        for holder in self._holders():
            if holder._data is old:
                holder._data = self.array

    def convert(self, place: Place, dtype: DType) -> None:
        """Keep the gradient on another place or in another dtype from now on."""
        if (place, dtype) == (self._place, self.outputs[0][1]):
            return
        gradient = self.array if self.filled else None
        self._end_loan()
        self._place, self.outputs, self.array = place, ((self.outputs[0][0], dtype),), None
        if gradient is not None:
            self.memory()[...] = moved(gradient, place)
        if self.watcher is not None:
            self.watcher.release(self)

    def loan(self) -> Loan:
        if self._loan is None:
            self._loan = Loan()
        return self._loan

    def note_write(self) -> None:
        if self._loan is not None:
            self._loan.bump()

    def _holders(self) -> list[Tensor]:
        return [] if self._loan is None else list(self._loan.holders.values())

    def _end_loan(self) -> None:
        """Leave the old gradient to whoever holds it: the array itself, or copies if that is in a bucket."""
        for holder in self._holders():
            if self.watcher is None:
                self.array = None
            else:
                holder._data = holder._data.copy()
        self._loan = None
