"""What crosses the network, and when. One of the jobs has fake hosts, which talk by TCP."""

import contextlib
import os
import socket
import struct
import sys
import time

import numpy as np
import pytest

import oarlock as ol
import oarlock.distributed as dist
from oarlock import nn
from oarlock_comm import environment, guard, teams
from oarlock_comm.channel import Reports
from oarlock_comm.transport import AVG, MAX, MIN, PROD, SUM

from ..jobs import wait_until
from ..support import assert_close, normal
from .support import RANK, SIZE, rows, several_ranks

pytestmark = several_ranks
PASS = guard.Signature("a pass")


@pytest.fixture
def channel():
    return dist.get_group()._channel


@pytest.fixture
def across_hosts(channel):
    if channel.transport.name != "shm+mpi":
        pytest.skip("needs several hosts")


def tcp_bytes():
    """What each of this process's connections has received."""
    counts = {}
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError, struct.error):
            if (name := os.readlink(f"/proc/self/fd/{descriptor}")).startswith("socket:"):
                with socket.socket(fileno=os.dup(int(descriptor))) as connection:
                    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 136)
                    (counts[name],) = struct.unpack_from("Q", info, 128)
    return counts


def received_by_each_host(channel, action):
    before = tcp_bytes()
    channel.barrier()
    action()
    mine = sum(count - before.get(name, 0) for name, count in tcp_bytes().items())
    totals = {}
    for host, count in channel.all_gather_object((RANK - environment.local_rank(), mine)):
        totals[host] = totals.get(host, 0) + count
    return list(totals.values())


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's counters")
def test_a_gradient_crosses_tcp_once_between_hosts_and_never_within_one(channel):
    model, tensor, size = ol.DataParallel(nn.Linear(500, 500)), ol.ones([501, 500]), 501 * 500 * 4
    for action in (lambda: model(rows(RANK, 500)).sum().backward(), lambda: dist.all_reduce(tensor)):
        totals = received_by_each_host(channel, action)
        least = 2 * size * (len(totals) - 1) / len(totals)
        assert all(least <= total + 8 < least + size / 20 for total in totals), totals
        assert (len(totals) > 1 and environment.wants_shared_memory()) == (channel.transport.name == "shm+mpi")


def test_a_started_bucket_arrives_while_the_rank_does_other_things(channel, across_hosts):
    buckets = channel.buckets([(np.dtype("float32"), 1 << 20, np), (np.dtype("float64"), 1, np)], "two buckets")
    large, single = buckets.arrays
    large[:], single[:] = 1 + 2 * RANK, RANK
    buckets.begin(guard.digest(PASS))
    buckets.start_next()
    wait_until(lambda: (large == SIZE).all(), 30)
    assert single == RANK
    buckets.start_next()
    channel.finish(buckets, PASS, b"0", Reports())
    assert single == (SIZE - 1) / 2


def test_the_courier_rests_after_a_pass_and_forgets_a_failed_one(channel, across_hosts):
    from oarlock_comm import courier

    buckets = channel.buckets([(np.dtype("float32"), 100, np)], "a bucket")
    if RANK == 0:  # The others never begin.
        buckets.begin(0)
        buckets.start_next()
        time.sleep(0.005)
    del buckets
    wait_until(lambda: not courier.take.__self__._called.is_set(), 30)


@pytest.mark.parametrize("name, value", [("float16", 40_000), ("bfloat16", 1e30)])
def test_narrow_buckets_hold_the_mean_where_the_sum_would_overflow(channel, name, value):
    dtype = np.dtype(getattr(ol, name))
    buckets = channel.buckets([(dtype, 101, np)], "a narrow bucket")
    terms = [(value * (1 + normal(101, seed=rank) / 50)).astype(dtype) for rank in range(SIZE)]
    buckets.arrays[0][:] = terms[RANK]
    buckets.begin(guard.digest(PASS))
    buckets.start_next()
    channel.finish(buckets, PASS, b"0", Reports())
    assert_close(buckets.arrays[0].astype("float64"), np.array(terms, "float64").mean(0), 1e-2)
    assert len(set(channel.all_gather_object(buckets.arrays[0].tobytes()))) == 1


@pytest.mark.parametrize(
    "reduction, truth", [(SUM, np.sum), (AVG, np.mean), (MAX, np.max), (MIN, np.min), (PROD, np.prod)]
)
def test_large_reductions_between_hosts(channel, across_hosts, reduction, truth):
    count = 600_001 if reduction == SUM else 5003  # More than is staged at a time.
    terms = np.array([np.resize(normal(997, seed=rank, dtype="float64"), count) for rank in range(SIZE)])
    terms[-1, 7] = np.nan
    values = terms[RANK].copy()
    channel.all_reduce(values, reduction)
    np.testing.assert_allclose(values, truth(terms, axis=0), atol=1e-12)


@pytest.mark.parametrize("count", [0, 1, 1001])
def test_an_exchange_in_stages(channel, monkeypatch, count):
    from oarlock_comm import exchange

    monkeypatch.setattr(teams, "LARGEST_TEAM", 2)
    channel.barrier()
    comm, values = channel.transport.mpi.comm.Dup(), normal(count, seed=RANK)
    for is_ready in exchange.all_reduce(comm, [exchange.Share(values, range(SIZE))], AVG, SIZE, 0):
        channel._progress.wait(is_ready)
    comm.Free()
    assert_close(values, np.mean([normal(count, seed=rank) for rank in range(SIZE)], 0))
    assert len(set(channel.all_gather_object(values.tobytes()))) == 1
