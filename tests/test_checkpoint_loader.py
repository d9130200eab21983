"""A resumed loader gives the batches that an unbroken one does."""

import itertools
import random

import numpy as np
import pytest

import oarlock as ol
import oarlock.distributed as dist
from oarlock import io

from .checkpoint_data import SIZE, Augmented, Numbers, Stream, batches_of, distributed, indices, noise, resumed
from .checkpoint_support import strict_warnings

pytestmark = strict_warnings


class OwnGenerator(io.Sampler):
    def __init__(self):
        self.generator = random.Random(3)

    def __iter__(self):
        left = list(range(SIZE))
        while left:
            yield left.pop(self.generator.randrange(len(left)))


class ShuffledInPlace:
    """Batches of uneven sizes, from a list that remembers every earlier pass."""

    def __init__(self):
        self.order = list(range(SIZE))

    def __iter__(self):
        np.random.shuffle(self.order)
        yield from (self.order[:2], self.order[2:7], self.order[7:8], self.order[8:])


class ByEpoch(io.Sampler):
    def __init__(self):
        self.epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return iter(np.random.default_rng(self.epoch).permutation(SIZE))


SAMPLING = {
    "in order": lambda data: {"batch_size": 3},
    "shuffled": lambda data: {"batch_size": 3, "shuffle": True},
    "drop_last": lambda data: {"batch_size": 3, "shuffle": True, "drop_last": True},
    "replacement": lambda data: batches_of(io.RandomSampler(data, replacement=True)),
    "generator": lambda data: batches_of(io.RandomSampler(data, generator=itertools.cycle(range(7)))),
    "subset": lambda data: batches_of(io.SubsetRandomSampler(range(1, SIZE))),
    "weighted": lambda data: batches_of(io.WeightedRandomSampler(np.arange(SIZE), 10)),
    "distributed": lambda data: {"batch_sampler": io.DistributedBatchSampler(data, 2, 2, 1, shuffle=True)},
    "own generator": lambda data: batches_of(OwnGenerator()),
    "in place": lambda data: {"batch_sampler": ShuffledInPlace()},
}


def seed_all(seed):
    ol.seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def epochs_loop(keeper, loader, step):
    for epoch in keeper.epochs(3):
        yield from loader
        yield f"end of {epoch}"


def endless_loop(keeper, loader, step):
    return itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), 10 - step)


def session(folder, make_loader, loop, stop=None, seed=0):
    """What one process sees until it stops after step `stop`. The script draws random numbers too."""
    seed_all(seed)
    loader, seen = make_loader(), []
    with dist.Checkpointer(folder, loader=loader) as keeper:
        step = keeper.restore()
        for batch in loop(keeper, loader, step):
            if isinstance(batch, str):
                seen.append((batch, noise()))
                continue
            step += 1
            seen.append((batch.tolist(), np.random.rand(), ol.nn.functional.dropout(ol.ones([8])).tolist()))
            keeper.maybe_save(step)
            if step == stop:
                keeper.save(step)
                break
    return seen


def assert_resumes(tmp_path, make_loader, loop, stops):
    unbroken = session(tmp_path / "unbroken", make_loader, loop)
    pieces = [session(tmp_path / "broken", make_loader, loop, stop, seed) for seed, stop in enumerate([*stops, None])]
    assert all(pieces) and list(itertools.chain(*pieces)) == unbroken


@pytest.mark.parametrize("loop", [epochs_loop, endless_loop])
@pytest.mark.parametrize("sampling", SAMPLING)
def test_every_sampler_resumes_after_every_step(tmp_path, sampling, loop):
    def make_loader():
        return io.DataLoader(data := Augmented(), **SAMPLING[sampling](data))

    assert_resumes(tmp_path, make_loader, loop, range(1, 9))


@pytest.mark.parametrize(
    "sampling, persistent, loop",
    [
        ("shuffled", False, endless_loop),
        ("distributed", True, epochs_loop),
        ("own generator", True, endless_loop),
        ("in place", False, epochs_loop),
    ],
)
def test_workers_resume_with_their_random_numbers(tmp_path, sampling, persistent, loop):
    def make_loader():
        workers = {"num_workers": 2, "prefetch_factor": 1, "persistent_workers": persistent}
        return io.DataLoader(data := Augmented(), **SAMPLING[sampling](data), **workers, worker_init_fn=np.random.seed)

    assert_resumes(tmp_path, make_loader, loop, [1, 3, 4, 5])


@pytest.mark.parametrize(
    "workers, persistent, loop",
    [(0, False, epochs_loop), (0, False, endless_loop), (2, False, endless_loop), (2, True, epochs_loop)],
)
def test_an_iterable_dataset_resumes(tmp_path, workers, persistent, loop):
    def make_loader():
        return io.DataLoader(Stream(), batch_size=3, num_workers=workers, persistent_workers=persistent)

    assert_resumes(tmp_path, make_loader, loop, [1, 3, 4, 5, 7])


def test_following_a_loader_changes_none_of_its_batches(tmp_path):
    def two_passes(is_followed):
        seed_all(0)
        loader = io.DataLoader(Augmented(), batch_size=3, shuffle=True, num_workers=2)
        with dist.Checkpointer(tmp_path, loader=loader if is_followed else None):
            return [batch.tolist() for _ in range(2) for batch in loader]

    assert two_passes(True) == two_passes(False)


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize("by_arithmetic", [False, True])
def test_a_script_that_calls_set_epoch(tmp_path, own, by_arithmetic):
    def make_loader():
        data = Numbers()
        sampling = (
            batches_of(ByEpoch()) if own else {"batch_sampler": io.DistributedBatchSampler(data, 3, shuffle=True)}
        )
        return io.DataLoader(data, **sampling)

    def loop(keeper, loader, step):
        for epoch in range(step // 4, 3) if by_arithmetic else keeper.epochs(3):
            (loader.batch_sampler.sampler if own else loader.batch_sampler).set_epoch(7 * epoch + 5)
            yield from loader

    assert_resumes(tmp_path, make_loader, loop, range(1, 10))


def test_a_wrong_set_epoch_is_reported_and_loses_no_sample(tmp_path):
    first, loader = resumed(tmp_path, distributed(), 2), distributed()
    dist.Checkpointer(tmp_path, loader=loader).restore()
    loader.batch_sampler.set_epoch(9)
    with pytest.warns(UserWarning, match=r"set_epoch\(9\) has no effect.*epoch 0"):
        assert sorted(first + indices(loader)) == list(range(SIZE))


@pytest.mark.parametrize("is_in_the_pass", [True, False])
def test_epochs_that_start_again_from_zero_are_reported(tmp_path, is_in_the_pass):
    keeper = dist.Checkpointer(tmp_path, loader=(loader := distributed()))
    indices(loader)
    list(itertools.islice(loader, len(loader) if is_in_the_pass else None))
    keeper.save(1)
    dist.Checkpointer(tmp_path, loader=(loader := distributed())).restore()
    loader.batch_sampler.set_epoch(0)
    with pytest.warns(UserWarning, match=r"set_epoch\(0\) repeats an epoch"):
        indices(loader)


def test_saves_between_passes_and_straight_after_a_restore(tmp_path):
    expected = distributed()
    keeper = dist.Checkpointer(tmp_path, loader=(loader := distributed()))
    for epoch in keeper.epochs(2):
        assert indices(loader) == indices(expected)
        keeper.save(epoch)
    keeper = dist.Checkpointer(tmp_path, loader=distributed())
    keeper.restore()
    assert list(keeper.epochs(4)) == [2, 3]
    first = resumed(tmp_path, distributed(), 1)
    keeper = dist.Checkpointer(tmp_path, loader=distributed())
    keeper.save(keeper.restore() + 1)
    assert first + resumed(tmp_path, distributed()) == indices(expected)


def test_a_peek_and_a_nested_pass_do_not_move_the_place(tmp_path):
    def loop(keeper, loader, step):
        for epoch in keeper.epochs(3):
            for batch in loader:
                assert len(indices(loader)) == SIZE
                yield batch
            yield f"end of {epoch}"

    def make_loader():
        loader = distributed()
        loader.peek = iter(loader)
        next(loader.peek)
        return loader

    assert_resumes(tmp_path, make_loader, loop, [1, 4, 6])


def test_a_restore_in_the_same_process_goes_back(tmp_path):
    loader = io.DataLoader(Augmented(), batch_size=3, shuffle=True, num_workers=1, persistent_workers=True)
    keeper = dist.Checkpointer(tmp_path, loader=loader)
    batches = iter(loader)
    next(batches)
    keeper.save(1)
    later = indices(batches) + indices(loader)
    keeper.restore()
    assert indices(loader) + indices(loader) == later


def test_a_restore_inside_the_epoch_loop_goes_back(tmp_path):
    keeper, seen = dist.Checkpointer(tmp_path, loader=(loader := distributed())), []
    for epoch in keeper.epochs(2):
        for batch in loader:
            seen.append((epoch, batch.tolist()))
            if len(seen) == 2:
                keeper.save(2)
            if len(seen) == 5:
                keeper.restore()
                break
    expected = distributed()
    assert seen[:2] + seen[5:] == [(epoch, batch.tolist()) for epoch in range(2) for batch in expected]


def test_a_batch_size_that_the_script_has_changed_is_restored(tmp_path):
    def loop(keeper, loader, step):
        for epoch in keeper.epochs(3):
            loader.batch_sampler.set_epoch(np.int64(epoch))
            yield from loader
            loader.batch_sampler.batch_size += 1

    assert_resumes(tmp_path, lambda: distributed(SIZE, 1, 2, 1), loop, range(1, 11))


def test_a_pass_from_before_the_restore_is_reported(tmp_path):
    resumed(tmp_path, distributed(), 1)
    keeper = dist.Checkpointer(tmp_path, loader=(loader := distributed()))
    batches = iter(loader)
    keeper.restore()
    with pytest.warns(UserWarning, match=r"Call iter\(loader\) after restore"):
        next(batches)


def test_a_batch_that_failed_counts_as_given(tmp_path):
    class Faulty(Numbers):
        def __getitem__(self, index):
            return 1 // (index - 1) * 0 + index

    keeper = dist.Checkpointer(tmp_path, loader=(loader := io.DataLoader(Faulty(), batch_size=3)))
    with pytest.raises(ZeroDivisionError):
        next(iter(loader))
    keeper.save(1)
    assert resumed(tmp_path, io.DataLoader(Faulty(), batch_size=3)) == list(range(3, SIZE))
