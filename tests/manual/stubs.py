"""Stubs for the modules that gather their names as they run, where no type checker can follow."""

import importlib
import sys
import textwrap
from pathlib import Path

import numpy as np

from . import reference

_NOTICE = "# Written by `make reference`, for type checkers. Do not edit."
_GATHERING = ["oarlock", "oarlock.tensor", "oarlock.vision"]


def wrapped(opening, words, closing):
    if len(line := f"{opening.rstrip('(')}{', '.join(words)}{closing.strip(')')}") <= 120:
        return line
    body = textwrap.fill(", ".join(words) + ",", 120, initial_indent="    ", subsequent_indent="    ")
    return f"{opening}\n{body}\n{closing}"


def stub(module):
    values = {name: getattr(module, name) for name in sorted(module.__all__)}
    imports, declarations = {}, []
    for name, value in values.items():
        home = sys.modules.get(getattr(value, "__module__", None))
        if isinstance(value, type(sys)):
            imports.setdefault(module.__name__, []).append(name)
        elif isinstance(value, np.dtype | str):
            declarations.append(f"{name}: {'str' if isinstance(value, str) else 'dtype'}")
        elif getattr(home, name, None) is value:
            imports.setdefault("numpy" if value is np.dtype else home.__name__, []).append(name)
        elif name.endswith("_") and name[:-1] in values:  # An in-place form takes what its function takes.
            declarations.append(f"{name} = {name[:-1]}")
        else:
            declarations.append(f"{name} = {reference.homes()[id(value)][1]}")
    lines = [_NOTICE, *(wrapped(f"from {home} import (", imports[home], ")") for home in sorted(imports))]
    return "\n".join([*lines, "", *declarations, wrapped("__all__ = [", [f'"{name}"' for name in values], "]"), ""])


def files():
    """The text of each stub, by its path."""
    return {Path(each.__file__).with_suffix(".pyi"): stub(each) for each in map(importlib.import_module, _GATHERING)}
