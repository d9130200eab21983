"""Helpers beside the framework."""

__all__: list[str] = []
