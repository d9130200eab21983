"""One batch's work, and the wrapper that keeps the ranks in step while they do it."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from ..autograd import no_grad
from ..collectives.world import get_world_size
from ..core.tensor import Tensor
from ..distributed import DataParallel, LocalSGD, Replicas, sync_params_buffers
from ..nn import Layer
from ._fields import as_list
from ._precision import Precision


class Learner:
    def __init__(self, network: Layer, optimizer: Any, loss: Callable[..., Any] | None, precision: Precision | None):
        self.network, self.optimizer, self.loss, self.precision = network, optimizer, loss, precision
        self.scaler = None if precision is None else precision.scaler
        self.replicas: Replicas | None = None
        # What `fit` asks of the next pass: this rank's weight if the ranks' rows are uneven, and whether it averages.
        self.weight: int | None = None
        self.averages = True
        self.fresh: list[int] | None = None  # If the batch has padding, its other rows.
        self._trainee: Layer | None = None
        self._was_interrupted = False
        self._is_shared = get_world_size() == 1 or isinstance(network, DataParallel)

    @property
    def bare(self) -> Layer:
        return self.network._model()

    def share_weights(self) -> None:
        """Ranks that were not seeded alike must still run one model."""
        if not self._is_shared:
            sync_params_buffers(self.network)
            self._is_shared = True

    def require_trainable(self) -> None:
        if self.optimizer is None or self.loss is None:
            raise RuntimeError("This Model cannot train yet. Call prepare(optimizer, loss) first.")
        known = set(map(id, self.network.parameters()))
        strangers = [each for each in self.optimizer._all_parameters if id(each) not in known]
        if len(strangers) == len(self.optimizer._all_parameters):
            raise ValueError("The optimizer holds no parameter of this network. Pass parameters=model.parameters().")
        if get_world_size() == 1:
            return
        if any(not each.stop_gradient for each in strangers):
            raise ValueError(
                "The optimizer trains parameters outside the network, which the ranks would not average. "
                "Make the layers that hold them sublayers of the network."
            )
        is_wrapped = isinstance(self.network, DataParallel) and not self.averages_weights
        if is_wrapped and getattr(self.network.group, "nranks", 1) != get_world_size():
            raise ValueError(
                "Model trains on all ranks, but this DataParallel averages over only some. Pass the bare network."
            )

    def wrap(self) -> Layer:
        """Anew for each `fit`: the network may have gained parameters, or another Model may have wrapped it since."""
        self.require_trainable()
        self._trainee, self._is_shared = self.network, True
        if get_world_size() > 1 and not isinstance(self.network, DataParallel) and not self.averages_weights:
            self._trainee = DataParallel(self.network, find_unused_parameters=True)
        return self._trainee

    @property
    def averages_weights(self) -> bool:
        return isinstance(self.optimizer, LocalSGD)

    @contextlib.contextmanager
    def fitting(self, replicas: int | None) -> Iterator[None]:
        if replicas is None:
            self.wrap()
        else:
            self.require_trainable()
            if self.averages_weights:
                raise ValueError("fit(replicas=...) averages in every step, so it cannot use LocalSGD. Leave out one.")
            self._trainee = self.replicas = Replicas(self.network, replicas)
            self._is_shared = True
        try:
            if self._was_interrupted:  # The last `fit` may have left the gradients of half a step.
                self.optimizer.clear_grad()
            self._was_interrupted = True
            yield
            self._was_interrupted = False
        finally:
            self.weight, self.averages, self.fresh = None, True, None
            if self.replicas is not None:
                self.replicas.unwrap()
                self._trainee = self.replicas = None

    def learn(self, inputs: list[Any], labels: list[Any]) -> tuple[list[Any], list[Tensor]]:
        """Forward and backward. Returns the outputs and the losses."""
        trainee = self.wrap() if self._trainee is None else self._trainee
        if not self.bare.training:
            self.network.train()
        if self.averages or not isinstance(trainee, DataParallel):
            outputs = self._forward(trainee, inputs)
        else:
            with trainee.no_sync():
                outputs = self._forward(trainee, inputs)
        losses = self.losses(outputs, labels)
        total = functools.reduce(operator.add, losses)
        if self.weight is not None and isinstance(trainee, DataParallel):
            total = trainee.scale_loss(total, self.weight)
        (total if self.scaler is None else self.scaler.scale(total)).backward()
        return outputs, losses

    def without_padding(self, results: list[Any], losses: list[Tensor], rows: int) -> tuple[list[Any], list[Tensor]]:
        """Outputs and labels, and their losses, for the scores. They stay whole if one lacks a row for each sample."""
        if not all(isinstance(each, Tensor) and each.shape[:1] == [rows] for each in results):
            return results, losses
        with no_grad():
            results = [each.detach()[self.fresh] for each in results]
            return results, self.losses(results, [])

    def update(self) -> None:
        if self.scaler is None:
            self.optimizer.step()
        else:
            self.scaler.step(self.optimizer)
            self.scaler.update()
        self.optimizer.clear_grad()

    def infer(self, inputs: list[Any]) -> list[Any]:
        """Only weights that were cast for "O2" run in 16 bits."""
        if self.bare.training:
            self.network.eval()
        with no_grad():
            if self.precision is not None and self.precision.level == "O2":
                return self._forward(self.bare, inputs)
            return as_list(self.bare(*inputs))

    def _forward(self, network: Layer, inputs: list[Any]) -> list[Any]:
        if self.precision is None:
            return as_list(network(*inputs))
        with self.precision.casting():
            return as_list(network(*inputs))

    def losses(self, outputs: list[Any], labels: list[Any]) -> list[Tensor]:
        if self.loss is None:
            return []
        losses = as_list(given := self.loss(*outputs, *labels))
        if not losses or not all(isinstance(loss, Tensor) for loss in losses):
            raise TypeError(f"The loss must return a Tensor or a list of them, not a {type(given).__name__}.")
        return losses
