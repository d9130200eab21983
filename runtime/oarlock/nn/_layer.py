"""The base of all models: a tree of layers, with their parameters, buffers and hooks."""

from __future__ import annotations

import re
import types
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from oarlock_comm.spans import FORWARD, span

from ..core import names
from ..core.dtypes import DTypeLike, as_dtype, get_default_dtype, is_floating
from ..core.graph import HookHandle
from ..core.mode import eagerly, require_untraced
from ..core.place import Place, as_place
from ..core.tensor import Tensor
from ..ops.creation import constant
from ..ops.moving import convert_
from ._hooks import Hooks, add_hook, call_with_hooks
from ._members import Members
from ._members import structure_changes as structure_changes
from ._parameter import AttrLike, Fill, make_parameter
from ._state import State, Unmatched, collect_state, fits, load_state

_Layer = TypeVar("_Layer", bound="Layer")
_Classes = type | Sequence[type] | None


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", name).lower()


def _keeps_statistics(layer: Layer) -> bool:
    return any(getattr(parameter, "_is_running_statistic", False) for parameter in layer._parameters.values())


class Layer(Members):
    """Subclass it, call `super().__init__()`, assign sublayers and parameters as attributes, and define `forward`.

    `dtype` is the one that `create_parameter` falls back on, and by default that of `get_default_dtype()`.
    """

    _helper = types.SimpleNamespace(get_default_dtype=get_default_dtype)  # Paddle's models ask it.

    def __init__(self, name_scope: str | None = None, dtype: DTypeLike | None = None) -> None:
        super().__init__()
        self._forward_pre_hooks: Hooks = OrderedDict()
        self._forward_post_hooks: Hooks = OrderedDict()
        self._state_dict_hooks: Hooks = OrderedDict()
        self._full_name = names.generate(name_scope or _snake_case(type(self).__name__))
        self._dtype: DTypeLike = as_dtype(dtype).name
        self.training = True

    def full_name(self) -> str:
        """The generated name, such as "linear_0", with which its parameters' names begin."""
        return self._full_name

    def create_parameter(
        self,
        shape: Sequence[int],
        attr: AttrLike = None,
        dtype: DTypeLike | None = None,
        is_bias: bool = False,
        default_initializer: Fill | None = None,
        device: Place | str | None = None,
    ) -> Any:
        """A new parameter, or None if `attr` is False. Assign it to an attribute to register it."""
        kind = self._dtype if dtype is None else dtype
        return make_parameter(self._full_name, shape, kind, attr, is_bias, default_initializer, device)

    def create_tensor(
        self, name: str | None = None, persistable: bool | None = None, dtype: DTypeLike | None = None
    ) -> Tensor:
        """A tensor without elements, named after this layer."""
        tensor = constant((0,), 0, as_dtype(self._dtype if dtype is None else dtype))
        tensor.name = f"{self._full_name}.{name}" if name else names.generate(f"{self._full_name}._generated_var")
        tensor.persistable = bool(persistable)
        return tensor

    # Calling

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """What the layer computes. Define it, and call the layer itself, so that hooks run."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method. Define one.")

    @span(FORWARD, lambda args: f"forward {type(args[0]).__name__}")
    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        try:
            state = self.__dict__  # Each attribute is slow to read, where a class has `__getattr__`.
            has_hooks = state["_forward_pre_hooks"] or state["_forward_post_hooks"]
        except KeyError:
            raise RuntimeError(f"Call super().__init__() in {type(self).__name__} before calling it.") from None
        return call_with_hooks(self, inputs, kwargs) if has_hooks else self.forward(*inputs, **kwargs)

    def _model(self) -> Layer:
        """What `jit` compiles and saves. For a wrapper that must act on each call, that is the layer inside."""
        return self

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call `hook(layer, inputs)` before forward. What it returns, unless None, replaces the inputs.

        With `with_kwargs` it is `hook(layer, inputs, kwargs)`, and replaces both.
        """
        return add_hook(self._forward_pre_hooks, hook, prepend, with_kwargs)

    def register_forward_post_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> HookHandle:
        """Call `hook(layer, inputs, outputs)` after forward. What it returns, unless None, replaces the outputs.

        With `with_kwargs` it is `hook(layer, inputs, kwargs, outputs)`. With `always_call` it runs after an error too.
        """
        return add_hook(self._forward_post_hooks, hook, prepend, with_kwargs, always_call)

    register_forward_hook = register_forward_post_hook

    def train(self: _Layer, mode: bool = True) -> _Layer:
        """Switch on dropout and the like, here and in all sublayers, as they are at first."""
        if not isinstance(mode, bool):
            raise ValueError(f"train takes True or False, not {mode!r}.")
        return self._set_training(mode)

    def eval(self: _Layer) -> _Layer:
        """Switch off dropout and the like. Gradients are still recorded."""
        return self._set_training(False)

    def _set_training(self: _Layer, training: bool) -> _Layer:
        for layer in self.sublayers(include_self=True):
            layer.training = training
        return self

    def apply(self: _Layer, fn: Callable[[Layer], object]) -> _Layer:
        """Call `fn` on every sublayer, children first, and then on this layer."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        """Make the parameters' gradients zero, or None if `set_to_zero` is false."""
        for parameter in self.parameters():
            parameter.clear_gradient(set_to_zero)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """`clear_gradients` by PyTorch's name, which by default leaves None."""
        self.clear_gradients(not set_to_none)

    def requires_grad_(self: _Layer, requires_grad: bool = True) -> _Layer:
        """Unfreeze all parameters, or with False freeze them."""
        for parameter in self.parameters():
            parameter.stop_gradient = not requires_grad
        return self

    # State

    def state_dict(
        self,
        destination: State | None = None,
        include_sublayers: bool | str = True,
        structured_name_prefix: str | bool = "",
        use_hook: bool = True,
        keep_vars: bool | None = None,
        *,
        prefix: str | None = None,
    ) -> State:
        """The parameters and persistable buffers themselves by attribute path, or without `keep_vars` detached.

        PyTorch's form `state_dict(destination, prefix, keep_vars)` works too, and detaches by default.
        """
        if isinstance(include_sublayers, str):
            prefix, include_sublayers, keep_vars = include_sublayers, True, bool(structured_name_prefix or keep_vars)
        keep = prefix is None if keep_vars is None else keep_vars
        start = str(structured_name_prefix) if prefix is None else prefix
        state = OrderedDict() if destination is None else destination
        return collect_state(self, state, include_sublayers, start, use_hook, keep)

    def to_static_state_dict(
        self,
        destination: State | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        use_hook: bool = True,
        keep_vars: bool = True,
    ) -> State:
        """`state_dict`, with the buffers that are not persistable too."""
        state = OrderedDict() if destination is None else destination
        return collect_state(self, state, include_sublayers, structured_name_prefix, use_hook, keep_vars, True)

    def register_state_dict_hook(self, hook: Callable[[State], State | None]) -> HookHandle:
        """Call `hook(state)` once `state_dict` has added this layer. What it returns, unless None, is the state."""
        return add_hook(self._state_dict_hooks, hook)

    def set_state_dict(self, state_dict: Mapping[str, Any], use_structured_name: bool = True) -> Unmatched:
        """Copy values in. Returns the keys here that were not loaded, and the given ones that were not used."""
        own = collect_state(self, {}, True, "", use_hook=False, keep_vars=True)
        require_untraced("loads a state dict")
        with eagerly():
            return load_state(own if use_structured_name else {each.name: each for each in own.values()}, state_dict)

    def set_dict(self, state_dict: Mapping[str, Any], use_structured_name: bool = True) -> Unmatched:
        """An older name of `set_state_dict`."""
        return self.set_state_dict(state_dict, use_structured_name)

    load_dict = set_dict

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Unmatched:
        """`set_state_dict`, which with `strict` raises afterwards if any key was unmatched.

        With `assign`, the layer's tensors take the dtype and place of the given ones.
        """
        for key, tensor in self.state_dict().items() if assign else ():
            if isinstance(value := state_dict.get(key), Tensor) and fits(value, tensor):
                convert_(tensor, value.place, value.dtype)
        missing, unexpected = self.set_state_dict(state_dict)
        if strict and (missing or unexpected):
            raise RuntimeError(
                f"The state does not fit {type(self).__name__}. Missing keys: {missing}. "
                f"Unexpected keys: {unexpected}. Pass strict=False to load the rest."
            )
        return Unmatched(missing, unexpected)

    # Places and dtypes

    def to(
        self: _Layer,
        device: Place | str | None = None,
        dtype: DTypeLike | None = None,
        blocking: bool | None = None,
        non_blocking: bool | None = None,
    ) -> _Layer:
        """Move the parameters, gradients and buffers, and cast those that are floats. Each stays the same object.

        The copy has always finished on return, whatever `blocking` and `non_blocking` allow.
        """
        if not all(hint is None or isinstance(hint, bool) for hint in (blocking, non_blocking)):
            raise TypeError(f"blocking and non_blocking are True, False or None, not {blocking!r}, {non_blocking!r}.")
        place = None if device is None else as_place(device)
        for layer in self.sublayers(include_self=True):
            layer._convert_own(place, dtype)
        return self

    def _convert_own(self, place: Place | None, dtype: DTypeLike | None) -> None:
        target = None if dtype is None else as_dtype(dtype)
        for tensor in (*self._parameters.values(), *self._buffers.values()):
            if tensor is not None:
                convert_(tensor, place, target if is_floating(tensor.dtype) else None)
        if target is not None:
            self._dtype = target.name

    def cpu(self: _Layer) -> _Layer:
        """`to("cpu")`."""
        return self.to("cpu")

    def cuda(self: _Layer, device: Place | int | None = None) -> _Layer:
        """`to("gpu")`, or to the GPU with this number."""
        return self.to(device if isinstance(device, Place) else "gpu" if device is None else f"gpu:{device}")

    def xpu(self: _Layer, device: Place | int | None = None) -> _Layer:
        """`to("xpu")`, which raises: there is no such place."""
        return self.to(device if isinstance(device, Place) else "xpu" if device is None else f"xpu:{device}")

    def astype(self: _Layer, dtype: DTypeLike | None = None) -> _Layer:
        """`to(dtype=dtype)`."""
        if dtype is None:
            raise ValueError("astype needs a dtype, such as 'float64'.")
        return self.to(dtype=dtype)

    def type(self: _Layer, dst_type: DTypeLike) -> _Layer:
        """`astype`, by PyTorch's name."""
        return self.astype(dst_type)

    def double(self: _Layer) -> _Layer:
        """`astype("float64")`."""
        return self.astype("float64")

    def half(self: _Layer) -> _Layer:
        """`astype("float16")`. Unlike `float16`, it spares no layer."""
        return self.astype("float16")

    def float(self: _Layer, excluded_layers: _Classes = None) -> _Layer:
        """Cast to float32, except the tensors that layers of exactly the excluded classes hold themselves."""
        return self._cast_except("float32", () if excluded_layers is None else excluded_layers)

    def float16(self: _Layer, excluded_layers: _Classes = None) -> _Layer:
        """As `float`. By default the layers that keep running statistics are excluded."""
        return self._cast_except("float16", excluded_layers)

    def bfloat16(self: _Layer, excluded_layers: _Classes = None) -> _Layer:
        """As `float`. By default the layers that keep running statistics are excluded."""
        return self._cast_except("bfloat16", excluded_layers)

    def _cast_except(self: _Layer, dtype: str, excluded: _Classes) -> _Layer:
        classes = [excluded] if isinstance(excluded, type) else excluded
        if not isinstance(classes, list | tuple | None):
            raise TypeError(f"excluded_layers is a class of layers or a list of them, not {excluded!r}.")
        for layer in self.sublayers(include_self=True):
            if not (_keeps_statistics(layer) if classes is None else type(layer) in classes):
                layer._convert_own(None, dtype)
        return self

    # Printing

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """What `repr` shows between the brackets."""
        return ""

    def __repr__(self) -> str:
        def block(text: str) -> str:
            return f"\n{text}".replace("\n", "\n  ") + "\n"

        own = self.extra_repr()
        own = block(own) if "\n" in own else own
        children = "\n".join(f"({name}): {layer!r}" for name, layer in self._sub_layers.items())
        return f"{type(self).__name__}({own}{children and block(children)})"
