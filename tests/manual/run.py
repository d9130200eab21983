"""Run the Python in the manual: python -m tests.manual.run [docs/PAGE.md ...]"""

import sys
import tempfile
from pathlib import Path

from ..support import LAUNCH, run
from .pages import PAGES, ROOT, fragments_of, is_about_ranks, name_of, scripts_of


def run_fragments(pages, ranks, folder):
    """All in one job, since starting one costs more than most pages do."""
    starter = [LAUNCH, "--nproc", ranks, "--timeout", 100] if ranks > 1 else [sys.executable]
    job = run(*starter, "-m", "tests.manual.reader", folder, *pages, cwd=ROOT, timeout=200)
    assert job.returncode == 0, job.stderr[-6000:]
    assert all(job.stdout.count(f"ran {name_of(page)}\n") == ranks for page in pages), job.stdout
    return job


def run_script(block, folder):
    (folder / "train.py").write_text(block.code, encoding="utf-8")
    starter = [sys.executable] if block.said("script") == ["python"] else [LAUNCH, "--nproc", 2]
    job = run(*starter, "train.py", cwd=folder, timeout=200)
    assert job.returncode == 0, f"{block}\n{job.stderr[-6000:]}"
    return job


def main(pages):
    for page in pages:
        if fragments_of(page):
            with tempfile.TemporaryDirectory() as folder:
                job = run_fragments([page], 2 if is_about_ranks(page) else 1, folder)
                print(job.stdout + job.stderr, end="")
        for block in scripts_of(page):
            with tempfile.TemporaryDirectory() as folder:
                job = run_script(block, Path(folder))
                print(f"{job.stdout}{job.stderr}ran {block}")


if __name__ == "__main__":
    main([Path(name).resolve() for name in sys.argv[1:]] or PAGES)
