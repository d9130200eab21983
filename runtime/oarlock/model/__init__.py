"""Training, evaluating and predicting in one call each."""

from ._model import Model

__all__ = ["Model"]
