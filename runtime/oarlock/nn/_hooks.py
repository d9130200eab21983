"""Running a layer's forward between its hooks."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from oarlock_comm.callers import warn

from ..core.graph import HookHandle

if TYPE_CHECKING:
    from ._layer import Layer

Hooks = OrderedDict[object, Any]


class _Options(NamedTuple):
    """A hook with options. One without is stored bare, because Paddle scripts search the stored hooks."""

    hook: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False


def add_hook(
    hooks: Hooks, hook: Callable[..., Any], prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
) -> HookHandle:
    if not callable(hook):
        raise TypeError(f"A hook must be a function, not {type(hook).__name__}.")
    handle = HookHandle(hooks, _Options(hook, with_kwargs, always_call) if with_kwargs or always_call else hook)
    if prepend:
        hooks.move_to_end(next(reversed(hooks)), last=False)
    return handle


def _listed(hooks: Hooks) -> list[_Options]:
    return [hook if isinstance(hook, _Options) else _Options(hook) for hook in hooks.values()]


def call_with_hooks(layer: Layer, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def after(entry: _Options) -> Any:
        arguments = (inputs, kwargs, outputs) if entry.with_kwargs else (inputs, outputs)
        changed = entry.hook(layer, *arguments)
        return outputs if changed is None else changed

    outputs, waiting = None, None
    try:
        for hook, with_kwargs, _ in _listed(layer._forward_pre_hooks):
            changed = hook(layer, inputs, kwargs) if with_kwargs else hook(layer, inputs)
            if changed is None:
                continue
            if not with_kwargs:
                inputs = changed if isinstance(changed, tuple) else (changed,)
            elif isinstance(changed, tuple) and len(changed) == 2:
                inputs, kwargs = changed
            else:
                raise RuntimeError(f"A pre-hook with kwargs returns None or (inputs, kwargs), not {changed!r}.")
        outputs = layer.forward(*inputs, **kwargs)
        waiting = _listed(layer._forward_post_hooks)
        while waiting:
            outputs = after(waiting.pop(0))
    except Exception:
        for entry in _listed(layer._forward_post_hooks) if waiting is None else waiting:
            try:
                outputs = after(entry) if entry.always_call else outputs
            except Exception as error:
                warn(f"An always_call hook failed too, after the error that follows: {error!r}")
        raise
    return outputs
