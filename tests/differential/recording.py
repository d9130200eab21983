"""A fingerprint of each result that Paddle gave, so that the comparisons still bite where it is not installed.

It is a checksum of all that must match exactly, and one number that blends all the floats.
"""

import json
import math
import zlib
from pathlib import Path

import numpy as np
import pytest

_FOLDER = Path(__file__).with_name("recorded")


def fingerprint(outcome):
    exact, blend = zlib.crc32(b""), 0.0
    for seed, (label, (description, array)) in enumerate(sorted(outcome.items())):
        exact = zlib.crc32(f"{label} {description}".encode(), exact)
        if array.dtype.kind != "f":
            exact = zlib.crc32(str(array.tolist()).encode(), exact)
        elif array.size:
            values = array.astype("float64").ravel()
            finite = np.isfinite(values)
            exact = zlib.crc32(str([np.flatnonzero(~finite).tolist(), values[~finite].tolist()]).encode(), exact)
            values[~finite] = 0
            largest = np.abs(values).max(initial=1)
            weights = np.random.RandomState(seed).standard_normal(values.size)
            blend += (values / largest) @ weights / math.sqrt(values.size) + math.log(largest)
    return f"{exact:08x}", blend / math.sqrt(max(len(outcome), 1))


class Recording:
    """Those of one test module: for each test, one for each comparison that it makes."""

    def __init__(self, module):
        self._path = _FOLDER / f"{module}.json"
        self._stored = json.loads(self._path.read_text()) if self._path.exists() else {}
        self._fresh = {}

    def add(self, test, outcome):
        self._fresh.setdefault(test, []).append("{} {:.11g}".format(*fingerprint(outcome)))

    def write(self):
        if self._fresh:
            lines = [f"{json.dumps(test)}: {json.dumps(prints)}" for test, prints in self._fresh.items()]
            _FOLDER.mkdir(exist_ok=True)
            self._path.write_text("{\n" + ",\n".join(lines) + "\n}\n")

    def check(self, test, call, outcome, tol):
        if call >= len(self._stored.get(test, ())):
            pytest.skip("needs Paddle, or its results: run `make record-paddle`")
        (exact, blend), (their_exact, their_blend) = fingerprint(outcome), self._stored[test][call].split()
        cure = "differs from Paddle's recorded result. `make test-paddle` shows how."
        assert exact == their_exact, f"A shape, dtype, integer or NaN {cure}"
        assert abs(blend - float(their_blend)) <= 4 * tol + 1e-9, f"A float {cure}"
