"""Random numbers that follow from a key alone, so that they are the same on whichever rank or worker draws them."""

from __future__ import annotations

import contextlib
import hashlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.random import keyed_streams
from ._memory import generators_in

# NumPy's global generator is swapped for one of these. Making one, or copying its state, takes 100 times as long.
_spare: list[np.random.BitGenerator] = []


def key_of(*parts: int | str) -> int:
    """It fits an int64."""
    return int.from_bytes(hashlib.blake2b(" ".join(map(str, parts)).encode(), digest_size=8).digest(), "little") >> 1


@contextlib.contextmanager
def keyed(key: int, *holders: object) -> Iterator[None]:
    """Draws from oarlock, `numpy.random` and `random` in this block follow from `key`, and do not move their streams.

    Generators that are attributes of `holders`, or of their datasets and transforms, are seeded from it too.
    """
    for number, generator in enumerate(generators_in(holders)):
        _seed(generator, key_of(key, number))
    numpy: Any = np.random  # Its stubs lack the calls that swap.
    outer, own = (numpy.get_bit_generator(), random.getstate()), _spare.pop() if _spare else np.random.MT19937()
    try:
        numpy.set_bit_generator(own)
        random.seed(key)
        np.random.seed([*divmod(key, 2**32), 1])  # With Python's key, NumPy would draw the same numbers.
        with keyed_streams(key):
            yield
    finally:
        numpy.set_bit_generator(outer[0])
        _spare.append(own)
        random.setstate(outer[1])


def _seed(generator: np.random.Generator | np.random.RandomState | random.Random, key: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(key).state
    elif isinstance(generator, np.random.RandomState):
        generator.seed(divmod(key, 2**32))
    else:
        generator.seed(key)
