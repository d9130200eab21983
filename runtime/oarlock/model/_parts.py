"""Find out whether all ranks hold the whole data, or each a part of its own.

A part that is taken for the whole loses samples, and the whole taken for parts repeats them. So both guesses are told.
"""

from __future__ import annotations

import copy
import itertools
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from oarlock_comm.callers import warn

from ..callbacks._callback import say
from ..core.tensor import Tensor
from ..distributed._checkpoint._team import Team
from ..io import DataLoader, Dataset, Subset, TensorDataset
from ..io._keyed import keyed
from ..io._memory import keeping_generators
from ._fields import digest_of, flattened, length_of
from ._keyed_batches import make_keyed

_SAMPLES_READ, _READINGS, _MOST_NESTING = 4, 5, 8
_CURE = "Pass presharded=True if each rank has a part of its own, or presharded=False if each has the whole."


class Sharing(NamedTuple):
    """What the user has said of one argument's data."""

    name: str
    presharded: bool | None
    is_verbose: bool

    @classmethod
    def of(cls, name: str, presharded: object, verbose: int) -> Sharing:
        if not isinstance(presharded, bool | None):
            raise TypeError(f"presharded is True, False, or None to let Model find out, not {presharded!r}.")
        return cls(name, presharded, bool(verbose))

    def tell_of_parts(self) -> None:
        if self.is_verbose:
            say(f"The ranks' {self.name} differs, so each goes through all of its own, as with presharded=True.")


def has_own_part(loader: DataLoader, team: Team, sharing: Sharing) -> bool:
    """For a loader that goes through a dataset with indices."""
    if sharing.presharded is not None:
        return sharing.presharded
    if is_part := holds_other_samples(loader.dataset, team) or _reads_other_samples(loader, team):
        sharing.tell_of_parts()
    return is_part


def require_same_dataset(dataset: Any, team: Team, sharing: Sharing) -> None:
    if not holds_other_samples(dataset, team):
        return
    sizes = team.gathered(len(dataset))
    cure = (
        "Give every rank the whole dataset, and call oarlock.seed() before a random split. If each rank has a part of "
        "its own, pass presharded=True."
    )
    if len(set(sizes)) > 1:
        raise ValueError(f"Model shares {sharing.name} among the ranks, but on them it has {sizes} samples. {cure}")
    if sharing.presharded is None:
        warn(f"Model shares {sharing.name} among the ranks, but they hold different samples. {cure}")


def holds_other_samples(dataset: Any, team: Team) -> bool:
    return team.size > 1 and len(set(team.gathered((len(dataset), _fingerprint(dataset))))) > 1


def _fingerprint(dataset: Any, depth: int = _MOST_NESTING) -> int:
    """A digest of the first and last samples in its attributes and in the datasets that it holds. None is read."""
    if isinstance(dataset, Subset):
        return zlib.crc32(np.asarray(dataset.indices).tobytes(), _fingerprint(dataset.dataset, depth))
    attributes = dataset.tensors if isinstance(dataset, TensorDataset) else getattr(dataset, "__dict__", {}).values()
    size, digest = length_of(dataset), 0
    for held in attributes:
        is_listed = isinstance(held, list | tuple)
        is_column = is_listed or isinstance(held, range) or (isinstance(held, Tensor | np.ndarray) and held.ndim)
        if is_column and size and len(held) == size:
            digest = digest_of(flattened([held[0], held[size - 1]]), digest)
        for each in (*held[:1], *held[-1:]) if is_listed else (held,):
            if depth and isinstance(each, Dataset):
                digest = digest_of([_fingerprint(each, depth - 1)], digest)
    return digest


def _reads_other_samples(loader: DataLoader, team: Team) -> bool:
    """For a dataset that finds its part as it is read. A field that changes between readings shows nothing."""
    if team.size == 1 or not len(loader.dataset):
        return False
    rows = np.unique(np.linspace(0, len(loader.dataset) - 1, _SAMPLES_READ).astype(int)).tolist()
    probe = copy.copy(loader)
    # In a worker if the loader has any, since a dataset may open its files in the first process that reads it.
    probe.num_workers, probe.persistent_workers = min(loader.num_workers, 1), False
    make_keyed(probe, [[row] for row in rows] * _READINGS)
    with keeping_generators(loader.dataset, loader.collate_fn), keyed(0):
        readings = _readings(iter(probe), len(rows))
        firsts = team.gathered(first := next(readings))
        if firsts.count(first) == team.size:
            return False
        unsteady = {field for again in readings for field in first if again.get(field) != first[field]}
    unsteady = unsteady.union(*team.gathered(unsteady))
    return any(len({each.get(field) for each in firsts}) > 1 for field in set().union(*firsts) - unsteady)


def _readings(batches: Iterator[Any], count: int) -> Iterator[dict[int, int]]:
    """For each `count` batches, a digest of every field, by its position."""
    while samples := [flattened(batch) for batch in itertools.islice(batches, count)]:
        yield {field: digest_of(list(column)) for field, column in enumerate(itertools.zip_longest(*samples))}


def is_whole_stream(first: list[Any], team: Team, sharing: Sharing) -> bool | None:
    """By the fields of each rank's first batch. None if no rank has one."""
    digests = team.gathered([digest_of([field]) for field in first])
    if not any(digests):
        return None
    if digests.count(digests[0]) == team.size:
        return True
    if any(column[0] and len(set(column)) == 1 for column in zip(*digests, strict=False)):
        warn(
            f"The ranks' first batches of {sharing.name} agree in some fields only. Each rank will go through all of "
            f"its own, which repeats samples if they differ by augmentation alone. {_CURE}"
        )
    else:
        sharing.tell_of_parts()
    return False


def warn_of_parting(sharing: Sharing) -> None:
    warn(
        f"The ranks take turns at the batches of {sharing.name}, since their first ones were equal. Later ones differ, "
        f"so samples are lost, unless only their augmentation does. {_CURE}"
    )
