"""Functions over grids: convolution, pooling, normalisation, padding and resampling."""

from .normalization import batch_norm, group_norm, instance_norm, layer_norm, rms_norm

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm"]
