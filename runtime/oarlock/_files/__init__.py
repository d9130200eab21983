"""Weights and training state on disk."""

__all__: list[str] = []
