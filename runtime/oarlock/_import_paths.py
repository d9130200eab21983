"""The longer paths by which Paddle's model code imports public names, such as `nn.layer.norm.LayerNorm`."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import sys
from collections.abc import Mapping


def add_paths(package: str, paths: Mapping[str, str]) -> None:
    """Give `package` a submodule at each path, which holds some of the names in its `__all__` and nothing else.

    A path's words are such names, or private modules, each of which stands for the public names that it defines.
    """
    public = {name: getattr(sys.modules[package], name) for name in sys.modules[package].__all__}
    homes = {name: f"{getattr(value, '__module__', '')}." for name, value in public.items()}
    for path, words in paths.items():
        module = importlib.util.module_from_spec(
            importlib.machinery.ModuleSpec(f"{package}.{path}", None, is_package=True)
        )
        names = []
        for word in words.split():
            names += [name for name in public if homes[name].startswith(f"{package}.{word}.")] or [word]
        vars(module).update({name: public[name] for name in names}, __all__=names)
        module.__doc__ = f"A second path to names of `{package}`."
        parent, _, last = module.__name__.rpartition(".")
        setattr(sys.modules[parent], last, module)
        sys.modules[module.__name__] = module
