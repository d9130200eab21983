"""Choose how the data that a user has given reaches the ranks."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from oarlock_comm.callers import warn

from ..core.tensor import Tensor
from ..distributed import Replicas
from ..distributed._checkpoint._team import Team
from ..io import (
    BatchSampler,
    DataLoader,
    Dataset,
    DistributedBatchSampler,
    DistributedEvalSampler,
    IterableDataset,
    RandomSampler,
    SequenceSampler,
    Subset,
    SubsetRandomSampler,
)
from ..io._samplers import require_count
from ._feeds import Feed, Planned, Replicated, Streamed
from ._fields import flattened, rows_of
from ._keyed_batches import make_keyed
from ._parts import Sharing, has_own_part, holds_other_samples, require_same_dataset
from ._shares import Shares

_LOADER_OPTIONS = (
    "collate_fn",
    "num_workers",
    "prefetch_factor",
    "use_shared_memory",
    "timeout",
    "worker_init_fn",
    "persistent_workers",
)


class Batching(NamedTuple):
    batch_size: int
    shuffle: bool = False
    drop_last: bool = False
    num_workers: int = 0


def training_feed(data: Any, batching: Batching, sharing: Sharing, team: Team, replicas: Replicas | None) -> Feed:
    source, is_dataset = _as_source(data, sharing.name, batching)
    if replicas is not None:
        return Replicated(_replica_loader(source, replicas, sharing, team), replicas, team)
    if _is_sharded(source, team) and _iterates_as(source.batch_sampler, DistributedBatchSampler):
        return Streamed(source, team, sharing._replace(presharded=True), trains=True, is_share=True)
    if team.size == 1 and not is_dataset:
        return Streamed(source, team, sharing, trains=True)
    return _shared_out(source, is_dataset, sharing, team, trains=True)


def reading_feed(data: Any, batching: Batching, sharing: Sharing, team: Team, is_keyed: bool = False) -> Feed:
    """For evaluating and predicting. With `is_keyed`, random augmentation does not depend on the rank."""
    source, is_dataset = _as_source(data, sharing.name, batching)
    if _is_sharded(source, team):
        is_dataset = True  # It is cut anew, without the sampler's padding.
        if sharing.presharded and not holds_other_samples(source.dataset, team):
            sharing = sharing._replace(presharded=False)
    if team.size == 1 and not (is_dataset or is_keyed):
        return Streamed(source, team, sharing, trains=False)
    return _shared_out(source, is_dataset, sharing, team, trains=False, is_keyed=is_keyed)


def _shared_out(
    source: Any, is_dataset: bool, sharing: Sharing, team: Team, trains: bool, is_keyed: bool = False
) -> Feed:
    plain = source if is_dataset else _as_plain(source)
    if plain is None:
        return Streamed(source, team, sharing, trains)
    if team.size > 1 and (sharing.presharded if is_dataset else has_own_part(plain, team, sharing)):
        return Streamed(source, team, sharing._replace(presharded=True), trains)
    if is_dataset or sharing.presharded is not None:
        require_same_dataset(plain.dataset, team, sharing)
    return _planned(plain, team, trains, is_keyed)


def warn_of_unused(batching: Batching, name: str, data: Any, eval_data: Any = None) -> None:
    """Of arguments that serve only a dataset, if there is none and they ask for something else than `data` does."""
    if _is_dataset(data) or _is_dataset(eval_data):
        return
    sampler = getattr(data, "batch_sampler", None)
    batches = data if sampler is None else sampler
    size = rows_of(flattened(data[0])) if isinstance(data, list | tuple) and data else None
    conflicts = {
        "batch_size": batching.batch_size not in (1, getattr(batches, "batch_size", size)),
        "drop_last": batching.drop_last and not getattr(batches, "drop_last", False),
        "num_workers": batching.num_workers not in (0, getattr(data, "num_workers", 0)),
    }
    unused = [key for key, is_unused in conflicts.items() if is_unused]
    if unused:
        warn(
            f"{name} is a {type(data).__name__}, whose items are taken as whole batches, so {' and '.join(unused)} "
            "will not change them. Set that on the loader, or pass a Dataset of single samples."
        )


def _is_dataset(data: Any) -> bool:
    return isinstance(data, Dataset) or (hasattr(data, "__getitem__") and not isinstance(data, Iterable))


def _as_source(data: Any, name: str, batching: Batching) -> tuple[Any, bool]:
    """Something that yields batches, and whether it is a loader of ours over a dataset with indices."""
    size, workers = require_count("batch_size", batching.batch_size), batching.num_workers
    if isinstance(data, IterableDataset):
        return DataLoader(data, batch_size=size, drop_last=batching.drop_last, num_workers=workers), False
    if _is_dataset(data):
        sampler = BatchSampler(data, None, batching.shuffle, size, batching.drop_last)
        return DataLoader(data, batch_sampler=sampler, num_workers=workers), True
    is_arrays = isinstance(data, tuple) and all(isinstance(each, Tensor | np.ndarray) for each in data)
    if not isinstance(data, Iterable) or is_arrays or isinstance(data, Tensor | np.ndarray | str | dict):
        raise TypeError(
            f"{name} is a Dataset, a DataLoader or a list of batches, not a {type(data).__name__}. "
            "For arrays, pass io.TensorDataset([inputs, labels])."
        )
    return data, False


def _batch_sampler(source: Any) -> Any:
    """None unless the loader can be made anew with another one."""
    return source.batch_sampler if _iterates_as(source, DataLoader) and source.auto_collate_batch else None


def _iterates_as(value: Any, *kinds: Any) -> bool:
    """A subclass is as good as its base, unless it iterates in its own way."""
    return any(getattr(type(value), "__iter__", None) is kind.__iter__ for kind in kinds)


def _is_sharded(source: Any, team: Team) -> bool:
    sampler = _batch_sampler(source)
    return _iterates_as(sampler, DistributedBatchSampler, DistributedEvalSampler) and sampler.nranks == team.size


def _is_plain(source: Any) -> bool:
    """Whether it goes through its whole dataset once, in order or shuffled."""
    if not _iterates_as(batches := _batch_sampler(source), BatchSampler):
        return False
    sampler = batches.sampler
    is_shuffle = type(sampler) is RandomSampler and not sampler.replacement and sampler.generator is None
    return (is_shuffle or type(sampler) is SequenceSampler) and len(sampler) == len(source.dataset)


def _as_plain(source: Any) -> DataLoader | None:
    """A plain loader with the same samples, if there is one."""
    if _is_plain(source):
        return source
    batches = _batch_sampler(source)
    if not (_iterates_as(batches, BatchSampler) and type(batches.sampler) is SubsetRandomSampler):
        return None
    loader = copy.copy(source)
    loader.dataset = Subset(source.dataset, batches.sampler.indices)
    loader.batch_sampler = BatchSampler(loader.dataset, None, True, batches.batch_size, batches.drop_last)
    return loader


def _shuffles(batches: BatchSampler) -> bool:
    return batches.shuffle or type(batches.sampler) is RandomSampler


def _planned(source: DataLoader, team: Team, trains: bool, is_keyed: bool = False) -> Planned:
    given, loader = source.batch_sampler, copy.copy(source)
    shuffle = trains and _shuffles(given)
    shares = Shares(len(source.dataset), given.batch_size, shuffle, given.drop_last, team.rank, team.size, trains)
    loader.batch_sampler = shares
    if is_keyed:
        make_keyed(loader, shares)
    return Planned(loader, shares, team)


def _replica_loader(source: Any, replicas: Replicas, sharing: Sharing, team: Team) -> DataLoader:
    given = _batch_sampler(source)
    if not _iterates_as(given, BatchSampler, DistributedBatchSampler):
        raise TypeError(
            "fit(replicas=...) picks each replica's rows by index, which this train_data does not allow. Pass a "
            "Dataset with __getitem__ and __len__, or a DataLoader over one with a built-in batch sampler."
        )
    if sharing.presharded:
        raise ValueError(
            "fit(replicas=...) needs the whole of train_data on every rank, so it cannot be presharded. Leave out one."
        )
    require_same_dataset(source.dataset, team, sharing)
    sampler = None if _iterates_as(given, DistributedBatchSampler) or _is_plain(source) else given.sampler
    options = {name: getattr(source, name) for name in _LOADER_OPTIONS}
    shuffle = sampler is None and _shuffles(given)
    return replicas.loader(
        source.dataset, given.batch_size, shuffle, given.drop_last, sampler, places=source._place, **options
    )
