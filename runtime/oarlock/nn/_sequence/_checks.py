"""Checks of the arguments that several of these layers take."""

from __future__ import annotations

from .._layer import Layer


def require_positive(layer: Layer, **sizes: int) -> None:
    for name, size in sizes.items():
        if size <= 0:
            raise ValueError(f"{type(layer).__name__} needs a {name} of 1 or more, not {size}.")


def require_probability(layer: Layer, dropout: float) -> None:
    if not 0 <= dropout <= 1:
        raise ValueError(f"{type(layer).__name__}'s dropout is a probability from 0 to 1, not {dropout}.")
