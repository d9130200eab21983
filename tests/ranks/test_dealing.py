"""The collectives that give ranks different results, in every dtype and layout."""

import numpy as np
import pytest

import oarlock as ol
import oarlock.distributed as dist

from .support import RANK, SIZE, several_ranks

LAST = SIZE - 1
REDUCTIONS = {"SUM": np.sum, "MAX": np.max, "MIN": np.min, "PROD": np.prod, "AVG": np.mean}


def part(source, target=0, shape=(2, 3), dtype="float32"):
    """Small whole numbers, which every dtype holds. Axes lie in memory in the reverse order."""
    values = (np.arange(int(np.prod(shape))) + 3 * source + target) % 4
    tensor = ol.to_tensor(values.reshape(shape[::-1])).astype(dtype)
    return tensor.transpose(list(range(len(shape)))[::-1]) if len(shape) > 1 else tensor


def same(tensors, truths):
    return [(t.dtype, t.shape, t.astype("float64").tolist()) for t in tensors] == [
        (t.dtype, t.shape, t.astype("float64").tolist()) for t in truths
    ]


def check_everything(shape, dtype, sync_op):
    def make(source, target=0):
        return part(source, target, shape, dtype)

    def total(target):
        return sum(make(rank, target).astype("float64") for rank in range(SIZE)).astype(dtype)

    mine, by_rank = [make(RANK, target) for target in range(SIZE)], [make(rank) for rank in range(SIZE)]
    summed, reduced, copied, scattered, share, received = (make(RANK) for _ in range(6))
    everywhere, gathered, traded = [], [], []
    tasks = [
        dist.all_reduce(summed, sync_op=sync_op),
        dist.reduce(reduced, LAST, sync_op=sync_op),
        dist.broadcast(copied, LAST, sync_op=sync_op),
        dist.all_gather(everywhere, mine[0], sync_op=sync_op),
        dist.gather(mine[0], gathered if RANK == LAST else None, LAST, sync_op=sync_op),
        dist.scatter(scattered, mine if RANK == LAST else None, LAST, sync_op=sync_op),
        dist.reduce_scatter(share, mine, sync_op=sync_op),
        dist.alltoall(traded, mine, sync_op=sync_op),
        dist.send(mine[0], (RANK + 1) % SIZE, sync_op=sync_op),
        dist.recv(received, (RANK - 1) % SIZE, sync_op=sync_op),
    ]
    assert all(task.wait() and task.is_completed() for task in reversed(tasks))
    assert same([summed, reduced, copied], [total(0), total(0) if RANK == LAST else make(RANK), make(LAST)])
    assert same([scattered, share, received], [make(LAST, RANK), total(RANK), make((RANK - 1) % SIZE)])
    assert same(everywhere, by_rank) and same(gathered, by_rank if RANK == LAST else [])
    assert same(traded, [make(rank, RANK) for rank in range(SIZE)])
    assert same(mine, [make(RANK, target) for target in range(SIZE)])


@pytest.mark.parametrize("sync_op", [True, False])
@pytest.mark.parametrize(
    "shape, dtype",
    [((), "float32"), ((0, 3), "int64"), ((5,), "bool"), ((2, 3), "float16"), ((2, 3, 2, 2), "bfloat16")],
)
def test_every_call(shape, dtype, sync_op):
    check_everything(shape, dtype, sync_op)


@several_ranks
def test_messages_beyond_the_largest_count_go_in_pieces(monkeypatch):
    from oarlock_comm import mpi_calls

    monkeypatch.setattr(mpi_calls, "LARGEST_COUNT", 23)
    check_everything((7, 5), "float32", True)
    dist.barrier()  # A send ends in the background, and must still find the patched count.


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_every_reduction(reduction):
    op, reduced, share = getattr(dist.ReduceOp, reduction), part(RANK), ol.empty([2, 3])
    dist.reduce(reduced, 0, op)
    dist.reduce_scatter(share, [part(RANK, target) for target in range(SIZE)], op)
    truth = REDUCTIONS[reduction]([part(rank, RANK).numpy() for rank in range(SIZE)], axis=0)
    assert np.allclose(share, truth) and np.allclose(reduced, part(RANK) if RANK else truth)


def test_uneven_parts_and_one_tensor_for_both_ends():
    rows = ol.concat([ol.full([target, 2], RANK) for target in range(SIZE)])
    result = ol.empty([RANK * SIZE, 2])
    dist.alltoall_single(result, rows, list(range(SIZE)), [RANK] * SIZE)
    assert result.tolist() == [[rank, rank] for rank in range(SIZE) for _ in range(RANK)]
    both = ol.arange(SIZE) + 10 * RANK
    dist.alltoall_single(both, both)
    assert both.tolist() == [10 * rank + RANK for rank in range(SIZE)]


def test_objects_are_scattered():
    got = [None, None]
    dist.scatter_object_list(got, ["x" * rank for rank in range(SIZE)] if RANK == LAST else None, LAST)
    assert got == ["x" * RANK]


def test_roots_in_a_subgroup_are_ranks_of_the_job_and_it_can_be_destroyed():
    members = list(range(SIZE))[-2:]
    group, gathered = dist.new_group(members), []
    dist.gather(ol.to_tensor(RANK), gathered, LAST, group)
    assert [int(each) for each in gathered] == (members if RANK == LAST else [])
    assert dist.get_group(group.id) is group and dist.get_backend(group) == "MPI"
    dist.destroy_process_group(group)
    with pytest.raises(RuntimeError, match="destroy_process_group"):
        dist.barrier(group)


def test_new_groups_backend_and_timeout():
    assert [dist.new_group(backend=name).nranks for name in (dist.get_backend(), "gloo")] == [SIZE, SIZE]
    with pytest.raises(ValueError, match="timedelta, not 30"):
        dist.new_group(timeout=30)


@several_ranks
def test_the_group_of_all_comes_back():
    dist.destroy_process_group()
    assert not dist.is_initialized() and dist.get_rank() == RANK
    with pytest.raises(RuntimeError, match="init_parallel_env"):
        dist.barrier()
    assert dist.init_parallel_env() is dist.get_group() and dist.barrier().wait()


@several_ranks
@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda: dist.reduce(ol.ones([1]), RANK), "same destination"),
        (lambda: dist.gather(ol.ones([1 + RANK]), [], 0), "on shape"),
        (lambda: dist.scatter(ol.ones([1 + RANK]), [ol.ones([1])] * SIZE), "on shape"),
        (lambda: dist.alltoall([], [ol.ones([1 + RANK])] * SIZE), r"(?s)rank 0 sent.*\[1\] to rank 1.*\[2\] from"),
    ],
)
def test_a_mismatch_raises_everywhere(call, cause):
    with pytest.raises(dist.CollectiveMismatch, match=cause):
        call()


@pytest.mark.parametrize(
    "fault, message",
    [
        (lambda: dist.reduce(ol.ones([1]), SIZE), "dst="),
        (lambda: dist.scatter(ol.ones([1]), None, RANK), "an entry for each"),
        (lambda: dist.gather(ol.ones([1]), None, RANK), "fills a list"),
        (lambda: dist.reduce_scatter(ol.ones([1]), [ol.ones([2])] * SIZE), r"entry 0 is float32\[2\]"),
        (lambda: dist.alltoall_single(ol.ones([2]), ol.ones([2]), [3] * SIZE), "in_split_sizes"),
        (lambda: dist.all_reduce(ol.to_tensor([1]), dist.ReduceOp.AVG, sync_op=False), "needs floats"),
        (lambda: dist.send(ol.ones([1]), -1), "not one of the ranks"),
        (lambda: dist.get_group(10**6), "no group"),
    ],
)
def test_bad_arguments(fault, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fault()
