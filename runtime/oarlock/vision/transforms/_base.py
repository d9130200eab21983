"""What all transforms share, and chaining them."""

from __future__ import annotations

import types
from collections.abc import Callable, Sequence
from typing import Any

Keys = Sequence[str] | None


class Compose:
    """Applies each of `transforms` in turn."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        self.transforms = transforms

    def __call__(self, data: Any) -> Any:
        for transform in self.transforms:
            data = transform(data)
        return data

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self.transforms)})"


class BaseTransform:
    """Subclass it, and define `_apply_image`.

    A transform takes one input or a tuple. `keys` says what each input is, and the method `_apply_<key>`
    transforms it; further inputs pass unchanged. `_get_params` runs first and its result is kept in `params`,
    so that an image and its mask can share one random choice.
    """

    def __init__(self, keys: Keys = None) -> None:
        if isinstance(keys, str) or not isinstance(keys, Sequence | None):
            raise ValueError(f"keys is a list of names, such as ['image', 'mask'], not {keys!r}.")
        self.keys = ("image",) if keys is None else keys
        self.params: Any = None
        for key in self.keys:
            if key not in ("image", "boxes", "mask", "coords"):  # As in Paddle, these fail only when they come.
                self._method_for(key)

    def __class_getitem__(cls, kinds: Any) -> types.GenericAlias:
        return types.GenericAlias(cls, kinds)

    def _get_params(self, _inputs: tuple[Any, ...]) -> Any:
        return None

    def _method_for(self, key: str) -> Callable[[Any], Any]:
        if not hasattr(self, f"_apply_{key}"):
            raise NotImplementedError(f"{type(self).__name__} has no _apply_{key} method. Define one in a subclass.")
        return getattr(self, f"_apply_{key}")

    def __call__(self, inputs: Any) -> Any:
        inputs = inputs if isinstance(inputs, tuple) else (inputs,)
        self.params = self._get_params(inputs)
        results = [self._method_for(key)(value) for key, value in zip(self.keys, inputs, strict=False)]
        results += inputs[len(results) :]
        return results[0] if len(results) == 1 else tuple(results)

    def __repr__(self) -> str:
        hidden = ("keys", "params")
        settings = (f"{name}={value!r}" for name, value in vars(self).items() if name not in hidden and name[0] != "_")
        return f"{type(self).__name__}({', '.join(settings)})"
