"""Who reduces which part of an array with whom, when a group spans hosts."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

LARGEST_TEAM = 8


class Lane(NamedTuple):
    """A stretch of any array, and the one rank on each host whose part it lies in."""

    start: Fraction
    end: Fraction
    peers: list[int]


def lanes_of(rank: int, hosts: Sequence[Sequence[int]]) -> list[Lane]:
    """Those that make up its part: just one, unless the hosts have unequal numbers of ranks."""
    cuts = sorted({Fraction(k, count) for count in set(map(len, hosts)) for k in range(count + 1)})
    lanes = (Lane(a, b, [host[int(a * len(host))] for host in hosts]) for a, b in itertools.pairwise(cuts))
    return [lane for lane in lanes if rank in lane.peers]


def team_sizes(peers: int) -> list[int]:
    """For each stage of an exchange. Their product is `peers`, so a large prime makes a large team."""
    fitting = [size for size in range(2, peers + 1) if peers % size == 0]
    size = max((size for size in fitting if size <= LARGEST_TEAM), default=min(fitting, default=1))
    return [size, *team_sizes(peers // size)] if fitting else []
