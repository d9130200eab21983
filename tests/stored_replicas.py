"""The run that stored/0.1-replicas was saved from, on two ranks after step 5. That folder is never written again."""

import random
from pathlib import Path

import oarlock as ol
import oarlock.distributed as dist

from .stored_run import Noisy

STORED = Path(__file__).parent / "stored" / "0.1-replicas"


def replicas_run(count=3, batch_size=2, **options):
    model = dist.Replicas(ol.nn.Linear(1, 1), count)
    return {"model": model, "loader": model.loader(Noisy(), batch_size, shuffle=True, **options)}


def take_step(model, batches):
    """For each replica its rows, their augmentation, and a draw in its turn."""
    seen = []
    for rows, noise in model.each(batches):
        model(ol.ones([1])).backward()
        seen.append([rows.tolist(), noise.tolist(), random.randrange(1000)])
    return model.gather(seen)
