"""Changing a tensor in place, so that it and all that share its memory get the right gradient.

A tensor takes the new values, and the history of how they were computed. If it is a view, its parent's history
becomes "as before, with this part overwritten", and so on up to the tensor that views no other. Every view is then
out of date, and is taken from its parent again when it is next used (see `Tensor._source`).

`detach()` and views taken under `no_grad` have no parent. After a differentiable write on one side of such a
divide, a history on the other side raises when it is used.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeGuard

import numpy as np

from ..autograd import set_grad_enabled
from ..core.dtypes import is_floating
from ..core.graph import Node
from ..core.lengths import is_always
from ..core.mode import mode, without_autocast
from ..core.op import Op, quiet_context
from ..core.op_node import OpNode
from ..core.place import Array
from ..core.tensor import Tensor, as_array, attached, require_tensor, wrap
from .casting import astype, clone
from .indexing import Key, _locate, _setitem, as_values_for, put, split_index
from .keywords import keywords
from .logic import _where
from .shapes import _expand, with_shape
from .views import _write_view

__all__ = ["assign"]

# Older than any write, so a view that has it as its history is taken again.
_OUT_OF_DATE = Node((), ())


def _is_tracked(*values: object) -> bool:
    return mode.grad_enabled and any(isinstance(value, Tensor) and not value._stop_gradient for value in values)


def _is_trained(x: Tensor) -> bool:
    return not x._stop_gradient and x.is_leaf


def _check_writable(x: Tensor, caller: str) -> None:
    if _is_trained(require_tensor(x, caller)) and mode.grad_enabled:
        _refuse_leaf(x)


def _refuse_leaf(x: Tensor) -> NoReturn:
    raise RuntimeError(
        f"{x.name} is a leaf that wants a gradient, so it cannot change in place while gradients are "
        "recorded. Do it under no_grad(), or with set_value()."
    )


def _with_history(x: Tensor, definition: Op, *inputs: Tensor, **attrs: Any) -> Tensor:
    """A stand-in for `definition(x, *inputs)` that has its history, and saves computing its values."""
    result = wrap(x._data)
    definition.lend_history((x, *inputs), result, attrs)
    return result


def _write(
    x: Tensor, target: Array, at: Key, values: Tensor, history: Tensor | None, sources: Sequence[object]
) -> None:
    """Set `target[at]`, which is memory of `x`. `history` stands for all of `x` afterwards, if that is tracked."""
    version, base = x._shared_version(), x
    if history is not None and version.views:
        _keep_saved_views(history, x)
    written = []
    while history is not None and (origin := version.views.get(id(base))):
        if origin.parent._stop_gradient != base._stop_gradient:
            break  # A flag was changed after the view was taken, which parts them as `detach()` would.
        if _is_trained(origin.parent):
            if _is_tracked(*sources):
                _refuse_leaf(origin.parent)
            break  # As in Paddle, `weight[0].zero_()` changes the values, and the leaf stays one.
        written.append(base)
        base = origin.parent
        history = _with_history(base, _write_view, history, view=origin.op.name, attrs=origin.attrs)
    try:
        quiet_context().run(put, target, at, values._data)
    except ValueError:
        if not getattr(target.flags, "writeable", True):
            raise
        raise ValueError(
            f"A value of shape {values.shape} does not broadcast to the shape {list(target[at].shape)} "
            f"that this index selects from {x._spec()}."
        ) from None
    x._note_write()
    if history is not None:
        version.views.pop(id(base), None)
        for view in written:  # Their hooks stay with the values from before the write.
            view._edge = view._edge and (_OUT_OF_DATE, 0)
        if base._stop_gradient:
            _wake_views(base)
        attached(base, source := history._source())
        version.history_changed_at = source[0].made_at


def _keep_saved_views(history: Tensor, x: Tensor) -> None:
    """For `y[:, ::2] = f(y[:, ::2])`: the ops behind the new values get copies of the views that they saved."""
    version = x._shared_version()
    since = max(version.history_changed_at, min(_made_at(origin.parent) for origin in version.views.values()))
    frontier, seen = [history._edge], set()
    while frontier:
        node = (frontier.pop() or (_OUT_OF_DATE,))[0]
        if type(node) is not OpNode or node.made_at <= since or node in seen:
            continue
        seen.add(node)
        frontier += node.edges
        for name, saved in list((node.saved or {}).items()):
            if isinstance(saved, Tensor) and id(saved) in version.views and version.written_at < node.made_at:
                node.saved[name] = wrap(saved._data.copy())


def _made_at(x: Tensor) -> float:
    return math.inf if x._edge is None else x._edge[0].made_at


def _wake_views(base: Tensor) -> None:
    """A constant is about to get a history, so its views stop being constants too."""
    children = defaultdict(list)
    for origin in list(base._shared_version().views.values()):
        if (view := origin.view()) is not None and view._stop_gradient:
            children[id(origin.parent)].append(view)
    waking = children[id(base)]
    while waking:
        view = waking.pop()
        attached(view, (_OUT_OF_DATE, 0))
        waking += children[id(view)]


def setitem(x: Tensor, index: object, value: object) -> None:
    _check_writable(x, "Assignment")
    values = as_values_for(x, value)
    if mode.recorder is not None and _is_mask_for(index, x) and not values._data.shape:
        _record_masked_write(x, index, values)
        return
    tensors, key = split_index(x, index)
    # Assignment drops these axes, so the gradient must not have them.
    while values._data.shape and is_always(values._data.shape[0], 1):
        values = with_shape(values, values._data.shape[1:])
    if mode.recorder is not None:
        _record_write(x, values, tensors, key)
        return
    history = _with_history(x, _setitem, values, *tensors, key=key) if _is_tracked(x, values) else None
    if values._version is not None and values._version is x._version:
        values = wrap(values._data.copy())  # Not every library minds an overlap.
    _write(x, *_locate(x._data, [tensor._data for tensor in tensors], key), values, history, [value])


def _is_mask_for(index: object, x: Tensor) -> TypeGuard[Tensor]:
    return isinstance(index, Tensor) and index.dtype == bool and index.ndim > 0 and x.shape[: index.ndim] == index.shape


@without_autocast
def _record_masked_write(x: Tensor, mask: Tensor, value: Tensor) -> None:
    """`x[mask] = value` without the mask's positions, whose number a graph cannot know."""
    mask = with_shape(mask, (*mask.shape, *[1] * (x.ndim - mask.ndim)))
    mode.recorder.write(x, _where(mask, value, x))


@without_autocast
def _record_write(x: Tensor, values: Tensor, index: Sequence[Tensor], key: Key) -> None:
    if len(key) > 1:
        mode.recorder.write(x, _setitem(x, values, *index, key=key))
    elif _is_tracked(x) and not _is_tracked(values):  # What `x` was computed from still gets its zeros.
        mode.recorder.write(x, _setitem(x, values, key=key))
    else:
        mode.recorder.write(x, _expand(values, shape=x._data.shape))


def record_set_value(x: Tensor, values: Tensor) -> None:
    with set_grad_enabled(False):
        setitem(x, ..., values)


def _overwrite(x: Tensor, result: Tensor, sources: Sequence[object]) -> None:
    """Give `x` the values and the history of `result`, which has just been computed."""
    if _is_tracked(result) and mode.recorder is None:
        _write(x, x._data, (...,), result, result, sources)
    else:
        setitem(x, ..., result)


def _hand_over(old: Tensor, new: Tensor) -> None:
    """Make `new` all that `old` is, and let it take its role among the views of that memory."""
    new._data, new._edge, new._leaf, new._stop_gradient = old._data, old._edge, old._leaf, old._stop_gradient
    version = old._shared_version()
    version.admit(new)
    for key, origin in list(version.views.items()):
        if origin.parent is old:
            version.views[key] = origin._replace(parent=new)
    if own := version.views.pop(id(old), None):
        version.note_view(new, own.parent, own.op, own.attrs)


def _become(x: Tensor, result: Tensor) -> None:
    """Make `x` stand for `result`, which has another shape or dtype. Its views go on showing what it was."""
    if x._leaf is not None and x._leaf.watcher is not None:
        raise RuntimeError(f"{x.name} is a parameter of a DataParallel, so its shape and dtype cannot change in place.")
    if mode.recorder is not None:
        mode.recorder.require_own(x)
    was_trained = _is_trained(x)
    _hand_over(x, wrap(x._data))
    _hand_over(result, x)
    x._shared_version().bump()  # A node that saved `x` must not read what it is now.
    if was_trained:
        x.stop_gradient = False


def _method_for(function: Callable[..., Tensor], method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    functools.update_wrapper(method, function)
    method.__name__ = method.__qualname__ = f"{function.__name__}_"
    method.__doc__ = f"As `{function.__name__}`, in place."
    return keywords(input="x")(without_autocast(method))


def in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The `name_` form of a function that computes new values for its first argument."""

    def method(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        _check_writable(x, method.__name__)
        sources = (*args, *kwargs.values())
        if _is_tracked(x, *sources):  # The gradient may need the values that are about to be overwritten.
            kept = {key: _snapshot(value, x) for key, value in kwargs.items()}
            result = function(_snapshot(x, x), *(_snapshot(value, x) for value in args), **kept)
        else:
            result = function(x, *args, **kwargs)
        is_flattened = result.ndim == 1 and result._data.size == x._data.size  # As by `cumsum` without an axis.
        if result._data.shape != x._data.shape and not is_flattened:
            raise ValueError(
                f"The result of {method.__name__}, {result._spec()}, does not fit in place into {x._spec()}. "
                "Use a new tensor."
            )
        if is_floating(result.dtype) and is_floating(x.dtype) and kwargs.get("dtype") is None:
            result = astype(result, x.dtype)
        if result._spec() == x._spec():
            _overwrite(x, result, sources)
        else:
            _become(x, result)
        return x

    return _method_for(function, method)


def _snapshot(value: object, changing: Tensor) -> object:
    """`value`, or a copy if it shares memory with the tensor that is about to change."""
    version = changing._shared_version()
    return clone(value) if isinstance(value, Tensor) and value._version is version else value


def recast_in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The `name_` form of a function that gives the same values another shape or dtype."""

    def method(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        _check_writable(x, method.__name__)
        # A history must have the shape of its tensor, so it follows even under `no_grad`.
        with set_grad_enabled(mode.grad_enabled or not x.is_leaf):
            result = function(x, *args, **kwargs)
        if result._version is x._version is not None or result._spec() != x._spec():
            _become(x, result)
        return x

    return _method_for(function, method)


def write_out(result: Tensor, out: Tensor) -> Tensor:
    """Give `out` the values and the history of `result`, and its shape and dtype if they differ."""
    if _is_trained(require_tensor(out, "The argument out")) and out._leaf is None and _is_tracked(result):
        out._stop_gradient = True  # Scripts clear the flag on a fresh `out` to ask for just this history.
    _check_writable(out, "The argument out")
    if result._spec() == out._spec() and result.place == out.place:
        _overwrite(out, clone(result) if _is_tracked(result) else result, [result])
    else:
        _become(out, clone(result))
    return out


def assign(x: object, output: Tensor | None = None) -> Tensor:
    """A copy of a tensor or of data, which `output` becomes if it is given. Python floats give float64.

    A leaf that wants a gradient takes only the values, and keeps its shape and dtype.
    """
    if isinstance(x, Tensor):
        source = x
    else:
        data = np.asarray([x] if np.isscalar(x) else x)
        source = wrap(as_array(data, None, output.place if isinstance(output, Tensor) else None))
    if output is None:
        return clone(source)
    if _is_trained(require_tensor(output, "assign")):
        output.set_value(astype(source, output.dtype))
    elif output is not source:
        write_out(source, output)
    return output
