"""A step of the graph whose forward and backward a user writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from ..core.dtypes import is_floating
from ..core.graph import Edge, Node
from ..core.mode import mode, require_unrecorded
from ..core.nested import map_tensors, tensors_in
from ..core.op_node import refuse_freed, refuse_overwritten
from ..core.tensor import Tensor, attached
from ._grad_mode import set_grad_enabled


class PyLayerContext:
    """What a PyLayer's forward leaves for its backward. Any other attribute may be set on it too."""

    def __init__(self) -> None:
        self._saved: tuple[Any, ...] = ()
        self._constants: tuple[Tensor, ...] = ()
        self._materializes = True

    def save_for_backward(self, *tensors: Any) -> None:
        """Keep tensors, or lists of them. Backward raises if one has changed in place since."""
        self._saved = tensors

    def saved_tensor(self) -> tuple[Any, ...]:
        """What `save_for_backward` was given."""
        return self._saved

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """`saved_tensor()`, by PyTorch's name."""
        return self._saved

    def mark_non_differentiable(self, *args: Tensor) -> None:
        """These outputs are constants."""
        self._constants = args

    def mark_not_inplace(self, *args: Tensor) -> None:
        """An input that forward returns as it is never loses its own history, so this marks what always holds."""

    def set_materialize_grads(self, value: bool) -> None:
        """Whether backward gets zeros for an output that was not used, or None."""
        self._materializes = bool(value)


class PyLayer:
    """Subclass it with static methods `forward(ctx, *args)` and `backward(ctx, *gradients)`, and call `apply`.

    Backward gets a gradient for each tensor that forward returned, and returns one, or None, for each that it
    took. It may run a backward pass of its own, which then belongs to the outer one.
    """

    @staticmethod
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        """Compute the outputs. Nothing that it does is recorded."""
        raise NotImplementedError("This PyLayer has no forward. Define it as a static method: forward(ctx, ...).")

    @staticmethod
    def backward(ctx: Any, *args: Any) -> Any:
        """Take a gradient for each output, and return one for each tensor among the inputs."""
        raise NotImplementedError("This PyLayer has no backward. Define it as a static method: backward(ctx, ...).")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, so that gradients later go through `backward`."""
        arguments = [group for value in (*args, *kwargs.values()) if (group := list(tensors_in(value)))]
        inputs = [tensor for group in arguments for tensor in group]
        is_tracked = mode.grad_enabled and not all(tensor._stop_gradient for tensor in inputs)
        if is_tracked:
            require_unrecorded(f"applies the PyLayer {cls.__name__}")
        edges = [tensor._source() if is_tracked and not tensor._stop_gradient else None for tensor in inputs]
        writes = [tensor.inplace_version for tensor in inputs]
        context = PyLayerContext()
        with set_grad_enabled(False):
            returned = cls.forward(context, *args, **kwargs)
        if not is_tracked:
            return map_tensors(lambda tensor: tensor if tensor._stop_gradient else tensor.detach(), returned)

        made = list(tensors_in(returned))
        node = _PyLayerNode(edges, [tensor._spec() for tensor in made])
        node.layer, node.context = cls, context
        node.argument_lengths, node.input_shapes = list(map(len, arguments)), [tensor.shape for tensor in inputs]
        # Outputs in a list of their own get their gradients in a list.
        node.grouping = [
            None if isinstance(value, Tensor) else count
            for value in (returned if isinstance(returned, list | tuple) else made)
            if (count := len(list(tensors_in(value))))
        ]
        saved = {id(tensor) for tensor in tensors_in(context._saved)} - set(map(id, inputs))
        node.saved_outputs = {id(tensor): index for index, tensor in enumerate(made) if id(tensor) in saved}
        changed = {id(tensor) for tensor, count in zip(inputs, writes, strict=True) if tensor.inplace_version != count}
        indices = iter(range(len(made)))

        def joined(tensor: Tensor) -> Tensor:
            index = next(indices)
            if not is_floating(tensor.dtype) or any(tensor is constant for constant in context._constants):
                return tensor.detach()
            if id(tensor) in changed and not tensor.is_leaf:  # Forward worked in place on this input.
                context._saved = map_tensors(lambda each: each.detach() if each is tensor else each, context._saved)
                version = tensor._shared_version()
                version.views.pop(id(tensor), None)  # Its own views follow it, and a parent's history now raises.
                version.history_changed_at = node.made_at
                return attached(tensor, (node, index))
            return attached(tensor.detach(), (node, index))  # An alias, or a saved output would close a cycle.

        outputs = map_tensors(joined, returned)
        context._constants = ()
        return outputs


class _PyLayerNode(Node):
    __slots__ = ("argument_lengths", "context", "grouping", "input_shapes", "layer", "saved_outputs")

    is_opaque: ClassVar[bool] = True

    layer: type[PyLayer]
    context: PyLayerContext | None
    argument_lengths: list[int]
    input_shapes: list[list[int]]
    grouping: list[int | None]
    saved_outputs: dict[int, int]

    def check(self) -> None:
        if self.context is None:
            refuse_freed(self.layer.__name__)
        for tensor in tensors_in(self.context._saved):
            refuse_overwritten(tensor, self.made_at, self.layer.__name__, "saved tensor")

    def wants_zeros(self) -> bool:
        return self.context is None or self.context._materializes

    def backward(self, gradients: Sequence[Tensor | None], _edges: Sequence[Edge | None]) -> Sequence[Tensor | None]:
        context = self.context
        assert context is not None
        # Cloned, because backward may change them in place, and other edges may share them.
        flat = iter([None if gradient is None else gradient.clone() for gradient in gradients])
        given = [next(flat) if count is None else [next(flat) for _ in range(count)] for count in self.grouping]
        saved = context._saved
        if mode.grad_enabled:
            context._saved = map_tensors(self._with_history, saved)
        try:
            returned = self.layer.backward(context, *given)
        finally:
            context._saved = saved
        return self._per_input(returned)

    def _with_history(self, saved: Tensor) -> Tensor:
        index = self.saved_outputs.get(id(saved))
        is_plain_output = index is not None and saved._stop_gradient and is_floating(saved.dtype)
        return attached(saved.detach(), (self, index or 0)) if is_plain_output else saved

    def _per_input(self, returned: Any) -> list[Tensor | None]:
        name, lengths = self.layer.__name__, self.argument_lengths
        values = list(returned) if isinstance(returned, list | tuple) else [returned]
        while len(values) > len(self.edges) and values[-1] is None:  # For arguments that are not tensors.
            values.pop()
        if len(values) == len(lengths):
            nested = zip(values, lengths, strict=True)
            values = [each for value, length in nested for each in _spread(value, length)]
        if not any(self.edges[len(values) :]):  # Those at the end that want no gradient may be left out.
            values += [None] * (len(self.edges) - len(values))
        if len(values) != len(self.edges):
            raise ValueError(
                f"{name}.backward returned {len(values)} gradient(s), but forward took {len(self.edges)} tensor(s). "
                "Return one for each, in order, with None for those that need none."
            )
        for position, (value, shape) in enumerate(zip(values, self.input_shapes, strict=True)):
            if self.edges[position] is None or value is None:
                continue
            if not isinstance(value, Tensor) or not _is_broadcast_of(value.shape, shape):
                found = value._spec() if isinstance(value, Tensor) else f"a {type(value).__name__}"
                raise ValueError(
                    f"{name}.backward returned {found} for tensor {position} of forward, whose shape is {shape}. "
                    "Return a tensor of that shape, or None."
                )
        return values

    def free(self) -> None:
        self.context = None


def _spread(value: Any, length: int) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [None] * length if value is None else [value]


def _is_broadcast_of(shape: list[int], smaller: list[int]) -> bool:
    return len(shape) >= len(smaller) and all(n in (1, m) for n, m in zip(smaller[::-1], shape[::-1], strict=False))
