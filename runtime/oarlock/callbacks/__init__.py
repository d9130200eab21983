"""What `Model.fit` calls as it goes: progress, saving, schedules, early stopping and records."""

from ._callback import Callback
from ._monitors import EarlyStopping, ReduceLROnPlateau
from ._progress import ProgBarLogger
from ._records import CSVLogger, TensorBoard
from ._routine import LRScheduler, ModelCheckpoint

__all__ = [
    "CSVLogger",
    "Callback",
    "EarlyStopping",
    "LRScheduler",
    "ModelCheckpoint",
    "ProgBarLogger",
    "ReduceLROnPlateau",
    "TensorBoard",
]
