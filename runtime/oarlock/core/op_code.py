"""Write a plan out as two straight functions: one that makes a call's node, and one that runs its kernels backward.

They run for every op of every step, and loops over the plan would cost a small op more than its arithmetic does. Their
text holds only fixed words, numbers and the names of an op's parameters.
"""

from __future__ import annotations

import functools
import linecache
import textwrap
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any

from numpy import ndarray

from .dtypes import float32, is_floating
from .graph import WRITTEN, tick
from .mode import mode
from .op_node import Leftovers, OpNode, apply_rule
from .op_plan import LEFTOVER, LEFTOVERS, NOTHING, TENSOR, TENSORS, VALUE, Plan, Rule
from .ownership import is_sole_holder
from .place import Array, place_of
from .tensor import Tensor, wrap

_MOST_LISTED = 6  # Inputs. More get a loop, so that each longer `concat` does not need new code.

_IS_SPARE = f"gradients[0]._data.size >= {1 << 16} and is_sole_holder(gradients, 0)"  # Less stays in the cache.
_EDGE = (
    "None if {}._stop_gradient"
    " else (not each._version or not each._version.history_changed_at) and each._edge or each._source()"
)
_JOIN = """
def join(inputs, output, saved, by_products):
    node = new(OpNode)  # Calling `__init__` would cost a tenth of a small op.
    node.edges = {edges}
{saving}
    data = output._data
    dtype = data.dtype
    node.outputs, node.hooks = ((data.shape, dtype),), None
    node.made_at, node.scopes = tick(), mode.scopes
    node.plan, node.saved = plan, saved
    if dtype is float32 or is_floating(dtype):
        output._edge, output._stop_gradient = (node, 0), False
    return node
"""
# Each result that is found clears its edge, and whatever edge is left at the end goes to its rule.
_BY_KERNELS = """
def by_kernels(node, gradients, edges, vacancies):
    is_spare = {is_spare}
    saved, dy, results = node.saved, gradients[0]._data, [None] * len(edges)
    is_plain = type(dy) is ndarray and dy.itemsize != 2 and len(gradients) == 1
{body}
    return results
"""
_ALL_AT_ONCE = """
if type(dy) is ndarray{condition}:
    pull = dy if is_plain else widened_gradients(gradients)
    dtype = (pull if is_plain or len(gradients) == 1 else pull[0]).dtype
{offers}
    wanted = plan.wanted if edges is node.edges else [edge is not None for edge in edges]
    arrays = plan.op.backward_kernel(wanted, [{into}], pull, {arguments})
    if arrays is not None:
{results}
"""
_OFFER = """
into{k} = edge{k} and vacancies.get(edge{k}[0])
if into{k} is not None and into{k}.dtype is not dtype:
    into{k} = None
"""
_RESULT = """
if edge{k} and (array := {source}) is not None:
    results[{k}], edge{k} = WRITTEN if array is into{k} else wrap(array), None
"""
_ONE_RULE = """
if edge{k} and (kernel := {kernel} if is_plain else kernel_on_device(dy, rule{n})):
    into{k} = vacancies.get(edge{k}[0])
{result}
if edge{k}:
    results[{k}] = apply_rule(rule{n}, gradients, saved)
"""
_RULE_FOR_SEVERAL = """
if any(edges[rule{n}.inputs]):
    results[rule{n}.inputs] = apply_rule(rule{n}, gradients, saved)
"""
_ARGUMENTS = {
    TENSOR: "array if (array := saved[{!r}]._data).itemsize != 2 else widened(array)",
    TENSORS: "tuple([widened(each._data) for each in saved[{!r}]])",
    VALUE: "saved[{!r}]",
    NOTHING: "None",
}


def _widened(array: Array) -> Array:
    return array.astype(float32) if array.itemsize == 2 and array.dtype.kind in "fV" else array


def _widened_gradients(gradients: Sequence[Tensor]) -> Array | list[Array]:
    arrays = [_widened(gradient._data) for gradient in gradients]
    return arrays if len(arrays) > 1 else arrays[0]


def _kernel_on_device(dy: Array, rule: Rule) -> Callable[..., Any] | None:
    return None if type(dy) is ndarray else place_of(dy)._kernels.get(rule.name)


def _block(parts: Iterator[str] | Sequence[str], depth: int = 1) -> str:
    return textwrap.indent("\n".join(part.strip("\n") for part in parts), "    " * depth)


def _join_text(plan: Plan) -> str:
    if len(plan.wanted) > _MOST_LISTED:
        edges = f"{_EDGE.format('each')} for each in inputs"
    else:
        pairs = enumerate(plan.wanted)
        edges = ", ".join(_EDGE.format(f"(each := inputs[{k}])") if is_wanted else "None" for k, is_wanted in pairs)
    saving = [f"saved[{name!r}] = inputs[{position}]" for name, position in plan.tensors]
    saving += [f"saved[{name!r}] = inputs[{position}]._data.shape" for name, position in plan.shapes]
    if plan.saves_out:
        saving.append("saved['out'] = output._alias()  # The output itself would close a reference cycle.")
    if plan.has_leftovers:
        reads = plan.op.backward_reads
        leftovers = f"Leftovers(by_products, {'output' if 'out' in reads else None})"
        saving.append(f"saved[{LEFTOVERS!r}] = {leftovers}{' if by_products else None' * ('by_products' in reads)}")
    return _JOIN.format(edges=f"[{edges}]", saving=_block(saving))


def _overwrites(plan: Plan) -> bool:
    """Whether one kernel is all that reads the output's gradient, and can write the first input's over it.

    Such a kernel knows the offer by `into is dy`. Once it has written it must not decline, as the rule would read `dy`.
    """
    kernel = plan.op.backward_kernel or (len(plan.rules) == 1 and plan.rules[0].kernel)
    return plan.wanted[0] and getattr(kernel, "overwrites", False)


def _target(position: int, plan: Plan) -> str:
    is_offered = position == 0 and _overwrites(plan)
    return "dy if is_spare and is_plain and into0 is None else into0" if is_offered else f"into{position}"


def _all_at_once_text(plan: Plan, positions: Sequence[int]) -> str:
    def argument(name: str, source: int) -> str:
        if source == LEFTOVER:
            return "widened(leftovers.out)" if name == "out" else "leftovers.by_products"
        return _ARGUMENTS[source].format(name)

    return _ALL_AT_ONCE.format(
        condition=f" and (leftovers := saved[{LEFTOVERS!r}]) and leftovers.is_intact()" * plan.has_leftovers,
        offers=_block(_OFFER.format(k=k) for k in positions),
        into=", ".join(_target(k, plan) if is_wanted else "None" for k, is_wanted in enumerate(plan.wanted)),
        arguments=", ".join(argument(*read) for read in plan.backward_reads),
        results=_block((_RESULT.format(k=k, source=f"arrays[{k}]") for k in positions), 2),
    )


def _by_kernels_text(plan: Plan) -> str:
    positions = [position for position, *_ in plan.routes if isinstance(position, int)]
    parts = []
    if plan.op.backward_kernel is not None:
        positions = [k for k, is_wanted in enumerate(plan.wanted) if is_wanted]
        parts.append(_all_at_once_text(plan, positions))
        if any(isinstance(rule.inputs, slice) for rule in plan.rules):
            parts.append("edges = [edge if result is None else None for edge, result in zip(edges, results)]")
    for n, (k, kernel, reads, _) in enumerate(plan.routes):
        if isinstance(k, slice):
            parts.append(_RULE_FOR_SEVERAL.format(n=n))
            continue
        arguments = "".join(f", saved[{name!r}]{'._data' * is_tensor}" for name, is_tensor in reads)
        result = _block([_RESULT.format(k=k, source=f"kernel({_target(k, plan)}, dy{arguments})")])
        parts.append(_ONE_RULE.format(k=k, n=n, kernel=kernel and f"rule{n}.kernel", result=result))
    body = _block([*(f"edge{k} = edges[{k}]" for k in positions), *parts])
    return _BY_KERNELS.format(is_spare=_overwrites(plan) and _IS_SPARE, body=body)


@functools.lru_cache(1024)
def _code_of(text: str, name: str) -> CodeType:
    path = f"{__file__}:{name}:{hash(text) % 10**6}"
    linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path  # For tracebacks.
    return compile(text, path, "exec")


def write_out(plan: Plan) -> None:
    """Give `plan` its `join` and `by_kernels`."""
    scope: dict[str, Any] = _SCOPE | {"plan": plan} | {f"rule{n}": rule for n, rule in enumerate(plan.rules)}
    exec(_code_of(_join_text(plan) + _by_kernels_text(plan), plan.op.name), scope)
    plan.join, plan.by_kernels = scope["join"], scope["by_kernels"]


_SCOPE: dict[str, Any] = {
    "__name__": __name__,
    "Leftovers": Leftovers,
    "OpNode": OpNode,
    "WRITTEN": WRITTEN,
    "apply_rule": apply_rule,
    "float32": float32,
    "is_floating": is_floating,
    "is_sole_holder": is_sole_holder,
    "kernel_on_device": _kernel_on_device,
    "mode": mode,
    "ndarray": ndarray,
    "new": object.__new__,
    "tick": tick,
    "widened": _widened,
    "widened_gradients": _widened_gradients,
    "wrap": wrap,
}
