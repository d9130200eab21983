"""From class numbers to vectors: a row of a table, or a one-hot one."""

from __future__ import annotations

import math
import operator

from ..autograd import no_grad
from ..core.dtypes import float32, int64, is_floating
from ..core.graph import Shape, Spec
from ..core.op import Kind, Precision, op
from ..core.place import Array, Namespace, refuse
from ..core.samples import Sample, floats, indices
from ..core.tensor import Tensor, require_tensor
from ..kernels import embedding as kernels
from ..kernels.checks import refuse_unknown_classes
from .casting import astype, named, widened
from .creation import constant, positions
from .in_place import setitem
from .keywords import keywords
from .logic import equal, where
from .magnitudes import vector_norm
from .shapes import unsqueeze, with_shape


@op(
    infer=lambda label, *, classes, ignore_index: Spec(label.shape, int64),
    kind=Kind.OPAQUE,
    precision=Precision.KEEP,
    samples=[Sample(indices(4, below=3), classes=3, ignore_index=1)],
)
def _class_ids(xp: Namespace, label: Array, *, classes: int, ignore_index: int | None) -> Array:
    refuse_unknown_classes(label, classes, ignore_index)
    return label.astype(int64)


def class_ids(label: Tensor, classes: int, ignore_index: int | None = None) -> Tensor:
    """The labels as int64, checked to be whole numbers that name a class or are ignored."""
    ids: Tensor = _class_ids(label, classes=classes, ignore_index=ignore_index)
    return ids


def indicators(ids: Tensor, classes: int) -> Tensor:
    """A mask with a new last axis that is true at each id."""
    return equal(unsqueeze(ids, -1), positions(classes, ids.place))


def _as_ids(x: Tensor, caller: str) -> Tensor:
    if is_floating(require_tensor(x, caller).dtype):
        raise TypeError(f"{caller} needs integers, not {x._spec()}. Cast them with astype('int64').")
    return astype(x, int64)


@keywords(input="x")
def one_hot(x: Tensor, num_classes: int | Tensor = -1, name: str | None = None) -> Tensor:
    """A new last axis with 1 at each label and 0 elsewhere, in float32. By default the largest is the last class."""
    ids, classes = _as_ids(x, "one_hot"), operator.index(num_classes)
    if classes < -1 or (classes == -1 and not ids.size):
        raise ValueError(f"one_hot needs a num_classes of 0 or more for {x._spec()}, not {classes}.")
    classes = int(ids.max()) + 1 if classes == -1 else classes
    return named(astype(indicators(class_ids(ids, classes), classes), float32), name)


@op(
    infer=lambda weight, ids, *, padding, by_frequency: Spec((*ids.shape, weight.shape[1]), weight.dtype),
    kind=Kind.OPAQUE,
    samples=[
        Sample(floats(4, 3), indices(*shape, below=4), padding=padding, by_frequency=False)
        for shape, padding in (((2, 3), None), ((7,), 1), ((), 0), ((0,), None))
    ],
    kernel=kernels.embedding,
)
def _embedding(xp: Namespace, weight: Array, ids: Array, *, padding: int | None, by_frequency: bool) -> Array:
    count = len(weight)
    refuse((ids < 0) | (ids >= count), f"the id {{}} is not one of the table's {count} rows, 0 to {count - 1}.", ids)
    rows = weight.take(ids, axis=0)
    return rows if padding is None else xp.where((ids == padding)[..., None], 0, rows)


@_embedding.gradient("weight", kernel=kernels.embedding_gradient)
def _(dy: Tensor, ids: Tensor, weight_shape: Shape, padding: int | None, by_frequency: bool) -> Tensor:
    sums: Tensor = _row_sums(dy, ids, count=weight_shape[0], padding=padding)
    if not by_frequency:
        return sums
    uses = _row_sums(constant((*ids.shape, 1), 1, float32, ids.place), ids, count=weight_shape[0], padding=None)
    return sums / where(uses > 0, uses, 1)


@op(
    infer=lambda rows, ids, *, count, padding: Spec((count, rows.shape[-1]), rows.dtype),
    kind=Kind.OPAQUE,
    samples=[
        Sample(floats(2, 3, 2), indices(2, 3, below=4), count=4, padding=1),
        Sample(floats(2), indices(below=4), count=4, padding=None),
    ],
    kernel=kernels.row_sums,
)
def _row_sums(xp: Namespace, rows: Array, ids: Array, *, count: int, padding: int | None) -> Array:
    """A table whose row k is the sum of the rows with id k."""
    width = rows.shape[-1]
    table = xp.zeros(count * width, rows.dtype)
    # NumPy's `add.at` is several times faster on one axis than on rows.
    xp.add.at(table, (ids.reshape(-1, 1) * width + xp.arange(width)).ravel(), rows.ravel())
    table = table.reshape(count, width)
    if padding is not None:
        table[padding] = 0
    return table


@_row_sums.gradient("rows")
def _(dy: Tensor, ids: Tensor, padding: int | None) -> Tensor:
    return _lookup(dy, ids, padding)


def _lookup(weight: Tensor, ids: Tensor, padding: int | None, by_frequency: bool = False) -> Tensor:
    rows: Tensor = _embedding(weight, ids, padding=padding, by_frequency=by_frequency)
    return rows


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    if padding_idx is None:
        return None
    if not -rows <= padding_idx < rows:
        raise ValueError(f"padding_idx is {padding_idx}, but the table has {rows} rows. Use {-rows} to {rows - 1}.")
    return operator.index(padding_idx) % rows


def _shorten_rows(weight: Tensor, ids: Tensor, max_norm: float, norm_type: float) -> None:
    with no_grad():
        flat = with_shape(ids, (math.prod(ids.shape),))
        rows = widened(_lookup(weight, flat, None))
        norms = vector_norm(rows, norm_type, 1, keepdim=True)
        # A row that is named twice is written twice, with the same values.
        setitem(weight, flat, rows * where(norms > max_norm, max_norm / (norms + 1e-7), 1))


@keywords(input="x")
def embedding(
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    scale_grad_by_freq: bool = False,
    name: str | None = None,
) -> Tensor:
    """The rows of `weight` that the ids in `x` name. The id `padding_idx` gives zeros, and no gradient.

    `max_norm` first shortens the named rows in place, if they are longer. `scale_grad_by_freq` divides a row's
    gradient by how often it is named. The gradient is dense with `sparse` too, and has the same values.
    """
    ids = _as_ids(x, "embedding")
    if require_tensor(weight, "embedding").ndim != 2:
        raise ValueError(f"embedding needs a table of shape [ids, features], not {weight._spec()}.")
    padding = padding_row(padding_idx, weight.shape[0])
    if sparse:
        weight._has_sparse_gradient = True  # type: ignore[attr-defined]  # For Adam's lazy_mode.
    if max_norm and weight.size and ids.size:
        _shorten_rows(weight, ids, max_norm, norm_type)
    return named(_lookup(weight, ids, padding, bool(scale_grad_by_freq)), name)
