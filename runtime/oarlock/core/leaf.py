"""Where a tensor's gradient accumulates.

Clearing a gradient usually writes nothing: the leaf only notes that it is zero, so the next backward pass
can write its result straight into the same memory. The zeros are filled in if anyone looks first. While a
user holds the gradient, or a view of it, every change is made for real.
"""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

from .graph import Node, Version, Watcher
from .place import Array, place_of

if TYPE_CHECKING:
    from .tensor import Tensor


class Leaf(Node):
    """The end of the graph for one tensor, and the owner of its `.grad`."""

    __slots__ = ("_lent", "_lent_version", "_place", "array", "exists", "filled", "unsynced", "watcher")

    def __init__(self, like: Array) -> None:
        super().__init__((), ((like.shape, like.dtype),))
        self.scopes = ()
        self._place = place_of(like)
        self._lent: weakref.ref[Tensor] | None = None
        self._lent_version: weakref.ref[Version] | None = None
        self.array: Array | None = None
        self.exists = False  # Whether `.grad` is other than None.
        self.filled = False  # Whether `array` holds it. If it exists and is not filled, it is zero.
        self.unsynced = False  # Whether a pass has added to it since the ranks last averaged it.
        self.watcher: Watcher | None = None

    def memory(self) -> Array:
        """The gradient's array, with whatever it holds."""
        if self.array is None:
            self.array = self._place._namespace.empty(*self.outputs[0])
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
            self.array += gradient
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
        if self._is_lent():
            self.memory().fill(0)
            self.note_write()
        else:
            self.filled = False

    def discard(self) -> None:
        self.exists = self.filled = self.unsynced = False
        self._end_loan()

    def restore(self, gradient: Array | None) -> None:
        """Put back what the array held, which None says was nothing."""
        if gradient is None and not self._is_lent():
            self.filled = False
        else:
            self.memory()[...] = 0 if gradient is None else gradient

    def move_to(self, array: Array | None) -> None:
        """Keep the gradient in `array` from now on, or in memory of its own if that is None."""
        old, self.array = self.array, array
        if self.filled:
            self.memory()[...] = old
        if (lent := self.lent()) is not None:
            lent._data = self.array

    def lend(self, tensor: Tensor) -> None:
        """Note that `tensor` shows this gradient to a user."""
        version = self._lent_version() if self._lent_version is not None else None
        tensor._version = version or Version()
        self._lent, self._lent_version = weakref.ref(tensor), weakref.ref(tensor._version)

    def lent(self) -> Tensor | None:
        return None if self._lent is None else self._lent()

    def note_write(self) -> None:
        if self._lent_version is not None and (version := self._lent_version()) is not None:
            version.bump()

    def _is_lent(self) -> bool:
        return self._lent_version is not None and self._lent_version() is not None

    def _end_loan(self) -> None:
        """Leave the old gradient to whoever holds it: the array itself, or a copy if that is in a bucket."""
        if not self._is_lent():
            return
        if self.watcher is None:
            self.array = None
        else:
            if (lent := self.lent()) is not None:
                lent._data, lent._version = lent._data.copy(), None
            self.note_write()
        self._lent = self._lent_version = None
