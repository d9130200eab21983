"""Which dtype each op runs in. Ops declare their own precision, and dispatch asks the policy made here."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence

from oarlock_comm.callers import warn

from ..core.dtypes import DType, DTypeLike, as_dtype, float32, is_half
from ..core.mode import mode
from ..core.op import REGISTRY, Kind, Op, Precision
from ..core.place import Place, as_place
from ..core.tensor import Tensor
from ..nn import functional  # noqa: F401  Its ops register on import, and the lists may name them.
from ..ops.casting import astype
from ..ops.paddle_names import function_name

# Functions whose op has another name.
_OPS_BEHIND = {
    "cross_entropy": ("softmax_cross_entropy",),
    "softmax_with_cross_entropy": ("softmax_cross_entropy",),
    "matmul": ("matmul", "linear"),
    "einsum": ("matmul",),
    "pow": ("pow", "elementwise_pow"),
    "pnorm": ("p_norm",),
    "binary_cross_entropy_with_logits": ("log_sigmoid",),
    "pool2d": ("largest_tap", "weighted_taps"),
    **{f"conv{axes}d": ("convolution",) for axes in (1, 2, 3)},
    **{f"conv{axes}d_transpose": ("convolution_input_gradient",) for axes in (1, 2, 3)},
    **{f"{kind}_interp": ("weighted_taps",) for kind in ("nearest", "linear", "bilinear", "bicubic", "trilinear")},
    **{f"{kind}_norm": ("standardize",) for kind in ("batch", "layer", "group", "instance", "rms")},
}


def as_half(dtype: DTypeLike) -> DType:
    half = as_dtype(dtype.lower() if isinstance(dtype, str) else dtype)
    if not is_half(half):
        raise ValueError(f"Mixed precision uses 'float16' or 'bfloat16', not {half}.")
    return half


def as_level(level: str) -> str:
    if str(level).upper() not in ("O0", "OD", "O1", "O2"):
        raise ValueError(f"The level is 'O0', 'OD', 'O1' or 'O2', with a letter O, not {level!r}.")
    return level.upper()


def _ops_named(names: Collection[str] | None, argument: str) -> set[str]:
    if isinstance(names, str):
        raise TypeError(f"{argument} is a list or a set of op names, not one string.")
    found: set[str] = set()
    for given in names or ():
        name = function_name(given)
        ops = [each for each in _OPS_BEHIND.get(name, (name,)) if each in REGISTRY]
        if not ops:
            warn(
                f"{argument} names {given!r}, which is not an op of its own here, so the entry has no effect. "
                "To keep such a step in float32, cast its input and call it under auto_cast(enable=False)."
            )
        found.update(ops)
    return found


class _Policy:
    def __init__(
        self, level: str, half: DType, white: Collection[str] | None, black: Collection[str] | None, promotes: bool
    ) -> None:
        self._level, self._half, self._promotes = level, half, promotes
        self._low, self._full = _ops_named(white, "custom_white_list"), _ops_named(black, "custom_black_list")
        if both := set(white or ()) & set(black or ()):
            raise ValueError(f"{sorted(both)} cannot be in both custom_white_list and custom_black_list.")
        # Policies with equal keys cast alike, and so share a traced program.
        self.key = level, half, promotes, frozenset(self._low), frozenset(self._full)

    def __call__(self, op: Op, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        # float64 was asked for on purpose, and a cast view would stop being one.
        present = {tensor.dtype for tensor in inputs if tensor.dtype == float32 or is_half(tensor.dtype)}
        keeps = op.precision is Precision.KEEP and op.name not in self._full and op.name not in self._low
        if not present or keeps or op.kind is Kind.VIEW:
            return inputs
        dtype = self._dtype_for(op, present)
        return [astype(tensor, dtype) if tensor.dtype in present else tensor for tensor in inputs]

    def _dtype_for(self, op: Op, present: set[DType]) -> DType:
        if op.name in self._full:
            return float32
        if op.name in self._low or op.precision is Precision.LOW:
            return self._half
        if self._level == "OD" or (self._level == "O1" and op.precision is Precision.FULL):
            return float32
        if self._level == "O2" and not self._promotes and op.precision is Precision.FOLLOW:
            return self._half
        return float32 if len(present) > 1 else next(iter(present))


@contextlib.contextmanager
def auto_cast(
    enable: bool = True,
    custom_white_list: Collection[str] | None = None,
    custom_black_list: Collection[str] | None = None,
    level: str = "O1",
    dtype: DTypeLike = "float16",
    use_promote: bool = True,
) -> Iterator[None]:
    """In a block or a decorated function, run products and convolutions in `dtype`, with float32 accumulation.

    At "O1", what overflows or sums many terms runs in float32, and at "OD" everything else does. At "O2" other ops
    follow their widest input, or without `use_promote` run in `dtype` too. The lists name further ops for `dtype`
    (white) and for float32 (black).
    """
    level, half = as_level(level), as_half(dtype) if enable else float32
    is_on = enable and level != "O0"
    policy = _Policy(level, half, custom_white_list, custom_black_list, use_promote) if is_on else None
    outer, mode.autocast = mode.autocast, policy
    try:
        yield
    finally:
        mode.autocast = outer


def is_float16_supported(device: Place | str | None = None) -> bool:
    """True on every place that is there."""
    return as_place(device) is not None


is_bfloat16_supported = is_float16_supported
