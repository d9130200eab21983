"""A loader that resumes with other ranks, batches or data loses no sample, or says so."""

import itertools
import random

import numpy as np
import pytest

import oarlock.distributed as dist
from oarlock import io

from .checkpoint_data import SIZE, Numbers, Stream, batches_of, distributed, indices, resumed
from .checkpoint_support import strict_warnings, warnings_of

pytestmark = strict_warnings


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

    cases = [
        (lambda _: io.DataLoader(Numbers(10**6), **batches_of(Unseeded())), "sampler gave other samples"),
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
