"""A rank that trains a little, checks itself against one process on the whole batch, and says how it was started."""

import hashlib
import json
import os

import numpy as np

import oarlock as ol
import oarlock.distributed as dist
from oarlock import nn
from oarlock_comm import environment


def trained(wrap, ranks):
    ol.seed(0)
    model = wrap(nn.Sequential(nn.Linear(8, 300), nn.Tanh(), nn.Linear(300, 301), nn.Tanh(), nn.Linear(301, 1)))
    optimizer = ol.optimizer.SGD(0.01, parameters=model.parameters())
    for step in range(3):
        rows = np.concatenate([np.random.default_rng([step, rank]).random((2, 8), np.float32) for rank in ranks])
        (model(ol.to_tensor(rows)) - 1).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
    return np.concatenate([parameter.numpy().ravel() for parameter in model.parameters()])


group = dist.init_parallel_env()
rank, size = dist.get_rank(), dist.get_world_size()
weights = trained(lambda net: ol.DataParallel(net, comm_buffer_size=0.1, last_comm_buffer_size=0.001), [rank])
np.testing.assert_allclose(weights, trained(lambda net: net, range(size)), atol=1e-6)

from mpi4py import MPI  # noqa: E402  Only now, so that oarlock starts it.

facts = {
    "rank": rank,
    "local": environment.local_rank(),
    "library": MPI.get_vendor()[0],
    "transport": group._channel.transport.name,
    "bits": hashlib.sha256(weights).hexdigest(),
    "note": os.environ.get("NOTE"),
}
os.write(1, f"{json.dumps(facts)}\n".encode())
