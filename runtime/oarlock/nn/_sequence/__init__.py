"""Layers over sequences: recurrent ones and Transformers."""

__all__: list[str] = []
