"""Make one batch of tensors from a dataset, in the training process or in a worker."""

from __future__ import annotations

import contextlib
import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.dtypes import as_dtype
from ..core.place import CPU, Place, moved
from ..core.tensor import Tensor, wrap
from ..ops.creation import to_tensor
from ..ops.joining import stack
from ._datasets import Subset, TensorDataset
from ._keyed import keyed
from ._replica_sampler import ReplicaSampler
from ._samplers import batched

_TEXT = (str, bytes)


def default_collate_fn(batch: Sequence[Any]) -> Any:
    """Stack each field of the samples along a new first axis. Strings stay in a list."""
    first = batch[0]
    if isinstance(first, Tensor):
        return stack(list(batch))
    if isinstance(first, _TEXT):
        return list(batch)
    if isinstance(first, np.ndarray | np.generic | numbers.Number):
        try:
            return np.array(batch)
        except ValueError:
            shapes = sorted({np.shape(sample) for sample in batch})
            raise ValueError(f"The samples of a batch differ in shape: {shapes}. Pad them in a collate_fn.") from None
    if isinstance(first, Sequence):
        if len(set(map(len, batch))) > 1:
            raise ValueError("The samples of a batch differ in length. Pad them in a collate_fn.")
        return [default_collate_fn(field) for field in zip(*batch, strict=True)]
    if isinstance(first, Mapping):
        return {key: default_collate_fn([sample[key] for sample in batch]) for key in first}
    cure = "Add ToTensor() to its transform" if hasattr(first, "getbands") else "Return arrays or numbers"
    raise TypeError(f"A {type(first).__name__} cannot be batched. {cure}, or pass a collate_fn.")


def as_tensors(batch: Any, place: Place, is_fresh: bool) -> Any:
    """`batch` as lists and dicts of constants on `place`. Arrays that nothing else holds need no copy."""
    if isinstance(batch, np.ndarray):
        if batch.dtype.kind in "OSU":
            raise TypeError(f"A batch cannot hold an array of {batch.dtype}. Put strings and objects in a list.")
        if is_fresh and place == CPU:
            return wrap(np.asarray(batch, as_dtype(batch.dtype), order="C"))
        return to_tensor(np.asarray(batch), place=place)
    if isinstance(batch, Tensor):
        if batch.place != place:
            return to_tensor(batch, place=place)
        return batch if batch.stop_gradient else batch.detach()
    if isinstance(batch, Sequence) and not isinstance(batch, _TEXT):
        return [as_tensors(field, place, is_fresh) for field in batch]
    if isinstance(batch, Mapping):
        return {key: as_tensors(field, place, is_fresh) for key, field in batch.items()}
    return batch


def _rows_at_once(dataset: Any, indices: Sequence[Any]) -> list[Any] | None:
    """The batch of a TensorDataset, or of a Subset of one, by one indexing a field. None for anything else."""
    while getattr(type(dataset), "__getitem__", None) is Subset.__getitem__:
        dataset, chosen = dataset.dataset, dataset.indices
        indices = [chosen[index] for index in indices]
    if getattr(type(dataset), "__getitem__", None) is not TensorDataset.__getitem__:
        return None
    if not all(_holds_numbers(field) for field in dataset.tensors):
        return None
    if not isinstance(indices[0], int | np.integer) or (rows := np.array(indices)).dtype.kind not in "iu":
        return None
    size = len(dataset.tensors[0])
    if not -size <= min(indices) <= max(indices) < size:  # Not every array library would say so.
        raise IndexError(f"The dataset has {size} samples, so it has no index {max(indices, key=abs)}.")
    return [
        wrap(field._data[moved(rows, field.place)]) if isinstance(field, Tensor) else field[rows]
        for field in dataset.tensors
    ]


def _holds_numbers(field: object) -> bool:
    return isinstance(field, Tensor) or (isinstance(field, np.ndarray) and field.dtype.kind in "biuf")


class Recipe(NamedTuple):
    """How a loader makes its batches. Without `is_batched`, each is one sample, with no new axis."""

    dataset: Any
    collate: Callable[[Any], Any] | None
    is_batched: bool
    # These two are for an iterable dataset. Any other has its batches cut by a sampler.
    batch_size: int
    drop_last: bool
    replicas: ReplicaSampler | None = None  # With it, an order makes a list of batches.

    def at(self, indices: Sequence[Any], place: Place) -> Any:
        if self.replicas is None:
            return self._batch(indices, place, None)
        return [self._batch(rows, place, key) for key, rows in self.replicas.own_rows(indices)]

    def _batch(self, indices: Sequence[Any], place: Place, key: int | None) -> Any:
        if self._is_stacked and (fields := _rows_at_once(self.dataset, indices)) is not None:
            return as_tensors(fields, place, is_fresh=True)
        dataset = self.dataset  # The generator below turns its StopIteration into an error.
        with contextlib.nullcontext() if key is None else keyed(key, dataset, self.collate):
            return self._from_samples((dataset[index] for index in indices), place)

    def streamed(self, place: Place) -> Iterator[Any]:
        """All batches of an iterable dataset. This is no generator, because an exception would end one."""
        remaining = itertools.chain(self.dataset)
        cuts = iter(lambda: next(batched(remaining, self.batch_size, self.drop_last), []), [])
        return map(self._from_samples, cuts, itertools.repeat(place))

    @property
    def _is_stacked(self) -> bool:
        return self.is_batched and self.collate in (None, default_collate_fn)

    def _from_samples(self, given: Iterable[Any], place: Place) -> Any:
        samples = list(given)
        if self._is_stacked:
            return as_tensors(default_collate_fn(samples), place, is_fresh=True)
        batch = samples if self.is_batched else samples[0]
        try:
            return as_tensors(batch if self.collate is None else self.collate(batch), place, is_fresh=False)
        except StopIteration as error:  # It would pass for the end of the batches.
            raise RuntimeError("The collate_fn raised StopIteration.") from error
