"""Mixed precision: 16-bit products, float32 where it matters, and a loss scale that keeps small gradients alive."""

from ._auto_cast import auto_cast, is_bfloat16_supported, is_float16_supported
from ._decorate import decorate
from ._scaler import GradScaler

__all__ = ["GradScaler", "auto_cast", "decorate", "is_bfloat16_supported", "is_float16_supported"]
