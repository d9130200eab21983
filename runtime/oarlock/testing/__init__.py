"""Checks for ops."""

__all__: list[str] = []
