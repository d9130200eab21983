"""A resumed loader gives the batches that an unbroken one does."""

import collections
import itertools
import random

import numpy as np
import pytest

import oarlock as ol
import oarlock.distributed as dist
from oarlock import io

from .checkpoint_support import strict_warnings, warnings_of

pytestmark = strict_warnings
SIZE = 11


def noise():
    return [random.random(), np.random.rand(), ol.rand([1], "float64").item()]


class Numbers(io.Dataset):
    def __init__(self, size=SIZE):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return int(index)


class Augmented(Numbers):
    def __init__(self):
        super().__init__()
        self.generator = np.random.default_rng(1)

    def __getitem__(self, index):
        return np.array([index, self.generator.random(), *noise()])


class Stream(io.IterableDataset):
    """Shuffles by a count of its own passes. Its workers' shares are uneven."""

    def __init__(self):
        self.passes = 0

    def __iter__(self):
        order, info = np.random.default_rng(self.passes).permutation(SIZE), io.get_worker_info()
        for index in order if info is None else np.split(order, [2])[info.id]:
            yield np.array([index, random.random()])
        self.passes += 1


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


def batches_of(sampler):
    return {"batch_sampler": io.BatchSampler(sampler=sampler, batch_size=3)}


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


def indices(batches):
    return [index for batch in batches for index in batch.tolist()]


def resumed(folder, loader, batches=None):
    """Restore, take some batches or the whole pass, and save."""
    keeper = dist.Checkpointer(folder, loader=loader)
    step = keeper.restore()
    seen = indices(itertools.islice(loader, batches))
    keeper.save(step + 1)
    return seen


def distributed(size=SIZE, batch_size=3, *place, **options):
    data = Numbers(size)
    return io.DataLoader(
        data, batch_sampler=io.DistributedBatchSampler(data, batch_size, *place, shuffle=True, **options)
    )


def test_a_wrong_set_epoch_is_reported_and_loses_no_sample(tmp_path):
    first, loader = resumed(tmp_path, distributed(), 2), distributed()
    dist.Checkpointer(tmp_path, loader=loader).restore()
    loader.batch_sampler.set_epoch(9)
    with pytest.warns(UserWarning, match=r"set_epoch\(9\) has no effect.*epoch 0"):
        assert sorted(first + indices(loader)) == list(range(SIZE))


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


@pytest.mark.parametrize("kind", ["plain", "own", "iterable"])
def test_another_batch_size_loses_and_repeats_nothing(tmp_path, kind):
    def make_loader(size):
        if kind == "iterable":
            return io.DataLoader(Stream(), batch_size=size, collate_fn=lambda rows: np.array(rows)[:, 0])
        if kind == "plain":
            return io.DataLoader(Numbers(), batch_size=size, shuffle=True)
        return io.DataLoader(
            Numbers(), batch_sampler=[range(SIZE)[start : start + size] for start in range(0, SIZE, size)]
        )

    seen = (
        resumed(tmp_path, make_loader(3), 1) + resumed(tmp_path, make_loader(2), 2) + resumed(tmp_path, make_loader(5))
    )
    assert sorted(seen) == list(range(SIZE))


@pytest.mark.parametrize("key, size", [(int, 3), (str, 2)], ids=["another batch size", "keys that are no numbers"])
def test_a_sampler_that_has_run_ahead_of_the_script_goes_back(tmp_path, key, size):
    class Counting:
        def __init__(self):
            self.position = 0

        def __iter__(self):
            while self.position < SIZE:
                self.position += 1
                yield key(self.position - 1)

    def make_loader(size):
        return io.DataLoader(
            Numbers(), batch_sampler=io.BatchSampler(sampler=Counting(), batch_size=size), num_workers=1
        )

    assert resumed(tmp_path, make_loader(2), 1) + resumed(tmp_path, make_loader(size)) == list(range(SIZE))


@pytest.mark.parametrize("seed", range(12))
def test_changes_of_size_give_each_sample_of_the_epoch_once(tmp_path, seed):
    """One process plays each replica in turn."""
    chance = random.Random(seed)
    size = chance.randrange(60, 90)
    legs = [
        (replicas, chance.randint(2, 4), steps) for replicas, steps in zip(chance.sample(range(1, 6), 3), (1, 1, None))
    ]
    seen = []
    for leg, (replicas, batch_size, steps) in enumerate(legs):
        shares = []
        for replica in range(replicas):
            loader = distributed(size, batch_size, replicas, replica)
            keeper = dist.Checkpointer(tmp_path, loader=loader)
            keeper.restore()
            shares.append([batch.tolist() for batch in itertools.islice(loader, steps)])
        keeper.save(leg)
        assert len(set(map(len, shares))) == 1 and all(
            0 < len(batch) <= batch_size for each in shares for batch in each
        )
        given = [index for share in shares for batch in share for index in batch]
        seen += set(given) if leg == 0 else given  # The first leg's own padding is as in any epoch.
    assert sorted(seen) == list(range(size))
    following = distributed(size, batch_size, replicas, replica)
    following.batch_sampler.set_epoch(1)
    assert indices(loader) == indices(following)


def test_too_few_samples_for_the_ranks_are_reported(tmp_path):
    first = resumed(tmp_path, distributed(), 3)
    loader = distributed(SIZE, 3, 3, 2)
    with pytest.warns(UserWarning, match="2 sample.* left.*1 will be repeated"):
        dist.Checkpointer(tmp_path, loader=loader).restore()
    assert len(rest := indices(loader)) == 1 and rest[0] not in first


def test_a_change_of_size_at_the_end_of_an_epoch_begins_the_next(tmp_path):
    resumed(tmp_path, distributed(drop_last=True), 3)
    expected = distributed(SIZE, 1, 2, 1, drop_last=True)
    expected.batch_sampler.set_epoch(1)
    assert resumed(tmp_path, distributed(SIZE, 1, 2, 1, drop_last=True)) == indices(expected)


def test_what_cannot_be_exact_is_said(tmp_path):
    class Unseeded(io.IterableDataset):
        def __iter__(self):
            return iter(np.random.default_rng().permutation(10**6)[:20])

    unseeded = collections.namedtuple("Sampler", [])
    unseeded.__iter__ = lambda self: iter(Unseeded())
    cases = [
        (lambda _: io.DataLoader(Numbers(10**6), **batches_of(unseeded())), "sampler gave other samples"),
        (lambda _: io.DataLoader(Unseeded(), batch_size=3), "IterableDataset gave other samples"),
        (lambda _: io.DataLoader(Unseeded(), batch_size=3, num_workers=1), "IterableDataset gave other samples"),
        (lambda run: io.DataLoader(Stream(), num_workers=2 * run), "num_workers was 0 and is 2.*starts again"),
        (lambda run: io.DataLoader(Numbers(), num_workers=run), "goes on where it was.*augmentations will differ"),
        (lambda run: distributed(SIZE + run), "length was 11 and is 12.*starts again"),
    ]
    for number, (make_loader, complaint) in enumerate(cases):
        resumed(tmp_path / str(number), make_loader(0), 2)
        with pytest.warns(UserWarning, match=complaint):
            rest = resumed(tmp_path / str(number), make_loader(1))
    assert rest == indices(distributed(SIZE + 1))
    assert warnings_of(lambda: resumed(tmp_path / str(number), distributed(SIZE + 2)))[1] == ""  # Between epochs.
