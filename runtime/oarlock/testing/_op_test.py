"""The test case for one call of an op."""

from __future__ import annotations

import itertools
import unittest
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.dtypes import float64, is_floating
from ..core.nested import tensors_in
from ..core.place import Place, as_place
from ..core.tensor import Tensor
from ..device import is_compiled_with_cuda
from ..ops.creation import to_tensor
from ._differences import central_differences
from ._lookup import call, find_function
from ._modes import Case, in_every_mode, run_eagerly

Names = str | Sequence[str]

_SMALLEST_SCALE = 1e-3  # Errors in smaller gradients are measured against this.


def _members(group: Mapping[str, Any]) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each array with its key and its own name. A key may stand for a list of (name, array) pairs."""
    for key, value in group.items():
        for name, array in value if _is_named_list(value) else [(key, value)]:
            yield key, name, np.asarray(array)


def _is_named_list(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], tuple) and isinstance(value[0][0], str)


def _select(group: Mapping[str, Any], wanted: Collection[str] | str | None, argument: str) -> list[str]:
    """The names of the arrays that `wanted` lists, by their own names or by their keys."""
    listed = {wanted} if isinstance(wanted, str) else set(wanted or ())
    known = {each for key, name, _ in _members(group) for each in (key, name)}
    if not listed <= known:
        raise ValueError(f"{argument} names {sorted(listed - known)}, but there are only {sorted(known)}.")
    return [name for key, name, _ in _members(group) if key in listed or name in listed]


def _places() -> list[str]:
    return ["cpu", "gpu"] if is_compiled_with_cuda() else ["cpu"]


class OpTest(unittest.TestCase):
    """Set `op_type`, `inputs`, `attrs` and `outputs` in `setUp`, and call the checks from test methods.

    `op_type` names a public function, an op of Paddle's that has one, or an op from `utils.define_op`. It may also be
    a function, as may `python_api`. `inputs` and `outputs` map names to arrays, or to lists of (name, array) pairs.
    Each check runs the op eagerly, in a static Program and compiled, unless a graph cannot hold it.
    """

    op_type: str | Callable[..., Any]
    inputs: Mapping[str, Any]
    outputs: Mapping[str, Any]
    attrs: Mapping[str, Any] = {}

    def _call(self, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        inputs = {
            key: [tensors[name] for name, _ in value] if _is_named_list(value) else tensors[key]
            for key, value in self.inputs.items()
        }
        op_type = getattr(self, "op_type", None)
        function = find_function(vars(self).get("python_api") or getattr(type(self), "python_api", None) or op_type)
        return list(tensors_in(call(function, op_type, inputs, self.attrs or {})))

    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: array for _, name, array in _members(self.inputs)}

    def _by_name(self, results: Sequence[Any], needed: Collection[str]) -> dict[str, Any]:
        named = dict(zip((name for _, name, _ in _members(self.outputs)), results, strict=False))
        if missing := [name for name in needed if name not in named]:
            self.fail(f"The op gave {len(results)} result(s), so there is none for {missing}.")
        return named

    def calc_output(self, place: Place | str | None = None) -> list[np.ndarray]:
        """The op's results, in order."""
        return run_eagerly(Case(self._call, as_place(place), self._arrays()))

    def check_output(
        self,
        atol: float = 1e-5,
        no_check_set: Collection[str] | None = None,
        *,
        rtol: float = 1e-5,
        equal_nan: bool = False,
    ) -> None:
        """`check_output_with_place` on the CPU, and on a GPU if there is one."""
        for place in _places():
            self.check_output_with_place(place, atol, no_check_set, rtol=rtol, equal_nan=equal_nan)

    def check_output_with_place(
        self,
        place: Place | str,
        atol: float = 1e-5,
        no_check_set: Collection[str] | None = None,
        *,
        rtol: float = 1e-5,
        equal_nan: bool = False,
    ) -> None:
        """Fail unless the results have the shapes of `outputs`, and their values to `atol + rtol * |expected|`."""
        skipped = _select(self.outputs, no_check_set, "no_check_set")
        expected = {name: array for _, name, array in _members(self.outputs) if name not in skipped}
        if not expected:
            raise ValueError("There is no output to check. Set outputs to a dict of arrays.")
        outcomes = in_every_mode(Case(self._call, as_place(place), self._arrays()))
        for (how, results), (name, wanted) in itertools.product(outcomes, expected.items()):
            actual, subject = self._by_name(results, expected)[name], f"The output {name} on {as_place(place)}{how}"
            if actual.shape != wanted.shape:
                self.fail(f"{subject} has shape {list(actual.shape)}, not {list(wanted.shape)}.")
            if is_floating(actual.dtype) != is_floating(wanted.dtype):
                self.fail(f"{subject} has dtype {actual.dtype}, not {wanted.dtype}.")
            if is_floating(actual.dtype):
                np.testing.assert_allclose(
                    actual.astype(float64), wanted.astype(float64), rtol, atol, equal_nan, subject
                )
            else:
                np.testing.assert_array_equal(actual, wanted, subject)

    def check_grad(
        self,
        inputs_to_check: Names,
        output_names: Names,
        max_relative_error: float = 0.005,
        no_grad_set: Collection[str] | None = None,
        **options: Any,
    ) -> None:
        """`check_grad_with_place` on the CPU, and on a GPU if there is one."""
        for place in _places():
            self.check_grad_with_place(place, inputs_to_check, output_names, max_relative_error, no_grad_set, **options)

    def check_grad_with_place(
        self,
        place: Place | str,
        inputs_to_check: Names,
        output_names: Names,
        max_relative_error: float = 0.005,
        no_grad_set: Collection[str] | None = None,
        *,
        numeric_grad_delta: float | None = None,
        user_defined_grads: Sequence[np.ndarray] | None = None,
    ) -> None:
        """Fail unless the gradients of a random blend of the named outputs match finite differences.

        The op runs in the inputs' own dtypes, and the differences are taken in float64. Each error is measured against
        that element's gradient, or a hundredth of the largest if that is more. Inputs in `no_grad_set` are constants.
        `user_defined_grads` replace the differences, and are those of the mean of the outputs' means.
        """
        where, arrays = as_place(place), self._arrays()
        checked = _select(self.inputs, inputs_to_check, "inputs_to_check")
        constant = _select(self.inputs, no_grad_set, "no_grad_set")
        blended = _select(self.outputs, output_names, "output_names")
        floating = [name for name, array in arrays.items() if is_floating(array.dtype) and name not in constant]
        if not (checked and blended and set(checked) <= set(floating)):
            raise ValueError(f"Name an output, and inputs to check among those that have a gradient: {floating}.")

        def blend(results: Sequence[Tensor]) -> Tensor:
            named, generator = self._by_name(results, blended), np.random.default_rng(0)
            draws = [generator.uniform(0.5, 1.5, named[name].shape) for name in blended]
            if user_defined_grads is not None:
                draws = [np.full(each.shape, 1 / (each.size * len(draws))) for each in draws]
            weights = [to_tensor(each, place=where) for each in draws]
            terms = [(named[name].astype(float64) * each).sum() for name, each in zip(blended, weights, strict=True)]
            return sum(terms[1:], terms[0])

        outcomes = in_every_mode(Case(self._call, where, arrays, floating, checked, blend))
        wide = {name: array.astype(float64) if is_floating(array.dtype) else array for name, array in arrays.items()}
        case = Case(self._call, where, wide)
        blending = case._replace(function=lambda tensors: [blend(self._call(tensors))])
        # An op that rounds to float32 on the way would drown a small step.
        is_exact = all(result.dtype == float64 for result in run_eagerly(case) if is_floating(result.dtype))
        step = numeric_grad_delta or (1e-6 if is_exact else 5e-3)
        expected = user_defined_grads or [
            central_differences(lambda: run_eagerly(blending)[0].item(), wide[name], step) for name in checked
        ]
        references = list(zip(checked, map(np.asarray, expected), strict=True))
        for (how, gradients), (position, (name, slopes)) in itertools.product(outcomes, enumerate(references)):
            actual = gradients[position].astype(float64)
            scale = np.maximum(np.abs(slopes), max(np.abs(slopes).max(initial=0) / 100, _SMALLEST_SCALE))
            errors = np.nan_to_num(np.abs(actual - slopes) / scale, nan=np.inf)
            if errors.max(initial=0) > max_relative_error:
                at = np.unravel_index(errors.argmax(), errors.shape)
                self.fail(
                    f"The gradient for {name} on {where}{how} is {actual[at]:.6g} at {list(map(int, at))}, where "
                    f"finite differences give {slopes[at]:.6g}: a relative error of {errors[at]:.3g}, "
                    f"above {max_relative_error}."
                )
