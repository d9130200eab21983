"""Training as a fixed number of logical replicas, with the same bits however many ranks share them."""

from __future__ import annotations

import inspect
import numbers
import weakref
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from ..collectives.world import Group, get_world_size, resolve
from ..core.random import shared_stream
from ..core.tensor import Tensor
from ..io import DataLoader
from ..io._keyed import key_of, keyed
from ..io._replica_sampler import ReplicaSampler
from ..nn import Layer
from ._agreement import require_agreement
from ._data_parallel import DataParallel
from ._folding_reducer import NO_LOCAL_SGD, FoldingReducer
from ._forward_state import ForwardState, require_separate_batches
from ._hooked_buckets import CommHook
from ._loss_scaling import among_replicas
from ._reducer import Reducer

_NO_HOOK = "Replicas cannot use a comm hook, whose result depends on the number of ranks. Use one or the other."


class Replicas(DataParallel):
    """Wrap `layers` to train as `count` logical replicas, which end with the same bits on 1 to `count` ranks.

    The replicas of a rank take turns in a loop over `each`. Each has its own rows, random numbers and BatchNorm
    batch, and their gradients are summed in one fixed order. For other bucket sizes, or a group of fewer ranks,
    pass a DataParallel that has them.
    """

    _count: int
    _given: tuple[Layer, Reducer | None]  # And its own reducer. In a tuple, it does not become a sublayer.

    def __init__(self, layers: Layer, count: int) -> None:
        if isinstance(count, bool) or not isinstance(count, numbers.Integral):
            raise TypeError(f"The number of replicas is a whole number, not {count!r}.")
        if count < 1:
            raise ValueError(f"The number of replicas must be at least 1, not {count}.")
        if not isinstance(layers, Layer) or isinstance(layers, Replicas):
            raise TypeError(f"Replicas wraps a Layer or a DataParallel, not a {type(layers).__name__}.")
        require_separate_batches(layers)
        self._count = int(count)
        self._loop: weakref.ref[Generator[Any, None, None]] | None = None
        if not isinstance(layers, DataParallel):
            self._given = layers, None
            super().__init__(layers, find_unused_parameters=True)
            return
        reducer = layers._reducer
        if reducer is None and get_world_size() > 1:
            raise ValueError("This DataParallel averages with no other rank. Give Replicas the layer that it wraps.")
        if reducer is not None and reducer.layout.hook is not None:
            raise ValueError(_NO_HOOK)
        if reducer is not None and reducer.is_under_local_sgd:
            raise ValueError(NO_LOCAL_SGD)
        sizes = layers.comm_buffer_size / 2**20, layers.last_comm_buffer_size / 2**20
        super().__init__(layers._layers, None, *sizes, find_unused_parameters=True, group=layers.group)
        self._given, layers._reducer = (layers, reducer), None

    def _start(self, given: Group | None) -> None:
        group = resolve(given, "Replicas")
        assert group._channel is not None
        self._channel = group._channel
        require_agreement(
            self._channel,
            [f"{self._count} replicas"],
            "Replicas",
            "the ranks ask for different numbers of replicas",
            "Pass the same number on every rank.",
        )
        if group.nranks > self._count:
            raise ValueError(
                f"There are {group.nranks} ranks for {self._count} replica(s), so some would have nothing to do. "
                f"Start at most {self._count} rank(s), or ask for more replicas."
            )
        limits = self._share_model(group)
        self._reducer = self._fold = FoldingReducer(self._layers, self._reduced, group, limits, self._count)
        self._fold.seed = self._channel.broadcast_object(int(shared_stream().integers(2**62)), 0)
        self._state = ForwardState(self._layers, self._reduced, self._channel)

    @property
    def count(self) -> int:
        """The number of replicas on all ranks together."""
        return self._count

    @property
    def own(self) -> range:
        """The replicas that this rank runs."""
        return range(self._channel.rank, self._count, self._channel.size)

    def loader(
        self,
        dataset: Any,
        batch_size: int,
        shuffle: bool = False,
        drop_last: bool = False,
        sampler: Any = None,
        **options: Any,
    ) -> DataLoader:
        """A DataLoader that gives, for each step, a list with a batch of `batch_size` rows for each of `own`.

        Rows and random augmentation do not depend on the number of ranks or workers. `sampler` gives indices into
        the whole dataset, in place of `shuffle`. `options` go to the DataLoader.
        """
        if "batch_sampler" in options or not options.get("return_list", True):
            raise ValueError("The loader of Replicas makes its own lists of batches. To choose rows, pass a sampler.")
        fold = self._fold
        steps = ReplicaSampler(
            dataset, batch_size, shuffle, drop_last, sampler, self.count, self.own, lambda: fold.seed
        )
        return DataLoader(dataset, batch_sampler=steps, **options)

    def each(self, batches: Sequence[Any] | None = None) -> Iterator[Any]:
        """Give each of `own` its turn, with its item of `batches`, or else its number. Each turn runs a backward pass.

        When the loop has ended, the mean over all replicas has been added to `.grad`.
        """
        if self._reducer is None:
            raise RuntimeError("This Replicas has been unwrapped. Wrap the model in a new one.")
        if isinstance(batches, Tensor | np.ndarray):
            raise TypeError("Replicas.each takes a list of batches, as the loader of Replicas gives, not one tensor.")
        loop = self._turns(self.own if batches is None else self._one_each(batches, "each"))
        if self._close_loop():
            raise RuntimeError("The last loop over Replicas.each() has not ended. Run one at a time, each to its end.")
        self._loop = weakref.ref(loop)
        return loop

    def _close_loop(self) -> bool:
        """Whether there was one that had not ended."""
        loop = None if self._loop is None else self._loop()
        if loop is None or inspect.getgeneratorstate(loop) == inspect.GEN_CLOSED:
            return False
        loop.close()
        return True

    def _turns(self, items: Sequence[Any]) -> Generator[Any, None, None]:
        fold, state, own = self._fold, self._state, self.own
        state.begin_step()
        fold.begin_step()
        try:
            for number, replica in enumerate(own):
                fold.begin_round(number)
                with keyed(key_of(fold.seed, "step", fold.steps, replica)), among_replicas():
                    yield items[number]
                fold.end_turn(replica)
                state.end_turn(replica)
            if len(own) * self._channel.size < self._count:  # Other ranks have one replica more.
                fold.begin_round(len(own))
                fold.reduce_without_pass(None)
            state.end_step()
        except BaseException:
            state.rewind()
            fold.cancel_step()
            raise
        fold.end_step()

    def _one_each(self, values: Iterable[Any], caller: str) -> list[Any]:
        values = list(values)
        if len(values) != len(self.own):
            raise ValueError(
                f"Replicas.{caller} takes one item for each of this rank's {len(self.own)} replica(s), but got "
                f"{len(values)}. The loader of Replicas gives such lists, and so does appending once in each turn."
            )
        return values

    def gather(self, values: Sequence[Any]) -> list[Any]:
        """Every replica's value in their order, from one for each of `own`. All ranks call it, after the loop."""
        values, ranks = self._one_each(values, "gather"), self._channel.size
        lists = self._channel.all_gather_object(values, "Replicas.gather") if ranks > 1 else [values]
        return [lists[replica % ranks][replica // ranks] for replica in range(self._count)]

    def mean(self, values: Sequence[float | Tensor]) -> float:
        """The mean over all replicas, from a number for each of `own`. All ranks call it, and get the same bits."""
        row = np.zeros(-(-self._count // self._channel.size))
        row[: len(self.own)] = [float(value) for value in self._one_each(values, "mean")]
        total = 0.0
        for value in self._channel.all_gather(row, kind="Replicas.mean").T.ravel()[: self._count].tolist():
            total += value  # Not `sum`, whose rounding differs between versions of Python.
        return total / self._count

    def unwrap(self) -> Layer:
        """Stop training as replicas, and return what was wrapped, to be used as before. All ranks call it."""
        self._close_loop()
        layers, reducer = self._given
        if self._reducer is not None:
            self._fold.let_go()
            self._reducer = None
            if reducer is not None and isinstance(layers, DataParallel):
                layers._reducer = reducer
                reducer.lay_out((), claim=True)
        return layers

    @property
    def find_unused_parameters(self) -> bool:
        """Always True."""
        return True

    @find_unused_parameters.setter
    def find_unused_parameters(self, allow: bool) -> None:
        if not allow:
            raise ValueError("Replicas always allow unused parameters. Leave find_unused_parameters as it is.")

    def join(self, *_: Any) -> NoReturn:
        """Refused: all replicas take every step."""
        raise RuntimeError("Replicas cannot join: all of them take every step. Their loader gives all as many batches.")

    def register_comm_hook(self, hook: CommHook | None) -> None:
        """Refused, but for None: what a hook makes of gradients depends on the number of ranks."""
        if hook is not None:
            raise ValueError(_NO_HOOK)
