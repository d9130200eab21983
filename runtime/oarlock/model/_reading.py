"""The passes that change no weight: evaluating and predicting."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..callbacks._callback import Logs
from ..distributed._checkpoint._team import Team
from ..io._keyed import key_of, keyed
from ._feeds import Feed
from ._fields import rows_of
from ._hooks import Hooks
from ._scores import Report, Tally

if TYPE_CHECKING:
    from ._model import Model


def report_on(model: Model, fields: list[Any], holds: bool, run: Callable[..., Any], *options: Any) -> Report:
    """Put a batch through `run`, which is `train_batch` or `eval_batch`, perhaps a subclass's.

    With `holds`, the metrics do not count it yet, and the report has what they need for that.
    """
    meters, count = model._meters, model._inputs.count(len(fields))
    held = meters.held = [] if holds else None
    try:
        result = run(fields[:count], fields[count:], *options)
    finally:
        meters.held = None
    losses = [] if model._loss is None else result[0] if meters.metrics else result
    return Report(rows_of(fields), [_as_number(loss) for loss in losses], held or ())


def _as_number(loss: Any) -> float:
    return float(loss if not getattr(loss, "ndim", 0) else loss.mean())


def evaluate(
    model: Model,
    feed: Feed,
    hooks: Hooks,
    team: Team,
    most_steps: int | None = None,
    is_keyed: bool = False,
    after_step: Callable[[], None] = lambda: None,
) -> Logs:
    """With `is_keyed`, a batch's random numbers depend on its position alone, and so not on the number of ranks."""
    steps = feed.length if most_steps is None or feed.length is None else min(most_steps, feed.length)
    hooks.call("on_eval_begin", {"steps": steps, "metrics": hooks.params["metrics"]})
    model.network.eval()
    tally = Tally(model._meters, team, in_lockstep=True)
    logs: Logs = {}
    for number, step in enumerate(feed.steps()):
        hooks.call("on_eval_batch_begin", number, logs)
        with keyed(key_of("eval", number * team.size + team.rank)) if is_keyed else contextlib.nullcontext():
            reports = [report_on(model, fields, tally.trades, model.eval_batch) for fields in step.batches]
        logs = tally.add(reports) | {"step": number, "batch_size": step.rows}
        hooks.call("on_eval_batch_end", number, logs)
        after_step()
        if number + 1 >= (most_steps or math.inf):
            break
    if not logs:
        raise ValueError("eval_data gave no batch, so there is nothing to score. Is it empty, or a used-up generator?")
    _, loss, scores = tally.totals()
    logs = logs | ({"loss": loss} if loss else {}) | scores
    tally.reset()
    hooks.call("on_eval_end", logs)
    return logs


def predict(model: Model, feed: Feed, hooks: Hooks, team: Team) -> list[list[Any]]:
    """Each batch's outputs, of all ranks, in the data's order."""
    hooks.call("on_predict_begin", {"steps": feed.length})
    model.network.eval()
    logs: Logs = {}
    outputs = []
    for number, step in enumerate(feed.steps()):
        hooks.call("on_predict_batch_begin", number, logs)
        own = [model.predict_batch(fields[: model._inputs.count_to_predict(len(fields))]) for fields in step.batches]
        outputs += [batch for batches in team.gathered(own) for batch in batches]
        logs = {"step": number, "batch_size": step.rows}
        hooks.call("on_predict_batch_end", number, logs)
    hooks.call("on_predict_end", logs)
    return outputs
