"""How a tensor's values are shown."""

from __future__ import annotations

from typing import Any

import numpy as np

from .dtypes import is_half

_options: dict[str, Any] = {"precision": 8, "threshold": 1000, "edgeitems": 3, "sci_mode": False, "linewidth": 80}


def set_printoptions(
    precision: int | None = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    sci_mode: bool | None = None,
    linewidth: int | None = None,
) -> None:
    """Tensors of more than `threshold` elements show `edgeitems` at each end of an axis. None changes nothing."""
    given = dict(zip(_options, (precision, threshold, edgeitems, sci_mode, linewidth), strict=True))
    for key, value in given.items():
        if not (value is None or (isinstance(value, int) and value >= 0)):
            raise TypeError(f"{key} is {'True or False' if key == 'sci_mode' else 'a count'}, not {value!r}.")
    _options.update({key: value for key, value in given.items() if value is not None})


def indented(values: np.ndarray, indent: int) -> str:
    digits = _options["precision"]
    return " " * indent + np.array2string(
        values.astype(np.float32) if is_half(values.dtype) else values,
        max_line_width=_options["linewidth"],
        precision=digits,
        suppress_small=True,
        separator=", ",
        prefix=" " * indent,
        formatter={"float_kind": lambda value: f"{value:.{digits}e}"} if _options["sci_mode"] else None,
        threshold=_options["threshold"],
        edgeitems=_options["edgeitems"],
    )
