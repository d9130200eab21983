"""Choose how the data that a user has given reaches the ranks."""

from __future__ import annotations

import copy
import operator
import warnings
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.place import CPU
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
    TensorDataset,
)
from ..io._batches import Recipe
from ..io._keyed import key_of, keyed
from ..io._samplers import require_count
from ._feeds import Feed, Planned, Replicated, Streamed
from ._fields import digest_of, flattened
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


def training_feed(data: Any, batching: Batching, team: Team, replicas: Replicas | None) -> Feed:
    source, is_whole = _as_source(data, "train_data", batching)
    if replicas is not None:
        return Replicated(_replica_loader(source, replicas, team), replicas.count, team)
    if is_whole:
        _require_same_dataset(source.dataset, team, "train_data")
    elif _is_sharded(source, team) and _iterates_as(source.batch_sampler, DistributedBatchSampler):
        return Streamed(source, team, trains=True, is_share=True)
    elif team.size == 1 or not _is_plain(source) or _differs(source.dataset, team):
        return Streamed(source, team, trains=True)
    return _planned(source, team, trains=True)


def reading_feed(data: Any, name: str, batching: Batching, team: Team, is_keyed: bool = False) -> Feed:
    """For evaluating and predicting. With `is_keyed`, random augmentation does not depend on the rank."""
    source, is_whole = _as_source(data, name, batching)
    if is_whole or _is_sharded(source, team):
        _require_same_dataset(source.dataset, team, name)
    elif not _is_plain(source) or (team.size == 1 and not is_keyed) or _differs(source.dataset, team):
        return Streamed(source, team, trains=False)
    return _planned(source, team, trains=False, is_keyed=is_keyed)


def _as_source(data: Any, name: str, batching: Batching) -> tuple[Any, bool]:
    """Something that yields batches, and whether it is a loader of ours over a whole dataset with indices."""
    size, workers = require_count("batch_size", batching.batch_size), batching.num_workers
    if isinstance(data, IterableDataset):
        return DataLoader(data, batch_size=size, drop_last=batching.drop_last, num_workers=workers), False
    if isinstance(data, Dataset) or (hasattr(data, "__getitem__") and not isinstance(data, Iterable)):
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


def _shuffles(batches: BatchSampler) -> bool:
    return batches.shuffle or type(batches.sampler) is RandomSampler


def _planned(source: DataLoader, team: Team, trains: bool, is_keyed: bool = False) -> Planned:
    given, loader = source.batch_sampler, copy.copy(source)
    shuffle = trains and _shuffles(given)
    shares = Shares(len(source.dataset), given.batch_size, shuffle, given.drop_last, team.rank, team.size, trains)
    loader.batch_sampler = shares
    if is_keyed:
        loader.dataset, loader.collate_fn = _KeyedBatches(source), operator.itemgetter(0)
        loader.batch_sampler = _AsOneIndex(shares)
    return Planned(loader, shares, team)


class _KeyedBatches:
    """A dataset whose index is a list of rows, and whose random numbers follow from the first of them."""

    def __init__(self, loader: DataLoader) -> None:
        self._recipe = Recipe(loader.dataset, loader.collate_fn, True, 1, False)

    def __getitem__(self, rows: Sequence[int]) -> Any:
        with keyed(key_of("rows", rows[0]), self._recipe.dataset, self._recipe.collate):
            return self._recipe.at(rows, CPU)


class _AsOneIndex:
    def __init__(self, shares: Shares) -> None:
        self._shares = shares

    def __iter__(self) -> Any:
        return ([rows] for rows in self._shares)


def _replica_loader(source: Any, replicas: Replicas, team: Team) -> DataLoader:
    given = _batch_sampler(source)
    if not _iterates_as(given, BatchSampler, DistributedBatchSampler):
        raise TypeError(
            "fit(replicas=...) picks each replica's rows by index, which this train_data does not allow. Pass a "
            "Dataset with __getitem__ and __len__, or a DataLoader over one with a built-in batch sampler."
        )
    _require_same_dataset(source.dataset, team, "train_data")
    sampler = None if _iterates_as(given, DistributedBatchSampler) or _is_plain(source) else given.sampler
    options = {name: getattr(source, name) for name in _LOADER_OPTIONS}
    shuffle = sampler is None and _shuffles(given)
    return replicas.loader(
        source.dataset, given.batch_size, shuffle, given.drop_last, sampler, places=source._place, **options
    )


def _fingerprint(dataset: Any) -> tuple[int, int]:
    """Its length, and a digest of the first and last samples that it holds. Reading one might have side effects."""
    size, digest = len(dataset), 0
    while isinstance(dataset, Subset):
        dataset, digest = dataset.dataset, zlib.crc32(np.asarray(dataset.indices).tobytes(), digest)
    attributes = dataset.tensors if isinstance(dataset, TensorDataset) else getattr(dataset, "__dict__", {}).values()
    for column in attributes:
        is_column = isinstance(column, list | tuple | range) or (
            isinstance(column, Tensor | np.ndarray) and column.ndim
        )
        if is_column and len(column) == len(dataset) > 0:
            digest = digest_of(flattened([column[0], column[len(column) - 1]]), digest)
    return size, digest


def _differs(dataset: Any, team: Team) -> bool:
    return team.size > 1 and len(set(team.gathered(_fingerprint(dataset)))) > 1


def _require_same_dataset(dataset: Any, team: Team, name: str) -> None:
    if not _differs(dataset, team):
        return
    sizes = team.gathered(len(dataset))
    cure = (
        "Give every rank the whole dataset, and call oarlock.seed() before a random split. If each rank has a part of "
        "its own, pass DataLoader(part, batch_size=...)."
    )
    if len(set(sizes)) > 1:
        raise ValueError(f"Model shares {name} among the ranks, but on them it has {sizes} samples. {cure}")
    warnings.warn(f"Model shares {name} among the ranks, but they hold different samples. {cure}", stacklevel=2)
