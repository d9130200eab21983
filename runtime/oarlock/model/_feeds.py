"""Give each rank its batches, step by step. All ranks take equally many steps, whether or not they have a batch."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_comm.callers import warn

from ..distributed import Replicas
from ..distributed._checkpoint._team import Team
from ..io import DataLoader
from ..io._progress import Progress
from ._fields import digest_of, flattened, length_of, rows_of
from ._padding import Padding
from ._parts import Sharing, is_whole_stream, warn_of_parting
from ._shares import Shares


class Step(NamedTuple):
    batches: list[list[Any]]  # This rank's, as fields.
    rows: int  # In the batches of all ranks.
    is_even: bool = True  # Whether all ranks have equally many rows.
    counts: bool = True  # False for a batch that only stands in, so that this rank takes part in the backward pass.
    fresh: Sequence[list[int]] = ()  # If the step has padding, the rows of each batch that are no repeats.


class Feed:
    """`steps` makes a pass. After `set_state_dict`, the pass of that epoch goes on where it was."""

    length: int | None = None  # The steps of a pass.
    has_exact_length = True

    def __init__(self, source: Iterable[Any], team: Team) -> None:
        self.source, self._team = source, team
        self._progress: Progress | None = None
        self.done = 0  # Steps of this pass.

    def steps(self, epoch: int = 0) -> Iterator[Step]:
        if self._progress is not None:
            self._progress.enter_epoch(epoch)
        for step in self._steps(epoch):
            self.done += 1
            yield step
        self.rewind()

    def _steps(self, epoch: int) -> Iterator[Step]:
        raise NotImplementedError

    def _noting(self, padding: Padding, step: Step, own: Iterable[int]) -> Step:
        if (fresh := padding.fresh_rows(self.done, step.rows)) is None:
            return step
        return step._replace(rows=sum(map(len, fresh)), fresh=[fresh[part] for part in own])

    def rewind(self) -> None:
        self.done = 0

    def follow(self) -> None:
        """From now on, keep what `state_dict` needs."""
        if isinstance(self.source, DataLoader):
            self.source._progress = None
            self._progress = Progress.of(self.source)

    def close(self) -> None:
        if self._progress is not None and isinstance(self.source, DataLoader):
            self.source._progress = self._progress = None

    def state_dict(self) -> dict[str, Any]:
        loader: Any = self.source
        place = None if self._progress is None else self._progress.state(loader)
        return {"kind": type(self).__name__, "ranks": self._team.size, "done": self.done, "loader": place}

    def set_state_dict(self, state: Mapping[str, Any]) -> None:
        if state["kind"] == type(self).__name__:
            self._resume(state)
        elif state["done"]:
            warn(
                "The data is shared among the ranks in another way than in the checkpoint, so its epoch starts again. "
                "To go on in mid-epoch on any number of ranks, give fit a Dataset."
            )

    def _resume(self, state: Mapping[str, Any]) -> None:
        loader: Any = self.source
        self.done = state["done"]
        if self._progress is not None and state["loader"] is not None:
            place = self._progress.fitted(loader, state["loader"])
            self._progress.restore(loader, place)
            if place["pass"] is None and state["loader"]["pass"] is not None:  # It has warned that it starts again.
                self.rewind()


class Planned(Feed):
    """A dataset with indices. Every rank can work out every other's rows, so none needs to ask."""

    def __init__(self, loader: DataLoader, shares: Shares, team: Team) -> None:
        super().__init__(loader, team)
        self._shares, self.length = shares, len(shares)
        self._seen = 0  # Samples of this pass.

    def _steps(self, epoch: int) -> Iterator[Step]:
        shares = self._shares
        shares.epoch, shares.start = epoch, self._seen
        batches = iter(self.source)
        for start, stop in shares.spans(self._seen):
            self._seen, counts = stop, bool(shares.own(start, stop))
            own = [flattened(next(batches))] if counts or shares.trains else []
            yield Step(own, stop - start, (stop - start) % self._team.size == 0, counts)
        next(batches, None)  # The loader learns that its pass is over.

    def rewind(self) -> None:
        self.done = self._seen = 0

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"seen": self._seen, "cut": self._shares.cut}

    def _resume(self, state: Mapping[str, Any]) -> None:
        """With other batches, only the workers' random state is lost: the order of the samples is the same."""
        (size, _, shuffle, *_), (own_size, _, own_shuffle, *_) = state["cut"], self._shares.cut
        if state["seen"] and (size, shuffle) != (own_size, own_shuffle):
            warn(
                f"The checkpoint's epoch had {size} samples and shuffle={shuffle}, and train_data has {own_size} and "
                f"shuffle={own_shuffle}, so that epoch starts again. For another run, use a new checkpoint_dir."
            )
            return
        if state["cut"] == self._shares.cut:
            super()._resume(state)
        self._seen = state["seen"]
        self.done = max(0, len(self._shares) - len(list(self._shares.spans(self._seen))))


class Replicated(Feed):
    """The loader of `dist.Replicas`."""

    def __init__(self, loader: DataLoader, replicas: Replicas, team: Team) -> None:
        super().__init__(loader, team)
        self._count, self._own, self.length = replicas.count, replicas.own, len(loader)
        self._sampler: Any = loader.batch_sampler

    def _steps(self, _epoch: int) -> Iterator[Step]:
        padding = None
        for batches in self.source:
            own, padding = [flattened(batch) for batch in batches], padding or Padding(self._sampler)
            yield self._noting(padding, Step(own, rows_of(own[0]) * self._count), self._own)


class Streamed(Feed):
    """Batches that cannot be foreseen, so in each step the ranks tell each other how many rows they have.

    If each rank has the whole stream, they take turns at its batches.
    """

    def __init__(
        self, source: Iterable[Any], team: Team, sharing: Sharing, trains: bool, is_share: bool = False
    ) -> None:
        """`is_share` is for a DistributedBatchSampler, which gives every rank its own batches, and as many."""
        super().__init__(source, team)
        self._sharing, self._trains, self.has_exact_length = sharing, trains, is_share
        self._sampler: Any = getattr(source, "batch_sampler", None) if is_share else None
        self._taken, self._is_drained = 0, False
        self._is_dealt_anew = False  # Whether this pass was begun on other ranks, or with other batches.
        self._own_length = length_of(source)
        lengths = team.gathered(self._own_length)
        self.length = None if None in lengths else max(lengths)
        self._stride: int | None = None
        self._is_in_doubt = False  # Whether the stream is taken for whole on the evidence so far.
        if team.size == 1 or sharing.presharded is not None:
            self._settle(is_whole=not sharing.presharded)

    def _settle(self, is_whole: bool) -> None:
        self._stride = self._team.size if is_whole else 1
        self._is_in_doubt = self._stride > 1 and self._sharing.presharded is None
        self.length = self.length and -(-self.length // self._stride)

    def _steps(self, _epoch: int) -> Iterator[Step]:
        batches = self._remaining()
        if self._stride is None:
            batches = self._find_stride(batches)
        team, stride, padding = self._team, self._stride or 1, None
        while True:
            drawn = list(itertools.islice(batches, stride))
            self._taken += len(drawn)
            self._is_drained = len(drawn) < stride
            own = drawn[team.rank % stride :][:1]
            rows = self._roll_call(rows_of(own[0]) if own else 0, drawn)
            if not any(rows):
                return
            counts = rows[team.rank] > 0
            if self._trains and not all(rows):
                lender = next(rank for rank, count in enumerate(rows) if count)
                lent = team.gathered(own if team.rank == lender else None)[lender]
                own = own if counts else lent
            step = Step(own if counts or self._trains else [], sum(rows), min(rows) == max(rows), counts)
            if self._sampler is not None and not self._is_dealt_anew:
                padding = padding or Padding(self._sampler)
                step = self._noting(padding, step, [self._sampler.local_rank])
            yield step

    def _remaining(self) -> Iterator[list[Any]]:
        skipped = self._taken if self._progress is None else 0
        return map(flattened, () if self._is_drained else itertools.islice(self.source, skipped, None))

    def _find_stride(self, batches: Iterator[list[Any]]) -> Iterator[list[Any]]:
        first = list(itertools.islice(batches, 1))
        is_whole = is_whole_stream(first[0] if first else [], self._team, self._sharing)
        if is_whole is not None:
            self._settle(is_whole)
        return itertools.chain(first, batches)

    def _roll_call(self, rows: int, drawn: list[list[Any]]) -> list[int]:
        """Every rank's rows. It also checks the guess that all read the same batches."""
        if self._team.size == 1:
            return [rows]
        digest = digest_of([len(drawn), *drawn[-1]]) if self._is_in_doubt and drawn else 0
        answers = self._team._channel.all_gather(np.array([rows, digest]), kind="Model's count of rows")
        counts, digests = answers.T.tolist()
        if len(set(digests)) > 1:
            self._is_in_doubt = False
            warn_of_parting(self._sharing)
        return counts

    def rewind(self) -> None:
        self.done, self._taken, self._is_drained = 0, 0, False
        self._is_dealt_anew = False

    def state_dict(self) -> dict[str, Any]:
        place = {"taken": self._taken, "is_drained": self._is_drained, "is_dealt_anew": self._is_dealt_anew}
        return super().state_dict() | place | {"length": self._own_length, "stride": self._stride}

    def _resume(self, state: Mapping[str, Any]) -> None:
        self._taken, self._is_drained = state["taken"], state["is_drained"]
        self._is_dealt_anew = state.get("is_dealt_anew", False)
        if state["done"] and (state["ranks"], state["length"]) != (self._team.size, self._own_length):
            self._is_dealt_anew = True
        self.has_exact_length &= not self._is_dealt_anew
        if self._stride is None and state["ranks"] == self._team.size and state.get("stride"):
            self._settle(is_whole=state["stride"] > 1)  # The next batch might suggest otherwise than the first did.
        super()._resume(state)
