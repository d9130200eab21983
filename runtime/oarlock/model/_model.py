"""The Model: a network with its optimizer, loss and metrics."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from .. import amp, jit
from ..autograd import no_grad
from ..callbacks import Callback
from ..collectives import world
from ..core.mode import in_dynamic_mode
from ..core.nested import map_tensors
from ..core.tensor import Tensor
from ..distributed import LocalSGD, Replicas
from ..distributed._checkpoint._team import Team
from ..io._samplers import require_count
from ..metric import Metric
from ..nn import Layer
from ..nn._summary import summary
from ..optimizer import Optimizer
from . import _reading, _weights
from ._fields import as_list, as_tensors, rows_of, stacked
from ._fit import Course, Fit, describe
from ._hooks import Hooks, require_resumable, warn_of_idlers, with_progress, with_routines
from ._inputs import Inputs, Specs
from ._learner import Learner
from ._parts import Sharing
from ._precision import read_precision
from ._saving import Saver
from ._scores import Meters
from ._sources import Batching, reading_feed, training_feed, warn_of_unused

Callbacks = Callback | Sequence[Callback] | None
Path = str | os.PathLike[str]


class Model:
    """Trains, evaluates and runs `network`, in one process or on all ranks of a job, which make the same calls.

    A sample is the inputs of `forward` and then the labels. `inputs` and `labels` are InputSpecs that say how many of
    each there are, for when `forward` does not. `inputs` also serves `summary` and `save(training=False)`.
    """

    def __init__(self, network: Layer, inputs: Specs = None, labels: Specs = None) -> None:
        if not isinstance(network, Layer):
            raise TypeError(f"Model takes a Layer, not a {type(network).__name__}.")
        if isinstance(network, Replicas):
            raise TypeError("Model makes its own Replicas. Pass the bare network, and call fit(..., replicas=R).")
        if not in_dynamic_mode():
            raise RuntimeError("Model does not run in static mode. Call disable_static(), and use jit.to_static.")
        self._inputs = Inputs(network, inputs, labels)
        self.mode = "train"
        self.stop_training = False
        self._learner = Learner(network, None, None, None)
        self._meters = Meters([])
        self._is_busy = False
        world.join()

    @property
    def network(self) -> Layer:
        """The Layer that was given."""
        return self._learner.network

    @network.setter
    def network(self, network: Layer) -> None:
        self._learner = Learner(network, self._optimizer, self._loss, self._learner.precision)
        self._inputs.serve(network, self._loss, bool(self._metrics))

    @property
    def _optimizer(self) -> Any:
        """Callbacks that were written for Paddle read this, `_loss` and `_metrics`."""
        return self._learner.optimizer

    @property
    def _loss(self) -> Callable[..., Any] | None:
        return self._learner.loss

    @property
    def _metrics(self) -> list[Metric]:
        return self._meters.metrics

    def prepare(
        self,
        optimizer: Optimizer | LocalSGD | None = None,
        loss: Callable[..., Any] | None = None,
        metrics: Metric | Sequence[Metric] | None = None,
        amp_configs: str | Mapping[str, Any] | None = None,
    ) -> None:
        """Set what training and evaluation use. `loss(*outputs, *labels)` gives a batch's mean loss, or a list to add.

        `amp_configs` is "O1", "O2", or a dict with that `level` and arguments of `auto_cast` and `GradScaler`.
        """
        if not isinstance(optimizer, Optimizer | LocalSGD | None):
            raise TypeError(f"prepare takes an Optimizer first, not a {type(optimizer).__name__}.")
        if loss is not None and (isinstance(loss, type) or not callable(loss)):
            raise TypeError(f"The loss is a function, or a Layer such as nn.CrossEntropyLoss(), not {loss!r}.")
        for metric in as_list(metrics):
            if not isinstance(metric, Metric):
                raise TypeError(
                    f"A metric is an instance of oarlock.metric.Metric, such as Accuracy(), not {metric!r}."
                )
        meters, precision = Meters(as_list(metrics)), read_precision(amp_configs)
        if len({*meters.names, "loss", "mean_loss", "step", "batch_size"}) < len(meters.names) + 4:
            raise ValueError(
                f"The metrics are named {meters.names}, which would overwrite each other or an entry of the logs. "
                "Give each a name of its own."
            )
        if precision is not None and precision.level == "O2":
            amp.decorate(self.network, getattr(optimizer, "_optimizer", optimizer), "O2", precision.dtype)
        self._learner, self._meters = Learner(self.network, optimizer, loss, precision), meters
        self._inputs.serve(self.network, loss, bool(meters.metrics))

    def fit(
        self,
        train_data: Any = None,
        eval_data: Any = None,
        batch_size: int | Sequence[int] = 1,
        epochs: int = 1,
        eval_freq: int = 1,
        log_freq: int = 10,
        save_dir: Path | None = None,
        save_freq: int = 1,
        verbose: int = 2,
        drop_last: bool = False,
        shuffle: bool = True,
        num_workers: int = 0,
        callbacks: Callbacks = None,
        accumulate_grad_batches: int = 1,
        num_iters: int | None = None,
        *,
        replicas: int | None = None,
        checkpoint_dir: Path | None = None,
        checkpoint_freq: int | None = None,
        presharded: bool | Sequence[bool | None] | None = None,
    ) -> None:
        """Train for `epochs`, or for `num_iters` steps, on a Dataset, which the ranks share, or on a DataLoader.

        `batch_size` is a rank's, or a pair for training and evaluation. With `replicas` it is a replica's, and any
        number of ranks up to that one ends with the same bits. With `checkpoint_dir` the run resumes by itself. It is
        saved every `checkpoint_freq` steps, or by default after each epoch and about once a minute.

        `presharded`, or a pair of them, is True if each rank has its own part of the data, and False if each has all.
        """
        sizes, kinds = _pair(batch_size, "batch_size", "a number"), _pair(presharded, "presharded", "True or False")
        if checkpoint_freq is not None:
            require_count("checkpoint_freq", checkpoint_freq)
            if checkpoint_dir is None:
                raise ValueError("checkpoint_freq says how often to save in checkpoint_dir. Pass that too.")
        course = Course(
            require_count("epochs", epochs, 0),
            None if num_iters is None else require_count("num_iters", num_iters),
            require_count("eval_freq", eval_freq),
            require_count("accumulate_grad_batches", accumulate_grad_batches),
        )
        listed = with_routines(with_progress(callbacks, log_freq, verbose), save_dir, save_freq)
        if eval_data is None:
            warn_of_idlers(listed, self._optimizer)
        if checkpoint_dir is not None:
            require_resumable(listed, self._metrics)

        with contextlib.ExitStack() as stack:
            team, learner = stack.enter_context(self._running("Model.fit")), self._learner
            stack.enter_context(learner.fitting(replicas))
            batching = Batching(sizes[0], shuffle, drop_last, num_workers)
            feed = training_feed(
                train_data, batching, Sharing.of("train_data", kinds[0], verbose), team, learner.replicas
            )
            warn_of_unused(batching, "train_data", train_data, eval_data)
            eval_feed, batching = None, Batching(sizes[1], num_workers=num_workers)
            if eval_data is not None:
                eval_data = copy.copy(eval_data) if eval_data is feed.source else eval_data
                sharing = Sharing.of("eval_data", kinds[1], verbose)
                eval_feed = reading_feed(eval_data, batching, sharing, team, replicas is not None)
            if num_iters is not None and feed.length is not None:
                course = course._replace(epochs=None)
            hooks = stack.enter_context(self._hooks(listed, verbose, describe(course, feed.length)))
            run, saver = Fit(self, course, feed, eval_feed, hooks, team), None
            if checkpoint_dir is not None:
                members = {"model": self.network, "optimizer": learner.optimizer, "scaler": learner.scaler, "fit": run}
                saver = stack.enter_context(contextlib.closing(Saver(checkpoint_dir, checkpoint_freq, team, **members)))
                stack.enter_context(contextlib.closing(feed)).follow()
            run.run(saver)

    def evaluate(
        self,
        eval_data: Any,
        batch_size: int = 1,
        log_freq: int = 10,
        verbose: int = 2,
        num_workers: int = 0,
        callbacks: Callbacks = None,
        num_iters: int | None = None,
        *,
        presharded: bool | None = None,
    ) -> dict[str, Any]:
        """The mean loss, in a list, and each metric by name. Each sample counts once, and all ranks get the same."""
        if self._loss is None and not self._metrics:
            raise RuntimeError("This Model has nothing to evaluate. Call prepare(loss=..., metrics=...) first.")
        most_steps = None if num_iters is None else require_count("num_iters", num_iters)
        listed = with_progress(callbacks, log_freq, verbose)
        with self._running("Model.evaluate") as team, self._hooks(listed, verbose, {}) as hooks:
            self._learner.share_weights()
            batching = Batching(batch_size, num_workers=num_workers)
            feed = reading_feed(eval_data, batching, Sharing.of("eval_data", presharded, verbose), team)
            warn_of_unused(batching, "eval_data", eval_data)
            logs = _reading.evaluate(self, feed, hooks, team, most_steps)
        return {name: logs[name] for name in hooks.params["metrics"]}

    def predict(
        self,
        test_data: Any,
        batch_size: int = 1,
        num_workers: int = 0,
        stack_outputs: bool = False,
        verbose: int = 1,
        callbacks: Callbacks = None,
        *,
        presharded: bool | None = None,
    ) -> list[Any]:
        """For each output, a tuple of its batches, or with `stack_outputs` one array. All ranks get all, in order."""
        listed = with_progress(callbacks, 2, verbose)
        with self._running("Model.predict") as team, self._hooks(listed, verbose, {"metrics": []}) as hooks:
            self._learner.share_weights()
            batching = Batching(batch_size, num_workers=num_workers)
            feed = reading_feed(test_data, batching, Sharing.of("test_data", presharded, verbose), team)
            warn_of_unused(batching, "test_data", test_data)
            outputs = list(zip(*_reading.predict(self, feed, hooks, team), strict=True))
        return [stacked(each) for each in outputs] if stack_outputs else outputs

    def train_batch(self, inputs: Any, labels: Any = None, update: bool = True) -> Any:
        """One step on this rank's batch. Returns the losses, or with metrics those and what each `update` gave.

        Without `update` the gradients stay, and the next call adds to them.
        """
        self.mode, labels = "train", as_tensors(labels)
        inputs = self._inputs.take(inputs)
        outputs, losses = self._learner.learn(inputs, labels)
        results = outputs + labels
        if self._learner.fresh:
            results, losses = self._learner.without_padding(results, losses, rows_of(inputs))
        if update:
            self._learner.update()
        return self._results(results, losses)

    def eval_batch(self, inputs: Any, labels: Any = None) -> Any:
        """Like `train_batch`, in eval mode and without gradients. It does not involve other ranks."""
        self.mode, labels = "eval", as_tensors(labels)
        with no_grad():
            outputs = self._learner.infer(self._inputs.take(inputs))
            return self._results(outputs + labels, self._learner.losses(outputs, labels))

    def predict_batch(self, inputs: Any) -> list[Any]:
        """The network's outputs as arrays, in eval mode. It does not involve other ranks."""
        self.mode = "test"
        to_array: Any = Tensor.numpy
        return map_tensors(to_array, self._learner.infer(self._inputs.take(inputs)))

    def save(self, path: Path, training: bool = True) -> None:
        """Write `<path>.pdparams`, `.pdopt` and `.pdscaler`, or without `training` a program for `jit.load`.

        Only rank 0 writes, and it may call this alone, unless the optimizer is sharded. So the others do not wait:
        `load` may follow at once, but any other reading of the files on another rank needs a barrier first.
        """
        prefix = _weights.as_prefix(path)
        if training:
            _weights.save_training_state(self._learner, prefix)
        elif world.get_rank() == 0:
            jit.save(self._learner.bare, prefix, self._inputs.specs("save(training=False)"))

    def load(self, path: Path, skip_mismatch: bool = False, reset_optimizer: bool = False) -> None:
        """Read what `save` wrote. All ranks call it, and rank 0 reads.

        `skip_mismatch` leaves out tensors that are missing or have another shape, and then the optimizer's state too.
        """
        team = Team("Model.load")
        _weights.load_training_state(self._learner, _weights.as_prefix(path), skip_mismatch, reset_optimizer, team)

    def parameters(self, *args: Any, **kwargs: Any) -> list[Any]:
        """The network's."""
        return self.network.parameters(*args, **kwargs)

    def summary(self, input_size: Any = None, dtype: Any = None) -> dict[str, int]:
        """`oarlock.summary` of the network. `input_size` is by default that of `inputs`, or of the last batch."""
        return summary(self._learner.bare, self._inputs.specs("summary") if input_size is None else input_size, dtype)

    def _results(self, results: list[Any], losses: list[Tensor]) -> Any:
        arrays = [loss.numpy() for loss in losses]
        if not self._meters.metrics:
            return arrays
        scores = self._meters.count(results)
        return (arrays, scores) if arrays else scores

    def _hooks(self, callbacks: list[Callback], verbose: int, params: dict[str, Any]) -> Hooks:
        names = ["loss"] * (self._loss is not None) + self._meters.names
        usual = {"batch_size": None, "epochs": None, "steps": None, "verbose": verbose, "metrics": names}
        return Hooks(callbacks, self, usual | params)

    @contextlib.contextmanager
    def _running(self, call: str) -> Iterator[Team]:
        """A callback may evaluate in the middle of an epoch, which must not disturb that epoch's metrics."""
        outer = self._is_busy, self._meters
        if self._is_busy:
            self._meters = copy.deepcopy(self._meters)
        self._is_busy = True
        try:
            world.join()
            yield Team(call)
        finally:
            self._is_busy, self._meters = outer


def _pair(given: Any, name: str, kind: str) -> tuple[Any, Any]:
    values = [None] if given is None else as_list(given)
    if len(values) not in (1, 2):
        raise ValueError(f"{name} is {kind}, or a pair for training and evaluation, not {given!r}.")
    return values[0], values[-1]
