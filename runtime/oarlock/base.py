"""A second path to `ParamAttr`, which Paddle's model code imports from `base.param_attr`."""

from ._import_paths import add_paths as _add_paths
from .nn._parameter import ParamAttr

__all__ = ["ParamAttr"]

_add_paths(__name__, {"param_attr": "ParamAttr"})
