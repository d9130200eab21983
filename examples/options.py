"""Types for the examples' options, which argparse checks before any work starts."""

import math
import os
from argparse import ArgumentTypeError
from pathlib import Path


def count(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError(f"must be 1 or more, not {text}")
    return int(text)


def rate(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ArgumentTypeError(f"must be a number above 0, not {text}")
    return float(text)


def new_folder(text: str) -> Path:
    """A folder that can take a result, so that no run ends by failing to save, or by replacing another's."""
    try:
        Path(text).mkdir(parents=True, exist_ok=True)
        is_used = any(Path(text).iterdir())
    except OSError as error:
        raise ArgumentTypeError(f"cannot make the folder {text}: {error.strerror}") from None
    if is_used or not os.access(text, os.W_OK):
        raise ArgumentTypeError(f"{text} must be a new or empty folder that you can write to")
    return Path(text)
