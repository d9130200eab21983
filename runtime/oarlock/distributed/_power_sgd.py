"""PowerSGD (Vogels, Karimireddy and Jaggi, 2019): each gradient matrix travels as two thin factors.

A step is one round of power iteration, which starts from the last step's factor. What the factors miss stays in
each rank's error memory and joins its next gradient. All that follows a mean avoids BLAS, whose bits may depend on
a rank's threads.
"""

from __future__ import annotations

import itertools
import operator
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..collectives.world import get_world_size
from ..core.place import Array, moved, namespace_of, place_of
from ..core.tensor import Tensor, wrap
from ._hooked_buckets import Exchange, GradBucket

_DEPENDENT = 1e-6  # A direction that keeps less of its length than this is only rounding.


class _Matrix(NamedTuple):
    position: int  # In its bucket.
    values: Array  # The gradient plus the error memory.
    basis: Array  # Orthonormal rows, as wide as `values`.


class PowerSGD:
    """A comm hook for one model. An n x m gradient costs `rank * (n + m)` numbers.

    Vectors, and matrices that this would not halve, travel whole. Give it to a Checkpointer to resume exactly.
    """

    def __init__(self, rank: int = 4, seed: int = 0) -> None:
        for name, value, least in (("rank", rank, 1), ("seed", seed, 0)):
            if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
                raise ValueError(f"PowerSGD's {name} is a whole number of at least {least}, not {value!r}.")
        self._rank, self._seed = operator.index(rank), operator.index(seed)
        self._parameters: dict[str, Tensor] = {}
        self._bases: dict[str, Array] = {}
        self._errors: dict[str, Array] = {}
        self._has_overflowed = False

    def __repr__(self) -> str:
        return f"PowerSGD(rank={self._rank}, seed={self._seed})"

    def __call__(self, bucket: GradBucket) -> Exchange:
        self._has_overflowed = False  # Every bucket of a pass starts before any gets its mean.
        gradients = [gradient._data for gradient in bucket.gradients]
        xp = namespace_of(gradients[0])
        matrices = [self._matrix(bucket, k) for k, gradient in enumerate(gradients) if self._shrinks(gradient)]
        whole = [gradient for gradient in gradients if not self._shrinks(gradient)]

        parts = [*(matrix.basis @ matrix.values.T for matrix in matrices), *whole]
        mean = yield _packed(parts)
        parts = _unpacked(mean, parts)
        if not xp.isfinite(mean._data).all():
            # A GradScaler will skip this step and lower its scale, to which the memory no longer fits.
            self._has_overflowed = True
            self._errors.clear()
        for gradient, part in zip(whole, parts[len(matrices) :], strict=True):
            gradient[...] = part
        if not matrices:
            return

        lefts = [_orthonormal(part) for part in parts[: len(matrices)]]
        own_rights = [left @ matrix.values for left, matrix in zip(lefts, matrices, strict=True)]
        rights = _unpacked((yield _packed(own_rights)), own_rights)
        assert bucket.used is not None
        for matrix, left, own_right, right in zip(matrices, lefts, own_rights, rights, strict=True):
            gradient, name = gradients[matrix.position], bucket.names[matrix.position]
            gradient[...] = _product(left, right).reshape(gradient.shape)
            if bucket.used[matrix.position] and not self._has_overflowed and xp.isfinite(right).all():
                self._errors[name] = xp.subtract(matrix.values, left.T @ own_right, out=matrix.values)
                basis = _orthonormal(right)
                self._bases[name] = xp.where(basis.any(axis=1, keepdims=True), basis, matrix.basis)

    def _shrinks(self, gradient: Array) -> bool:
        if gradient.ndim < 2 or not gradient.size:
            return False
        return bool(2 * self._rank * (len(gradient) + gradient.size // len(gradient)) <= gradient.size)

    def _matrix(self, bucket: GradBucket, position: int) -> _Matrix:
        name, parameter = bucket.names[position], bucket.parameters[position]
        if self._parameters.setdefault(name, parameter) is not parameter:
            raise ValueError(f"This PowerSGD already serves another model's {name}. Give each model its own.")
        gradient = bucket.gradients[position]._data
        place, dtype = place_of(gradient), np.float64 if gradient.itemsize > 4 else np.float32
        values = gradient.reshape(len(gradient), -1).astype(dtype)
        basis, error = self._bases.get(name), self._errors.get(name)
        if basis is None:
            generator = np.random.default_rng([self._seed, zlib.crc32(name.encode())])
            basis = _orthonormal(generator.standard_normal((self._rank, values.shape[1])))
        if basis.shape[1] != values.shape[1] or (error is not None and error.shape != values.shape):
            raise ValueError(f"PowerSGD's state does not fit {name}, which is {parameter._spec()}. Use a new hook.")
        if error is not None:
            values += moved(error, place)
        return _Matrix(position, values, moved(basis, place).astype(dtype, copy=False))

    def state_dict(self) -> dict[str, Any]:
        """Copies of the factors, which all ranks share, and of this rank's error memory."""
        return {
            "world_size": get_world_size(),
            "bases": {name: wrap(array.copy()) for name, array in self._bases.items()},
            "errors": {name: wrap(array.copy()) for name, array in self._errors.items()},
        }

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """On another number of ranks than the state was saved on, the error memory starts empty."""
        if not isinstance(state_dict, Mapping) or set(state_dict) != {"world_size", "bases", "errors"}:
            raise ValueError("This is not the state of a PowerSGD. Load what its state_dict() gave.")
        bases, errors = (
            {name: np.array(value) for name, value in state_dict[key].items()} for key in ("bases", "errors")
        )
        if ranks := {len(basis) for basis in bases.values()} - {self._rank}:
            raise ValueError(f"The state is of PowerSGD(rank={ranks.pop()}), but this is {self!r}. Use the same rank.")
        self._bases, self._errors = bases, errors if state_dict["world_size"] == get_world_size() else {}


def _packed(parts: Sequence[Array]) -> Tensor:
    xp, dtype = namespace_of(parts[0]), parts[0].dtype
    return wrap(xp.concatenate([part.ravel().astype(dtype, copy=False) for part in parts]))


def _unpacked(message: Tensor, like: Sequence[Array]) -> list[Array]:
    starts = itertools.accumulate((part.size for part in like), initial=0)
    return [message._data[at : at + part.size].reshape(part.shape) for part, at in zip(like, starts, strict=False)]


def _orthonormal(rows: Array) -> Array:
    """By Gram-Schmidt. A row that depends on those before it becomes zero, and one that is not finite stays so."""
    xp, result = namespace_of(rows), rows.astype(np.float64)
    for k in range(len(result)):
        row = result[k]
        least = _DEPENDENT * xp.sqrt((row * row).sum())
        for earlier in range(k):
            row -= (row * result[earlier]).sum() * result[earlier]
        length = xp.sqrt((row * row).sum())
        row /= xp.where(length > least, length, np.inf)
    return result.astype(rows.dtype)


def _product(left: Array, right: Array) -> Array:
    """`left.T @ right`."""
    total = left[0][:, None] * right[0]
    for k in range(1, len(left)):
        total += left[k][:, None] * right[k]
    return total
