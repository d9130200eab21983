"""Paddle's entry points to sharding. The work is in `optimizer._sharding`."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence

from ..._files import save
from ...amp import GradScaler
from ...collectives.world import Group, resolve
from ...core.tensor import Tensor
from ...nn import Layer
from ...optimizer import Optimizer
from ...optimizer._sharding import Sharding
from .._agreement import require_agreement, require_model_and_its_optimizer, sync_params_buffers
from .._checkpoint._team import Team
from .._data_parallel import DataParallel
from .._reducer import Reducer

_BUFFER_MAX_SIZE, _SEGMENT_SIZE = 2**23, 2**20


def group_sharded_parallel(
    model: Layer,
    optimizer: Optimizer,
    level: str,
    scaler: GradScaler | None = None,
    group: Group | None = None,
    offload: bool = False,
    sync_buffers: bool = False,
    buffer_max_size: int = _BUFFER_MAX_SIZE,
    segment_size: int = _SEGMENT_SIZE,
    sync_comm: bool = False,  # noqa: ARG001
    dp_group: Group | None = None,
    exclude_layer: Sequence[str | int] | None = None,
) -> tuple[DataParallel, Optimizer, GradScaler | None]:
    """Have each rank of `group` keep and update its share of the optimizer's state. The level is "os".

    Returns the model in a DataParallel, and the same optimizer and scaler. From now on every rank must call the
    optimizer's `step` and `state_dict` together. A bare model's wrapper allows unused parameters. A wrapped model's
    ranks may be more than `group`, which by default is all of them.

    Wrapping gives all ranks the first one's weights and buffers, and `sync_buffers` does that for a model that is
    wrapped already. `sync_comm` changes nothing, because `step` always waits for the new weights.
    """
    require_model_and_its_optimizer(model, optimizer, "group_sharded_parallel")
    if level != "os":
        raise ValueError(
            f"group_sharded_parallel has no level {level!r}. Pass \"os\", which shards the optimizer's state. Paddle's "
            '"os_g" and "p_g_os" train to the same weights, but here each rank keeps all gradients and parameters.'
        )
    unserved = {
        "offload": (offload, "The state stays on its parameter's place"),
        "buffer_max_size": (buffer_max_size != _BUFFER_MAX_SIZE, "DataParallel's comm_buffer_size sizes the buckets"),
        "segment_size": (segment_size != _SEGMENT_SIZE, "Parameters are not sharded"),
        "exclude_layer": (exclude_layer, "Parameters are not sharded"),
        "dp_group": (dp_group is not None, "To shard within `group` and average over more ranks, wrap the model first"),
    }
    for name, (is_given, reason) in unserved.items():
        if is_given:
            raise ValueError(f"group_sharded_parallel does not serve {name}, so leave it out. {reason}.")
    if not isinstance(scaler, GradScaler | None):
        raise TypeError(f"group_sharded_parallel's scaler is a GradScaler or None, not {type(scaler).__name__}.")
    if type(optimizer)._settings is Optimizer._settings:
        raise TypeError(
            f"{type(optimizer).__name__} has a rule and state of its own, which cannot be sharded. Use a built-in "
            "optimizer or a subclass of one, or train with DataParallel alone."
        )
    if optimizer._sharding is not None:
        raise ValueError("This optimizer is sharded already. Call group_sharded_parallel once for each optimizer.")

    if not isinstance(model, DataParallel):
        model, sync_buffers = DataParallel(model, find_unused_parameters=True, group=group), False
    averaging = [resolve(None, "group_sharded_parallel").rank] if model.group is None else model.group.ranks
    group = model.group if group is None else resolve(group, "group_sharded_parallel")
    if group is not None and not (group.is_member() and set(group.ranks) <= set(averaging)):
        raise ValueError(
            f"The state cannot be shared among ranks {group.ranks}: the group must hold this rank, and lie within the "
            f"ranks {averaging} that the model is averaged over. Pass such a group, or none."
        )
    if sync_buffers and model.group is not None:
        sync_params_buffers(model, model.group, model.group.ranks[0])
    if group is not None and group.nranks > 1:
        _shard(optimizer, group)
    return model, optimizer, scaler


def _shard(optimizer: Optimizer, group: Group) -> None:
    assert group._channel is not None
    is_averaged = functools.partial(_is_averaged_over, frozenset(group.ranks))
    facts = [
        f"parameter {position} is {entry.parameter._spec()}, {'without' if entry.state is None else 'with'} state"
        for position, entry in enumerate(optimizer._current_roster().entries)
        if is_averaged(entry.parameter)
    ]
    require_agreement(
        group._channel,
        [type(optimizer).__name__, *facts],
        "group_sharded_parallel",
        "the ranks hold different optimizers",
        "Build the same optimizer, with its parameters in the same order, and load its state on every rank.",
    )
    optimizer._shard(Sharding(group._channel, is_averaged))


def _is_averaged_over(ranks: frozenset[int], parameter: Tensor) -> bool:
    watcher = parameter._leaf and parameter._leaf.watcher
    return isinstance(watcher, Reducer) and ranks.issubset(watcher._channel.ranks)


def save_group_sharded_model(model: Layer, output: str | os.PathLike[str], optimizer: Optimizer | None = None) -> None:
    """Write the whole `model.pdmodel`, and the optimizer's `model.pdopt`, into the folder `output`.

    Every rank of the model's group calls it, and the first writes. `load` reads the files, on any number of ranks.
    """
    if not isinstance(model, DataParallel) or not isinstance(optimizer, Optimizer | None):
        raise TypeError("save_group_sharded_model takes the model and optimizer that group_sharded_parallel returned.")
    states = {"model.pdmodel": model.state_dict()}
    if optimizer is not None:
        states["model.pdopt"] = optimizer.state_dict()

    def write() -> None:
        if os.path.isfile(output):
            raise ValueError(f"save_group_sharded_model writes into a folder, but {output} is a file. Name a folder.")
        for name, state in states.items():
            save(state, os.path.join(output, name))

    if model.group is None:
        write()
    else:
        team = Team("save_group_sharded_model", model.group)
        team.each(write if team.rank == 0 else lambda: None)
