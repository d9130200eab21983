"""Proving that nothing else can see a gradient, so that it may be added into or written over.

The proof is by reference counts, as NumPy's is for temporaries. What a count includes differs between interpreters, so
counts are compared with those of tensors that are known to have one holder.
"""

from __future__ import annotations

from collections.abc import Sequence
from sys import getrefcount

import numpy as np

from .tensor import Tensor, wrap


def _counts(holder: Sequence[Tensor], index: int) -> tuple[int, int, int | None]:
    tensor = holder[index]
    array = tensor._data
    return getrefcount(tensor), getrefcount(array), None if array.base is None else getrefcount(array.base)


_OF_A_SOLE_HOLDER = (_counts([wrap(np.empty(2))], 0), _counts([wrap(np.empty(2)[1:])], 0))


def is_sole_holder(holder: Sequence[Tensor], index: int) -> bool:
    """Whether `holder[index]` is all that leads to its memory, in which each element has a place of its own."""
    if type(holder[index]._data) is not np.ndarray or _counts(holder, index) not in _OF_A_SOLE_HOLDER:
        return False
    array = holder[index]._data
    owner = array if array.base is None else array.base
    is_own = type(owner) is np.ndarray and owner.flags.owndata
    return is_own and array.flags.writeable and 0 not in array.strides
