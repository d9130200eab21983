"""A rank of the fault matrix: faulty_rank.py FAULT PHASE VICTIM. It trains and saves until the victim is struck."""

import ctypes
import os
import signal
import sys
import time

import oarlock as ol
import oarlock.distributed as dist
from oarlock import nn
from oarlock.collectives import world

FAULT, PHASE, VICTIM = sys.argv[1:]
IS_VICTIM = dist.get_rank() == int(VICTIM)


def mismatch():
    """Each kind is caught and shown, but for the last."""
    values = ol.ones([2])
    odd_calls = [
        lambda: dist.barrier(),
        lambda: dist.all_reduce(values.astype("float64")),
        lambda: dist.all_reduce(ol.ones([3])),
        lambda: dist.all_reduce(values, dist.ReduceOp.MAX),
    ]
    for call in odd_calls:
        try:
            call() if IS_VICTIM else dist.all_reduce(values)
        except dist.CollectiveMismatch as error:
            print(error)
        assert values.tolist() == [1, 1]
    dist.broadcast(values, int(IS_VICTIM))


def strike(phase):
    if phase != PHASE:
        return
    if FAULT == "mismatch":
        mismatch()
    elif IS_VICTIM:
        print("struck at", time.time(), flush=True)
        if FAULT == "exception":
            raise KeyError("lost")
        if FAULT == "return":
            sys.exit()
        if FAULT == "_exit":
            os._exit(0)
        if FAULT == "sleep":
            time.sleep(600)
        if FAULT == "native":
            ctypes.PyDLL(None).sleep(600)  # With the GIL held.
        os.kill(os.getpid(), getattr(signal, FAULT))


class Net(nn.Linear):
    def forward(self, x):
        strike("forward")
        hidden = super().forward(x)
        hidden.register_hook(lambda _: strike("backward"))
        return hidden * 2


class Saved:
    def state_dict(self):
        strike("save")
        return {}

    def set_state_dict(self, state):
        pass


def shorten_timeout():
    """Only now that all is loaded and compiled, which a busy machine may take any time for."""
    dist.barrier()
    if FAULT in ("SIGSTOP", "sleep", "native"):
        for progress in world._world._channel._progress.groups.values():
            progress.timeout = 2


if (FAULT, PHASE) == ("SIGSTOP", "start-up") and not IS_VICTIM:
    time.sleep(600)  # Its launcher has a short timeout, which nothing else must reach first.
strike("start-up")
print(dist.init_parallel_env())
if PHASE == "subgroup":
    group = dist.new_group()
    shorten_timeout()
    strike("subgroup")
    dist.barrier(group)
model = ol.DataParallel(Net(2, 2))
if PHASE == "save":
    keeper = dist.Checkpointer(f"run-{os.getpid()}", saved=Saved())
    shorten_timeout()
    keeper.save(1)
wanted, PHASE = PHASE, ""
model(ol.ones([1, 2])).backward()
shorten_timeout()
PHASE = wanted
model(ol.ones([1, 2])).backward()
print("the job went on")
