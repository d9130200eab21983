"""Turn a dataset's samples into batches of tensors."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from oarlock_comm.callers import warn
from oarlock_comm.spans import LOADING, span

from ..core.place import CPU, Place, as_place
from ._batches import Recipe, as_tensors
from ._datasets import IterableDataset
from ._failure import Failure
from ._replica_sampler import ReplicaSampler
from ._samplers import BatchSampler, require_count

if TYPE_CHECKING:
    from ._bookmark import Bookmark
    from ._pool import Pool
    from ._progress import Progress


def _one_place(places: Place | str | Sequence[Place | str]) -> Place:
    distinct = {as_place(place) for place in ([places] if isinstance(places, Place | str) else places)}
    if len(distinct) != 1:
        raise ValueError(f"A DataLoader feeds one place, not {places}. For several devices, start a rank for each.")
    return distinct.pop()


class DataLoader:
    """Iterates over batches of tensors. With `batch_size=None` it gives single samples.

    `num_workers` processes each keep `prefetch_factor` batches ready, and the order is the same as without them.
    Each runs through the whole of an IterableDataset, unless that takes its share by `get_worker_info()`.
    `timeout` bounds the wait for a worker's batch, in seconds. Without `use_shared_memory`, batches pass through
    temporary files. `use_buffer_reader` and `reader_buffer_size` are hints that change nothing.

    With `return_list=False`, a `feed_list` makes each batch a dict keyed by the names of its variables.
    """

    def __init__(
        self,
        dataset: Any,
        feed_list: Sequence[Any] | None = None,
        places: Place | str | Sequence[Place | str] | None = None,
        return_list: bool = True,
        batch_sampler: Any = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        reader_buffer_size: int = 2,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        persistent_workers: bool = False,
    ) -> None:
        if feed_list is not None and not isinstance(feed_list, list | tuple):
            raise TypeError(f"DataLoader's second argument is feed_list, not {feed_list!r}. Pass batch_size by name.")
        if batch_sampler is not None and (batch_size != 1 or shuffle or drop_last):
            raise ValueError("A batch_sampler decides batch_size, shuffle and drop_last. Pass them to it instead.")
        if isinstance(dataset, IterableDataset) and (shuffle or batch_sampler is not None):
            raise ValueError("An IterableDataset has no indices to shuffle or sample. Do that in its __iter__.")
        if not (isinstance(timeout, int | float) and timeout >= 0):
            raise ValueError(f"timeout is a number of seconds, or 0 for no limit, not {timeout!r}.")
        self.dataset, self.collate_fn, self.drop_last = dataset, collate_fn, drop_last
        self.feed_list, self.return_list = feed_list, return_list
        self._place = None if places is None else _one_place(places)
        self.auto_collate_batch = batch_size is not None
        self.batch_size = None
        if batch_size is not None and batch_sampler is None:
            self.batch_size = require_count("batch_size", batch_size)
        if batch_sampler is None and not isinstance(dataset, IterableDataset):
            batch_sampler = BatchSampler(dataset, None, shuffle, self.batch_size or 1, drop_last)
        self.batch_sampler = batch_sampler
        self.num_workers = require_count("num_workers", num_workers, 0)
        self.prefetch_factor = require_count("prefetch_factor", prefetch_factor)
        self.use_buffer_reader, self.reader_buffer_size = use_buffer_reader, reader_buffer_size
        self.use_shared_memory, self.timeout = use_shared_memory, timeout
        self.worker_init_fn, self.persistent_workers = worker_init_fn, persistent_workers
        self._idle_pool: Pool | None = None
        self._progress: Progress | None = None  # Once a Checkpointer follows this loader.
        self._era = 0  # Passes of an earlier era are not followed.

    @property
    def places(self) -> list[Place]:
        """The place that batches go to: the one given, or else the current one."""
        return [as_place(self._place)]

    def __len__(self) -> int:
        if self.batch_sampler is None:
            raise TypeError("A loader over an IterableDataset has no length.")
        return len(self.batch_sampler)

    @span(LOADING, "starting a pass")
    def __iter__(self) -> Iterator[Any]:
        batches = self._batches(None) if self._progress is None else self._progress.follow(self)
        if self.feed_list and not self.return_list:
            batches = map(self._as_feed, batches)
        return _Pass(self, batches)

    def __call__(self) -> Iterator[Any]:
        return iter(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle_pool": None, "_progress": None}

    def _batches(self, bookmark: Bookmark | None) -> Iterator[Any]:
        """One pass, which starts at `bookmark` and moves it along."""
        recipe = Recipe(self.dataset, self.collate_fn, self.auto_collate_batch, self.batch_size or 1, self.drop_last)
        sampler, place = self.batch_sampler, as_place(self._place)
        if isinstance(sampler, ReplicaSampler):
            recipe = recipe._replace(replicas=sampler)
        orders = None if sampler is None else map(list, sampler) if bookmark is None else bookmark.orders(sampler)
        if self.num_workers:
            replies = self._from_workers(recipe, orders, place, bookmark)
            next(replies)
            return _Replies(replies)
        # No generator, because an exception from the dataset would end one.
        if orders is None:
            source = self.dataset if bookmark is None else bookmark.samples(self.dataset)
            return recipe._replace(dataset=source).streamed(place)
        orders = orders if bookmark is None else map(bookmark.given_at_once, orders)
        return map(recipe.at, orders, itertools.repeat(place))

    def _disown_passes(self) -> None:
        """Those under way, and the workers that they have left, know nothing of the place that is now set."""
        self._era += 1
        if self._idle_pool is not None:
            self._idle_pool.close()
            self._idle_pool = None

    def _from_workers(
        self, recipe: Recipe, orders: Iterator[list[Any]] | None, place: Place, bookmark: Bookmark | None
    ) -> Iterator[Any]:
        """Yields None once the workers are under way, then batches and Failures. Dropping it ends the pass."""
        from ._pool import Pool  # Most programs never need multiprocessing.

        # The pass takes the pool with it, so a second one at the same time starts its own.
        pool, self._idle_pool = self._idle_pool, None
        if pool is None or not pool.is_open:
            pool = Pool(recipe, self.num_workers, self.prefetch_factor, self.use_shared_memory, self.worker_init_fn)
        keep, era = self.persistent_workers, self._era
        requests: Iterator[list[Any] | None] = itertools.repeat(None) if orders is None else orders
        try:
            for batch in pool.run(requests, self.timeout, bookmark):
                yield batch if place == CPU else as_tensors(batch, place, is_fresh=True)
        except BaseException as error:
            keep = keep and isinstance(error, GeneratorExit)
            raise
        finally:
            if keep and self._idle_pool is None and era == self._era:
                self._idle_pool = pool
            else:
                pool.close()

    def _as_feed(self, batch: Any) -> dict[str, Any]:
        names, fields = [each.name for each in self.feed_list or ()], batch if isinstance(batch, list) else [batch]
        if len(fields) != len(names):
            raise ValueError(f"feed_list names {names}, but a batch has {len(fields)} field(s).")
        return dict(zip(names, fields, strict=True))


class _Replies:
    """Raises a batch's failure in its turn, and goes on. Whatever else interrupts the workers ends their pass."""

    def __init__(self, replies: Iterator[Any]) -> None:
        self._replies = replies
        self._interruption: str | None = None

    def __iter__(self) -> _Replies:
        return self

    def __next__(self) -> Any:
        if self._interruption is not None:
            raise RuntimeError(f"Iterate over the loader anew: this pass ended with {self._interruption}")
        try:
            reply = next(self._replies)
        except StopIteration:
            raise
        except BaseException as error:
            self._interruption = repr(error)
            raise
        if isinstance(reply, Failure):
            del self  # A traceback that is kept must not keep the workers.
            raise reply.exception()
        return reply


class _Pass:
    """A loader's iterator, which has its length too."""

    def __init__(self, loader: DataLoader, batches: Iterator[Any]) -> None:
        self._loader, self._batches, self._era = loader, batches, loader._era

    def __iter__(self) -> _Pass:
        return self

    @span(LOADING)
    def __next__(self) -> Any:
        if self._era != self._loader._era:
            self._era = self._loader._era
            warn(
                "This pass over the loader began before its Checkpointer was made or restored, so checkpoints do not "
                "know its place. Call iter(loader) after restore()."
            )
        try:
            return next(self._batches)
        finally:
            del self  # A traceback that is kept must not keep the workers.

    def __len__(self) -> int:
        return len(self._loader)
