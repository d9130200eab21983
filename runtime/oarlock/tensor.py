"""A second path to the top level's functions on tensors."""

import sys as _sys

_top = _sys.modules["oarlock"]
__all__ = [name for name in _top.__all__ if getattr(vars(_top).get(name), "__module__", "").startswith("oarlock.ops.")]
globals().update({name: getattr(_top, name) for name in __all__})
