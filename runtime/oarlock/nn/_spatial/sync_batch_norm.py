"""Batch normalisation across ranks."""

from __future__ import annotations

from ...collectives.batch_norm import sync_batch_norm
from ...collectives.world import Group, get_group, get_world_size, resolve
from ...core.tensor import Tensor
from .._layer import Layer
from .._parameter import AttrLike
from .normalization import _BatchNorm

__all__ = ["SyncBatchNorm"]


def _id_of(group: Group | None) -> int:
    """A layer keeps only this, so that it can be copied and pickled."""
    return 0 if group is None else resolve(group, "SyncBatchNorm").id


class SyncBatchNorm(_BatchNorm):
    """Batch normalisation by the statistics of the batches of all ranks, or of those in `group`.

    In training its forward and its backward are collectives, so every rank must run both, if only on an empty batch.
    In eval mode it does not communicate.
    """

    _ndims = (2, 3, 4, 5)

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
        *,
        group: Group | None = None,
    ) -> None:
        super().__init__(num_features, momentum, epsilon, weight_attr, bias_attr, data_format, None, name)
        self._group_id = _id_of(group)

    def forward(self, x: Tensor) -> Tensor:
        uses_batch = self.training if self._use_global_stats is None else not self._use_global_stats
        if not uses_batch or get_world_size() == 1:
            return super().forward(x)
        group = get_group(self._group_id) if self._group_id else resolve(None, "SyncBatchNorm")
        if group.nranks == 1 or not group.is_member():
            return super().forward(x)
        parameters = self._mean, self._variance, self.weight, self.bias
        return sync_batch_norm(self._checked(x), *parameters, self._momentum, self._epsilon, self._data_format, group)

    @classmethod
    def convert_sync_batchnorm(cls, layer: Layer, *, group: Group | None = None) -> Layer:
        """Make every BatchNorm1D, 2D and 3D in `layer` one of these, in place, and return `layer`.

        They keep their parameters, statistics, mode and hooks, so an optimizer that is already built still serves.
        """
        if not isinstance(layer, Layer):
            raise TypeError(f"convert_sync_batchnorm takes a Layer, not {type(layer).__name__}.")
        group_id = _id_of(group)
        found = [each for each in layer.sublayers(include_self=True) if isinstance(each, _BatchNorm)]
        for each in found:
            if type(each).forward is not _BatchNorm.forward and not isinstance(each, SyncBatchNorm):
                raise TypeError(
                    f"{type(each).__name__} has a forward of its own, which converting would lose. "
                    "Derive it from SyncBatchNorm instead."
                )
        for each in found:
            if not isinstance(each, SyncBatchNorm):
                object.__setattr__(each, "__class__", cls)
            elif group is None:
                continue
            each._group_id = group_id
        return layer
