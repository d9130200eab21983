"""Products over named or numbered axes, each pair of operands as one batched `matmul`."""

from __future__ import annotations

import collections
import functools
import itertools
import math
import re
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

from ..core.dtypes import is_floating, wider
from ..core.lengths import evaluate, is_always, terms_of
from ..core.tensor import Tensor, require_tensor
from .casting import astype, clone, named
from .creation import positions
from .keywords import keywords
from .linear_systems import inverse
from .logic import equal, where
from .products import matmul
from .reductions import sum
from .shapes import move_axis, transpose, with_shape
from .specs import as_ints, axis_of

__all__ = ["einsum", "inverse", "tensordot"]

_Labels = Sequence[Hashable]


class _Term(NamedTuple):
    """A tensor with a distinct label for each axis."""

    tensor: Tensor
    labels: _Labels

    def arranged(self, *groups: _Labels) -> Tensor:
        """The tensor with one axis for each group of labels."""
        order = [self.labels.index(label) for group in groups for label in group]
        tensor = self.tensor if order == sorted(order) else transpose(self.tensor, order)
        shape = [math.prod(self.lengths(group)) for group in groups]
        return tensor if tensor.shape == shape else with_shape(tensor, shape)

    def lengths(self, labels: _Labels) -> list[int]:
        return [self.tensor.shape[self.labels.index(label)] for label in labels]

    def summed_to(self, wanted: Collection[Hashable]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in wanted]
        if not axes:
            return self
        dtype = None if is_floating(self.tensor.dtype) else self.tensor.dtype
        return _Term(sum(self.tensor, axes, dtype), [label for label in self.labels if label in wanted])


def _as_term(x: Tensor, labels: _Labels, lengths: dict[Hashable, int]) -> _Term:
    """Drop the axes that broadcast, and take the diagonal of those that share a label."""
    kept = [
        label
        for label, length in zip(labels, x.shape, strict=True)
        if is_always(lengths[label], 1) or not is_always(length, 1)
    ]
    if len(kept) < len(labels):
        x = with_shape(x, [lengths[label] for label in kept])
    for label in [label for label, count in collections.Counter(kept).items() for _ in range(count - 1)]:
        for _ in range(2):
            x = move_axis(x, kept.index(label), -1)
            kept.remove(label)
        x = with_shape(x, [*x.shape[:-2], lengths[label] ** 2])[..., :: lengths[label] + 1]
        kept.append(label)
    return _Term(x, kept)


def _product(first: _Term, second: _Term, wanted: Collection[Hashable]) -> _Term:
    first, second = first.summed_to({*wanted, *second.labels}), second.summed_to({*wanted, *first.labels})
    batch = [label for label in first.labels if label in second.labels and label in wanted]
    inner = [label for label in first.labels if label in second.labels and label not in wanted]
    rows = [label for label in first.labels if label not in second.labels]
    columns = [label for label in second.labels if label not in first.labels]
    leading = [[label] for label in batch]
    x, y = first.arranged(*leading, rows, inner), second.arranged(*leading, inner, columns)
    shape = first.lengths(batch + rows) + second.lengths(columns)
    return _Term(with_shape(matmul(x, y) if inner else x * y, shape), batch + rows + columns)


def _contract(caller: str, operands: Sequence[Tensor], inputs: Sequence[_Labels], output: _Labels) -> Tensor:
    """The sum over all labels but the distinct ones of `output`. Axes of length 1 broadcast."""
    lengths: dict[Hashable, int] = {}
    for x, labels in zip(operands, inputs, strict=True):
        for label, length in zip(labels, x.shape, strict=True):
            known = lengths.get(label, 1)
            if not (is_always(length, 1) or is_always(known, 1)) and length != known:
                raise ValueError(
                    f"{caller} pairs an axis of length {known} with one of {length}, in the shapes "
                    f"{[x.shape for x in operands]}. They must be equal, or one of them 1."
                )
            lengths[label] = known if is_always(length, 1) else length
    floating = [x.dtype for x in operands if is_floating(x.dtype)]
    dtype = functools.reduce(wider, floating or [x.dtype for x in operands])
    terms = [_as_term(astype(x, dtype), labels, lengths) for x, labels in zip(operands, inputs, strict=True)]

    def needed_after(pair: tuple[int, int]) -> set[Hashable]:
        return set(output).union(*(term.labels for k, term in enumerate(terms) if k not in pair))

    def size_after(pair: tuple[int, int]) -> int:
        labels = {*terms[pair[0]].labels, *terms[pair[1]].labels}
        return evaluate(terms_of(math.prod(lengths[label] for label in labels & needed_after(pair))), None)

    while len(terms) > 1:
        pair = min(itertools.combinations(range(len(terms)), 2), key=size_after)
        terms[pair[0]] = _product(terms[pair[0]], terms[pair[1]], needed_after(pair))
        del terms[pair[1]]
    return terms[0].summed_to(output).arranged(*([label] for label in output))


def _spelled_out(text: str, covered: int) -> list[Hashable]:
    """A term's labels. The axes that an ellipsis covers are numbered from the last, so that they broadcast."""
    before, dots, after = text.partition("...")
    return [*before, *range(-covered if dots else 0, 0), *after]


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[list[Hashable]], list[Hashable]]:
    left, arrow, right = "".join(equation.split()).partition("->")
    texts = left.split(",")
    if not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", text) for text in (*texts, right)):
        raise ValueError(f"einsum cannot read {equation!r}. Each term is letters and at most one '...': 'ij,j->i'.")
    if len(texts) != len(operands):
        raise ValueError(f"einsum's {equation!r} names {len(texts)} operands, but there are {len(operands)}.")
    covered = [x.ndim - len(text.replace("...", "")) for text, x in zip(texts, operands, strict=True)]
    for text, x, count in zip(texts, operands, covered, strict=True):
        if count < 0 or (count and "..." not in text):
            raise ValueError(f"einsum's {equation!r} gives {text!r} to {x._spec()}. Give each axis one letter.")
    if unknown := set(right) - set(left) - {"."}:
        raise ValueError(f"einsum's {equation!r} has {min(unknown)!r} in the result, but in no operand.")
    if not arrow:
        right = "..." + "".join(sorted((c for c in left if c.isalpha() and left.count(c) == 1), key=str.lower))
    return list(map(_spelled_out, texts, covered)), _spelled_out(right, max(covered))


def einsum(equation: str, *operands: Any) -> Tensor:
    """A sum of products in Einstein's notation, such as "bij,bjk->bik".

    Without "->", the result has the ellipsis and then the letters that occur once, in alphabetical order.
    A letter that is repeated within a term stands for a diagonal. Of many operands, the pair with the smallest
    product goes first.
    """
    if not isinstance(equation, str):
        raise TypeError(f"einsum takes the equation first, as a string, not {type(equation).__name__}.")
    listed = operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    tensors = [require_tensor(x, "einsum") for x in listed]
    inputs, output = _parse(equation, tensors)
    result = _contract("einsum", tensors, inputs, list(dict.fromkeys(output)))
    for axis, label in enumerate(output):
        first = output.index(label)
        if first < axis:
            steps = positions(result.shape[first], result.place)
            result = with_shape(result, [*result.shape[:axis], 1, *result.shape[axis:]])
            one, other = (with_shape(steps, [steps.size] + [1] * (result.ndim - k - 1)) for k in (first, axis))
            result = where(equal(one, other), result, False)
    return clone(result) if len(tensors) == 1 else result  # A lone operand might otherwise come back as a view.


def _paired_axes(axes: Any, x: Tensor, y: Tensor) -> list[list[int]]:
    axes = axes.tolist() if hasattr(axes, "tolist") else axes
    if isinstance(axes, int):
        if not 0 <= axes <= min(x.ndim, y.ndim):
            raise ValueError(f"tensordot cannot sum over {axes} axes of {x._spec()} and {y._spec()}.")
        return [list(range(x.ndim - axes, x.ndim)), list(range(axes))]
    nested = len(axes) > 0 and isinstance(axes[0], list | tuple)
    first, second = map(as_ints, (*axes, axes[0])[:2] if nested else (axes, axes))
    lists = [
        [axis_of(tensor, axis, "tensordot") for axis in own + other[len(own) :]]
        for tensor, own, other in ((x, first, second), (y, second, first))
    ]
    if any(len(set(each)) < len(each) or len(each) > tensor.ndim for each, tensor in zip(lists, (x, y), strict=True)):
        raise ValueError(f"tensordot needs distinct axes of {x._spec()} and {y._spec()}, not {axes}.")
    return lists


@keywords(a="x", b="y", dims="axes", out=True)
def tensordot(x: Tensor, y: Tensor, axes: Any = 2, name: str | None = None) -> Tensor:
    """The sum of products over pairs of axes. The result has the other axes of `x`, and then those of `y`.

    `axes` is a count of the last axes of `x` and the first of `y`, one list for both, or a list for each. The
    shorter of two lists is completed from the longer.
    """
    of_x, of_y = _paired_axes(axes, require_tensor(x, "tensordot"), require_tensor(y, "tensordot"))
    first = list(range(x.ndim))
    second = [of_x[of_y.index(axis)] if axis in of_y else x.ndim + axis for axis in range(y.ndim)]
    output = [label for label in first + second if label not in of_x]
    return named(_contract("tensordot", (x, y), (first, second), output), name)
