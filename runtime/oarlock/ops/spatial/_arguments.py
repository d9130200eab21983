"""Reading the arguments that the functions over grids share: layouts, lengths for each axis, and padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...core.dtypes import is_floating
from ...core.graph import Shape
from ...core.tensor import Tensor, require_tensor
from ..layouts import as_result
from ..shapes import move_axis
from ..specs import as_ints

# The names for channels first and for channels last, by the number of spatial axes.
LAYOUTS = {1: ("NCL", "NLC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}
ANY_LAYOUT = ("NC", *(layout for pair in LAYOUTS.values() for layout in pair))

Margins = tuple[tuple[int, int], ...]  # What comes before and after the values, on each axis.


def is_channels_last(data_format: str, known: Sequence[str], caller: str) -> bool:
    if data_format not in known:
        raise ValueError(f"{caller} has no data_format {data_format!r}. Use one of: {', '.join(known)}.")
    return data_format[1] != "C"


def require_floats(x: Tensor, caller: str) -> Tensor:
    if not is_floating(require_tensor(x, caller).dtype):
        raise TypeError(f"{caller} needs floats, not {x._spec()}. Cast it, e.g. with astype('float32').")
    return x


def channels_first(x: Tensor, rank: int, data_format: str, caller: str) -> Tensor:
    """A view of `x` as [batch, channels, *lengths], which must have `rank` lengths."""
    is_last = is_channels_last(data_format, LAYOUTS[rank], caller)
    if require_tensor(x, caller).ndim != rank + 2:
        cure = " For a single sample, add the batch's axis with unsqueeze(0)." if x.ndim == rank + 1 else ""
        raise ValueError(f"{caller} needs the {rank + 2} axes {data_format}, but got {x._spec()}.{cure}")
    return move_axis(x, -1, 1) if is_last else x


def in_layout(x: Tensor, data_format: str) -> Tensor:
    """Undo `channels_first`."""
    return x if data_format[1] == "C" else as_result(move_axis(x, 1, -1))


def per_axis(value: Any, rank: int, argument: str, caller: str, least: int = 1) -> Shape:
    """One integer for each spatial axis, from as many or from one for all."""
    try:
        numbers = as_ints(value)
    except TypeError:
        raise TypeError(f"{caller} needs integers for {argument}, not {value!r}.") from None
    if len(numbers) == 1 and not isinstance(value, list | tuple):
        numbers *= rank
    if len(numbers) != rank or min(numbers) < least:
        raise ValueError(f"{caller} needs for {argument} one integer or a list of {rank}, from {least} up: {value!r}.")
    return numbers


def paired(numbers: Sequence[int]) -> Margins:
    return tuple(zip(numbers[::2], numbers[1::2], strict=True))


def as_margins(padding: Any, rank: int, data_format: str, caller: str) -> Margins | None:
    """The margins that a window's `padding` stands for. "SAME" gives None, since they depend on the input."""
    if isinstance(padding, str):
        if padding.upper() not in ("SAME", "VALID"):
            raise ValueError(f"{caller} has no padding {padding!r}. Use 'SAME', 'VALID' or integers.")
        return None if padding.upper() == "SAME" else ((0, 0),) * rank
    if isinstance(padding, list | tuple):
        if len(padding) == rank + 2 and all(isinstance(pair, list | tuple) for pair in padding):
            pairs = [per_axis(pair, 2, "a pair of padding", caller, 0) for pair in padding]
            if any(pairs.pop(data_format.index("C"))) or any(pairs.pop(0)):
                raise ValueError(f"{caller} cannot pad the N and C of {data_format}. Give them [0, 0]: {padding}.")
            return tuple((before, after) for before, after in pairs)
        if len(padding) == 2 * rank:
            return paired(per_axis(padding, 2 * rank, "padding", caller, 0))
    return tuple((width, width) for width in per_axis(padding, rank, "padding", caller, 0))


def same_margins(lengths: Shape, size: Shape, stride: Shape) -> Margins:
    """Just enough for ceil(length / stride) windows. An odd element goes after."""
    totals = [max(k - (n % step or step), 0) for n, k, step in zip(lengths, size, stride, strict=True)]
    return tuple((total // 2, total - total // 2) for total in totals)


def window_counts(
    x: Tensor, extent: Shape, stride: Shape, margins: Margins, caller: str, ceil_mode: bool = False
) -> Shape:
    """How many windows fit along each spatial axis of `x`.

    Paddle rounds the quotient towards zero, so a first window that overhangs by less than the stride counts.
    Classifiers rely on that when they get images smaller than those they were designed for.
    """
    counts = []
    for length, width, step, margin in zip(x._data.shape[2:], extent, stride, margins, strict=True):
        slack = length + sum(margin) - width + (step - 1 if ceil_mode else 0)
        if length and slack <= -step:
            raise ValueError(
                f"{caller} cannot fit a window of {list(extent)} into the lengths {x.shape[2:]} padded by "
                f"{[list(pair) for pair in margins]}. Use a larger input, more padding or a smaller kernel."
            )
        counts.append(max(slack, 0) // step + 1 if length else 0)
    return tuple(counts)
