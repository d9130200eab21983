"""Image data, its transforms, and models for it. As in Paddle, their names are also right here."""

import inspect as _inspect

from . import datasets, models, ops, transforms
from .datasets._images import get_image_backend, image_load, set_image_backend

__all__ = ["datasets", "get_image_backend", "image_load", "models", "ops", "set_image_backend", "transforms"]

_lifted = {
    name: getattr(package, name)
    for package in (datasets, models, transforms)
    for name in package.__all__
    if not _inspect.ismodule(getattr(package, name))
}
globals().update(_lifted)
__all__ += list(_lifted)
