"""The wrapper that keeps a model's replicas in step."""

from __future__ import annotations

import contextlib
import copy
import math
import numbers
from collections.abc import Iterator, Sequence
from typing import Any

from ..collectives.world import Group, resolve, warn_if_not_launched
from ..core.dtypes import is_floating
from ..core.graph import Edge, Node
from ..core.mode import mode
from ..core.nested import map_tensors, tensors_in
from ..core.tensor import Tensor, attached
from ..nn import Layer
from ..nn._layer import structure_changes
from ..nn._members import Member
from ._agreement import is_replicated, sync_params_buffers
from ._bucket_listing import list_buckets
from ._hooked_buckets import CommHook
from ._join import joined, require_stateful
from ._loss_scaling import scale_loss_within
from ._reducer import Forward, Reducer
from ._setup import ParallelStrategy

NO_HOOK_UNDER_LOCAL_SGD = (
    "Under LocalSGD this DataParallel averages no gradients, so its comm hook would never run. Leave out one of them, "
    "or end the hook first with register_comm_hook(None)."
)


class DataParallel(Layer):
    """Wrap `layers`, so that after `backward` each `.grad` is the mean over the ranks of `group`.

    Construction gives every rank the first rank's parameters and buffers. Gradients travel in buckets of
    `comm_buffer_size` MB, except that the first layers, which finish last, get `last_comm_buffer_size`.
    `find_unused_parameters` allows a parameter to go unused on some ranks or in some steps. With one rank,
    or a `strategy` whose `nranks` is 1, calls pass straight through.
    """

    _layers: Any = Member("_sub_layers")

    def __init__(
        self,
        layers: Layer,
        strategy: ParallelStrategy | None = None,
        comm_buffer_size: float = 25,
        last_comm_buffer_size: float = 1,
        find_unused_parameters: bool = False,
        group: Group | None = None,
    ) -> None:
        if not isinstance(layers, Layer) or isinstance(layers, DataParallel):
            raise TypeError(f"DataParallel wraps a Layer that is not wrapped yet, not a {type(layers).__name__}.")
        super().__init__(layers.full_name() + "_data_parallel")
        self.comm_buffer_size = _as_bytes(comm_buffer_size, "comm_buffer_size")
        self.last_comm_buffer_size = _as_bytes(last_comm_buffer_size, "last_comm_buffer_size")
        self._layers = layers
        self._find_unused_parameters = bool(find_unused_parameters)
        self._grad_need_sync = True
        self._reducer: Reducer | None = None
        self.group = _choose_group(strategy, group)
        self._start(self.group)

    def _start(self, group: Group | None) -> None:
        if group is None:
            warn_if_not_launched()
            return
        limits = self._share_model(group)
        self._reducer = Reducer(self._layers, self._reduced, group, limits, self._find_unused_parameters)

    def _share_model(self, group: Group) -> list[int]:
        """Returns the limits on the buckets."""
        self._reduced = self._parameters_to_reduce()
        if all(parameter.stop_gradient for _, parameter in self._reduced):
            raise ValueError(
                "This model has no trainable parameter, so there is nothing to average. Leave it unwrapped."
            )
        sync_params_buffers(self._layers, group, group.ranks[0])
        self._checked_at = structure_changes()
        return [self.last_comm_buffer_size, self.comm_buffer_size]

    def _parameters_to_reduce(self) -> list[tuple[str, Tensor]]:
        return [(path, p) for path, p in self._layers.named_parameters() if is_floating(p.dtype) and is_replicated(p)]

    @property
    def group_indices(self) -> list[list[int]]:
        """For each bucket, which of the trainable parameters it holds. The last bucket starts first."""
        return [] if self._reducer is None else copy.deepcopy(self._reducer.layout.group_indices)

    @property
    def find_unused_parameters(self) -> bool:
        """Whether the use of parameters may differ between ranks and steps. It may be changed, on all ranks alike."""
        return self._find_unused_parameters

    @find_unused_parameters.setter
    def find_unused_parameters(self, allow: bool) -> None:
        self._find_unused_parameters = bool(allow)
        if self._reducer is not None:
            self._reducer.allow_unused = bool(allow)

    @property
    def grad_need_sync(self) -> bool:
        """False under `no_sync`. It may also be set directly."""
        return self._grad_need_sync

    @grad_need_sync.setter
    def grad_need_sync(self, sync: bool) -> None:
        self._grad_need_sync = bool(sync)
        if self._reducer is not None:
            self._reducer.syncs = bool(sync)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Gradients of forward calls in this block stay on their rank, and join the next reduction."""
        outer, self.grad_need_sync = self.grad_need_sync, False
        try:
            yield
        finally:
            self.grad_need_sync = outer

    def join(self, *optimizers: Any) -> contextlib.AbstractContextManager[None]:
        """In this block, ranks may run out of batches at different steps. The mean is over those still active.

        At its end all ranks get the last finisher's weights, and its state of `optimizers`, which may also be other
        objects with `state_dict` and `set_state_dict`, such as a GradScaler.
        """
        require_stateful(optimizers)
        if self.group is None or self._reducer is None:
            return contextlib.nullcontext()
        return joined(self.group, self._reducer, optimizers)

    def register_comm_hook(self, hook: CommHook | None) -> None:
        """Let `hook` average each bucket from the next backward pass on, in place of any earlier one. None ends that.

        `hook(bucket)` is a generator. `mean = yield tensor` gets that tensor's mean over the ranks, and the hook
        leaves its result in `bucket.buffer`. Every rank must register the same. See `distributed.comm_hooks`.
        """
        if hook is not None and (isinstance(hook, type) or not callable(hook)):
            raise TypeError(
                f"A comm hook is a generator function such as comm_hooks.bf16_compress, or an object such as "
                f"comm_hooks.PowerSGD(), not {hook!r}."
            )
        if self._reducer is not None:
            if hook is not None and self._reducer.is_under_local_sgd and not self._reducer.syncs:
                raise ValueError(NO_HOOK_UNDER_LOCAL_SGD)
            self._reducer.layout.hook, self._reducer.layout.buckets = hook, None

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        reducer = self._reducer if mode.grad_enabled else None
        call = Forward(reducer)
        with call:
            outputs = self._layers(*inputs, **kwargs)
            if reducer is None:
                return outputs
            if self._checked_at != structure_changes():
                self._require_same_parameters()
            for tensor in (outputs,) if type(outputs) is Tensor else tensors_in(outputs):
                if not tensor._stop_gradient and tensor._edge is not None and call in tensor._edge[0].scopes:
                    return outputs
            # This rank used no parameter, but its backward pass must still meet the others'.
            is_frozen = all(call.frozen)
            return map_tensors(lambda each: each if is_frozen and each._stop_gradient else _marked(each), outputs)

    def _model(self) -> Layer:
        return self._layers

    def _require_same_parameters(self) -> None:
        known = {id(parameter) for _, parameter in self._reduced}
        added = [path for path, parameter in self._parameters_to_reduce() if id(parameter) not in known]
        if added:
            raise RuntimeError(
                f"These parameters were added after the model was wrapped, so the ranks do not share them: "
                f"{', '.join(added)}. Wrap the model in a new DataParallel."
            )
        self._checked_at = structure_changes()

    def scale_loss(self, loss: Tensor, weight: float | Tensor | None = None) -> Tensor:
        """`distributed.scale_loss` over this wrapper's group."""
        return scale_loss_within(self.group, loss, weight)

    def apply_collective_grads(self) -> None:
        """For Paddle 1.x scripts. `backward` has already averaged the gradients, so nothing is left to do."""

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """The wrapped layer's own, so that weights load into either with no renaming."""
        return self._layers.state_dict(*args, **kwargs)

    def set_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._layers.set_state_dict(*args, **kwargs)

    def __repr__(self) -> str:
        """The buckets come last, where they stay on the screen under a long model."""
        limits = [self.last_comm_buffer_size, self.comm_buffer_size]
        if self._reducer is None:
            lines = list_buckets(self._parameters_to_reduce(), None, limits)
        else:
            lines = list_buckets(self._reduced, self._reducer.layout, limits)
        return super().__repr__().removesuffix(")") + "".join(f"  {line}\n" for line in lines) + ")"


def _as_bytes(megabytes: float, argument: str) -> int:
    if isinstance(megabytes, bool) or not isinstance(megabytes, numbers.Real) or not 0 <= megabytes < math.inf:
        raise ValueError(
            f"{argument} is a bucket size in MB, so it must be a finite number and not negative, but it is "
            f"{megabytes!r}. Pass a positive size, or leave it out for the default."
        )
    return int(megabytes * 2**20)


def _choose_group(strategy: ParallelStrategy | None, given: Group | None) -> Group | None:
    """The ranks to average over, or None if this one trains alone."""
    if strategy is not None and not isinstance(strategy, ParallelStrategy):
        raise TypeError(f"DataParallel's strategy is a ParallelStrategy or None, not {type(strategy).__name__}.")
    if strategy is not None and strategy.nranks == 1:
        return None
    group = resolve(given, "DataParallel")
    if not group.is_member():
        raise ValueError(f"This rank is not in the group of ranks {group.ranks}. Wrap the model on members only.")
    if strategy is not None and strategy.nranks != group.nranks:
        raise ValueError(
            f"The strategy's nranks is {strategy.nranks}, but there are {group.nranks} rank(s). "
            f"Leave the strategy out, or start the script with: launch --nproc {strategy.nranks}"
        )
    return group if group.nranks > 1 else None


class _Marker(Node):
    """Passes a gradient on unchanged. It is there for the scope that it is stamped with."""

    __slots__ = ()

    def backward(self, gradients: Sequence[Tensor | None], *_: object) -> Sequence[Tensor | None]:
        return gradients


def _marked(tensor: Tensor) -> Tensor:
    if not is_floating(tensor.dtype):
        return tensor
    source: Edge | None = None if tensor._stop_gradient else tensor._source()
    return attached(tensor.detach(), (_Marker([source], [tensor._spec()]), 0))
