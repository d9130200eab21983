"""Tensors on their way to another place."""

__all__: list[str] = []
