"""Draw docs/api/ from the signatures and docstrings of the public names: `make reference`.

The text must not depend on the version of Python. So annotations are left out, defaults are written here, and nothing
is taken from a class that is not ours, nor from the docstrings that Python makes up for enums and dataclasses.
"""

import enum
import functools
import importlib
import inspect
import re
from typing import NamedTuple

import numpy as np

import oarlock

from .pages import ROOT

FOLDER = ROOT / "docs" / "api"
CHAPTERS = {
    "model": ("Training in one call", ["Model", "callbacks", "metric"]),
    "distributed": (
        "Several ranks",
        ["distributed", "distributed.sharding", "distributed.comm_hooks", "distributed.fleet.utils"],
    ),
    "nn": ("Layers", ["nn", "nn.initializer", "nn.utils"]),
    "functional": ("Functions of layers", ["nn.functional"]),
    "optimizer": ("Optimizers and precision", ["optimizer", "optimizer.lr", "regularizer", "amp"]),
    "data": (
        "Data and vision",
        ["io", "vision.datasets", "vision.transforms", "vision.models", "vision.ops", "vision"],
    ),
    "tensors": ("Tensors", ["", "linalg", "autograd", "device", "device.cuda"]),
    "static": ("Compiling", ["jit", "static", "base"]),
    "utils": ("Ops of your own, and utilities", ["utils", "utils.unique_name", "utils.dlpack", "testing"]),
}
_NOTICE = "<!-- Written by `make reference`. Change the docstrings, not this file. -->"
_INDEX = """\
Each name has its signature, and the first paragraph of its docstring. `help(name)` gives the rest. A class lists the
members that it adds to its base. A last argument `name=None`, which most of Paddle's functions take, is left out.

The packages are typed. A type checker sees the signatures as they are here, without Paddle's second spellings, such
as `dim=` or `zeros(2, 3)`, and its longer import paths. It takes the result of most of `Tensor`'s methods for `Any`."""


class Entry(NamedTuple):
    heading: str
    summary: str
    members: tuple = ()

    def line(self, emphasis=""):
        return f"{emphasis}`{self.heading}`{emphasis} {self.summary}" if self.heading else self.summary


def is_ours(value):
    return getattr(value, "__module__", "").startswith("oarlock")


def summary_of(value):
    text = value.__doc__ or ""
    if isinstance(value, type) and (text.startswith(f"{value.__name__}(") or text == "An enumeration."):
        return ""
    paragraph = " ".join(text.strip().split("\n\n")[0].split())
    if paragraph == "The keyword `out` takes the result.":  # `keywords` adds that.
        return ""
    # Outside code, Markdown would take maths for emphasis and HTML.
    return re.sub(r"(`[^`]*`)|([*<]|(?<!\w)_)", lambda at: at[1] or f"\\{at[2]}", paragraph)


def spelled(default):
    if isinstance(default, enum.Enum):
        return f"{type(default).__name__}.{default.name}"
    if isinstance(default, np.dtype):
        return repr(default.name)
    if isinstance(default, int | float | str | tuple | list | None):
        return repr(default)
    return getattr(default, "__name__", "...")


class _Verbatim(str):
    __repr__ = str.__str__


def signature_of(function, is_method=False):
    parameters = [
        each.replace(
            annotation=each.empty,
            default=each.empty if each.default is each.empty else _Verbatim(spelled(each.default)),
        )
        for each in list(inspect.signature(function).parameters.values())[is_method:]
    ]
    if parameters and str(parameters[-1]) == "name=None":
        parameters.pop()
    return str(inspect.Signature(parameters))


@functools.cache
def public_names(path):
    """The names of a module, or for the name of a class, that alone."""
    if path in oarlock.__all__ and isinstance(getattr(oarlock, path), type):
        return {path: getattr(oarlock, path)}
    module = importlib.import_module(f"oarlock.{path}".rstrip("."))
    values = {name: getattr(module, name) for name in sorted(module.__all__, key=lambda name: (name.lower(), name))}
    return {name: value for name, value in values.items() if not inspect.ismodule(value) and name != "__version__"}


@functools.cache
def homes():
    """Where each class and function is described, by its id: in the first chapter that has it under its own name."""
    found = [
        (value, path, name)
        for _, paths in CHAPTERS.values()
        for path in paths
        for name, value in public_names(path).items()
    ]
    found.sort(key=lambda each: getattr(each[0], "__name__", "") != each[2])
    return {id(value): (path, name) for value, path, name in reversed(found)}


def member_entry(name, member):
    if isinstance(member, property | functools.cached_property):
        return Entry(name, summary_of(member))
    if isinstance(member, staticmethod | classmethod):
        return Entry(name + signature_of(member.__func__, isinstance(member, classmethod)), summary_of(member.__func__))
    return Entry(name + signature_of(member, True), summary_of(member)) if inspect.isfunction(member) else None


def own_name_of(member):
    return getattr(member.fget if isinstance(member, property) else member, "__name__", "")


def members_of(cls, base):
    """Its own, and those of its private bases. An override that says nothing new is left to the base."""
    found = {}
    for owner in reversed(cls.__mro__):
        if is_ours(owner) and owner not in base.__mro__:
            found |= {name: member for name, member in vars(owner).items() if not name.startswith("_")}
    first_names, as_functions = {}, []
    for name, member in sorted(found.items(), key=lambda item: own_name_of(item[1]) != item[0]):
        first_names.setdefault(id(member), name)
    for name, member in sorted(found.items()):
        entry = member_entry(name, member)
        if cls is oarlock.Tensor and member is getattr(oarlock, name, None):
            as_functions.append(f"`{name}`")
        elif entry and first_names[id(member)] != name:
            yield Entry(name, f"The same as `{first_names[id(member)]}`.")
        elif entry and (not hasattr(base, name) or (entry.summary and member is not getattr(base, name))):
            yield entry
    if as_functions:
        yield Entry("", f"The functions that are methods too: {', '.join(as_functions)}.")


def class_entry(name, cls):
    if issubclass(cls, enum.Enum):
        return Entry(name, summary_of(cls), (Entry("", ", ".join(f"`{each}`" for each in cls.__members__)),))
    base = next((each for each in cls.__mro__[1:] if id(each) in homes() and is_ours(each)), object)
    maker = next(each for each in cls.__mro__ if "__init__" in vars(each))
    heading = f"class {name}{signature_of(cls.__init__, True) if is_ours(maker) else ''}"
    return Entry(heading, summary_of(cls), tuple(members_of(cls, base)))


def entries_of(path):
    lists = {"Dtypes": [], "In place": [], "Second names": [], "Also here": []}
    for name, value in public_names(path).items():
        home_path, own_name = homes()[id(value)]
        if isinstance(value, np.dtype) or value is np.dtype:
            lists["Dtypes"].append(f"`{name}`")
        elif home_path != path:
            lists["Also here"].append(f"`{name}`" + (f" for `{own_name}`" if own_name != name else ""))
        elif own_name != name:
            lists["Second names"].append(f"`{name}` for `{own_name}`")
        elif isinstance(value, type):
            yield class_entry(name, value)
        elif summary_of(value) == f"As `{name[:-1]}`, in place.":
            lists["In place"].append(f"`{name}`")
        else:
            yield Entry(name + signature_of(value), summary_of(value))
    yield from (Entry("", f"{title}: {', '.join(names)}.") for title, names in lists.items() if names)


def undocumented():
    return [
        f"{each.heading}, in {path or 'oarlock' if each is entry else entry.heading.split('(')[0]}"
        for _, paths in CHAPTERS.values()
        for path in paths
        for entry in entries_of(path)
        for each in (entry, *entry.members)
        if not each.summary
    ]


def chapter(title, paths):
    lines = [_NOTICE, f"# {title}"]
    for path in paths:
        lines += ["", f"## {f'oarlock.{path}'.rstrip('.')}", ""]
        for entry in entries_of(path):
            lines += [f"- {entry.line('**')}", *(f"  - {member.line()}" for member in entry.members)]
    return "\n".join(lines) + "\n"


def files():
    """The text of each page, by its path."""
    rows = [
        f"| [{title}]({name}.md) | {', '.join(f'`{path or oarlock.__name__}`' for path in paths)} |\n"
        for name, (title, paths) in CHAPTERS.items()
    ]
    index = f"{_NOTICE}\n# API reference\n\n{_INDEX}\n\n| page | modules |\n| --- | --- |\n{''.join(rows)}"
    return {FOLDER / "README.md": index} | {FOLDER / f"{name}.md": chapter(*each) for name, each in CHAPTERS.items()}
