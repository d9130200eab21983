"""The program of each rank that `spawn` starts. Its argument is the job's folder."""

import sys
from pathlib import Path

from ._spawned import run_rank

if __name__ == "__main__":
    run_rank(Path(sys.argv[1]))
