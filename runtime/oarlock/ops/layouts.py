"""How a tensor seems to lie in memory, where its real layout is hidden. See `core.layout`."""

from __future__ import annotations

import numpy as np

from ..core.layout import Position, hidden_layout
from ..core.place import Array
from ..core.tensor import Tensor


def seeming_position(x: Tensor) -> Position | None:
    """Where `x` seems to lie, or None if it is just what it seems."""
    if type(x._data) is not np.ndarray or (x._version is None and x._data.flags.c_contiguous):
        return None
    layout = x._shared_version().layout
    return None if layout is None else layout.position_of(x._data)


def as_it_seems(x: Tensor) -> Array:
    """The values of `x`, in memory that has the strides which `x` shows."""
    position = seeming_position(x)
    return x._data if position is None else x._version.layout.in_twin(x._data, position)  # type: ignore[union-attr]


def as_result(view: Tensor) -> Tensor:
    """For a function that returns all of an op's result with its axes in another order, which must seem row-major."""
    if view._version is not None:
        view._version.layout = hidden_layout(view._data)
    return view
