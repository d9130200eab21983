"""The numbering behind names such as `linear_0.w_0`."""

from ..core.names import generate, guard

__all__ = ["generate", "guard"]
