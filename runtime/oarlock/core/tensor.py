"""The Tensor: an array, its place in the graph, and its gradient.

Arithmetic, indexing and `backward` need higher layers. They attach them through `add_methods`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from . import names, printing, slots
from .dtypes import DType, DTypeLike, as_dtype, float64, is_floating, is_half
from .graph import Edge, Hook, HookHandle, Spec, Version
from .layout import hidden_layout
from .leaf import Leaf
from .mode import Unrecordable, caller_line, mode, require_untraced
from .place import PLACE_OF_ARRAY_TYPE, Array, Place, as_place, moved, place_of


class Tensor:
    """An n-dimensional array that can record how it was computed. Make one with `to_tensor`."""

    # __dict__ is for the marks that scripts put on tensors, such as `no_sync`.
    __slots__ = ("__dict__", "__weakref__", "_data", "_edge", "_leaf", "_stop_gradient", "_version")

    _data: Array
    _edge: Edge | None  # The node that made this tensor, and which of its outputs it is.
    _leaf: Leaf | None
    _stop_gradient: bool
    _version: Version | None

    _name: str | None = None
    persistable = False
    __array_priority__ = 100  # So that `array * tensor` is the tensor's to answer.

    def __init__(self, value: object, place: Place | str | None = None) -> None:
        self._data = as_array(value, None, place)
        self._edge = self._leaf = self._version = None
        self._stop_gradient = True

    # What it is

    @property
    def dtype(self) -> DType:
        """The type of the elements, as a NumPy dtype."""
        return self._data.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._data.shape)

    @property
    def place(self) -> Place:
        """Where the values are kept."""
        return place_of(self._data)

    @property
    def name(self) -> str:
        """The name that was assigned, or else a generated one."""
        if self._name is None:
            self.name = names.generate("generated_tensor")
        return self._name  # type: ignore[return-value]

    @name.setter
    def name(self, name: str) -> None:
        self._name = name
        if hasattr(getattr(self, "_data", None), "known"):  # A Program's values are fetched by name.
            self._data.name = name

    @property
    def inplace_version(self) -> int:
        """How often this tensor's memory has been changed in place."""
        return 0 if self._version is None else self._version.count

    def dim(self) -> int:
        """The number of axes."""
        return self.ndim

    def __len__(self) -> int:
        if not self._data.shape:
            raise TypeError("A 0-d tensor has no length. Use item() to read its value.")
        return self._data.shape[0]

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        head = f"shape={self.shape}, dtype={self.dtype}, place={self.place}, stop_gradient={self._stop_gradient}"
        if type(self._data) not in PLACE_OF_ARRAY_TYPE:  # It is being recorded, and has no values.
            return f"Tensor({head})"
        return f"Tensor({head},\n{printing.indented(self.numpy(), len('Tensor('))})"

    # Its values

    def numpy(self) -> np.ndarray:
        """A copy of the values."""
        return self._values("an array")

    def _values(self, form: str) -> np.ndarray:
        """Of a stand-in, only what follows from shapes alone."""
        known = getattr(self._data, "known", None)
        if known is not None and (mode.recorder is None or mode.recorder.is_current(self)):
            return np.array(known)
        require_untraced(f"reads a tensor as {form}")
        if type(self._data) not in PLACE_OF_ARRAY_TYPE:
            raise Unrecordable(
                f"{caller_line()} reads {self._spec()}, which has no values because it is part of a Program. "
                "Fetch it with Executor.run, and choose between tensors with where()."
            )
        return self.place._to_host(self._data)

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("A tensor converts to NumPy only by copying. Leave out copy=False.")
        return np.asarray(self.numpy(), dtype)

    def item(self, *index: int) -> Any:
        """The only element, or the one at `index`, as a Python number."""
        if not index and self._data.size != 1:
            raise ValueError(
                f"Only a tensor of one element converts to a Python value, and this is {self._spec()}. "
                "Reduce it first, e.g. with mean(), any() or all()."
            )
        data = self._data
        return (data if type(data) is np.ndarray and mode.recorder is None else self._values("a number")).item(*index)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if is_floating(self.dtype):
            raise TypeError(f"A {self.dtype} tensor cannot serve as an integer. Cast it with astype('int64').")
        return int(self)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec or not self._data.shape else repr(self)

    def set_value(self, value: Tensor | np.ndarray) -> None:
        """Overwrite the values in place, outside the graph. Shape and dtype must match."""
        array = self._matching(value, "set_value")
        if mode.recorder is not None and (mode.refusals is not None or not _have_data(array, self._data)):
            slots.set_value(self, value if isinstance(value, Tensor) else wrap(array.copy()))
            return
        self._data[...] = array
        self._note_write()

    @property
    def data(self) -> Tensor:
        """`detach()`. Assigning to it copies values in, and takes their shape and dtype if those differ."""
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        if require_tensor(value, "Assigning to data")._spec() == self._spec():
            self.set_value(value)
            return
        require_untraced("gives a tensor another shape or dtype")
        if self._leaf is not None and self._leaf.watcher is not None:
            raise RuntimeError(
                f"{self.name} is a parameter of a DataParallel. Change its shape or dtype before wrapping."
            )
        self._data, self._edge, self._leaf, self._version = value._data.copy(), None, None, Version()
        self._version.bump()
        self.stop_gradient = self._stop_gradient

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles hold the values and the marks, without graph or gradient."""
        return _restore, (type(self), self.numpy(), self.place, self._stop_gradient), self.__dict__ or None

    # Its gradient

    @property
    def stop_gradient(self) -> bool:
        """Whether ops that use this tensor from now on treat it as a constant."""
        return self._stop_gradient

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        # Paddle scripts clear the flag on labels too. Integers have no gradient, so theirs stays set.
        self._stop_gradient = bool(stop) or not is_floating(self._data.dtype)

    @property
    def requires_grad(self) -> bool:
        """The opposite of `stop_gradient`."""
        return not self._stop_gradient

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.stop_gradient = not wanted

    @property
    def is_leaf(self) -> bool:
        """Whether backward stops here, and keeps the gradient without being asked."""
        return self._edge is None or self._edge[0] is self._leaf

    @property
    def grad_fn(self) -> object | None:
        """The step that made this tensor, or None for a leaf."""
        return None if self.is_leaf or self._edge is None else self._edge[0]

    @property
    def grad(self) -> Tensor | None:
        """The accumulated gradient, or None. It is a view: later passes and clearing change it."""
        require_untraced("reads a gradient")
        leaf = self._leaf
        if leaf is None or not leaf.exists:
            return None
        gradient = wrap(leaf.value())
        leaf.loan().admit(gradient)
        return gradient

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        require_untraced("changes a gradient")
        if value is None:
            self.clear_gradient(False)
        else:
            leaf = self._own_leaf()
            is_as_kept = isinstance(value, Tensor) and value._spec() == leaf.outputs[0]  # Perhaps wider than `self`.
            leaf.assign(moved(value._data, self.place) if is_as_kept else self._matching(value, "Assigning to grad"))

    def gradient(self) -> np.ndarray | None:
        """A NumPy copy of `grad`, or None."""
        gradient = self.grad
        return None if gradient is None else gradient.numpy()

    def clear_gradient(self, set_to_zero: bool = True) -> None:
        """Make an existing gradient zero, or None if `set_to_zero` is false."""
        require_untraced("changes a gradient")
        if self._leaf is None:
            return
        if set_to_zero:
            self._leaf.zero()
        else:
            self._leaf.discard()

    clear_grad = clear_gradient

    def detach(self) -> Tensor:
        """A constant that shares this tensor's memory."""
        return self._alias() if mode.recorder is None else slots.detach(self)

    def _alias(self) -> Tensor:
        alias = wrap(self._data)
        (self._version or self._shared_version()).admit(alias)
        return alias

    def register_hook(self, hook: Hook) -> HookHandle:
        """Call `hook(gradient)` once in each backward pass. A tensor that it returns replaces the gradient."""
        require_untraced("registers a gradient hook")
        if self._stop_gradient:
            raise RuntimeError(
                "This tensor has stop_gradient=True, so no gradient will reach a hook on it. "
                "Set stop_gradient = False first."
            )
        if not callable(hook):
            raise TypeError(f"A hook must be a function of the gradient, not {type(hook).__name__}.")
        node, output = self._source()
        if node.hooks is None:
            node.hooks = {}
        return HookHandle(node.hooks, (output, hook))

    def retain_grads(self) -> None:
        """Keep this intermediate result's gradient in `grad`, as the hooks registered so far leave it."""
        require_untraced("calls retain_grads")
        if self.is_leaf or self._stop_gradient:
            return
        leaf = self._own_leaf()
        hooks = self._source()[0].hooks or {}
        if not any(isinstance(hook, Retain) and hook.leaf is leaf for _, hook in hooks.values()):
            self.register_hook(Retain(leaf))

    # For the layers above

    def _spec(self) -> Spec:
        return Spec(self._data.shape, self._data.dtype)

    def _source(self) -> Edge:
        """Where this tensor's gradient goes."""
        edge = self._edge
        if edge is None:
            edge = self._edge = (self._own_leaf(), 0)
        elif self._version and self._version.history_changed_at > edge[0].made_at and not self.is_leaf:
            edge = self._version.renew(self)
        return edge

    def _own_leaf(self) -> Leaf:
        if self._leaf is None:
            self._leaf = Leaf(self._data)
        return self._leaf

    def _shared_version(self) -> Version:
        if self._version is None:  # Nothing else views this memory yet, so this tensor is the whole of it.
            self._version = Version(hidden_layout(self._data))
        return self._version

    def _note_write(self) -> None:
        """Whoever changes the values in place calls this afterwards."""
        (self._version or self._shared_version()).bump(self._data)

    def _matching(self, value: object, action: str) -> Array:
        """The array of `value`, which must have this tensor's shape and dtype."""
        if not isinstance(value, Tensor | np.ndarray | np.generic):
            raise TypeError(f"{action} takes a Tensor or a NumPy array, not {type(value).__name__}.")
        array = value._data if isinstance(value, Tensor) else np.asarray(value)
        given = Spec(array.shape, array.dtype)
        if given != self._spec():
            raise ValueError(
                f"{action} needs {self._spec()}, as {self.name} is, but got {given}. Reshape or cast it first."
            )
        return moved(array, self.place)

    if TYPE_CHECKING:
        shape: list[int]
        size: int

        def __getattr__(self, name: str) -> Any: ...
        def __iter__(self) -> Iterator[Tensor]: ...
        def __getitem__(self, key: object) -> Tensor: ...
        def __setitem__(self, key: object, value: object) -> None: ...
        def __eq__(self, other: object) -> Tensor: ...  # type: ignore[override]
        def __ne__(self, other: object) -> Tensor: ...  # type: ignore[override]
        def _unary(self) -> Tensor: ...
        def _binary(self, other: object) -> Tensor: ...

        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = _binary
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = __rmatmul__ = _binary
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __lt__ = __le__ = __gt__ = __ge__ = _binary
        __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = _binary
        __neg__ = __pos__ = __abs__ = __invert__ = _unary


class Retain:
    """The hook behind `retain_grads`. `grad()` skips it, because it leaves every `.grad` alone."""

    def __init__(self, leaf: Leaf) -> None:
        self.leaf = leaf

    def __call__(self, gradient: Tensor) -> None:
        self.leaf.add(gradient._data)


_new = object.__new__


def wrap(array: Array, cls: type[Tensor] = Tensor) -> Tensor:
    """A constant tensor over `array`, with no copy and no checks."""
    tensor = _new(cls)
    tensor._data = array
    tensor._edge = tensor._leaf = tensor._version = None
    tensor._stop_gradient = True
    return tensor


def _have_data(*arrays: Array) -> bool:
    return all(type(array) in PLACE_OF_ARRAY_TYPE for array in arrays)


def borrowed(array: Array) -> Tensor:
    """A tensor over another library's memory, whose layout its owner knows, so that none is hidden."""
    tensor = wrap(array)
    tensor._version = Version()
    return tensor


def attached(tensor: Tensor, edge: Edge | None) -> Tensor:
    """`tensor`, with `edge` as its history unless that is None."""
    if edge is not None:
        tensor._edge, tensor._stop_gradient = edge, False
        if type(edge[0]) is Leaf:
            tensor._leaf = edge[0]
    return tensor


def _restore(cls: type[Tensor], values: np.ndarray, place: Place, stop_gradient: bool) -> Tensor:
    tensor = wrap(place._namespace.asarray(values), cls)
    tensor._stop_gradient = stop_gradient
    return tensor


def as_array(data: object, dtype: DTypeLike | None, place: Place | str | None) -> Array:
    """A fresh array of `data`. Arrays keep their dtype, and Python floats get the default one."""
    if isinstance(data, Tensor):
        data = data._data if mode.recorder is None else data._values("data")
    target = as_place(place)
    if type(data) not in PLACE_OF_ARRAY_TYPE:
        try:
            host = np.asarray(data)
        except ValueError as error:
            raise ValueError(f"A tensor needs rows of equal length: {error}") from None
        if host.dtype.kind not in "biuf" and not is_half(host.dtype):
            raise TypeError(f"A tensor holds real numbers, but this {type(data).__name__} holds {host.dtype}.")
        if dtype is None and host.dtype == float64 and not hasattr(data, "dtype"):
            dtype = as_dtype(None)
        data = host
    array: Array = data
    wanted = as_dtype(array.dtype if dtype is None else dtype)
    if place_of(array) == target:
        return array.astype(wanted, order="C")
    return moved(array.astype(wanted, order="C", copy=False), target)


def require_tensor(value: object, caller: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{caller} takes a Tensor, not {type(value).__name__}. Convert it with to_tensor().")
    return value


def add_methods(methods: Mapping[str, Callable[..., Any] | property]) -> None:
    """The slot through which higher layers give Tensor its methods and operators."""
    for name, method in methods.items():
        setattr(Tensor, name, method)
