"""A table of what a model's layers take, give and hold."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..autograd import no_grad
from ..core.dtypes import as_dtype
from ..core.place import Place
from ..core.tensor import Tensor
from ..ops.creation import constant
from ._containers import LayerList, Sequential
from ._layer import Layer

_HEADINGS = ("Layer (type)", "Input Shape", "Output Shape", "Param #")


def _stand_in(size: Any, dtype: Any, place: Place | None) -> Any:
    """A tensor for a shape, or a list for a list of them. Constant, so that no random numbers are used up."""
    if hasattr(size, "shape"):
        size, dtype = tuple(size.shape), getattr(size, "dtype", None) if dtype is None else dtype
    lengths = size if isinstance(size, list | tuple) else (size,)
    if any(isinstance(each, list | tuple) or getattr(each, "shape", ()) for each in lengths):
        return _stand_ins(lengths, dtype, place)
    shape = tuple(1 if length in (None, -1) else operator.index(length) for length in lengths)
    if min(shape, default=1) <= 0 or sum(length in (None, -1) for length in lengths) > 1:
        raise ValueError(f"summary needs positive lengths, and None or -1 for the batch only, not {size}.")
    return constant(shape, 0.5, as_dtype(dtype[0] if isinstance(dtype, list | tuple) else dtype), place)


def _stand_ins(sizes: Any, dtypes: Any, place: Place | None) -> list[Any]:
    each = dtypes if isinstance(dtypes, list | tuple) else [dtypes] * len(sizes)
    if len(each) != len(sizes):
        raise ValueError(f"summary got {len(each)} dtypes for {len(sizes)} inputs. Give one, or one for each.")
    return [_stand_in(size, dtype, place) for size, dtype in zip(sizes, each, strict=True)]


def _parts(value: object) -> list[Any]:
    return list(value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ())


def _shapes(value: object) -> list[Any]:
    return value.shape if isinstance(value, Tensor) else [_shapes(part) for part in _parts(value)]


def _tensors(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    for part in _parts(value):
        yield from _tensors(part)


def _megabytes(tensors: Iterable[Tensor]) -> float:
    return sum(tensor.size * tensor.dtype.itemsize for tensor in tensors) / 2**20


def _trace(net: Layer, inputs: list[Any]) -> tuple[list[tuple[str, ...]], float]:
    """A row for each call of a layer, and the megabytes of their outputs. The model is left as it was."""
    rows: list[tuple[str, ...]] = []
    sizes: list[float] = []

    def note(layer: Layer, taken: object, given: object) -> None:
        serial = layer.full_name().rpartition("_")[2]
        number = (int(serial) if serial.isdecimal() else len(rows)) + 1
        held = sum(parameter.size for parameter in layer.parameters(include_sublayers=False))
        rows.append((f"{type(layer).__name__}-{number}", str(_shapes(taken)), str(_shapes(given)), f"{held:,}"))
        sizes.append(_megabytes(_tensors(given)))

    with contextlib.ExitStack() as undo, no_grad():
        for layer in net.sublayers(include_self=True):
            undo.callback(setattr, layer, "training", layer.training)
            is_shown = not isinstance(layer, Sequential | LayerList) and not (layer is net and net.sublayers())
            if is_shown or layer.parameters(include_sublayers=False):
                undo.callback(layer.register_forward_post_hook(note).remove)
        net.eval()
        net(*inputs)
    return rows, math.fsum(sizes)


def summary(net: Layer, input_size: Any = None, dtypes: Any = None, input: Any = None) -> dict[str, int]:
    """Run the model once in eval mode, print a row for each layer, and return its numbers of parameters.

    `input_size` is a tuple, or a list of them for several inputs. `input` is forward's one argument instead.
    """
    if not isinstance(net, Layer):
        raise TypeError(f"summary takes a Layer, not {type(net).__name__}.")
    parameters = net.parameters()
    place = parameters[0].place if parameters else None
    if input is not None:
        inputs = [input]
    elif input_size is not None:
        made = (_stand_ins if isinstance(input_size, list) else _stand_in)(input_size, dtypes, place)
        inputs = made if isinstance(made, list) else [made]
    else:
        raise ValueError("summary needs an input_size, such as (1, 3, 224, 224), or an input.")
    rows, outputs = _trace(net, inputs)

    total = sum(parameter.size for parameter in parameters)
    trainable = sum(parameter.size for parameter in parameters if parameter.trainable)
    widths = [max(map(len, column)) + 4 for column in zip(_HEADINGS, *rows, strict=True)]
    heading, *lines = ("".join(map(str.center, row, widths)).rstrip() for row in (_HEADINGS, *rows))
    thin, thick = "-" * sum(widths), "=" * sum(widths)
    counts = {"Total": total, "Trainable": trainable, "Non-trainable": total - trainable}
    memory = {
        "Input size": _megabytes(_tensors(inputs)),
        "Forward/backward pass size": 2 * outputs,
        "Params size": _megabytes(parameters),
    }
    memory["Estimated Total Size"] = sum(memory.values())
    print(thin, heading, thick, *lines, thick, sep="\n")
    print(*(f"{kind} params: {count:,}" for kind, count in counts.items()), thin, sep="\n")
    print(*(f"{kind} (MB): {size:.2f}" for kind, size in memory.items()), thin, sep="\n")
    return {"total_params": total, "trainable_params": trainable}
