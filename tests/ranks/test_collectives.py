import os
import re

import numpy as np
import pytest

import oarlock as ol
import oarlock.distributed as dist

from ..support import assert_close, normal
from .support import RANK, SIZE, assert_same_bits, several_ranks

REDUCTIONS = {"SUM": np.sum, "MAX": np.max, "MIN": np.min, "PROD": np.prod, "AVG": np.mean}
# Around the sizes at which the shared-memory transport changes its method, and cuts a message.
SHAPES = [(), (0, 3), (5,), (8192,), (8193,), (2**18 + 1,), (3, 200_001)]


def test_the_environment():
    env, group = dist.ParallelEnv(), dist.init_parallel_env()
    starter = "PMI" if "PMI_RANK" in os.environ else "OMPI_COMM_WORLD"
    assert (
        (env.rank, env.nranks)
        == (int(os.environ[f"{starter}_RANK"]), int(os.environ[f"{starter}_SIZE"]))
        == (RANK, SIZE)
    )
    assert group is dist.init_parallel_env() and dist.is_initialized() == (SIZE > 1)
    assert SIZE == 1 or f"transport={os.environ['OARLOCK_TRANSPORT']}" in repr(group)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("shape", SHAPES)
def test_all_reduce(reduction, shape):
    tensor = ol.to_tensor(normal(*shape, seed=RANK))
    assert dist.all_reduce(tensor, getattr(dist.ReduceOp, reduction)).wait()
    assert_same_bits([tensor])
    assert_close(tensor, REDUCTIONS[reduction]([normal(*shape, seed=rank) for rank in range(SIZE)], axis=0))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float16", "float64"])
@pytest.mark.parametrize("count", [3, 40_000])
def test_all_reduce_in_every_dtype(dtype, count):
    values = [((np.arange(count) + rank) % 3).astype(dtype) for rank in range(SIZE)]
    tensor = ol.to_tensor(values[RANK])
    dist.all_reduce(tensor)
    assert tensor.dtype == dtype and np.array_equal(tensor, np.sum(values, axis=0, dtype=dtype))


@pytest.mark.parametrize("reduction", [dist.ReduceOp.MAX, dist.ReduceOp.MIN])
def test_a_nan_on_any_rank_wins(reduction):
    tensor = ol.ones([SIZE])
    tensor[RANK] = np.nan
    dist.all_reduce(tensor, reduction)
    assert tensor.isnan().all()


def test_large_integers_stay_exact():
    tensor = ol.full([10_000], 2**60 + 1, "int64")
    dist.all_reduce(tensor)
    assert set(tensor.tolist()) == {SIZE * (2**60 + 1)}


def test_views_are_written_through():
    base = ol.full([3, 4], RANK + 1)
    dist.all_reduce(base[:, 1])
    dist.broadcast(base.t()[2:], SIZE - 1)
    assert base.tolist() == [[RANK + 1, SIZE * (SIZE + 1) / 2, SIZE, SIZE]] * 3


@pytest.mark.parametrize("shape", SHAPES)
def test_broadcast_and_all_gather(shape):
    tensor, gathered = ol.to_tensor(normal(*shape, seed=RANK)), [None]
    dist.all_gather(gathered, tensor)
    dist.broadcast(tensor, src=SIZE - 1)
    assert len(gathered) == SIZE and np.array_equal(tensor, normal(*shape, seed=SIZE - 1))
    for rank, each in enumerate(gathered):
        assert np.array_equal(each, normal(*shape, seed=rank))


def test_objects_of_any_size_and_closures():
    gathered, mine = [], RANK
    dist.all_gather_object(gathered, ("x" * (RANK * 700_000), lambda: mine, ol.full([1], RANK)))
    assert [(len(text), function(), int(t)) for text, function, t in gathered] == [
        (r * 700_000, r, r) for r in range(SIZE)
    ]
    objects = [{"from": RANK}, lambda: mine] if RANK == SIZE - 1 else []
    dist.broadcast_object_list(objects, src=SIZE - 1)
    assert objects[0] == {"from": SIZE - 1} and objects[1]() == SIZE - 1


def test_a_long_run_of_mixed_collectives_keeps_its_order():
    for step in range(300):
        tensor = ol.full([1 + step % 3 * 9000], RANK + step)
        if step % 2:
            dist.all_reduce(tensor, dist.ReduceOp.MAX)
        else:
            dist.broadcast(tensor, step % SIZE)
        assert (tensor == step + (SIZE - 1 if step % 2 else step % SIZE)).all()


def test_a_subgroup_leaves_the_others_alone():
    members = list(range(SIZE))[::-2]
    group, tensor = dist.new_group(members), ol.to_tensor(RANK)
    dist.all_reduce(tensor, group=group)
    assert tensor.item() == (sum(members) if RANK in members else RANK)
    assert dist.get_rank(group) == (sorted(members).index(RANK) if RANK in members else -1)
    dist.broadcast(tensor.fill_(RANK), members[0], group)
    assert tensor.item() == (members[0] if RANK in members else RANK)


@several_ranks
@pytest.mark.parametrize(
    "odd_call, cause, shown",
    [
        (lambda t: dist.all_reduce(t.astype("float64")), "on dtype", r"float64\[2\]"),
        (lambda t: dist.all_reduce(ol.ones([500_000])), "on shape", r"float32\[500000\]"),
        (lambda t: dist.all_reduce(t.reshape([1, 2])), "on shape", r"float32\[1, 2\]"),
        (lambda t: dist.all_reduce(t, dist.ReduceOp.MAX), "on reduction", "MAX"),
        (lambda t: dist.barrier(), "on what collective", "barrier"),
        (lambda t: dist.all_gather_object([], 1), "on what collective", "all_gather_object"),
    ],
)
def test_a_mismatch_raises_everywhere_and_changes_nothing(odd_call, cause, shown):
    tensor = ol.ones([2])
    with pytest.raises(dist.CollectiveMismatch, match=cause) as caught:
        odd_call(tensor) if RANK == 1 else dist.all_reduce(tensor)
    assert re.search(rf"rank 1 .*{shown}.* test_collectives.py:\d+", str(caught.value))
    dist.all_reduce(tensor)
    assert tensor.tolist() == [SIZE, SIZE]


@several_ranks
def test_ranks_that_name_different_sources():
    with pytest.raises(dist.CollectiveMismatch, match=r"(?s)on root.*from rank 0.*from rank 1"):
        dist.broadcast(ol.ones([1]), RANK)


@pytest.mark.parametrize(
    "fault, message",
    [
        (lambda: dist.all_reduce(np.ones(2)), "to_tensor"),
        (lambda: dist.all_reduce(ol.ones([1]), "sum"), "ReduceOp.SUM"),
        (lambda: dist.all_reduce(ol.to_tensor([1]), dist.ReduceOp.AVG), "needs floats"),
        (lambda: dist.broadcast(ol.ones([1]), SIZE), "not one of the ranks"),
        (lambda: dist.all_gather(ol.ones([1]), []), "fills a list"),
        (lambda: dist.new_group([0, 0]), "distinct ranks"),
    ],
)
def test_bad_arguments(fault, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fault()
