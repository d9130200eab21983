"""`backward` and `grad`: their arguments, and the gradients that a pass starts from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock_comm.spans import BACKWARD, span

from ..core import slots
from ..core.graph import Edge
from ..core.leaf import Loan
from ..core.memory import keep_freed_memory
from ..core.mode import mode, require_unrecorded, require_untraced
from ..core.place import common_place
from ..core.tensor import Tensor, add_methods, require_tensor, wrap
from ._accumulate import Accumulation
from ._capture import Capture
from ._grad_mode import set_grad_enabled

Tensors = Tensor | Sequence[Tensor]
Seeds = Tensor | Sequence[Tensor | None] | None


def backward(
    tensors: Tensors, grad_tensors: Seeds = None, retain_graph: bool = False, *, dump_backward_graph_path: None = None
) -> None:
    """Add the gradients of `tensors` to the `.grad` of every leaf behind them, in one pass.

    Each starts from its entry in `grad_tensors`, or from ones. Constants are skipped.
    """
    _refuse_drawing(dump_backward_graph_path)
    roots, seeds = _starts(tensors, grad_tensors, "backward", "grad_tensor")
    loans = [given._version for given in _listed(grad_tensors) if given is not None]
    _accumulate(roots, seeds, retain_graph, [loan for loan in loans if isinstance(loan, Loan)])


@span(BACKWARD)
def _accumulate(roots: list[Edge], seeds: list[Tensor], retain_graph: bool, loans: Sequence[Loan] = ()) -> None:
    """`loans` are those of the seeds that are a `.grad` from an earlier pass."""
    require_unrecorded("calls backward (a static Program has append_backward)")
    keep_freed_memory()
    if roots:
        walk = Accumulation(roots)
        for loan in loans:
            walk.scopes.update(loan.scopes)
        walk.accumulate(seeds, retain_graph)


@span(BACKWARD, "grad")
def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Tensors | None = None,
    *,
    dump_backward_graph_path: None = None,
) -> list[Tensor | None]:
    """The gradients of `outputs` with respect to each of `inputs`. No `.grad` changes and no rank is asked.

    With `create_graph` the results can be differentiated again. No gradient flows through `no_grad_vars`.
    """
    _refuse_drawing(dump_backward_graph_path)
    require_untraced("calls grad")
    if not only_inputs:
        raise NotImplementedError("grad() supports only_inputs=True alone. Use backward() to fill every .grad.")
    roots, seeds = _starts(outputs, grad_outputs, "grad", "grad_outputs")
    wanted = _edges(inputs)
    blocked = _edges(() if no_grad_vars is None else no_grad_vars)
    walk = Capture(roots, {edge for edge in wanted if edge}, {edge for edge in blocked if edge})
    walk.check()
    # Paddle keeps the graph whatever `retain_graph` is, and scripts that leave it out rely on that.
    walk.run(seeds, retain_graph is None or retain_graph, create_graph)

    results = [None if edge is None else walk.found.get(edge) for edge in wanted]
    unused = [position for position, result in enumerate(results) if result is None]
    if unused and not allow_unused:
        raise ValueError(
            f"The outputs do not depend on input {unused[0]}, or it has stop_gradient=True. "
            "Pass allow_unused=True to get None for it."
        )
    with set_grad_enabled(create_graph):
        # Cloned, because one gradient may have been handed to several inputs.
        return [None if result is None else slots.clone(result) for result in results]


def _refuse_drawing(path: object) -> None:
    if path is not None:
        raise NotImplementedError("oarlock does not draw the backward graph. Leave out dump_backward_graph_path.")


def _listed(value: object) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else (value,)


def _edges(tensors: Tensors) -> list[Edge | None]:
    checked = [require_tensor(tensor, "grad") for tensor in _listed(tensors)]
    return [None if tensor._stop_gradient else tensor._source() for tensor in checked]


def _starts(outputs: Tensors, given: Seeds, caller: str, argument: str) -> tuple[list[Edge], list[Tensor]]:
    tensors = _listed(outputs)
    gradients = [None] * len(tensors) if given is None else _listed(given)
    if len(gradients) != len(tensors):
        raise ValueError(
            f"{caller} got {len(tensors)} tensors and {len(gradients)} gradients for them. "
            "Pass one gradient, or None, for each tensor."
        )
    roots, seeds = [], []
    for tensor, gradient in zip(tensors, gradients, strict=True):
        data = require_tensor(tensor, caller)._data
        if gradient is not None and require_tensor(gradient, argument)._data.size == data.size == 1:
            gradient = gradient.reshape(data.shape)
        if gradient is not None and gradient._data.shape != data.shape:
            raise ValueError(
                f"{argument} has shape {gradient.shape}, but the tensor that {caller} starts from has shape "
                f"{tensor.shape}. Pass a {argument} of that same shape, or leave it out to start from ones."
            )
        if gradient is not None:
            common_place([data, gradient._data], caller)
        if not tensor._stop_gradient:
            roots.append(tensor._source())
            # Cloned, because it may be a `.grad` that this very pass changes.
            seeds.append(_ones_like(tensor) if gradient is None else slots.clone(gradient))
    return roots, seeds


def _ones_like(tensor: Tensor) -> Tensor:
    data = tensor._data
    if type(data) is np.ndarray and not data.shape and mode.recorder is None:
        return wrap(np.array(1, data.dtype))  # For a loss, at a tenth of an op's cost.
    return slots.full(data.shape, 1, data.dtype, tensor.place)


def _tensor_backward(self: Tensor, grad_tensor: Tensor | None = None, retain_graph: bool = False) -> None:
    """Add this tensor's gradient to the `.grad` of every leaf behind it, starting from `grad_tensor` or ones.

    The graph is freed on the way, unless `retain_graph` is true.
    """
    if grad_tensor is not None:
        backward([self], [grad_tensor], retain_graph)
    elif not self._stop_gradient:
        _accumulate([self._source()], [_ones_like(self)], retain_graph)


add_methods({"backward": _tensor_backward})
