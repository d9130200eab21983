"""A recurrent layer in float32, for a whole sequence and one direction.

What needs no state is done for all steps in large products. The rest is a product with the recurrent weights, which
are packed once, and the cell's arithmetic while that product is still in the cache.
"""

from .backward import gradients
from .forward import recurrence

__all__ = ["gradients", "recurrence"]
