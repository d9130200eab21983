"""The loop of `Model.fit`, as a state that a checkpoint can hold after any step."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ..callbacks._callback import Logs, say
from ..distributed._checkpoint._team import Team
from ..io._memory import global_generators, set_global_generators
from ..optimizer.lr import LRScheduler
from ._feeds import Feed, Step
from ._fields import rows_of
from ._hooks import Hooks
from ._reading import evaluate, report_on
from ._saving import Saver
from ._scores import Report, Tally, can_merge

if TYPE_CHECKING:
    from ._model import Model

# Where in an epoch the loop stands.
_BEFORE, _TRAINING, _EVALUATING = "before", "training", "evaluating"


class Course(NamedTuple):
    epochs: int | None  # None for as many as `most_steps` take.
    most_steps: int | None
    eval_freq: int
    accumulate: int


class Fit:
    def __init__(self, model: Model, course: Course, feed: Feed, eval_feed: Feed | None, hooks: Hooks, team: Team):
        self._model, self._learner, self._course = model, model._learner, course
        self._feed, self._eval_feed, self._hooks, self._team = feed, eval_feed, hooks, team
        self._tally = Tally(model._meters, team, any(team.gathered(self._needs_lockstep())))
        self._saver: Saver | None = None
        self._epoch, self._phase = 0, _BEFORE
        self._steps = 0  # Of all epochs.
        self._pending = 0  # Steps whose gradients wait for an update.
        self._logs: Logs = {}  # Of the last step, or of the epoch that it ended.
        self._restored_hooks: Mapping[str, Any] = {}

    def _needs_lockstep(self) -> bool:
        """A sum of floats in a user's `merge` would depend on the number of ranks."""
        is_exact = self._learner.replicas is not None
        return self._hooks.watches_steps or not all(
            can_merge(metric) and not (is_exact and not type(metric).__module__.startswith("oarlock."))
            for metric in self._model._meters.metrics
        )

    def run(self, saver: Saver | None) -> None:
        self._saver, self._model.stop_training = saver, False
        self._hooks.call("on_train_begin", None)
        if saver is not None and saver.restore():
            self._hooks.set_state_dict(self._restored_hooks)
            if self._hooks.params["verbose"]:
                outlook = "Resuming" if self._has_work() else "Nothing is left to train"
                say(f"{outlook} after step {self._steps:,}, from the checkpoint in {saver.folder}.")
        self._agree()
        while self._has_work():
            if not self._run_epoch():
                break
        else:
            if saver is not None:
                saver.save_last(self._steps)
        self._hooks.call("on_train_end", self._logs)
        self._team.gathered(None)  # When `fit` returns, rank 0 has written its files.

    def _has_work(self) -> bool:
        if self._course.epochs is not None and self._epoch >= self._course.epochs:
            return False
        return self._phase != _BEFORE or not (self._model.stop_training or self._is_at_last_step)

    @property
    def _is_at_last_step(self) -> bool:
        return self._course.most_steps is not None and self._steps >= self._course.most_steps

    def _run_epoch(self) -> bool:
        """Whether it was whole. One that `num_iters` cuts short is saved at that step, so a longer run can go on."""
        is_whole = True
        if self._phase != _EVALUATING:
            self._begin_epoch()
            is_whole = self._train()
            if not is_whole and self._saver is not None:
                self._saver.save_last(self._steps)
                self._saver = None
            self._end_epoch()
        if self._eval_feed is not None and self._epoch % self._course.eval_freq == 0:
            self._evaluate(self._eval_feed)
        self._agree()
        self._epoch, self._phase = self._epoch + 1, _BEFORE
        if self._saver is not None:
            self._saver.after_epoch(self._steps)
        return is_whole

    def _begin_epoch(self) -> None:
        self._model.network.train()
        if self._phase == _BEFORE:
            self._phase = _TRAINING
            self._tally.reset()
            self._hooks.call("on_epoch_begin", self._epoch, None)
            return
        # Callbacks need to hear of a resumed epoch, but what they did for it is in the checkpoint already.
        generators, states = global_generators(), copy.deepcopy(self._hooks.state_dict())
        with _keeping_rate(self._learner.optimizer):
            self._hooks.call("on_epoch_begin", self._epoch, None)
        self._hooks.set_state_dict(states)
        set_global_generators(generators)

    def _train(self) -> bool:
        feed, saver, params = self._feed, self._saver, self._hooks.params
        before, after = self._hooks.listening("on_train_batch_begin"), self._hooks.listening("on_train_batch_end")
        logs: Logs = {}
        if self._is_at_last_step:
            return False
        is_fresh, most_steps = not feed.done, self._course.most_steps
        for step in feed.steps(self._epoch):
            number = feed.done - 1
            if not logs and feed.length is not None:  # A stream's first step shows how the ranks share it.
                params |= describe(self._course, feed.length)
            for hook in before:
                hook(number, logs)
            self._steps += 1
            is_last = self._steps == most_steps
            logs = self._tally.add(self._learn(step, is_last or feed.done == feed.length))
            logs["step"], logs["batch_size"] = number, step.rows
            self._logs = logs
            for hook in after:
                hook(number, logs)
            if saver is not None:
                saver.after_step(self._steps)
            if is_last and feed.done != feed.length:
                return False
        if is_fresh and not logs:
            raise ValueError(
                f"train_data gave no batch in epoch {self._epoch}. It is empty, or a generator that is used up, or "
                "with drop_last it has fewer samples than the batches of one step."
            )
        if self._pending:
            self._update()
        return True

    def _learn(self, step: Step, is_last: bool) -> list[Report]:
        learner = self._learner
        self._pending += 1
        updates = is_last or self._pending >= self._course.accumulate
        if learner.replicas is not None:
            turns = enumerate(learner.replicas.each(step.batches))
            reports = [each for number, _ in turns for each in self._train_on(step, number, False)]
            if updates:
                self._update()
            return reports
        (fields,) = step.batches
        # If the end of a pass may come unannounced, every step must leave averaged gradients.
        learner.averages = updates or not self._feed.has_exact_length
        learner.weight = None if step.is_even else rows_of(fields) * step.counts
        reports = self._train_on(step, 0, updates)
        learner.weight, learner.averages = None, True
        if updates:
            self._pending = 0
        return reports

    def _train_on(self, step: Step, number: int, updates: bool) -> list[Report]:
        """No report for a batch that is borrowed, or all padding."""
        model, fields = self._model, step.batches[number]
        fresh = step.fresh[number] if step.fresh and len(step.fresh[number]) < rows_of(fields) else None
        counts, self._learner.fresh = step.counts and fresh != [], fresh
        report = report_on(model, fields, self._tally.trades or not counts, model.train_batch, updates)
        self._learner.fresh = None
        return [report if fresh is None else report._replace(rows=len(fresh))] if counts else []

    def _update(self) -> None:
        self._learner.update()
        self._pending = 0

    def _end_epoch(self) -> None:
        if self._learner.averages_weights:
            self._learner.optimizer.synchronize()
        last, mean, scores = self._tally.totals()
        position = {key: self._logs[key] for key in ("step", "batch_size")}
        self._logs = {"loss": last, **scores, **position, "mean_loss": mean}
        self._tally.reset()
        self._phase = _EVALUATING
        self._hooks.call("on_epoch_end", self._epoch, self._logs)

    def _evaluate(self, feed: Feed) -> None:
        """It leaves the random state as it was, because the ranks draw unequally from it."""
        saver, generators = self._saver, global_generators()
        states = None if saver is None else copy.deepcopy(self._hooks.state_dict())

        def answer_stop() -> None:
            if saver is not None and states is not None and saver.is_asked_to_stop():
                set_global_generators(generators)
                self._hooks.set_state_dict(states)
                saver.after_step(self._steps)

        evaluate(self._model, feed, self._hooks, self._team, None, self._learner.replicas is not None, answer_stop)
        set_global_generators(generators)

    def _agree(self) -> None:
        """One rank's wish to stop is everyone's."""
        stops, rates = zip(
            *self._team.gathered((self._model.stop_training, self._learner.optimizer.get_lr())), strict=True
        )
        self._model.stop_training = any(stops)
        if len(set(map(repr, rates))) > 1:
            raise RuntimeError(
                f"The ranks' learning rates have come apart: {list(rates)}. A callback that changes the rate must "
                "run on every rank, and decide by its logs."
            )

    def state_dict(self) -> dict[str, Any]:
        """The same on all ranks, which all call it."""
        own = {"feed": self._feed.state_dict(), "callbacks": self._hooks.state_dict(), "logs": self._logs}
        ranks = self._team.gathered(own | {"stop": bool(self._model.stop_training)})
        place = {"epoch": self._epoch, "phase": self._phase, "steps": self._steps, "pending": self._pending}
        return place | {"tally": self._tally.state_dict(), "ranks": ranks}

    def set_state_dict(self, state: Mapping[str, Any]) -> None:
        ranks = state["ranks"]
        own = ranks[self._team.rank if len(ranks) == self._team.size else 0]
        self._feed.set_state_dict(own["feed"])
        self._epoch, self._phase = state["epoch"], state["phase"]
        self._steps, self._pending = state["steps"], state["pending"]
        self._logs, self._restored_hooks = own["logs"], own["callbacks"]
        self._model.stop_training = any(each["stop"] for each in ranks)
        self._tally.set_state_dict(state["tally"])
        if own["feed"]["done"] and not self._feed.done:  # The epoch starts again.
            self._tally.reset()


def describe(course: Course, length: int | None) -> dict[str, Any]:
    """For callbacks' `params`."""
    if course.most_steps is None:
        return {"epochs": course.epochs, "steps": length}
    epochs = course.epochs or -(-course.most_steps // (length or 1))
    return {"epochs": epochs, "steps": length and min(length, course.most_steps), "num_iters": course.most_steps}


@contextlib.contextmanager
def _keeping_rate(optimizer: Any) -> Iterator[None]:
    rate = optimizer._learning_rate
    state = copy.deepcopy(rate.state_dict()) if isinstance(rate, LRScheduler) else None
    yield
    if state is not None:
        rate.set_state_dict(state)
    elif not isinstance(optimizer._learning_rate, LRScheduler):
        optimizer.set_lr(rate)
