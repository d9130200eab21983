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
    source: int  # Where it starts in a pixel of the source.
    target: int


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
        """Of about `size` elements. A dense one is at most as wide as a tile."""
        if self.is_depthwise:
            return self._replace(width=_even_share(self.width, size // self.taps))
        width = min(self.width, panel_width())
        return self._replace(width=width, depth=_even_share(self.channels, size // (width * self.taps)))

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
            return -(-self.width // _lanes()) / TALL
        return -(-self.width // panel_width()) / tile_height(self.width)

    def cuts(self) -> Iterator[Cut]:
        lefts, tops = range(0, self.columns, self.width), range(0, self.channels, self.depth)
        for group, left, top in itertools.product(range(self.groups), lefts, tops):
            columns, channels = min(self.width, self.columns - left), min(self.depth, self.channels - top)
            source = left if self.is_depthwise else group * self.channels + top
            yield Cut(group, left, columns, top, channels, source, group * self.columns + left)


def _even_share(total: int, most: int) -> int:
    """A size near `most`, in whole cache lines, that cuts `total` into nearly equal shares."""
    share = -(-total // -(-total // max(most, 1)))
    return min(total, share + -share % LINE)


def _lanes() -> int:
    return simd.host().vector_bytes // ITEM
