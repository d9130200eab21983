"""Norms, inverses and linear systems."""

from ..ops.linear_systems import inverse as inv
from ..ops.linear_systems import solve
from ..ops.magnitudes import cdist, matrix_norm, norm, vector_norm
from ..ops.products import matmul

__all__ = ["cdist", "inv", "matmul", "matrix_norm", "norm", "solve", "vector_norm"]
