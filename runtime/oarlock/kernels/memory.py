"""Memory for kernels' results and work. It starts on a cache line, so that no vector straddles two."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.memory import LINE
from ..core.memory import empty as empty
from .threads import thread_slots


def scratch(size: int, dtype: Any) -> np.ndarray:
    """A row of at least `size` elements for each thread."""
    return empty((thread_slots(), size + -size % LINE), dtype)
