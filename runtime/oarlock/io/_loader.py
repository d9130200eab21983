"""Turn a dataset's samples into batches of tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..core.tensor import Tensor
from ..ops.creation import to_tensor
from ..ops.joining import stack
from ._datasets import IterableDataset
from ._samplers import BatchSampler, batched, require_batch_size


def _collate(samples: list[Any]) -> Any:
    """Stack each field of the samples along a new first axis."""
    first = samples[0]
    if isinstance(first, Tensor):
        return stack(samples)
    if isinstance(first, np.ndarray | np.generic | int | float):
        try:
            return np.array(samples)
        except ValueError:
            shapes = sorted({np.shape(sample) for sample in samples})
            raise ValueError(f"The samples of a batch differ in shape: {shapes}. Pad them in a collate_fn.") from None
    if isinstance(first, str | bytes):
        return samples
    if isinstance(first, Mapping):
        return {key: _collate([sample[key] for sample in samples]) for key in first}
    if isinstance(first, list | tuple):
        if any(len(sample) != len(first) for sample in samples):
            raise ValueError("The samples of a batch differ in length. Pad them in a collate_fn.")
        return [_collate(list(field)) for field in zip(*samples, strict=True)]
    raise TypeError(f"A {type(first).__name__} cannot be batched. Return arrays or numbers, or pass a collate_fn.")


def _to_tensors(batch: Any) -> Any:
    if isinstance(batch, np.ndarray | np.generic):
        return to_tensor(batch)
    if isinstance(batch, Mapping):
        return {key: _to_tensors(field) for key, field in batch.items()}
    return [_to_tensors(field) for field in batch] if isinstance(batch, list | tuple) else batch


class DataLoader:
    """Iterates over batches, loading them in this process. With `batch_size=None` it gives single samples."""

    def __init__(
        self,
        dataset: Any,
        *,
        return_list: bool = True,
        batch_sampler: Any = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
    ) -> None:
        if num_workers != 0:
            raise NotImplementedError("DataLoader has no worker processes. Pass num_workers=0.")
        if not return_list:
            raise NotImplementedError("DataLoader supports return_list=True alone. Leave it out.")
        if batch_sampler is not None and (batch_size != 1 or shuffle or drop_last):
            raise ValueError("A batch_sampler decides batch_size, shuffle and drop_last. Pass them to it instead.")
        self.dataset, self.collate_fn, self.drop_last = dataset, collate_fn, drop_last
        self.batch_size = None if batch_size is None else require_batch_size(batch_size)
        self.batch_sampler = batch_sampler
        if isinstance(dataset, IterableDataset):
            if shuffle or batch_sampler is not None:
                raise ValueError("An IterableDataset has no indices to shuffle or sample. Do that in its __iter__.")
        elif batch_sampler is None:
            self.batch_sampler = BatchSampler(dataset, None, shuffle, self.batch_size or 1, drop_last)

    def __len__(self) -> int:
        if self.batch_sampler is None:
            raise TypeError("A loader over an IterableDataset has no length.")
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        if self.batch_sampler is None:
            batches = batched(self.dataset, self.batch_size or 1, self.drop_last)
        else:
            batches = ([self.dataset[index] for index in indices] for indices in self.batch_sampler)
        for samples in batches:
            if self.batch_size is None:
                yield _to_tensors(samples[0] if self.collate_fn is None else self.collate_fn(samples[0]))
            else:
                yield _to_tensors((self.collate_fn or _collate)(samples))

    __call__ = __iter__
