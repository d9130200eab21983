"""Appending gradients to the default main Program."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ..core.tensor import Tensor, require_tensor
from ._program import default_main_program

Tensors = Tensor | Sequence[Tensor]


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def append_backward(
    loss: Tensor,
    parameter_list: Iterable[Tensor | str] | None = None,
    no_grad_set: Iterable[Tensor | str] | None = None,
) -> list[tuple[Tensor, Tensor]]:
    """Append the backward pass from `loss`, and return each parameter that it reaches with its gradient.

    Without `parameter_list`, values that are marked `persistable` get a pair too. Nothing flows through `no_grad_set`.
    """
    program = default_main_program()
    holders = program._recorder.holders
    if parameter_list is None:
        wanted = [tensor for tensor in (*holders.values(), require_tensor(loss, "The loss")) if tensor.persistable]
    else:
        wanted = [
            holders[program._value(each, "parameter_list")] if isinstance(each, str) else each
            for each in parameter_list
        ]
    return program._backward(loss, list({id(tensor): tensor for tensor in wanted}.values()), no_grad_set)


def gradients(
    targets: Tensors,
    inputs: Tensors,
    target_gradients: Tensor | Sequence[Tensor | None] | None = None,
    no_grad_set: Iterable[Tensor | str] | None = None,
) -> list[Tensor | None]:
    """Append the gradients of `targets` with respect to each of `inputs`, which can be differentiated again.

    An input that has `stop_gradient` set, or that the targets do not depend on, gets None.
    """
    program, outputs = default_main_program(), _listed(targets)
    given = [None] * len(outputs) if target_gradients is None else _listed(target_gradients)
    if len(given) != len(outputs):
        raise ValueError(f"gradients got {len(outputs)} targets and {len(given)} target_gradients. Pass one for each.")
    seeds = []
    for target, seed in zip(outputs, given, strict=True):
        value = program._value(target, "targets")
        if seed is not None and seed._spec() != value.spec:
            raise ValueError(f"A target of {value.spec} cannot start from a gradient of {seed._spec()}.")
        seeds.append((value, None if seed is None else program._recorder.value_of(seed)))
    wanted = [program._value(each, "inputs") for each in _listed(inputs) if not each.stop_gradient]
    found = iter(program._gradients(seeds, wanted, [program._value(each, "no_grad_set") for each in no_grad_set or ()]))
    return [None if each.stop_gradient else next(found) for each in _listed(inputs)]
