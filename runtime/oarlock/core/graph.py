"""The pieces of the autograd graph. The walk over them is in `oarlock.autograd`.

References point one way, from a tensor to its node to the nodes of its inputs, so a graph dies with its
last tensor and needs no garbage collector. One clock stamps both nodes and in-place writes: sorting nodes
by it gives a valid order for backward, and comparing the two shows a saved value that was overwritten.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, TypeAlias

from .dtypes import DType
from .layout import HiddenLayout
from .mode import mode, require_untraced
from .place import Array

if TYPE_CHECKING:
    from .leaf import Leaf
    from .op import Op
    from .tensor import Tensor

Shape: TypeAlias = tuple[int, ...]
Edge: TypeAlias = "tuple[Node, int]"
Hook: TypeAlias = "Callable[[Tensor], Tensor | None]"

tick = itertools.count(1).__next__

WRITTEN: Any = object()  # Stands for a gradient that a kernel has written into its vacancy.


class Spec(NamedTuple):
    """What is known of a value without its data."""

    shape: Shape
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


class Origin(NamedTuple):
    """How a view was taken, so that a write can be passed up to its parent, and the view be taken again."""

    view: weakref.ref[Tensor]
    parent: Tensor
    op: Op
    attrs: dict[str, Any]

    def retake(self, source: Edge) -> Edge:
        """The view's history, given that of its parent."""
        parent, view = self.parent._alias(), self.view()
        assert view is not None
        parent._edge, parent._stop_gradient = source, False
        hooks = view._edge and view._edge[0].hooks
        self.op.lend_history([parent], view, self.attrs.copy())
        assert view._edge is not None
        view._edge[0].hooks = hooks or None
        return view._edge


class Version:
    """The in-place writes to one piece of memory, shared by every tensor that views it."""

    __slots__ = ("count", "history_changed_at", "layout", "views", "written_at")

    def __init__(self, layout: HiddenLayout | None = None) -> None:
        self.layout = layout
        self.count = self.written_at = self.history_changed_at = 0
        self.views: dict[int, Origin] = {}  # By the view's id, for as long as it lives.

    def admit(self, tensor: Tensor) -> None:
        """Note that `tensor` views this memory."""
        tensor._version = self

    def note_view(self, view: Tensor, parent: Tensor, op: Op, attrs: dict[str, Any]) -> None:
        """Note that `view` is `op(parent, **attrs)`."""
        views, key = self.views, id(view)
        views[key] = Origin(weakref.ref(view, lambda _: views.pop(key, None)), parent, op, attrs)

    def renew(self, tensor: Tensor) -> Edge:
        """The history of a tensor whose memory has had a differentiable write since it was made."""
        outdated = []
        while tensor._edge and self.history_changed_at > tensor._edge[0].made_at and not tensor.is_leaf:
            origin = self.views.get(id(tensor))
            if origin is None:
                raise RuntimeError(
                    "This tensor shares memory with one that was changed in place, and is parted from it by "
                    "detach(), stop_gradient or no_grad(), so its recorded history no longer describes it. "
                    "Write to the tensor itself or to a plain view of it, or clone() it first."
                )
            outdated.append(origin)
            tensor = origin.parent
        edge = tensor._source()
        for origin in reversed(outdated):
            edge = origin.retake(edge)
        return edge

    def bump(self, written: Array | None = None) -> None:
        """Count a write, to the array `written`."""
        self.count += 1
        self.written_at = _last_write[0] = tick()
        if self.layout is not None and written is not None:
            self.layout.spread_write(written)


_last_write = [0]


def count_writes(tensors: Iterable[Tensor]) -> None:
    """`Version.bump` for many tensors, in a third of the time."""
    moment = _last_write[0] = tick()
    for tensor in tensors:
        version = tensor._version or tensor._shared_version()
        version.count += 1
        version.written_at = moment
        if version.layout is not None:
            version.layout.spread_write(tensor._data)


def any_write_since(moment: int) -> bool:
    return _last_write[0] > moment


class Watcher(Protocol):
    """Takes part in each backward pass that reaches one of its leaves or scopes. The reducer is one."""

    # Watchers of one pass begin and finish in this order, which must be the same on every rank.
    order: tuple[int, int]

    def begin(self, leaves: Collection[Leaf], scopes: Collection[Scope]) -> None:
        """A pass starts. It will deliver one final gradient to each of `leaves`."""

    def deliver(self, leaf: Leaf, gradient: Array | None, final: bool) -> None:
        """Add `gradient` to `leaf`. None stands for zeros. A nested pass delivers nothing final."""

    def deliver_in_place(self, leaf: Leaf) -> None:
        """The only gradient of `leaf`, which was empty, has been written into it."""

    def finish(self) -> None:
        """The pass has delivered everything."""

    def abandon(self) -> None:
        """The pass failed, perhaps before `begin` or after `finish`."""

    def release(self, leaf: Leaf) -> None:
        """`leaf` leaves this watcher's memory: another takes it over, or it has a new place or dtype."""

    def count_update(self) -> None:
        """An optimizer has stepped over some of this watcher's leaves."""


class Scope:
    """A stamp on the nodes made in a `with` block, by which a backward pass learns what it goes through."""

    __slots__ = ("_outer",)

    watcher: Watcher | None = None
    # Whether random draws in the block differ from replica to replica.
    per_replica: ClassVar[bool] = False
    # Whether a pass that starts from a `.grad` left by a pass through this scope counts as going through it too.
    carries_over: ClassVar[bool] = False

    def __enter__(self) -> None:
        require_untraced("calls a DataParallel or scales a loss")
        self._outer = mode.scopes
        mode.scopes = (*self._outer, self)

    def __exit__(self, *_: object) -> None:
        mode.scopes = self._outer


class Node:
    """One step of a recorded computation. `edges` has an entry an input: None if it needs no gradient."""

    __slots__ = ("edges", "hooks", "made_at", "outputs", "scopes")

    # Whether `backward` runs a user's code, which may start a pass of its own and reach any leaf.
    is_opaque: ClassVar[bool] = False
    # Whether its outputs depend on different inputs, so that a pass must ask `edges_behind`.
    is_selective = False

    def __init__(self, edges: Sequence[Edge | None], outputs: Sequence[tuple[Shape, DType]]) -> None:
        self.edges = edges
        self.outputs = outputs
        self.made_at = tick()
        self.scopes = mode.scopes
        # Keyed by handle, in order of registration: which output, and the hook.
        self.hooks: dict[object, tuple[int, Hook]] | None = None

    def check(self) -> None:
        """Raise if `backward` cannot run. Called on the whole graph before any gradient changes."""

    def edges_behind(self, _outputs: Collection[int], /) -> Sequence[Edge | None]:
        """`edges`, with None for the inputs that none of these outputs depends on."""
        return self.edges

    def wants_zeros(self) -> bool:
        """Whether `backward` gets zeros for an output that has no gradient, or None."""
        return True

    def backward(self, gradients: Sequence[Tensor | None], edges: Sequence[Edge | None]) -> Sequence[Tensor | None]:
        """The gradient along each of `edges` that is not None, given those of the outputs."""
        raise NotImplementedError

    def backward_by_kernels(
        self, gradients: Sequence[Tensor | None], edges: Sequence[Edge | None], _vacancies: Mapping[Node, Array], /
    ) -> Any:
        """`backward`, for a pass that is neither recorded nor differentiated.

        For some leaves, `vacancies` has the array where the gradient belongs. One that is put there is `WRITTEN`.
        A node that stands for many steps may instead generate each edge with its gradient, as soon as that is final.
        """
        return self.backward(gradients, edges)

    def free(self) -> None:
        """Drop what was saved for `backward`."""


class HookHandle:
    """Registers a hook, and can take it back."""

    def __init__(self, hooks: dict[object, Any], hook: object) -> None:
        self._hooks = hooks
        self._key = object()
        hooks[self._key] = hook

    def remove(self) -> bool:
        """Unregister the hook. Returns whether it was still registered."""
        return self._hooks.pop(self._key, None) is not None
