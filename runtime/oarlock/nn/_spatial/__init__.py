"""Layers over grids: convolution, pooling, normalisation, padding and resampling."""

__all__: list[str] = []
