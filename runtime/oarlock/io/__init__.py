"""Datasets, samplers and the loader that batches them."""

from .._import_paths import add_paths as _add_paths
from ._batches import default_collate_fn
from ._datasets import (
    ChainDataset,
    ComposeDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    Subset,
    TensorDataset,
    random_split,
)
from ._loader import DataLoader
from ._samplers import (
    BatchSampler,
    DistributedBatchSampler,
    DistributedEvalSampler,
    RandomSampler,
    Sampler,
    SequenceSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from ._worker import get_worker_info

__all__ = [
    "BatchSampler",
    "ChainDataset",
    "ComposeDataset",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "DistributedBatchSampler",
    "DistributedEvalSampler",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequenceSampler",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "WeightedRandomSampler",
    "default_collate_fn",
    "get_worker_info",
    "random_split",
]

_add_paths(
    __name__,
    {
        "dataloader": "_datasets _samplers get_worker_info",
        "dataloader.batch_sampler": "BatchSampler DistributedBatchSampler",
        "dataloader.collate": "default_collate_fn",
        "dataloader.dataset": "_datasets",
        "dataloader.sampler": "RandomSampler Sampler SequenceSampler SubsetRandomSampler WeightedRandomSampler",
    },
)
