"""Tell how a run goes: by a live bar on a terminal, and by plain lines anywhere else."""

from __future__ import annotations

import dataclasses
import time

from oarlock_launch.bar import Status

from ..collectives.world import get_rank
from ..io._samplers import require_count
from ._callback import Callback, Logs, say, scores_in
from ._screen import Screen, open_screen

_DRAW_SECONDS = 0.1
_LINE_SECONDS = 10.0  # Between the lines of verbose=1, and those for the log of a job that shows a bar.


class _Pace:
    """How fast a count grows. Its first reading only starts the clock, since a first step also compiles kernels."""

    def __init__(self) -> None:
        self._first: tuple[int, float] | None = None

    def per_second(self, count: int, now: float) -> float | None:
        self._first = first_count, first_at = self._first or (count, now)
        return (count - first_count) / (now - first_at) if count > first_count and now > first_at else None


@dataclasses.dataclass
class _Pass:
    """One pass over some data, as far as this process has seen it."""

    name: str
    steps: int | None
    is_training: bool
    step: int = 0
    samples: int = 0
    loading: float = 0.0
    began: float = dataclasses.field(default_factory=time.monotonic)
    stepped: float = dataclasses.field(default_factory=time.monotonic)
    pace: _Pace = dataclasses.field(default_factory=_Pace)


class ProgBarLogger(Callback):
    """Show the loss, the metrics, the job's samples a second and the time left, on rank 0.

    A terminal gets one live bar. Other output gets a line every `log_freq` steps, or with `verbose=1` every ten
    seconds. Both get a line for each epoch and evaluation. `verbose=3` adds the time spent waiting for data.
    """

    def __init__(self, log_freq: int = 1, verbose: int = 2) -> None:
        super().__init__()
        if not hasattr(verbose, "__index__"):
            raise TypeError(f"verbose is 0, 1, 2 or 3, not {verbose!r}.")
        self.log_freq, self.verbose = require_count("log_freq", log_freq), verbose
        self._screen: Screen | None = None
        self._pass: _Pass | None = None  # None on a rank that says nothing.
        self._is_fitting = False
        self._epoch = 0
        self._pace = _Pace()  # Of the steps of a whole `fit`, or else of the pass.
        self._fraction: float | None = None
        self._time_left = ""
        self._draw_at = self._line_at = 0.0

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._is_fitting = True

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._epoch = epoch
        self._begin(self._epoch_name, self.params["steps"], is_training=True)

    def on_eval_begin(self, logs: Logs | None = None) -> None:
        self._begin("Eval", (logs or {}).get("steps"))

    def on_predict_begin(self, logs: Logs | None = None) -> None:
        self._begin("Predict", (logs or {}).get("steps"))

    def on_train_batch_begin(self, step: int, logs: Logs | None = None) -> None:
        if self._pass is not None:
            self._pass.loading += time.monotonic() - self._pass.stepped
            if self._screen is not None:
                self._screen.mend()

    def on_train_batch_end(self, step: int, logs: Logs | None = None) -> None:
        if (current := self._pass) is None or logs is None:
            return
        current.step, current.stepped = step + 1, time.monotonic()
        is_first, current.samples = not current.samples, current.samples + logs["batch_size"]
        if is_first:
            self._status(current, logs)  # It starts the clocks.
        if self._screen is not None:
            if current.stepped >= self._draw_at:
                self._draw(self._screen, current, logs)
        elif current.step % self.log_freq == 0 if self.verbose > 1 else current.stepped >= self._line_at:
            status = self._status(current, logs)
            if current.step != current.steps:
                say(self._line(status))

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._end(logs)

    def on_eval_end(self, logs: Logs | None = None) -> None:
        self._end(logs)

    def on_predict_end(self, logs: Logs | None = None) -> None:
        self._end(logs)

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._after_run()

    on_eval_batch_begin = on_predict_batch_begin = on_train_batch_begin
    on_eval_batch_end = on_predict_batch_end = on_train_batch_end

    @property
    def _epoch_name(self) -> str:
        return f"Epoch {self._epoch + 1}/{self.params['epochs']}"

    def _begin(self, name: str, steps: int | None, is_training: bool = False) -> None:
        if not self.verbose or get_rank() != 0:
            return
        self._pass = _Pass(name, steps, is_training)
        if self._screen is None:
            self._screen, self._line_at = open_screen(), self._pass.began + _LINE_SECONDS
            if self._screen is not None:
                self._screen.show(Status(name, None, [], "", ""))

    def _end(self, logs: Logs | None) -> None:
        if (current := self._pass) is not None:
            facts = [current.name, *self._scores(logs)]
            if current.samples:  # A run may resume just after an epoch's last step.
                facts += [f"{current.samples:,} samples in {_duration(current.stepped - current.began)}"]
                facts += [self._speed(current, None)]
            say("  ".join(facts))
        if not self._is_fitting:
            self._after_run()

    def _after_run(self) -> None:
        if self._screen is not None:
            self._screen.close()
        self._screen = self._pass = None
        self._is_fitting, self._pace, self._fraction, self._time_left = False, _Pace(), None, ""

    def _draw(self, screen: Screen, current: _Pass, logs: Logs) -> None:
        status = self._status(current, logs)
        screen.show(status, self._line(status) if current.stepped >= self._line_at else "")
        self._draw_at = current.stepped + _DRAW_SECONDS

    def _line(self, status: Status) -> str:
        self._line_at = time.monotonic() + _LINE_SECONDS
        return "  ".join(filter(None, [status.label, *status.scores, status.speed, status.time_left]))

    def _status(self, current: _Pass, logs: Logs) -> Status:
        """Within `fit`, the bar and the time left are those of all its epochs."""
        done, total = current.step, current.steps
        if current.is_training:
            current.name, current.steps = self._epoch_name, self.params["steps"]  # A stream's start may change them.
            done += self._epoch * (current.steps or 0)
            total = current.steps and self.params.get("num_iters", self.params["epochs"] * current.steps)
        if total and (current.is_training or not self._is_fitting):
            pace = self._pace.per_second(done, current.stepped)
            self._fraction = min(1.0, done / total)
            self._time_left = "" if pace is None else f"{_clock(max(0, total - done) / pace)} left"
        count = (
            f"{current.step}" if current.steps is None else f"{current.step:>{len(str(current.steps))}}/{current.steps}"
        )
        label = f"{current.name}  step {count}"
        speed = self._speed(current, current.pace.per_second(current.samples, current.stepped))
        return Status(label, self._fraction, self._scores(logs), speed, self._time_left)

    def _scores(self, logs: Logs | None) -> list[str]:
        return [f"{name} {_number(score)}" for name, score in scores_in(logs, self.params["metrics"]).items()]

    def _speed(self, current: _Pass, rate: float | None) -> str:
        """Without `rate`, that of the whole pass."""
        seconds = max(current.stepped - current.began, 1e-9)
        rate = rate or current.samples / seconds
        loading = f"  {current.loading / seconds:.0%} loading" if self.verbose > 2 else ""
        return f"{rate:,.{0 if rate >= 100 else 2}f} samples/s{loading}"


def _number(score: float) -> str:
    return f"{score:.4f}" if score == 0 or 1e-3 <= abs(score) < 1e5 else f"{score:.3e}"


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds < 60 else _clock(seconds)
