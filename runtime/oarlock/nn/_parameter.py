"""Parameters, and the attributes that say how to make and train one."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, cast

from ..core import names
from ..core.dtypes import DTypeLike, as_dtype, is_floating
from ..core.tensor import Tensor, wrap
from ..ops.creation import zeros
from .initializer import Constant, XavierUniform

Fill = Callable[[Tensor], object]


class ParamAttr:
    """`learning_rate` multiplies the optimizer's, and `regularizer` replaces its weight decay."""

    def __init__(
        self,
        name: str | None = None,
        initializer: Fill | None = None,
        learning_rate: float = 1.0,
        regularizer: object = None,
        trainable: bool = True,
        *,
        need_clip: bool = True,
    ) -> None:
        self.name, self.initializer, self.learning_rate = name, initializer, learning_rate
        self.regularizer, self.trainable, self.need_clip = regularizer, trainable, need_clip


AttrLike = ParamAttr | Fill | str | bool | None


class Parameter(Tensor):
    """A tensor that a Layer registers and an optimizer updates. Make one with `create_parameter`."""

    __slots__ = ()

    persistable = True
    regularizer: object = None
    need_clip = True
    optimize_attr: dict[str, float]

    @property
    def trainable(self) -> bool:
        return not self._stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable

    def __deepcopy__(self, memo: dict[int, Any]) -> Parameter:
        """The copy gets a name of its own, because optimizers key their state by name."""
        twin = memo[id(self)] = cast(Parameter, wrap(self._data.copy(), type(self)))
        twin._stop_gradient = self._stop_gradient
        vars(twin).update(copy.deepcopy(vars(self), memo), _name=names.generate(f"{self.name}_deepcopy"))
        return twin

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


def make_parameter(
    owner: str, shape: Sequence[int], dtype: DTypeLike | None, attr: AttrLike, is_bias: bool, default: Fill | None
) -> Parameter | None:
    """A parameter named after `owner`, or None if `attr` is False."""
    if attr is False:
        return None
    if attr is None or attr is True or isinstance(attr, str):
        attr = ParamAttr(name=attr if isinstance(attr, str) else None)
    elif callable(attr):
        attr = ParamAttr(initializer=attr)
    elif not isinstance(attr, ParamAttr):
        raise TypeError(f"A parameter's attr is a ParamAttr, an initializer, a name or False, not {attr!r}.")

    parameter = cast(Parameter, wrap(zeros(shape, as_dtype(dtype))._data, Parameter))
    parameter.name = attr.name or names.generate(f"{owner}.{'b' if is_bias else 'w'}")
    usual = XavierUniform() if is_floating(parameter.dtype) and not is_bias else Constant(0)
    (attr.initializer or default or usual)(parameter)
    parameter.trainable, parameter.regularizer, parameter.need_clip = (attr.trainable, attr.regularizer, attr.need_clip)
    parameter.optimize_attr = {"learning_rate": attr.learning_rate}
    return parameter


def create_parameter(
    shape: Sequence[int],
    dtype: DTypeLike,
    name: str | None = None,
    attr: AttrLike = None,
    is_bias: bool = False,
    default_initializer: Fill | None = None,
) -> Parameter | None:
    """A parameter that belongs to no layer yet."""
    owner = names.generate("create_parameter")
    return make_parameter(owner, shape, dtype, name if attr is None else attr, is_bias, default_initializer)
