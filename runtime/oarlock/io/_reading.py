"""Count how far an iterable dataset or a sampler has been read, so that another process can read as far again."""

from __future__ import annotations

import array
import contextlib
import itertools
import numbers
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.tensor import Tensor
from ._memory import State

_DIGESTED_ITEMS = 256


def digest_indices(indices: Sequence[Any], digest: int) -> int:
    """Goes on from `digest`, and does not depend on where batches are cut."""
    try:
        return zlib.crc32(array.array("q", indices), digest)
    except (TypeError, OverflowError):
        for index in indices:
            digest = _digest_sample(index, digest)
        return digest


def _digest_sample(sample: Any, digest: int) -> int:
    """Of the start of each field. What has no plain value counts for nothing."""
    if isinstance(sample, Tensor):
        sample = sample.numpy()
    if isinstance(sample, np.ndarray | np.generic | numbers.Number):
        values = np.asarray(sample).flat[:_DIGESTED_ITEMS]
        return digest if values.dtype.kind == "O" else zlib.crc32(values.tobytes(), digest)
    if isinstance(sample, str | bytes):
        return zlib.crc32(ascii(sample[:_DIGESTED_ITEMS]).encode(), digest)
    fields = sample.values() if isinstance(sample, Mapping) else sample if isinstance(sample, list | tuple) else ()
    for field in itertools.islice(fields, _DIGESTED_ITEMS):
        digest = _digest_sample(field, digest)
    return digest


class Reading:
    """The samples of an iterable dataset, counted."""

    def __init__(self, dataset: Iterable[Any]) -> None:
        self._samples = itertools.chain(dataset)
        self._count, self._is_drained = 0, False
        self._last: Any = None

    def __iter__(self) -> Reading:
        return self

    def __next__(self) -> Any:
        self._count += 1  # Also for one that raises.
        try:
            self._last = next(self._samples)
        except StopIteration:
            self._count, self._is_drained = self._count - 1, True
            raise
        return self._last

    def mark(self) -> State:
        return {"samples": self._count, "drained": self._is_drained, "digest": _digest_sample(self._last, 0)}

    def skip_to(self, mark: State) -> bool:
        """Read as far as `mark`, and return whether that led to the same sample."""
        for _ in range(mark["samples"] + mark["drained"]):
            with contextlib.suppress(Exception):  # The script has met these already.
                next(self)
            if self._is_drained:
                break
        return self.mark() == mark
