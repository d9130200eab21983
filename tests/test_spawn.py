"""dist.spawn, and through it the faults of messages that end a job."""

import os
import signal
import tempfile
import threading

import pytest

import oarlock as ol
import oarlock.distributed as dist


def finished(function, **options):
    context = dist.spawn(function, nprocs=2, join=False, daemon=True, timeout=60, **options)
    assert context.join(90)
    return context


def test_a_closure_runs_on_each_rank_and_its_results_come_back(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    start = ol.to_tensor([1.0])

    def work(factor):
        dist.init_parallel_env()
        rank, tensor = dist.get_rank(), ol.zeros([500_000])
        print("hello from", rank)
        dist.all_reduce(start)
        if rank:
            dist.recv(tensor, 0)
        else:
            dist.send(tensor + 1, 1)  # Its rank ends without waiting.
        return rank, start * factor, int(tensor.sum())

    context = finished(work, args=(3,))
    assert [(rank, t.item(), total) for rank, t, total in context.results] == [(0, 6, 0), (1, 6, 500_000)]
    assert context.return_queues[1].get()[0] == 1 and start.item() == 1
    assert "hello from 1" in capsys.readouterr().out and not list(tmp_path.glob("oarlock-spawn-*"))


def test_the_first_exception_is_raised_with_its_rank_and_line():
    class Own(ValueError):
        pass

    def work():
        dist.init_parallel_env()
        if dist.get_rank() == 1:
            raise Own("bad batch")
        dist.barrier()

    with pytest.raises(Own, match="bad batch") as caught:
        finished(work)
    assert "on rank 1" in str(caught.value.__cause__) and "in work" in str(caught.value.__cause__)


def test_a_rank_that_is_killed_is_named():
    with pytest.raises(RuntimeError, match=r"(?s)rank 1.*SIGKILL"):
        finished(lambda: dist.get_rank() and os.kill(os.getpid(), signal.SIGKILL))


@pytest.mark.parametrize("call, kind", [(dist.recv, dist.CollectiveMismatch), (dist.send, RuntimeError)])
def test_a_peer_that_has_left(call, kind):
    def work():
        dist.init_parallel_env()
        if dist.get_rank() == 0:
            call(ol.ones([2]), 1)

    with pytest.raises(kind, match=rf"rank 1 left the job before .*{call.__name__} .*test_spawn.py:\d+"):
        finished(work)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"nprocs": 0}, "nprocs"),
        ({"args": 3}, "tuple"),
        ({"args": [threading.Lock()]}, "cannot send"),
        ({"ips": "a,b"}, "launch --hosts"),
        ({"colour": 1}, "no option"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        dist.spawn(print, **options)
