"""Layers over grids: convolution, pooling, normalisation, padding and resampling."""

from . import normalization
from .normalization import *

__all__ = [*normalization.__all__]
