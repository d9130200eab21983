"""The bars for `to_static`: against the faster PyTorch, against our own eager step, and in the time to compile.

`compare.py` reports them all. Run by itself, this compares with the eager step alone, which needs no peer.
"""

from __future__ import annotations

import argparse
import sys
import tempfile

from jobs import PAIRED, STATIC, Figures, print_table, run_job, verdict
from workloads import WORKLOADS

# With 2 ranks, how many times faster than the faster of eager PyTorch and torch.compile.
PEER_BARS = {"tiny": 9, "mlp": 2.4, "resnet": 1.25, "gpt": 1.2}
EAGER_BARS = {"maths": 2}  # Against our own eager step, with any ranks. All else must not be slower.


def _cell(ratio: float, bar: float | None) -> tuple[str, bool]:
    if bar is None:
        return f"{ratio:.2f}x", True
    return f"{ratio:.2f}x (bar: {bar}x, {verdict(ratio >= bar)})", ratio >= bar


def _against_eager(name: str, ranks: int) -> tuple[str, bool]:
    """Two jobs differ by more than some of these gains, so both sides run in one."""
    return _cell(run_job(PAIRED, [name], ranks)[name]["gain"], EAGER_BARS.get(name, 1))


def _against_peers(name: str, row: dict[str, Figures], ranks: int) -> tuple[str, bool]:
    if not row.keys() >= {"torch", "torch.compile"}:
        return "", True
    ratio = min(row["torch"]["seconds"], row["torch.compile"]["seconds"]) / row[STATIC]["seconds"]
    return _cell(ratio, PEER_BARS.get(name) if ranks == 2 else None)


def report_steps(results: dict[str, dict[str, Figures]], options: argparse.Namespace) -> bool:
    rows, all_met = [], True
    for name, row in results.items():
        if STATIC in row and "first" in row[STATIC]:
            peers, eager = _against_peers(name, row, options.nproc), _against_eager(name, options.nproc)
            rows.append([name, peers[0], eager[0], f"{row[STATIC]['bytes'] / 1e6:.0f}"])
            all_met &= peers[1] and eager[1]
    print_table([STATIC, "against the faster PyTorch", "against eager oarlock", "peak MB a rank"], rows)
    return all_met


def _cold_start(who: str, name: str, options: argparse.Namespace) -> float:
    with tempfile.TemporaryDirectory() as cache:
        empty_caches = dict.fromkeys(("NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), cache)
        return run_job(who, [name], options.nproc, options.peers, **empty_caches)[name]["first"]


def report_compiling(names: list[str], options: argparse.Namespace) -> bool:
    """From the start of the job to the end of its first step. Ours includes the kernels that eager code needs too."""
    rows, all_met = [], True
    for name in names:
        ours, theirs = (_cold_start(who, name, options) for who in (STATIC, "torch.compile"))
        rows.append([name, f"{ours:.1f}", f"{theirs:.1f}", verdict(ours < theirs)])
        all_met &= ours < theirs
    print_table(["first step with empty caches, in s", STATIC, "torch.compile", "bar: sooner"], rows)
    return all_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nproc", type=int, default=2)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=[*PEER_BARS, *EAGER_BARS])
    options = parser.parse_args()
    cells = {name: _against_eager(name, options.nproc) for name in options.workloads}
    print_table([STATIC, "against eager oarlock"], [[name, text] for name, (text, _) in cells.items()])
    return 0 if all(is_met for _, is_met in cells.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
