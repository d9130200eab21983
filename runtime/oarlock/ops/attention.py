"""Attention, and the masks of sequences."""

__all__: list[str] = []
