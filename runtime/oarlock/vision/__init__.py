"""Image data, its transforms, and models for it."""

from . import datasets, models, transforms

__all__ = ["datasets", "models", "transforms"]
