"""Weight decay that joins the gradient, for an optimizer's `weight_decay` or a ParamAttr's `regularizer`."""

__all__ = ["L1Decay", "L2Decay"]


class _Decay:
    def __init__(self, coeff: float = 0.0) -> None:
        self._coeff = float(coeff)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._coeff})"


class L1Decay(_Decay):
    """Adds `coeff * sign(weight)` to the gradient."""


class L2Decay(_Decay):
    """Adds `coeff * weight` to the gradient."""
