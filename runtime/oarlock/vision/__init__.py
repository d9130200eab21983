"""Image data, its transforms, and models for it."""

from . import datasets, models, transforms
from .datasets._images import get_image_backend, image_load, set_image_backend

__all__ = ["datasets", "get_image_backend", "image_load", "models", "set_image_backend", "transforms"]
