"""docs/api/ is drawn from the code, and lacks nothing that is public."""

import dataclasses
import enum
import inspect

import oarlock

from .manual import reference, stubs


def test_every_public_name_has_a_docstring():
    assert reference.undocumented() == []


def test_the_reference_and_the_stubs_are_current():
    drawn = reference.files() | stubs.files()
    stored = {path: path.read_text(encoding="utf-8") for path in {*drawn, *reference.FOLDER.iterdir()}}
    assert stored == drawn, "Run `make reference`."


def public_modules(module):
    yield module
    for name in module.__all__:
        if inspect.ismodule(value := getattr(module, name)) and value.__name__.startswith(f"{module.__name__}."):
            yield from public_modules(value)


def test_no_public_name_is_left_out():
    left_out = [
        f"{module.__name__}.{name}"
        for module in public_modules(oarlock)
        for name in module.__all__
        if callable(value := getattr(module, name)) and id(value) not in reference.homes()
    ]
    assert left_out == []


def test_what_python_makes_up_is_no_docstring():
    @dataclasses.dataclass
    class Pair:
        first: int | None = None

    assert reference.summary_of(Pair) == reference.summary_of(enum.Enum("Colour", "RED")) == ""
    assert reference.signature_of(Pair.__init__, is_method=True) == "(first=None)"
