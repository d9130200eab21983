"""Parameters, and the attributes that say how to make and train one."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, cast

from ..core import names
from ..core.dtypes import DTypeLike, as_dtype, is_floating
from ..core.mode import eagerly, mode, require_untraced
from ..core.place import Place, as_place
from ..core.tensor import Tensor, require_tensor, wrap
from ..ops.creation import constant
from ..ops.specs import as_ints
from .initializer import Constant, Initializer, XavierUniform, global_initializer

Fill = Callable[[Tensor], object]


class ParamAttr:
    """`learning_rate` multiplies the optimizer's, and `regularizer` replaces its weight decay.

    `do_model_average` is only copied to the parameter, for code that averages models to read.
    """

    def __init__(
        self,
        name: str | None = None,
        initializer: Fill | None = None,
        learning_rate: float = 1.0,
        regularizer: object = None,
        trainable: bool = True,
        do_model_average: bool = True,
        need_clip: bool = True,
    ) -> None:
        if name is not None and not (isinstance(name, str) and name):
            complaint = ValueError if isinstance(name, str) else TypeError
            raise complaint(f"ParamAttr's name is a string that is not empty, or None, not {name!r}.")
        if not (initializer is None or callable(initializer)) or isinstance(initializer, type):
            raise TypeError(f"ParamAttr's initializer is one such as initializer.Constant(1), not {initializer!r}.")
        self.name, self.initializer, self.learning_rate = name, initializer, learning_rate
        self.regularizer, self.trainable = regularizer, trainable
        self.do_model_average, self.need_clip = do_model_average, need_clip

    @staticmethod
    def _to_attr(arg: Any) -> Any:
        """The ParamAttr that a layer's `weight_attr` stands for, False for no parameter, or a list for a list."""
        if arg is False or isinstance(arg, ParamAttr):
            return arg
        if arg is None or arg is True or isinstance(arg, str):
            return ParamAttr(name=arg if isinstance(arg, str) and arg else None)
        if isinstance(arg, list | tuple):
            return [ParamAttr._to_attr(each) for each in arg]
        if hasattr(arg, "_coeff"):  # The regularizers are a layer above this one.
            return ParamAttr(regularizer=arg)
        if callable(arg):
            return ParamAttr(initializer=arg)
        raise TypeError(f"A parameter's attr is a ParamAttr, initializer, regularizer, name or False, not {arg!r}.")


AttrLike = ParamAttr | Fill | str | bool | None


class Parameter(Tensor):
    """A tensor that a Layer registers and an optimizer updates. It shares the memory of a contiguous `data`."""

    __slots__ = ()

    persistable = True
    regularizer: object = None
    need_clip = True
    do_model_average: bool | None = None
    is_distributed = False
    optimize_attr: dict[str, float]

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True, *, name: str | None = None) -> None:
        source = constant((0,), 0, as_dtype(None)) if data is None else require_tensor(data, "Parameter")
        if not source._data.flags.c_contiguous:  # The optimizers' kernels see a parameter as one flat range.
            source = wrap(source._data.copy())
        self._data, self._edge, self._leaf, self._version = source._data, None, None, None
        source._shared_version().admit(self)
        self.stop_gradient = not requires_grad
        self.name = name or names.generate("_eager_param_base")
        self.optimize_attr = {"learning_rate": 1.0}

    @property
    def trainable(self) -> bool:
        """The opposite of `stop_gradient`. Set it to False to freeze the parameter."""
        return not self._stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable

    def __deepcopy__(self, memo: dict[int, Any]) -> Parameter:
        """The copy gets a name of its own, because optimizers key their state by name."""
        twin = memo[id(self)] = cast(Parameter, wrap(self._data.copy(), type(self)))
        twin._stop_gradient = self._stop_gradient
        vars(twin).update(copy.deepcopy(vars(self), memo), _name=self.name + names.generate("_deepcopy"))
        return twin

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


def make_parameter(
    owner: str,
    shape: Sequence[int],
    dtype: DTypeLike | None,
    attr: AttrLike,
    is_bias: bool,
    default: Fill | None,
    device: Place | str | None = None,
) -> Parameter | None:
    """A parameter named after `owner`, or None if `attr` is False."""
    wanted = ParamAttr._to_attr(attr)
    if wanted is False:
        return None
    if not isinstance(wanted, ParamAttr):
        raise TypeError(f"One parameter takes one attr, not {attr!r}.")
    lengths = as_ints(shape)
    if any(length < 0 for length in lengths):
        raise ValueError(f"A parameter of {owner} cannot have the shape {list(lengths)}. Lengths are 0 or more.")

    parameter = cast(Parameter, wrap(as_place(device)._zeros(lengths, as_dtype(dtype)), Parameter))
    parameter.name = wanted.name or names.generate(f"{owner}.{'b' if is_bias else 'w'}")
    usual = XavierUniform() if is_floating(parameter.dtype) and not is_bias else Constant(0)
    fill = wanted.initializer or global_initializer(is_bias) or default or usual
    require_untraced("makes a parameter")
    with eagerly():
        if isinstance(fill, Initializer):
            fill(parameter, None)  # A subclass's `__call__` may insist on the block.
        else:
            fill(parameter)
    if mode.recorder is not None:
        mode.recorder.declare(parameter)
    parameter.trainable, parameter.regularizer = wanted.trainable, wanted.regularizer
    parameter.need_clip, parameter.do_model_average = wanted.need_clip, wanted.do_model_average
    parameter.optimize_attr = {"learning_rate": wanted.learning_rate}
    return parameter


def create_parameter(
    shape: Sequence[int],
    dtype: DTypeLike,
    name: str | None = None,
    attr: AttrLike = None,
    is_bias: bool = False,
    default_initializer: Fill | None = None,
) -> Parameter | None:
    """A parameter that belongs to no layer yet. Beside an `attr`, `name` is the stem of its generated name."""
    owner = name or names.generate("create_parameter")
    return make_parameter(owner, shape, dtype, name if attr is None else attr, is_bias, default_initializer)
