"""One call, run eagerly, in a static Program, and compiled."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import jit, static
from ..autograd import grad
from ..core import random
from ..core.mode import Unrecordable, changed_mode
from ..core.place import Place, as_place, set_device
from ..core.tensor import Tensor
from ..ops.creation import to_tensor, zeros_like


class Case(NamedTuple):
    """Its outcome is the function's results, or with `blend` the gradients of that for the inputs `checked`."""

    function: Callable[[Mapping[str, Tensor]], list[Tensor]]
    place: Place
    arrays: Mapping[str, np.ndarray]
    tracked: Collection[str] = ()
    checked: Sequence[str] = ()
    blend: Callable[[Sequence[Tensor]], Tensor] | None = None

    def outcome(self, tensors: Mapping[str, Tensor], differentiate: Callable[..., Any]) -> list[Tensor]:
        for name in self.tracked:
            tensors[name].stop_gradient = False
        results = self.function(tensors)
        if self.blend is None:
            return results
        inputs = [tensors[name] for name in self.checked]
        found = differentiate(self.blend(results), inputs)
        return [zeros_like(x) if each is None else each for x, each in zip(inputs, found, strict=True)]


@contextlib.contextmanager
def _afresh(case: Case, program: static.Program | None = None) -> Iterator[None]:
    """Each run draws the same random numbers."""
    outer, recording = as_place(None), {"recorder": None} if program is None else program._recording()
    set_device(case.place)
    try:
        with changed_mode(**recording, grad_enabled=case.blend is not None), random.drawing_from(random.bookmark()):
            yield
    finally:
        set_device(outer)


def run_eagerly(case: Case) -> list[np.ndarray]:
    with _afresh(case):
        tensors = {name: to_tensor(array) for name, array in case.arrays.items()}
        return [each.numpy() for each in case.outcome(tensors, lambda y, xs: grad(y, xs, allow_unused=True))]


def _run_statically(case: Case) -> list[np.ndarray]:
    program = static.Program()
    with _afresh(case, program), static.program_guard(program, static.Program()):
        tensors = {name: static.data(name, array.shape, array.dtype) for name, array in case.arrays.items()}
        fetches = case.outcome(tensors, static.gradients)
        for each in fetches:
            program._recorder.value_of(each)  # It may be a constant that no op has read.
        return static.Executor().run(program, case.arrays, fetches, scope=static.Scope())


def in_every_mode(case: Case) -> list[tuple[str, list[np.ndarray]]]:
    """Each outcome, after the words that name its mode in a message."""
    outcomes = [("", run_eagerly(case))]
    with contextlib.suppress(Unrecordable):
        outcomes.append((" in a static Program", _run_statically(case)))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "to_static runs")
        outcomes.append((" under to_static", run_eagerly(case._replace(function=jit.to_static(case.function)))))
    return outcomes
