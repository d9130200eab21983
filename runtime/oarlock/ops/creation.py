"""New tensors, from data or from a rule, and what can be asked of a tensor without reading its values."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.dtypes import DType, DTypeLike, as_dtype, bool_, float32, float64, int32, int64, is_floating
from ..core.graph import Shape
from ..core.lengths import Length, as_length, is_open
from ..core.mode import mode
from ..core.op import Kind, op
from ..core.place import Array, Namespace, Place, as_place
from ..core.samples import Sample
from ..core.tensor import Tensor, as_array, borrowed, require_tensor, wrap
from .casting import Number, as_number, astype, clone, named
from .joining import stack
from .keywords import keywords
from .shapes import expand, with_shape
from .specs import as_ints, from_attributes, separate_lengths

__all__ = [
    "arange",
    "as_tensor",
    "empty",
    "empty_like",
    "eye",
    "from_numpy",
    "full",
    "full_like",
    "is_complex",
    "is_empty",
    "is_floating_point",
    "is_integer",
    "is_tensor",
    "linspace",
    "logspace",
    "meshgrid",
    "numel",
    "ones",
    "ones_like",
    "rank",
    "to_tensor",
    "tolist",
    "zeros",
    "zeros_like",
]

Device = Place | str | None


def fresh(result: Tensor, name: str | None, requires_grad: bool, pin_memory: bool = False) -> Tensor:
    """Apply the arguments that every function which makes a tensor ends with."""
    if pin_memory:
        raise RuntimeError("There is no pinned memory here. Leave out pin_memory=True.")
    if requires_grad:
        result.stop_gradient = False
    return named(result, name)


def place_like(x: Tensor, device: Device, caller: str) -> Place:
    require_tensor(x, caller)
    return x.place if device is None else as_place(device)


def as_scalar(value: object) -> Number:
    number: Any = (
        value
        if isinstance(value, Length)
        else value.item()
        if isinstance(value, Tensor | np.ndarray)
        else as_number(value)
    )
    if number is None:
        raise TypeError(f"Expected a number or a tensor of one element, not {type(value).__name__}.")
    return number


def _is_recorded(data: object) -> bool:
    return any(map(_is_recorded, data)) if isinstance(data, list | tuple) else isinstance(data, Tensor | Length)


def _gathered(data: Any, place: Place) -> Tensor:
    """`to_tensor` as ops, for data that a recorded program computes."""
    if isinstance(data, Tensor):
        return clone(data.detach())
    if isinstance(data, list | tuple):
        return stack([_gathered(each, place) for each in data])
    return constant((), data, int64 if isinstance(data, Length) else as_array(data, None, place).dtype, place)


def to_tensor(data: object, dtype: DTypeLike | None = None, place: Device = None, stop_gradient: bool = True) -> Tensor:
    """A tensor with a copy of `data`. Arrays and tensors keep their dtype, and Python floats get the default one."""
    if mode.recorder is not None and _is_recorded(data):
        made = _gathered(data, as_place(place))
        return fresh(made if dtype is None else astype(made, dtype), None, not stop_gradient)
    first = data
    while dtype is None and isinstance(first, list | tuple) and first:
        first = first[0]
        if isinstance(first, Tensor) and first.dtype == float64:
            dtype = float64
    tensor = wrap(as_array(data, dtype, data.place if place is None and isinstance(data, Tensor) else place))
    tensor.stop_gradient = stop_gradient
    return tensor


def as_tensor(
    data: object,
    dtype: DTypeLike | None = None,
    device: Device = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """`to_tensor`, with the keywords of the other functions that make tensors."""
    return fresh(to_tensor(data, dtype, device), None, requires_grad, pin_memory)


def from_numpy(ndarray: np.ndarray) -> Tensor:
    """A tensor on the CPU that shares the array's memory. A read-only array is copied."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy takes a NumPy array, not {type(ndarray).__name__}. Use to_tensor.")
    as_dtype(ndarray.dtype)
    return borrowed(np.asarray(ndarray) if ndarray.flags.writeable else np.array(ndarray))


@op(infer=from_attributes, kind=Kind.ELEMENTWISE, samples=[Sample(shape=(2, 3), value=1.5, dtype=float32)])
def _full(xp: Namespace, *, shape: Shape, value: Number, dtype: DType, place: Place | None = None) -> Array:
    result = xp.empty(shape, dtype)
    try:
        result.fill(value)
    except OverflowError:
        raise ValueError(f"{dtype} cannot hold {value}. Choose a wider dtype.") from None
    return result


def constant(shape: Shape, value: Number, dtype: DType, place: Place | None = None) -> Tensor:
    return _full(shape=shape, value=value, dtype=dtype, place=place)


def _repeated(shape: Shape, value: Number | Tensor | str, dtype: DType, place: Place) -> Tensor:
    if isinstance(value, Tensor) and value.size == 1 and value.place == place:
        return expand(with_shape(astype(value.detach(), dtype), ()), shape)  # The host need not wait for its value.
    return constant(shape, float(value) if isinstance(value, str) else as_scalar(value), dtype, place)


@keywords(size="shape", out=True)
def full(
    shape: Any,
    fill_value: Number | Tensor | str,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: Device = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A tensor of one value. Its dtype is the default floating one, unless the value is a bool."""
    kind = as_dtype(dtype, bool_ if isinstance(as_number(fill_value), bool) else None)
    return fresh(_repeated(as_ints(shape), fill_value, kind, as_place(device)), name, requires_grad, pin_memory)


@keywords(input="x")
def full_like(
    x: Tensor,
    fill_value: Number | Tensor | str,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: Device = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A tensor of one value, with the shape, dtype and place of `x`."""
    place = place_like(x, device, "full_like")
    result = _repeated(x._data.shape, fill_value, as_dtype(dtype, x.dtype), place)
    return fresh(result, name, requires_grad, pin_memory)


def _filled(title: str, value: int, what: str) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    """The functions `title` and `title_like`."""

    def by_shape(
        shape: Any,
        dtype: DTypeLike | None = None,
        name: str | None = None,
        *,
        device: Device = None,
        requires_grad: bool = False,
        pin_memory: bool = False,
    ) -> Tensor:
        result = constant(as_ints(shape), value, as_dtype(dtype), as_place(device))
        return fresh(result, name, requires_grad, pin_memory)

    def like(
        x: Tensor,
        dtype: DTypeLike | None = None,
        name: str | None = None,
        *,
        device: Device = None,
        requires_grad: bool = False,
        pin_memory: bool = False,
    ) -> Tensor:
        place = place_like(x, device, like.__name__)
        return fresh(constant(x._data.shape, value, as_dtype(dtype, x.dtype), place), name, requires_grad, pin_memory)

    by_shape.__name__ = by_shape.__qualname__ = title
    like.__name__ = like.__qualname__ = f"{title}_like"
    by_shape.__doc__ = f"A tensor of {what}."
    like.__doc__ = f"A tensor of {what}, with the shape, dtype and place of `x`."
    return keywords(size="shape", out=True)(separate_lengths(by_shape)), keywords(input="x")(like)


zeros, zeros_like = _filled("zeros", 0, "zeros")
ones, ones_like = _filled("ones", 1, "ones")
empty, empty_like = _filled("empty", 0, "values that are not promised")


@op(infer=from_attributes, kind=Kind.OPAQUE, samples=[Sample(shape=(4,), start=1, step=0.5, dtype=float32)])
def _arange(
    xp: Namespace, *, shape: Shape, start: Number, step: Number, dtype: DType, place: Place | None = None
) -> Array:
    return (start + step * xp.arange(shape[0])).astype(dtype, copy=False)


def positions(count: int, place: Place) -> Tensor:
    """0, 1, ... as int64."""
    return _arange(shape=(count,), start=0, step=1, dtype=int64, place=place)


@keywords(out=True)
def arange(
    start: Number | Tensor = 0,
    end: Number | Tensor | None = None,
    step: Number | Tensor = 1,
    dtype: DTypeLike | None = None,
    *,
    device: Device = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
    name: str | None = None,
) -> Tensor:
    """Evenly spaced values from `start` up to `end`, as int64 if all three are integers.

    The three are first rounded to the dtype, which can decide whether a last value is included.
    """
    given = [as_scalar(each) for each in ((0, start, step) if end is None else (start, end, step))]
    if mode.recorder is not None and is_open(*given):
        first, last, stride = given
        steps = _arange(
            shape=(-((first - last) // as_length(stride)),),
            start=first,
            step=stride,
            dtype=as_dtype(dtype, int64),
            place=as_place(device),
        )
        return fresh(steps, name, requires_grad, pin_memory)
    if not all(map(math.isfinite, given)):
        raise ValueError(f"arange needs a finite start, end and step, not {given}.")
    kind = as_dtype(dtype, int64 if all(isinstance(number, int) for number in given) else None)
    rounding: Any = (np.float64 if kind == float64 else np.float32) if is_floating(kind) else int
    first, last, stride = map(rounding, given)
    if stride == 0:
        raise ValueError(f"arange needs a step other than 0, which is what {step} is in {kind}.")
    if isinstance(stride, int):
        count = len(range(int(first), int(last), stride))
    else:
        count, first, stride = max(0, math.ceil((last - first) / stride)), given[0], given[2]
    result = _arange(shape=(count,), start=first, step=stride, dtype=kind, place=as_place(device))
    return fresh(result, name, requires_grad, pin_memory)


@op(
    infer=from_attributes,
    kind=Kind.OPAQUE,
    samples=[Sample(shape=(4,), start=1, stop=2.5, base=base, dtype=float32) for base in (None, 2.0)],
)
def _spaced(
    xp: Namespace,
    *,
    shape: Shape,
    start: Number,
    stop: Number,
    base: Number | None,
    dtype: DType,
    place: Place | None = None,
) -> Array:
    values = xp.linspace(start, stop, shape[0], dtype=float64)
    return (values if base is None else base**values).astype(dtype)


def _evenly(start: object, stop: object, num: object, base: Number | None, dtype: DType, device: Device) -> Tensor:
    first, last, count = as_scalar(start), as_scalar(stop), as_ints(num)
    if len(count) != 1 or count[0] < 0:
        raise ValueError(f"{'linspace' if base is None else 'logspace'} needs a num of 0 or more, not {num}.")
    if not is_floating(dtype):
        first, last = int(first), int(last)
    return _spaced(shape=count, start=first, stop=last, base=base, dtype=dtype, place=as_place(device))


@keywords(end="stop", steps="num", out=True)
def linspace(
    start: Number | Tensor,
    stop: Number | Tensor,
    num: int | Tensor,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`, both included."""
    return fresh(_evenly(start, stop, num, None, as_dtype(dtype), device), name, requires_grad)


def logspace(
    start: Number | Tensor,
    stop: Number | Tensor,
    num: int | Tensor,
    base: Number | Tensor = 10.0,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: Device = None,
) -> Tensor:
    """`base` raised to each value of `linspace(start, stop, num)`."""
    return named(_evenly(start, stop, num, as_scalar(base), as_dtype(dtype), device), name)


@op(infer=from_attributes, kind=Kind.OPAQUE, samples=[Sample(shape=(2, 3), dtype=float32)])
def _eye(xp: Namespace, *, shape: Shape, dtype: DType, place: Place | None = None) -> Array:
    return xp.eye(*shape, dtype=dtype)


@keywords(n="num_rows", m="num_columns", out=True)
def eye(
    num_rows: int | Tensor,
    num_columns: int | Tensor | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: Device = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Ones on the diagonal, zeros elsewhere."""
    lengths = as_ints([num_rows, num_rows if num_columns is None else num_columns])
    return fresh(_eye(shape=lengths, dtype=as_dtype(dtype), place=as_place(device)), name, requires_grad, pin_memory)


def meshgrid(*args: Any, indexing: str | None = "ij", name: str | None = None) -> list[Tensor]:
    """Each vector, repeated along the axes of all the others. With "xy", the first two axes change places."""
    vectors = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
    if indexing not in ("ij", "xy", None):
        raise ValueError(f"meshgrid takes indexing='ij' or 'xy', not {indexing!r}.")
    if any(require_tensor(vector, "meshgrid").ndim > 1 for vector in vectors):
        raise ValueError(f"meshgrid takes vectors, not the shapes {[v.shape for v in vectors]}. Flatten them.")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    grid = [vectors[axis].size for axis in axes]
    lines = [with_shape(v, [v.size if axis == own else 1 for axis in axes]) for own, v in enumerate(vectors)]
    return [expand(line, grid, name and f"{name}_{index}") for index, line in enumerate(lines)]


@keywords(obj="x")
def is_tensor(x: object) -> bool:
    """Whether `x` is a Tensor."""
    return isinstance(x, Tensor)


@keywords(input="x")
def is_floating_point(x: Tensor) -> bool:
    """Whether `x` holds floats."""
    return is_floating(require_tensor(x, "is_floating_point").dtype)


def is_integer(x: Tensor) -> bool:
    """Whether `x` holds integers. Booleans do not count."""
    return require_tensor(x, "is_integer").dtype.kind in "iu"


@keywords(input="x")
def is_complex(x: Tensor) -> bool:
    """Always false: tensors hold real numbers."""
    return require_tensor(x, "is_complex").dtype.kind == "c"


def is_empty(x: Tensor, name: str | None = None) -> Tensor:
    """Whether `x` has no elements, as a 0-d tensor."""
    return named(constant((), require_tensor(x, "is_empty").size == 0, bool_, x.place), name)


def numel(x: Tensor, name: str | None = None) -> Tensor:
    """The number of elements, as a 0-d tensor."""
    return named(constant((), require_tensor(x, "numel").size, int64, x.place), name)


def rank(input: Tensor) -> Tensor:
    """The number of axes, as a 0-d tensor."""
    return constant((), require_tensor(input, "rank").ndim, int32, input.place)


def shape(input: Tensor) -> Tensor:
    """The lengths of the axes, as a tensor."""
    if mode.recorder is not None and require_tensor(input, "shape").ndim:
        return _gathered(input.shape, input.place)
    return to_tensor(require_tensor(input, "shape").shape, int64, input.place)


def tolist(x: Tensor) -> Any:
    """The values as nested lists, or as a number for a 0-d tensor."""
    return require_tensor(x, "tolist").numpy().tolist()
