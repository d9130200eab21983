"""Count the loss and the metrics of a pass, each sample once.

In lockstep, the ranks trade their batches' results in every step, and all count all of them in the data's order. That
suits any Metric, and its numbers do not depend on the number of ranks. Otherwise each rank counts its own, and the
counts are merged when they are needed.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..callbacks._callback import Logs
from ..core.tensor import Tensor
from ..distributed._checkpoint._outline import take_apart
from ..distributed._checkpoint._team import Team
from ..metric import Metric
from ._fields import as_list

# Losses are summed as whole multiples of 1 / _UNIT, so the order of the sum cannot change it.
_UNIT = 2.0**96


class Meters:
    """A Model's metrics. While `held` is a list, what they would count goes there instead."""

    def __init__(self, metrics: Sequence[Metric]) -> None:
        self.metrics = list(metrics)
        self.names = [name for metric in metrics for name in as_list(metric.name())]
        self.held: list[Any] | None = None

    def count(self, results: list[Any]) -> list[Any]:
        """`results` are a batch's outputs and labels. Returns what each metric's `update` does."""
        findings = [[_on_host(each) for each in as_list(metric.compute(*results))] for metric in self.metrics]
        if self.held is None:
            return self.update(findings)
        self.held.append(findings)
        return [None] * len(findings)

    def update(self, findings: list[list[Any]]) -> list[Any]:
        return [metric.update(*found) for metric, found in zip(self.metrics, findings, strict=True)]

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def scores(self, metrics: Sequence[Metric]) -> Logs:
        values = [value for metric in metrics for value in as_list(metric.accumulate()) or [None]]
        if len(values) != len(self.names):
            raise ValueError(
                f"The metrics are named {self.names}, but accumulate() gave {len(values)} score(s). "
                "Let name() return a list with one name for each."
            )
        return dict(zip(self.names, values, strict=True))


def _on_host(value: Any) -> Any:
    return value.numpy() if isinstance(value, Tensor) else value


def can_merge(metric: Metric) -> bool:
    """A subclass that counts in its own way cannot rely on the `merge` that it inherits."""
    for kind in type(metric).__mro__:
        if kind is not Metric and vars(kind).keys() & {"merge", "_counts"}:
            return True
        if vars(kind).keys() & {"update", "reset"}:
            break
    return False


class Report(NamedTuple):
    """Of one batch."""

    rows: int
    losses: list[float]
    held: Sequence[Any]


class _MeanLoss:
    def __init__(self, rows: int = 0, sums: Sequence[int | float] = ()) -> None:
        self.rows, self.sums = rows, list(sums)

    def add(self, report: Report) -> None:
        self.rows += report.rows
        self.sums += [0] * (len(report.losses) - len(self.sums))
        for position, loss in enumerate(report.losses):
            units = loss * _UNIT
            self.sums[position] += report.rows * int(units) if math.isfinite(units) else units

    def merge(self, rows: int, sums: Sequence[int | float]) -> None:
        self.rows += rows
        self.sums = [own + other for own, other in itertools.zip_longest(self.sums, sums, fillvalue=0)]

    def value(self) -> list[float]:
        return [total / self.rows / _UNIT for total in self.sums] if self.rows else []


def _mean_of(reports: Sequence[Report]) -> list[float]:
    if len(reports) == 1:
        return reports[0].losses
    mean = _MeanLoss()
    for report in reports:
        mean.add(report)
    return mean.value()


class Tally:
    def __init__(self, meters: Meters, team: Team, in_lockstep: bool) -> None:
        self.meters, self._team = meters, team
        self.trades = in_lockstep and team.size > 1
        self._is_partial = team.size > 1 and not in_lockstep
        self.reset()

    def reset(self) -> None:
        self.meters.reset()
        self._loss = _MeanLoss()
        self._last: list[Report] = []

    def add(self, reports: list[Report]) -> Logs:
        """Count this rank's batches of a step, and return the step's loss and the metrics so far."""
        if self.trades:
            reports = [each for turn in itertools.zip_longest(*self._team.gathered(reports)) for each in turn if each]
            for report in reports:
                for findings in report.held:
                    self.meters.update(findings)
        self._last = reports
        for report in reports:
            self._loss.add(report)
        logs = {"loss": losses} if (losses := _mean_of(reports)) else {}
        return logs | self.meters.scores(self.meters.metrics) if self.meters.metrics else logs

    def totals(self) -> tuple[list[float], list[float], Logs]:
        """The last step's loss, the mean loss and the metrics, of the whole job. All ranks call it."""
        loss, last, metrics = self._merged()
        return _mean_of(last), loss.value(), self.meters.scores(metrics)

    def _merged(self) -> tuple[_MeanLoss, list[Report], list[Metric]]:
        if not self._is_partial:
            return self._loss, self._last, self.meters.metrics
        loss, last = _MeanLoss(), []
        for rows, sums, reports in self._team.gathered((self._loss.rows, self._loss.sums, self._last)):
            loss.merge(rows, sums)
            last += reports
        return loss, last, [metric.across_ranks() for metric in self.meters.metrics]

    def state_dict(self) -> dict[str, Any]:
        """The whole job's, so it suits any number of ranks. All ranks call it."""
        loss, last, metrics = self._merged()
        states = [(type(metric).__name__, _state_of(metric)) for metric in metrics]
        return {"rows": loss.rows, "sums": loss.sums, "last": [each[:2] for each in last], "metrics": states}

    def set_state_dict(self, state: Mapping[str, Any]) -> None:
        self.reset()
        if self._is_partial and self._team.rank:
            return
        self._loss = _MeanLoss(state["rows"], state["sums"])
        self._last = [Report(rows, losses, ()) for rows, losses in state["last"]]
        for metric, (kind, saved) in zip(self.meters.metrics, state["metrics"], strict=False):
            if kind == type(metric).__name__:
                _set_state(metric, saved)


def _state_of(metric: Any) -> Any:
    """Without a `state_dict` of its own, the attributes that a checkpoint can hold."""
    if hasattr(metric, "state_dict"):
        return metric.state_dict()
    return {name: value for name, value in vars(metric).items() if _can_be_saved(value)}


def _can_be_saved(value: Any) -> bool:
    try:
        take_apart(value, "metric")
    except TypeError:
        return False
    return True


def _set_state(metric: Any, state: Any) -> None:
    if hasattr(metric, "state_dict"):
        metric.set_state_dict(state)
        return
    for name, value in state.items():
        if isinstance(present := getattr(metric, name, None), dict) and isinstance(value, dict):
            present.clear()  # It may be a Counter or a defaultdict, which is saved as a plain dict.
            present.update(value)
        else:
            setattr(metric, name, value)
