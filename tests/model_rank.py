"""One job of test_model_jobs.py. The first job stops two runs, and a later one finishes them."""

import contextlib
import json
import sys
from pathlib import Path

import oarlock.distributed as dist

from .fitting import Census, Epochs, Mishap, prepared, replicated_run, samples


def plain_run(folder, *more):
    model, epochs = prepared(metrics=Census()), Epochs()
    model.fit(samples(50), batch_size=3, epochs=2, verbose=0, callbacks=[epochs, *more], checkpoint_dir=folder)
    return [logs["seen"] for logs in epochs.trained]


def main(folder, stops):
    results = {"whole": replicated_run(folder / f"on-{dist.get_world_size()}")}
    for name, run, step in [("replicated", replicated_run, 8), ("plain", plain_run, 2)]:
        with contextlib.suppress(SystemExit):
            results[name] = run(folder / name, *[Mishap(step)] * stops)
    print(json.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2] == "stop")
