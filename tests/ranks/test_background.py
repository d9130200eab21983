"""Calls with sync_op=False, messages, and ranks that follow the others."""

import re

import pytest

import oarlock as ol
import oarlock.distributed as dist

from ..support import mlp
from .support import RANK, SIZE, assert_same_gradients, rows, several_ranks, whole_batch

NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE


@several_ranks
def test_a_call_returns_before_the_others_have_come():
    tensor, token = ol.ones([3]), ol.zeros([])
    if RANK:
        dist.recv(token, 0)
    task = dist.all_reduce(tensor, sync_op=False)
    if not RANK:
        assert not task.is_completed()
        for rank in range(1, SIZE):
            dist.send(token, rank)
    dist.wait(tensor)
    assert task.is_completed() and tensor.tolist() == [SIZE] * 3


def test_two_groups_in_different_orders():
    groups, tensors = [None, dist.new_group()], [ol.ones([2]), ol.full([3], 2)]
    tasks = [dist.all_reduce(tensors[k], group=groups[k], sync_op=False) for k in (RANK % 2, 1 - RANK % 2)]
    assert all(task.wait() for task in tasks)
    assert [tensor.tolist() for tensor in tensors] == [[SIZE] * 2, [2 * SIZE] * 3]


def test_calls_on_one_tensor_keep_their_order_with_or_without_waiting():
    tensor = ol.ones([4, 2])[:, 0]
    for step in range(4):
        dist.all_reduce(tensor, sync_op=(step + RANK) % 3 == 2)
    dist.barrier()
    assert tensor.tolist() == [SIZE**4] * 4


def test_a_backward_pass_while_a_call_is_under_way():
    alone, replica, tensor = mlp(3, 2), ol.DataParallel(mlp(3, 2)), ol.ones([1])
    task = dist.all_reduce(tensor, sync_op=False)
    replica(rows(RANK, 3)).square().mean().backward()
    alone(whole_batch(3)).square().mean().backward()
    assert_same_gradients(replica, alone)
    assert task.wait() and tensor.item() == SIZE


@several_ranks
@pytest.mark.parametrize("notice", [lambda task: task.wait(), lambda _task: dist.barrier()])
def test_a_mismatch_in_the_background_names_the_line_that_started_it(notice):
    task = dist.all_reduce(ol.ones([1 + RANK]), sync_op=False)
    with pytest.raises(dist.CollectiveMismatch, match=r"float32\[2\] SUM +test_background.py:\d+"):
        notice(task)
    assert dist.barrier().wait()


@pytest.mark.parametrize("post", [dist.send, dist.isend])
def test_all_send_large_tensors_before_any_receives(post):
    tensor, got = ol.zeros([300_000]), ol.empty([300_000])
    tasks = [post(tensor.fill_(10 * RANK + number), NEXT) for number in range(3)]
    dist.barrier()
    for number in range(3):
        dist.recv(got, PREVIOUS)
        assert (got == 10 * PREVIOUS + number).all()
    assert all(task.wait() for task in tasks)


@several_ranks
def test_a_sender_that_is_far_ahead_waits(monkeypatch):
    monkeypatch.setattr("oarlock_comm.mailbox._MOST_HELD", 0)
    tensor = ol.zeros([])
    if RANK == 0:
        first, _ = dist.isend(tensor, 1), dist.send(tensor, 1)
        assert first.is_completed()
    for _ in range(2 * (RANK == 1)):
        dist.recv(tensor, 0)


def test_a_batch_and_objects():
    tensor, objects = ol.to_tensor([RANK]), []
    ring = [dist.P2POp(dist.irecv, tensor, PREVIOUS), dist.P2POp(dist.isend, tensor, NEXT)]
    assert all(task.wait() for task in dist.batch_isend_irecv(ring)) and tensor.item() == PREVIOUS
    dist.send_object_list([{"from": RANK}], NEXT)
    dist.recv_object_list(objects, src_in_group=PREVIOUS)
    assert objects == [{"from": PREVIOUS}]


@pytest.mark.parametrize("shape, dtype", [([2, 1], "float32"), ([2], "int32")])
def test_a_message_that_does_not_fit_changes_nothing(shape, dtype):
    wrong, right = ol.zeros(shape, dtype), ol.zeros([2])
    dist.send(ol.ones([2]), NEXT)
    dist.send(ol.full([2], 2), NEXT)
    with pytest.raises(dist.CollectiveMismatch) as caught:
        dist.recv(wrong, PREVIOUS)
    assert re.search(rf"(?s)send to rank {RANK} float32\[2\] +test_background.py.*recv .*{dtype}", str(caught.value))
    dist.recv(right, PREVIOUS)
    assert not wrong.any() and right.tolist() == [2, 2]


def test_ranks_follow_those_that_have_more_to_do():
    channel, seen = dist.get_group()._channel, []
    for step in range(SIZE):
        signature = channel.follow() if step > RANK else None
        tensor = ol.ones([step + 1]) if signature is None else ol.zeros(signature.shape)
        dist.all_reduce(tensor)
        seen.append(tensor.tolist())
    assert channel.follow() is None
    assert seen == [[SIZE - step] * (step + 1) for step in range(SIZE)]
