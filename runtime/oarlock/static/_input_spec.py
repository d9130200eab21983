"""What an input is to look like."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from ..core.dtypes import DTypeLike, as_dtype
from ..core.tensor import Tensor, require_tensor


def as_shape(shape: Sequence[int | None]) -> tuple[int, ...]:
    """With -1 for each open axis."""
    if not isinstance(shape, list | tuple):
        raise TypeError(f"A shape is a list of lengths, with None or -1 for an open axis, not {shape!r}.")
    lengths = tuple(-1 if length is None or length == -1 else operator.index(length) for length in shape)
    if min(lengths, default=0) < -1:
        raise ValueError(f"The shape {list(shape)} has a negative length. Use None or -1 for an open axis.")
    return lengths


class InputSpec:
    """A shape, in which None or -1 leaves an axis open, with a dtype and perhaps a name.

    With `stop_gradient`, no gradient flows into the input.
    """

    def __init__(
        self,
        shape: Sequence[int | None],
        dtype: DTypeLike | None = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
    ) -> None:
        self.shape, self.dtype = as_shape(shape), as_dtype(dtype)
        self.name, self.stop_gradient = name, stop_gradient

    @classmethod
    def from_tensor(cls, tensor: Tensor, name: str | None = None) -> InputSpec:
        """The shape and dtype of a tensor."""
        return cls(require_tensor(tensor, "from_tensor").shape, tensor.dtype, name or tensor.name)

    @classmethod
    def from_numpy(cls, ndarray: np.ndarray, name: str | None = None) -> InputSpec:
        """The shape and dtype of an array."""
        return cls(ndarray.shape, ndarray.dtype, name)

    def batch(self, batch_size: int | None) -> InputSpec:
        """Put an axis of this length first."""
        self.shape = as_shape([batch_size, *self.shape])
        return self

    def unbatch(self) -> InputSpec:
        """Drop the first axis."""
        if not self.shape:
            raise ValueError("This InputSpec has no axis to drop.")
        self.shape = self.shape[1:]
        return self

    def _key(self) -> tuple[object, ...]:
        return self.shape, self.dtype, self.name, self.stop_gradient

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InputSpec) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return "InputSpec(shape={}, dtype={}, name={}, stop_gradient={})".format(*self._key())
