"""Make every rank's copy of a model the same."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from oarlock_comm import guard
from oarlock_comm.channel import Channel

from ..collectives.calls import broadcast
from ..collectives.world import Group, resolve
from ..core.tensor import Tensor
from ..nn import Layer
from ..ops.joining import concat, split
from ..ops.shapes import with_shape
from ..optimizer import Optimizer
from ._bucket_plan import assign_buckets

_FUSED_BYTES = 1 << 20


def require_agreement(channel: Channel, facts: Sequence[str], kind: str, cause: str, cure: str) -> None:
    """Raise on every rank unless all list the same facts, and show the first that differs."""
    listed = channel.all_gather_object(list(facts), kind)
    for claims in itertools.zip_longest(*listed, fillvalue="nothing more"):
        if len(set(claims)) > 1:
            table = guard.tabulate(channel.ranks, claims)
            error = guard.CollectiveMismatch(f"{cause} ({guard.call_site()}). The first difference:\n{table}\n{cure}")
            raise error._blaming(guard.odd_ones(channel.ranks, claims))


def require_model_and_its_optimizer(model: Layer, optimizer: Optimizer, caller: str) -> None:
    if not isinstance(model, Layer) or not isinstance(optimizer, Optimizer):
        given = f"a {type(model).__name__} and a {type(optimizer).__name__}"
        raise TypeError(f"{caller} takes a Layer and then an Optimizer, not {given}.")
    if set(map(id, model.parameters())).isdisjoint(map(id, optimizer._all_parameters)):
        raise ValueError(f"{caller} got the optimizer of another model. Build it with parameters=model.parameters().")


def is_replicated(tensor: Tensor | None) -> bool:
    """Paddle's `no_sync` mark leaves a tensor to its own rank."""
    return not getattr(tensor, "no_sync", False)


def sync_params_buffers(
    model: Layer,
    comm_group: Group | None = None,
    src_rank: int = 0,
    is_model_parallel: bool = False,
    fuse_params: bool = True,
) -> None:
    """Give every rank the parameters and persistable buffers of rank `src_rank`.

    Tensors marked `no_sync` are left out, and with `is_model_parallel` so are those marked `is_distributed`.
    `fuse_params` packs tensors into few messages, which costs a copy of them.
    """
    if not isinstance(model, Layer):
        raise TypeError(f"sync_params_buffers takes a Layer, not {type(model).__name__}.")
    group = resolve(comm_group, "sync_params_buffers")
    if group._channel is None:
        return
    state = {
        path: tensor
        for path, tensor in model.state_dict().items()
        if is_replicated(tensor) and not (is_model_parallel and getattr(tensor, "is_distributed", False))
    }
    first_path = {id(tensor): path for path, tensor in reversed(state.items())}
    require_agreement(
        group._channel,
        [
            f"{path} is {tensor._spec() if first_path[id(tensor)] == path else 'tied to ' + first_path[id(tensor)]}"
            for path, tensor in state.items()
        ],
        "the start of a model's broadcast",
        "the ranks hold different models",
        "Build the same layers, with the same shapes and dtypes and in the same order, on every rank.",
    )
    tensors = [tensor for path, tensor in state.items() if first_path[id(tensor)] == path]
    for batch in _batches(tensors) if fuse_params else ([tensor] for tensor in tensors):
        _broadcast_together(batch, src_rank, group)


def _batches(tensors: Sequence[Tensor]) -> list[list[Tensor]]:
    specs = [((tensor.place, tensor.dtype), tensor.size * tensor.dtype.itemsize) for tensor in tensors]
    return [[tensors[index] for index in bucket] for bucket in assign_buckets(specs, [_FUSED_BYTES])]


def _broadcast_together(tensors: Sequence[Tensor], src: int, group: Group) -> None:
    if len(tensors) == 1:
        broadcast(tensors[0], src, group)
        return
    flat = concat([tensor.detach().flatten() for tensor in tensors])
    broadcast(flat, src, group)
    for tensor, part in zip(tensors, split(flat, [tensor.size for tensor in tensors]), strict=True):
        tensor.set_value(with_shape(part, tensor.shape))
