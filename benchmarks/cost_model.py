"""What a step would cost on many hosts, from network.py's measurements on two. docs/cluster.md has the formula."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from jobs import Figures, print_table

from oarlock_comm.teams import team_sizes

RANKS_A_HOST = 8
HOSTS = (2, 8, 32, 128)
GIGABITS = (1, 10, 100)


class Costs(NamedTuple):
    """In seconds, but for the last."""

    message: float
    link_byte: float
    host_byte: float
    hidden: float  # The share of the transfer that a long enough backward hides.


def hidden_share(model: Figures) -> float:
    return 1 - model["exposed"] / model["transfer"]


def _slope(seconds_by_size: dict[str, float]) -> float:
    return float(np.polyfit(list(map(int, seconds_by_size)), list(seconds_by_size.values()), 1)[0])


def fit(between: dict[str, float], within: dict[str, float], overlapped: Figures) -> Costs:
    """From the times of all_reduce by size, between two hosts and within one. The smallest is two messages."""
    return Costs(min(between.values()) / 2, _slope(between), _slope(within), min(1, hidden_share(overlapped)))


def step_seconds(costs: Costs, model: Figures, hosts: int, ranks_a_host: int, gigabits: float) -> float:
    messages = 2 * model["buckets"] * sum(size - 1 for size in team_sizes(hosts))
    a_byte = costs.link_byte / gigabits * 2 * (hosts - 1) / hosts + costs.host_byte * (ranks_a_host > 1)
    transfer = messages * costs.message + model["bytes"] * a_byte
    hidden = min(costs.hidden * transfer, model["backward"] * (1 - model["largest"] / model["bytes"]))
    return model["compute"] + transfer - hidden + 2 * math.log2(hosts * ranks_a_host) * costs.message


def report(costs: Costs, measured: dict[str, Any]) -> None:
    print(
        f"Fitted: a message takes {costs.message * 1e6:.0f} us, a byte {costs.link_byte * 1e9:.2f} ns on the link "
        f"and {costs.host_byte * 1e9:.2f} ns within a host, and at most {costs.hidden:.0%} is hidden.\n"
    )
    checks = [
        [
            f"{task.replace(':', ', ')} MB",
            f"{model['step'] * 1e3:.1f}",
            f"{step_seconds(costs, model, 2, 1, 1) * 1e3:.1f}",
        ]
        for task, model in measured.items()
        if ":" in task
    ]
    print_table(["two hosts", "measured", "the model"], checks)

    model, rows = measured["gpt:1"], []
    for hosts in HOSTS:
        steps = [step_seconds(costs, model, hosts, RANKS_A_HOST, gigabits) for gigabits in GIGABITS]
        rows.append([f"{hosts * RANKS_A_HOST:,}", *(f"{s * 1e3:.0f} ({model['compute'] / s:.0%})" for s in steps)])
    print(f"A PROJECTION for gpt with 1 MB buckets and {RANKS_A_HOST} ranks a host: ms a step (efficiency)\n")
    print_table(["ranks", *(f"{gigabits} Gbit/s" for gigabits in GIGABITS)], rows)
