"""Check an op, built in or your own, against expected values and against finite differences."""

from ._op_test import OpTest

__all__ = ["OpTest"]
