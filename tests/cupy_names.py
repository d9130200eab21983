"""Look names up in the real CuPy, which imports without a GPU. `sum(axis)` stands for a keyword of `sum`."""

import ast
import functools
import importlib.util
import inspect
import re

from .support import ROOT

_UFUNC_KEYWORDS = {"out", "dtype", "casting"}


def _dotted(node):
    """`linalg.solve` for `xp.linalg.solve`, and None for what does not start at an array library."""
    if not isinstance(node, ast.Attribute):
        return None
    owner = node.value
    if getattr(owner, "id", None) in ("xp", "cupy", "library") or getattr(owner, "attr", None) == "_namespace":
        return node.attr
    return (prefix := _dotted(owner)) and f"{prefix}.{node.attr}"


def names_in_source():
    names = set()
    for path in [*ROOT.glob("runtime/**/*.py"), *ROOT.glob("comm/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if name := _dotted(node):
                names.add(name)
            elif isinstance(node, ast.Call) and (name := _dotted(node.func)):
                names.update(f"{name}({keyword.arg})" for keyword in node.keywords if keyword.arg)
    return names


def _takes(cupy, function, keyword):
    if isinstance(function, cupy.ufunc):
        return keyword in _UFUNC_KEYWORDS
    try:
        parameters = inspect.signature(function).parameters
        if keyword in parameters or not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            return keyword in parameters
    except ValueError:
        pass
    # Compiled functions have their signatures in their docstrings.
    return bool(re.search(rf"\b{keyword}\b", function.__doc__ or ""))


def missing_from_cupy(names):
    """Nothing is missing where CuPy has no wheel, and so is not installed."""
    if importlib.util.find_spec("cupy") is None:
        return []
    import cupy

    def exists(entry):
        name, _, keyword = entry.rstrip(")").partition("(")
        found = functools.reduce(lambda owner, part: getattr(owner, part, missing_from_cupy), name.split("."), cupy)
        return found is not missing_from_cupy and (not keyword or _takes(cupy, found, keyword))

    return sorted(entry for entry in names if not exists(entry))
