"""Datasets, samplers and the loader that batches them."""

from ._datasets import ConcatDataset, Dataset, IterableDataset, Subset, TensorDataset, random_split
from ._loader import DataLoader
from ._samplers import BatchSampler, DistributedBatchSampler, RandomSampler, Sampler, SequenceSampler

__all__ = [
    "BatchSampler",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "DistributedBatchSampler",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequenceSampler",
    "Subset",
    "TensorDataset",
    "random_split",
]
