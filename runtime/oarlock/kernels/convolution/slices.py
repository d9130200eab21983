"""Cut a convolution's weight into slices that suit the tiles and the second-level cache."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from .. import simd
from ..tiles import panel_width, tile_height
from .channelwise import TALL

ITEM = 4  # Bytes.
LINE = 16  # Elements in a cache line.


class Cut(NamedTuple):
    group: int
    left: int
    columns: int
    top: int
    channels: int


class Layout(NamedTuple):
    """Each group multiplies its `channels` of a pixel by a matrix of `columns` for each tap.

    The matrices are cut into panels of `width` columns, and those into chunks of `depth` channels. A depthwise
    convolution counts as one group and one channel, in which each column has a source of its own.
    """

    groups: int
    channels: int
    columns: int
    taps: int
    is_depthwise: bool
    width: int
    depth: int

    @classmethod
    def whole(cls, groups: int, channels: int, columns: int, taps: int) -> Layout:
        is_depthwise = groups > 1 and channels == columns == 1
        if is_depthwise:
            groups, columns = 1, groups
        lanes = _lanes()
        width = columns + -columns % lanes if columns > lanes else columns
        return cls(groups, channels, columns, taps, is_depthwise, width, channels)

    def in_slices(self, size: int) -> Layout:
        """Of about `size` elements and at most a tile's width, with channels in whole cache lines."""
        if self.is_depthwise:
            return self
        width = min(self.width, panel_width())
        depth = -(-self.channels // -(-self.channels // max(size // (width * self.taps), 1)))
        return self._replace(width=width, depth=min(self.channels, depth + -depth % LINE))

    @property
    def source_pixel(self) -> int:
        return self.columns if self.is_depthwise else self.groups * self.channels

    @property
    def target_pixel(self) -> int:
        return self.groups * self.columns

    @property
    def panels(self) -> int:
        """Of all groups."""
        return self.groups * -(-self.columns // self.width)

    @property
    def chunks(self) -> int:
        return -(-self.channels // self.depth)

    @property
    def slices(self) -> int:
        return self.panels * self.chunks

    @property
    def slice_size(self) -> int:
        return self.taps * self.depth * self.width

    @property
    def tiles_per_row(self) -> float:
        if self.is_depthwise:
            return -(-self.columns // _lanes()) / TALL
        return -(-self.width // panel_width()) / tile_height(self.width)

    def cuts(self) -> Iterator[Cut]:
        lefts, tops = range(0, self.columns, self.width), range(0, self.channels, self.depth)
        for group, left, top in itertools.product(range(self.groups), lefts, tops):
            yield Cut(group, left, min(self.width, self.columns - left), top, min(self.depth, self.channels - top))


def _lanes() -> int:
    return simd.host().vector_bytes // ITEM
