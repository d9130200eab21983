"""What core and the backward walk need from the layers above. They fill these in when they are imported."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .dtypes import DType
    from .graph import Scope, Shape
    from .place import Array, Place
    from .tensor import Tensor

# Filled by `ops`: arithmetic on gradients, written in ops so that it can be recorded and differentiated.
add: Callable[[Tensor, Tensor], Tensor]
add_into: Callable[[Array, Array], None]  # `total += term`, on arrays.
clone: Callable[[Tensor], Tensor]
detach: Callable[[Tensor], Tensor]  # As an op, for a recorded graph.
set_value: Callable[[Tensor, Tensor], None]  # Likewise.
full: Callable[[Shape, float, DType, Place], Tensor]
# Undoes broadcasting and promotion: sums a gradient down to a shape, and casts it.
fit: Callable[[Tensor, Shape, DType], Tensor]
# Gives a result's values and history to the tensor that a caller passed as `out`, and returns that.
write_out: Callable[[Tensor, Tensor], Tensor]

# Filled by `device`: the place that a name such as "gpu:1" stands for.
place_named: Callable[[str], Place]

# Filled by `init_parallel_env(scale_loss=True)`. It takes the gradients that a backward pass starts from
# and the scopes that the pass goes through, and returns both as they should be.
adjust_pass: Callable[[list[Tensor], Collection[Scope]], tuple[list[Tensor], Collection[Scope]]] | None = None
