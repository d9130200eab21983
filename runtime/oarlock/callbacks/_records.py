"""Callbacks that record a run's scores in files. Rank 0 writes."""

from __future__ import annotations

import csv
import io
import os
import time
from collections.abc import Iterable, Mapping
from typing import Any

from .._files._atomic import replacing
from ..collectives.world import get_rank
from ..io._samplers import require_count
from ._callback import Callback, Logs, require_writable, scores_in


class CSVLogger(Callback):
    """Write a row for each epoch to `path`: `epoch`, the mean `loss`, the metrics, `lr`, and `eval_loss` and so on.

    The first row replaces a file that is there. A resumed run keeps the rows up to its checkpoint.
    """

    _kept = ("_rows", "_open_row")

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        self.path = os.fsdecode(path)
        self._rows: list[dict[str, float]] = []
        self._open_row: dict[str, float] = {}  # It waits for its epoch's evaluation.
        self._columns: list[str] = []

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().set_state_dict(state_dict)
        self._write_all()

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if not os.path.exists(self.path):
            require_writable(os.path.dirname(self.path), "CSVLogger's file")
        elif os.path.isdir(self.path) and get_rank() == 0:
            raise IsADirectoryError(f"CSVLogger writes one file, but {self.path} is a folder. Add a name, as log.csv.")

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._end_row()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        scores = scores_in(logs, self.params["metrics"])
        self._open_row = {"epoch": epoch, **scores, "lr": float(self.model._optimizer.get_lr())}

    def on_eval_end(self, logs: Logs | None = None) -> None:
        self._open_row |= {f"eval_{name}": score for name, score in scores_in(logs, self.params["metrics"]).items()}
        self._end_row()

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._end_row()

    def _end_row(self) -> None:
        row, self._open_row = self._open_row, {}
        if not row:
            return
        self._rows.append(row)
        if not row.keys() <= set(self._columns):
            self._write_all()
        elif get_rank() == 0:
            with open(self.path, "ab") as file:
                file.write(self._encoded([row]))

    def _write_all(self) -> None:
        self._columns = list({name: None for row in self._rows for name in row})
        if self._rows and get_rank() == 0:
            with replacing(self.path) as file:
                file.write(self._encoded([{name: name for name in self._columns}, *self._rows]))

    def _encoded(self, rows: Iterable[Mapping[str, object]]) -> bytes:
        text = io.StringIO()
        csv.DictWriter(text, self._columns, lineterminator="\n").writerows(rows)
        return text.getvalue().encode()


class TensorBoard(Callback):
    """Write scalars for TensorBoard into `log_dir`, against the number of training steps.

    Those under `train/` come every `log_freq` steps, and those under `epoch/` and `eval/` as each one ends.
    It needs `pip install "oarlock[tensorboard]"`.
    """

    _kept = ("_steps",)

    def __init__(self, log_dir: str | os.PathLike[str], log_freq: int = 10) -> None:
        super().__init__()
        try:
            from tensorboardX import event_file_writer, summary
            from tensorboardX.proto import event_pb2
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                "The TensorBoard callback writes through tensorboardX, which is not installed. "
                'Install it with: pip install "oarlock[tensorboard]"',
                name=error.name,
            ) from error
        self.log_dir, self.log_freq = os.fsdecode(log_dir), require_count("log_freq", log_freq)
        # Not SummaryWriter, whose queue may still hold events that a checkpoint takes for written.
        self._new_writer, self._scalar = event_file_writer.EventsWriter, summary.scalar
        self._event, self._start = event_pb2.Event, event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        self._writer: Any = None
        self._steps = 0
        self._first_step: int | None = None  # Of the `fit` under way.

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().set_state_dict(state_dict)
        self._first_step = self._steps + 1

    def on_train_begin(self, logs: Logs | None = None) -> None:
        require_writable(self.log_dir, "TensorBoard's events")
        self._first_step = self._steps + 1

    def on_train_batch_end(self, step: int, logs: Logs | None = None) -> None:
        self._steps += 1
        if self._steps % self.log_freq == 0:
            self._write("train", logs, lr=self.model._optimizer.get_lr())

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._write("epoch", logs)

    def on_eval_end(self, logs: Logs | None = None) -> None:
        self._write("eval", logs)

    def _write(self, section: str, logs: Logs | None, **more: float) -> None:
        if get_rank() != 0:
            return
        now = time.time()
        if self._writer is None:
            os.makedirs(self.log_dir, exist_ok=True)
            self._writer = self._new_writer(os.path.join(self.log_dir, "events"), f".{time.time_ns()}")
            if self._first_step is not None:  # TensorBoard then hides what a killed run wrote after its checkpoint.
                self._writer.write_event(self._event(wall_time=now, step=self._first_step, session_log=self._start))
        for name, score in (scores_in(logs, self.params["metrics"]) | more).items():
            scalar = self._scalar(f"{section}/{name}", score)
            self._writer.write_event(self._event(wall_time=now, step=self._steps, summary=scalar))
        self._writer.flush()

    def _after_run(self) -> None:
        if self._writer is not None:
            self._writer.close()
        self._writer = self._first_step = None
