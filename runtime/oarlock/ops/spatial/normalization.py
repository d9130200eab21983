"""Normalising by the statistics of a batch, a sample, or a group of channels.

A 16-bit input may come with float32 parameters. The work is done in float32, and the result has the input's dtype.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from ...core.dtypes import float32, is_half
from ...core.mode import mode, without_autocast
from ...core.op_node import by_products_of
from ...core.tensor import Tensor, require_tensor, wrap
from ...kernels.norms import move_running, row_factors
from ..casting import clone, named, require_one_dtype, widened
from ..elementwise import rsqrt, square
from ..in_place import setitem
from ..keywords import keywords
from ..reductions import mean
from ..shapes import with_shape
from ..specs import as_ints
from ._arguments import ANY_LAYOUT, is_channels_last, require_floats
from ._standardizing import Groups, rescale, running_moments, standardize

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm"]


def _flat(x: Tensor, groups: Groups, caller: str, **parameters: Tensor | None) -> list[Any]:
    """The parameters as vectors, after checking them against the input."""
    vectors, count, dtype = [], groups.weight_count, x._data.dtype
    for role, parameter in parameters.items():
        fits = isinstance(parameter, Tensor) and parameter._data.shape == (count,) and parameter._data.dtype == dtype
        if not fits and parameter is not None:
            if require_tensor(parameter, caller).size != count:
                raise ValueError(
                    f"{caller} of {x._spec()} needs a {role} of {count} values, not {parameter._spec()}. "
                    "Check the number of channels or features, and data_format."
                )
            if not (is_half(x.dtype) and parameter.dtype == float32):
                require_one_dtype(caller, x, parameter)
            parameter = parameter if parameter.ndim == 1 else with_shape(parameter, (count,))
        vectors.append(parameter)
    return vectors


def _rows(x: Tensor, normalized_shape: Any, epsilon: float, centred: bool, caller: str) -> Groups:
    shape, last = require_floats(x, caller)._data.shape, as_ints(normalized_shape)
    if not last or shape[-len(last) :] != last:
        raise ValueError(f"{caller} needs an input whose shape ends with {list(last)}, but got {x._spec()}.")
    return Groups((math.prod(shape[: -len(last)]), math.prod(last)), (1,), (1,), float(epsilon), centred)


@keywords(input="x", eps="epsilon")
def layer_norm(
    x: Tensor,
    normalized_shape: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
    name: str | None = None,
) -> Tensor:
    """Standardise over the last axes. `weight` and `bias` are flat, or have `normalized_shape`."""
    groups = _rows(x, normalized_shape, epsilon, True, "layer_norm")
    weight, bias = _flat(x, groups, "layer_norm", weight=weight, bias=bias)
    return named(standardize(x, weight, bias, groups), name)


@without_autocast
def _inverse_root_mean_square(x: Tensor, groups: Groups) -> Tensor:
    return rsqrt(mean(square(with_shape(widened(x), groups.view)), -1) + groups.epsilon)


def rms_norm(
    input: Tensor, normalized_shape: Any, weight: Tensor | None = None, eps: float = 1e-5, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """Divide by the root mean square over the last axes. Also returns its reciprocal, one for each row."""
    groups = _rows(input, normalized_shape, eps, False, "rms_norm")
    (weight,) = _flat(input, groups, "rms_norm", weight=weight)
    result = named(standardize(input, weight, None, groups), name)
    by_products = by_products_of(result)
    return result, wrap(row_factors(by_products)) if by_products else _inverse_root_mean_square(input.detach(), groups)


def _channel_view(x: Tensor, data_format: str, caller: str) -> tuple[tuple[int, int, int], int]:
    """The shape of `x` with its spatial axes merged into one, and where the channels are in that."""
    is_last = is_channels_last(data_format, ANY_LAYOUT, caller)
    if require_floats(x, caller).ndim < 2:
        raise ValueError(f"{caller} needs axes for the batch and the channels, but got {x._spec()}.")
    shape = x._data.shape
    if is_last:
        return (shape[0], math.prod(shape[1:-1]), shape[-1]), 2
    return (shape[0], shape[1], math.prod(shape[2:])), 1


@without_autocast
def _by_running_moments(
    x: Tensor, centre: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, groups: Groups
) -> Tensor:
    # The graph must hold copies: a training call may move the statistics before backward reads them.
    centre, factor = clone(widened(centre.detach())), rsqrt(widened(variance.detach()) + groups.epsilon)
    factor = factor if weight is None else factor * weight
    return rescale(x, centre, factor, *([] if bias is None else [bias]), groups=groups)


def _tracked(result: Tensor, x: Tensor, centre: Tensor, variance: Tensor, groups: Groups, momentum: float) -> Tensor:
    """`result`, which is `x` standardised, after moving the running statistics towards those that it used."""
    if mode.replay is not None or 0 in groups.view:
        return result
    by_products = by_products_of(result)
    if by_products and move_running(centre._data, variance._data, float(momentum), by_products):
        centre._note_write()
        variance._note_write()
    else:
        running = centre.detach(), variance.detach()
        moved = running_moments(x.detach(), *running, groups=groups, momentum=float(momentum))
        for old, new in zip(running, moved, strict=True):
            setitem(old, ..., new)
    return result


def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """Standardise each channel over the batch, or by the running statistics if not `training`.

    `use_global_stats` overrides that choice. Using the batch's statistics also moves the running ones in place:
    `momentum` is the share that the old values keep, and the variance is the biased one. As in Paddle, a batch
    with a single value for each channel has no statistics, and passes through unchanged.
    """
    view, channels = _channel_view(x, data_format, "batch_norm")
    groups = Groups(view, (0, 3 - channels), (channels,), float(epsilon))
    running_mean, running_var = require_tensor(running_mean, "batch_norm"), require_tensor(running_var, "batch_norm")
    centre, variance, weight, bias = _flat(
        x, groups, "batch_norm", running_mean=running_mean, running_var=running_var, weight=weight, bias=bias
    )
    if not training if use_global_stats is None else use_global_stats:
        return named(_by_running_moments(x, centre, variance, weight, bias, groups), name)
    if view[3 - channels] == 1 and view[0] == 1:
        # The parameters still get gradients, of zero: other ranks may have larger batches, and wait for them.
        return named(x + standardize(x, weight, bias, groups) * 0, name)
    return named(_tracked(standardize(x, weight, bias, groups), x, centre, variance, groups, momentum), name)


def instance_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-5,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Standardise each channel of each sample.

    Running statistics, if given, move towards the samples' average ones, or serve instead if not `use_input_stats`.
    """
    view, channels = _channel_view(x, data_format, "instance_norm")
    groups = Groups(view, (3 - channels,), (channels,), float(eps))
    centre, variance, weight, bias = _flat(
        x, groups, "instance_norm", running_mean=running_mean, running_var=running_var, weight=weight, bias=bias
    )
    if (centre is None) != (variance is None) or (centre is None and not use_input_stats):
        raise ValueError("instance_norm needs both running_mean and running_var, or neither and use_input_stats=True.")
    if not use_input_stats:
        return named(_by_running_moments(x, centre, variance, weight, bias, groups), name)
    result = standardize(x, weight, bias, groups)
    return named(result if centre is None else _tracked(result, x, centre, variance, groups, momentum), name)


def _epsilon_last(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(function)
    def either_order(*args: Any, **kwargs: Any) -> Tensor:
        if len(args) > 2 and (args[2] is None or isinstance(args[2], Tensor)):
            moved = dict(zip(("weight", "bias", "epsilon"), args[2:5], strict=False))
            if len(args) > 5:
                raise TypeError("After group_norm(x, num_groups, weight, bias, eps), pass arguments by keyword.")
            return function(*args[:2], **moved, **kwargs)
        return function(*args, **kwargs)

    return either_order


@keywords(input="x", eps="epsilon")
@_epsilon_last
def group_norm(
    x: Tensor,
    num_groups: int,
    epsilon: float = 1e-5,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Standardise each sample's groups of adjacent channels. The order `(x, num_groups, weight, bias, eps)` works."""
    view, channels = _channel_view(x, data_format, "group_norm")
    (count,) = as_ints(num_groups)
    if count < 1 or view[channels] % count:
        raise ValueError(f"group_norm cannot split the {view[channels]} channels of {x._spec()} into {count} groups.")
    split = (*view[:channels], count, view[channels] // count, *view[channels + 1 :])
    groups = Groups(split, (2, 3) if channels == 1 else (1, 3), (channels, channels + 1), float(epsilon))
    weight, bias = _flat(x, groups, "group_norm", weight=weight, bias=bias)
    return named(standardize(x, weight, bias, groups), name)
