"""Norms, inverses and linear systems."""

__all__: list[str] = []
