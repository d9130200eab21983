"""The reducer of logical replicas: a step is a series of rounds, in each of which a rank runs one replica's turn.

Every turn starts with empty buckets, so that its kernels do the same wherever it runs. What the gradients held before
waits aside, and is added to the finished mean. `oarlock_comm.folded_buckets` has the order of the sum.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from oarlock_comm import guard
from oarlock_comm.folded_buckets import FoldedBuckets
from oarlock_comm.transport import Buckets

from ..collectives.world import Group
from ..core import slots
from ..core.dtypes import float32, is_half
from ..core.graph import Scope
from ..core.leaf import Leaf
from ..core.place import Array
from ..core.tensor import Tensor
from ..nn import Layer
from ._attendance import Roll
from ._reducer import Forward, Reducer

_LOOP = "the loop over Replicas.each()"
NO_LOCAL_SGD = "Replicas average in every step, so they cannot train under LocalSGD. Use one or the other."


class FoldingReducer(Reducer):
    """`seed` and `steps` key the replicas' random numbers, and a checkpoint holds them."""

    def __init__(
        self, model: Layer, parameters: Sequence[tuple[str, Tensor]], group: Group, limits: Sequence[int], count: int
    ) -> None:
        self.count, self.seed, self.steps = count, 0, 0
        self.is_in_step = self._was_cut_short = False
        self._earlier: dict[Leaf, Array | None] = {}  # The gradients that existed before the step. None is zeros.
        self._used: set[Leaf] = set()
        self._strangers: set[Leaf] = set()  # Leaves outside the model that the last turn reached.
        # The turn under way.
        self._round = 0
        self._has_run = self._has_sent = self._has_failed = False
        self._new_strangers: set[Leaf] = set()
        super().__init__(model, parameters, group, limits, allow_unused=True, replicas=count)

    def lay_out(self, reached: Collection[Leaf], claim: bool = False) -> Buckets:
        for leaf in self._leaves:
            if is_half(leaf.outputs[0][1]):  # Or the sum would be rounded where the rounds are cut.
                leaf.convert(leaf._place, float32)
        return super().lay_out(reached, claim)

    def let_go(self) -> None:
        for leaf in self.own_leaves():
            leaf.move_to(None)
            leaf.watcher = None
        self.layout.buckets = None

    def require_whole_step(self) -> None:
        if self.is_in_step:
            raise RuntimeError(f"Inside {_LOOP} a run is in part of a step. Save and restore after that loop.")

    def state(self) -> dict[str, int]:
        return {"count": self.count, "seed": self.seed, "steps": self.steps}

    def set_state(self, state: Mapping[str, int]) -> None:
        self.seed, self.steps, self._was_cut_short = state["seed"], state["steps"], False

    # A step

    def begin_step(self) -> None:
        self._channel.require_usable()
        if len(self.own_leaves()) < len(self._leaves):
            raise RuntimeError("Another wrapper has taken over the parameters of this Replicas. Train with that one.")
        layout = self.layout
        if layout.buckets is None or (layout.outside and layout.lacks_any(())):
            self.lay_out(())
        self._earlier = {leaf: leaf.value().copy() if leaf.filled else None for leaf in layout.bucket_of if leaf.exists}
        self.steps, self.is_in_step, self._used = self.steps + 1, True, set()
        self._empty()

    def _empty(self) -> None:
        """`.grad` becomes None. Clearing it would reset `unsynced`, and so be noticed."""
        for leaf in self.layout.bucket_of:
            if leaf._loan is not None:
                leaf.discard()
            leaf.exists, leaf.filled, leaf.unsynced = False, False, True

    def begin_round(self, number: int) -> None:
        self._round, self._has_run, self._has_sent, self._has_failed = number, False, False, False

    def end_turn(self, replica: int) -> None:
        if self._has_failed:
            raise RuntimeError(
                f"A backward pass of replica {replica} has failed, so this step lacks its gradient. Catch the "
                f"exception outside {_LOOP}."
            )
        if not self._has_run:
            raise RuntimeError(
                f"Replica {replica} ran no backward pass through the model. Call loss.backward() in every turn of "
                f"{_LOOP}, and evaluate outside it."
            )
        self._require_untouched()
        self._strangers, self._new_strangers = self._new_strangers, set()
        if not self._has_sent:
            self.reduce_without_pass(None)

    def _require_untouched(self) -> None:
        has_sent = self._has_sent
        if any(not leaf.unsynced or (has_sent and leaf.exists) for leaf in self.layout.bucket_of):
            raise RuntimeError(
                f"Gradients were cleared or set inside {_LOOP}, where they are not yet whole. Do that before or "
                "after it."
            )

    def end_step(self) -> None:
        for leaf in self.layout.bucket_of:
            leaf.exists = leaf.filled = leaf in self._used
            leaf.unsynced = False
        for leaf, gradient in self._earlier.items():
            if leaf.filled and gradient is not None:
                with np.errstate(all="ignore"):
                    slots.add_into(leaf.array, gradient)
            else:
                leaf.add(gradient)
        self._earlier, self.is_in_step, self._was_cut_short = {}, False, False
        self.layout.statistics.receive()
        if self._channel.size > 1:
            self.drift.count_pass()

    def cancel_step(self) -> None:
        """Zeros stay None, so that a step which is then refused has not moved the weights by momentum."""
        for leaf in self.own_leaves():
            if leaf.unsynced or leaf in self.layout.bucket_of:
                leaf.discard()
        for leaf, gradient in self._earlier.items():
            if gradient is not None:
                leaf.add(gradient)
        self._earlier, self.is_in_step, self._was_cut_short = {}, False, True

    def count_update(self) -> None:
        if self.is_in_step:
            raise RuntimeError(
                f"The optimizer stepped inside {_LOOP}, before all replicas had their turns. Step after that loop."
            )
        if self._was_cut_short:
            raise RuntimeError(
                f"The optimizer stepped after {_LOOP} was left early, which has discarded its gradients. Let that "
                "loop run to its end."
            )
        super().count_update()

    # A backward pass

    def begin(self, leaves: Collection[Leaf], scopes: Collection[Scope]) -> None:
        if not self.is_in_step:
            raise RuntimeError(
                f"This backward pass is outside {_LOOP}, so it belongs to no replica. Move it inside, or call "
                "unwrap() to train without replicas."
            )
        if self._has_sent:
            raise RuntimeError(
                "This replica has already run its backward pass. Add up the losses first, or run the forward of each "
                "pass but the last under no_sync()."
            )
        self._require_untouched()
        self._require_no_strangers([leaf for leaf in leaves if leaf.watcher is not self], scopes)
        self._require_layout(leaves)
        self._has_run = True
        super().begin(leaves, scopes)

    def _require_no_strangers(self, strangers: Sequence[Leaf], scopes: Iterable[Scope]) -> None:
        """One that a single turn reaches is its input. One that two reach would sum those of its rank alone."""
        if any(isinstance(scope, Forward) and scope.watcher not in (self, None) for scope in scopes):
            raise RuntimeError("A replica's backward pass goes through another wrapper. Call only the Replicas.")
        if lasting := self._strangers.intersection(strangers):
            shape, dtype = lasting.pop().outputs[0]
            raise RuntimeError(
                f"The replicas' backward passes reach a {dtype}{list(shape)} tensor that is no shared parameter of the "
                "wrapped model, so nothing would average its gradient. Make it one, or set its stop_gradient."
            )
        self._new_strangers.update(strangers)

    def _require_layout(self, leaves: Collection[Leaf]) -> FoldedBuckets:
        layout = self.layout
        if not isinstance(layout.buckets, FoldedBuckets) or (layout.outside and layout.lacks_any(leaves)):
            raise RuntimeError(f"A parameter was unfrozen, moved or cast inside {_LOOP}. Do that before it.")
        return layout.buckets

    def _open(self, leaves: Collection[Leaf], is_standing_in: bool = False) -> Buckets:
        self._require_layout(leaves).round = self._round
        self._signature = guard.Signature(f"round {self._round + 1} of step {self.steps} of {self.count} replicas")
        return super()._open(leaves, is_standing_in)

    def _conclude(self, buckets: Buckets, roll: Roll | None) -> None:  # noqa: ARG002
        inside = self.layout.bucket_of
        table = self._channel.finish(buckets, self._signature, bytes([leaf.exists for leaf in inside]), self._reports)
        self._used.update(itertools.compress(inside, table.max(axis=0).tolist()))
        self._active, self._has_sent = None, True
        self._empty()

    def abandon(self) -> None:
        self._has_failed = True
        super().abandon()


def folding_reducer_of(parameters: Iterable[Tensor]) -> FoldingReducer | None:
    watchers = (parameter._leaf and parameter._leaf.watcher for parameter in parameters)
    return next((watcher for watcher in watchers if isinstance(watcher, FoldingReducer)), None)
