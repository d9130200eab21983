"""Copies with elements repeated, reversed or rolled."""

__all__: list[str] = []
