"""`fit` under `launch`, on one number of ranks after another."""

import json
import re

from .fitting import replicated_run
from .support import IS_EXHAUSTIVE, LAUNCH, ROOT, run


def results_on(ranks, folder, task):
    job = run(LAUNCH, "--nproc", ranks, "--threads", 1, "-m", "tests.model_rank", folder, task, cwd=ROOT, timeout=200)
    assert job.returncode == 0 and "Warning" not in job.stderr, job.stderr
    results = list(map(json.loads, re.findall(r"{.*}", job.stdout)))
    assert results == [results[0]] * ranks
    return results[0]


def test_replicas_give_the_same_run_on_any_ranks_and_across_a_stop(tmp_path):
    alone = replicated_run(tmp_path / "alone")
    rates = [row.split(",")[3] for row in alone["table"].splitlines()[1:]]
    assert len(set(rates)) > 1 and 2 < len(rates) < 30, "both callbacks must have acted"

    assert results_on(4, tmp_path, "stop") == {"whole": alone}
    for ranks in (3, 2) if IS_EXHAUSTIVE else (3,):
        assert results_on(ranks, tmp_path, "finish") == {"whole": alone, "replicated": alone, "plain": [50, 50]}
