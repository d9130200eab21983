"""Trade time for memory: forget what a block's ops saved, and run the block again when backward needs it.

The graph stays as forward built it, so hooks, `grad` and the reducer see nothing unusual. Only the saved tensors
go. The first rule that misses one replays the block, and each op gets back what its twin in the replay saved.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

from ..core.graph import Node, tick
from ..core.leaf import Leaf
from ..core.mode import mode
from ..core.nested import map_tensors, tensors_in
from ..core.op import Op
from ..core.op_node import OpNode, refuse_overwritten
from ..core.random import get_rng_state, set_rng_state
from ..core.tensor import Tensor, wrap

_OTHER_OPS = (
    "A block under recompute ran other ops in backward than in forward. Between the two, keep its "
    "train() or eval() mode, its stop_gradient flags and whatever else steers it as they are."
)


class _Forgotten(dict[str, Any]):
    """An op's saved values, without the tensors."""

    __slots__ = ("__weakref__", "block")

    block: _Block | None

    def __missing__(self, name: str) -> Any:
        if self.block is None:
            raise KeyError(name)
        self.block.replay()
        return self[name]


def _saving_nodes(outputs: object, since: int) -> list[OpNode]:
    """The ops behind `outputs` that ran after a moment and saved tensors, oldest first."""
    seen: set[Node] = set()
    frontier = [tensor._edge for tensor in tensors_in(outputs)]
    while frontier:
        edge = frontier.pop()
        if edge is not None and edge[0].made_at > since and type(edge[0]) is not Leaf and edge[0] not in seen:
            seen.add(edge[0])
            frontier += edge[0].edges
    saving = [node for node in seen if type(node) is OpNode and type(node.saved) is dict and node.plan.bulky]
    return sorted(saving, key=attrgetter("made_at"))


def _outline(nodes: Sequence[OpNode]) -> list[object]:
    return [(node.op, node.outputs, node.plan.bulky) for node in nodes]


class _Block:
    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any, keeps_draws: bool) -> None:
        self._inputs = tuple(tensors_in((args, kwargs)))
        # Copied, because a caller may go on to change its lists.
        self._call = functools.partial(
            function, *map(_own_lists, args), **{k: _own_lists(v) for k, v in kwargs.items()}
        )
        self._draws = get_rng_state() if keeps_draws else None
        self._scopes, self._autocast = mode.scopes, mode.autocast
        self._started_at = tick()
        self._received: list[Any] = []

    def run(self, first_call: Callable[[], Any]) -> Any:
        """What other ranks send is kept. A rank that no gradient reaches never replays, so none can be asked again."""
        outer = mode.remember

        def keep(collective: Callable[[], Any]) -> Any:
            self._received.append(collective() if outer is None else outer(collective))
            return self._received[-1]

        mode.remember = keep
        try:
            return first_call()
        finally:
            mode.remember = outer

    def forget(self, outputs: object) -> None:
        if any(tensor._version and tensor._version.written_at > self._started_at for tensor in self._inputs):
            raise RuntimeError("A block under recompute changed its input in place, so it cannot run again. Clone it.")
        nodes = _saving_nodes(outputs, self._started_at)
        self._outline, self._ended_at = _outline(nodes), tick()
        self._holders = [weakref.ref(self._forget_one(node)) for node in nodes]

    def _forget_one(self, node: OpNode) -> _Forgotten:
        node.check()
        dropped = node.plan.bulky
        holder = node.saved = _Forgotten({name: value for name, value in node.saved.items() if name not in dropped})
        holder.block = self
        return holder

    def replay(self) -> None:
        started_at = tick()
        check = functools.partial(self._check_inputs, started_at)
        inner_mode = {"grad_enabled": True, "replay": check, "scopes": self._scopes, "autocast": self._autocast}
        inner_mode["remember"] = functools.partial(_recall, iter(self._received))
        outer_mode = {key: getattr(mode, key) for key in inner_mode}
        outer_draws = None if self._draws is None else get_rng_state()
        vars(mode).update(inner_mode)
        try:
            if self._draws is not None:
                set_rng_state(self._draws)
            twins = _saving_nodes(self._call(), started_at)
        finally:
            vars(mode).update(outer_mode)
            if outer_draws is not None:
                set_rng_state(outer_draws)
        if _outline(twins) != self._outline:
            raise RuntimeError(_OTHER_OPS)
        for twin, reference in zip(twins, self._holders, strict=True):
            holder = reference()
            if holder is not None and twin.saved is not None:
                holder.update({name: map_tensors(_bare, twin.saved[name]) for name in twin.plan.bulky})
                holder.block = None

    def _check_inputs(self, replayed_at: int, op: Op, inputs: Sequence[Tensor]) -> None:
        """The replay reads more than forward saved, and all of it must be as it was."""
        for tensor in inputs:
            if tensor._version and tensor._version.written_at < replayed_at:
                refuse_overwritten(tensor, self._ended_at, "a recomputed block", f"input to {op.name}")


def _recall(received: Iterator[Any], _collective: object) -> Any:
    if (result := next(received, None)) is None:
        raise RuntimeError(_OTHER_OPS)
    return result


def _bare(saved: Tensor) -> Tensor:
    """Without the replay's graph, and without its version: the replay's own writes came after the first forward."""
    return wrap(saved._data)


def _own_lists(value: Any) -> Any:
    return map_tensors(lambda tensor: tensor, value) if any(True for _ in tensors_in(value)) else value


def recompute(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool = True,
    preserve_rng_state: bool = True,
    offload_indices: Sequence[int] = (),
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, keeping none of its intermediate results: backward runs it again for them.

    The second run draws the same random numbers, unless `preserve_rng_state` is false, and leaves running
    statistics alone. `use_reentrant` picks between two mechanisms in Paddle. Here one serves both. The
    arguments in `offload_indices` are to wait in main memory, which holds only for those that are there already.
    """
    if not callable(function) or not isinstance(use_reentrant, bool):
        raise TypeError("recompute takes a layer or a function first, and True or False for use_reentrant.")
    if not all(tensor.place.is_cpu_place() for tensor in tensors_in([args[index] for index in offload_indices])):
        raise NotImplementedError("recompute does not move tensors off a GPU. Leave out offload_indices.")
    if not mode.grad_enabled or mode.recorder is not None:
        return function(*args, **kwargs)
    block = _Block(function, args, kwargs, preserve_rng_state)
    outputs = block.run(lambda: function(*args, **kwargs))
    block.forget(outputs)
    return outputs


def recompute_sequential(ctx: Mapping[str, Any], functions: Any, *args: Any, **kwargs: Any) -> Any:
    """Call `functions` in turn, in `ctx["segments"]` blocks, of which all but the last are under `recompute`."""
    if unknown := set(ctx) - {"segments", "preserve_rng_state"}:
        raise ValueError(f"recompute_sequential's ctx has 'segments' and 'preserve_rng_state', not {sorted(unknown)}.")
    steps, segments = list(functions), ctx.get("segments", 1)
    if not 1 <= segments <= len(steps):
        raise ValueError(f"{len(steps)} functions cannot be cut into {segments} segments.")

    def run(part: Sequence[Callable[..., Any]], *inputs: Any) -> Any:
        for step in part:
            result = step(*inputs)
            inputs = result if isinstance(result, tuple) else (result,)
        return result

    length, options = len(steps) // segments, {"preserve_rng_state": ctx.get("preserve_rng_state", True)} | kwargs
    for start in range(0, length * (segments - 1), length):
        result = recompute(functools.partial(run, steps[start : start + length]), *args, **options)
        args = result if isinstance(result, tuple) else (result,)
    return run(steps[length * (segments - 1) :], *args)
