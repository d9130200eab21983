"""The part of Paddle's fleet that a data-parallel script uses."""

from . import utils

__all__ = ["utils"]
