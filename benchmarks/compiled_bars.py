"""The bars for `to_static`: against the faster PyTorch, against our own eager step, and in the time to compile."""

from __future__ import annotations

import argparse
import tempfile

from jobs import STATIC, Figures, print_table, run_job, verdict

# With 2 ranks, how many times faster than the faster of eager PyTorch and torch.compile.
PEER_BARS = {"tiny": 9, "mlp": 2.4, "resnet": 1.25, "gpt": 1.2}
EAGER_BARS = {"maths": 2}  # Against our own eager step, with any ranks. All else must not be slower.


def _cell(row: dict[str, Figures], others: list[str], bar: float | None) -> tuple[str, bool]:
    if not all(who in row for who in others):
        return "", True
    ratio = min(row[who]["seconds"] for who in others) / row[STATIC]["seconds"]
    if bar is None:
        return f"{ratio:.2f}x", True
    return f"{ratio:.2f}x (bar: {bar}x, {verdict(ratio >= bar)})", ratio >= bar


def report_steps(results: dict[str, dict[str, Figures]], options: argparse.Namespace) -> bool:
    rows, all_met = [], True
    for name, row in results.items():
        if STATIC in row and "first" in row[STATIC]:
            peers = _cell(row, ["torch", "torch.compile"], PEER_BARS.get(name) if options.nproc == 2 else None)
            eager = _cell(row, ["oarlock"], EAGER_BARS.get(name, 1))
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
