"""The table with which a traced job ends, and the advice that follows from its numbers."""

from __future__ import annotations

import statistics
import textwrap
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from .accounts import Account

_OWN = ("loading", "forward", "backward", "optimizer", "checkpoint", "other")
_COLUMNS = (*_OWN[:4], "communication", "waiting", *_OWN[4:])
_MOST_ROWS, _WIDTH = 8, 110
_LEAST_STEPS = 5
# Shares of a rank's time that call for advice.
_NOTABLE, _LARGE, _DOMINANT = 0.15, 0.25, 0.5
_SMALL_STEP_SECONDS = 1e-3

_CURES_OF_A_SLOW_RANK = {
    "loading": "See whether its samples are larger or its disk is slower, or raise the loader's num_workers.",
    "checkpoint": "Save less often, or to a faster disk.",
    "other": "That is the script's own code. Share out, or do less often, what only this rank does, such as logging.",
}
_CURE_OF_SLOW_COMPUTING = "See whether its batches are larger, it alone evaluates, or its cores are slower or busy."


class Machine(NamedTuple):
    """Hosts that share their cores are one."""

    name: str
    ranks: int
    threads: int  # Of all its ranks.
    cores: int


Accounts = Mapping[int, Account]


def summary(accounts: Accounts, machines: list[Machine]) -> list[str]:
    accounts = {rank: account for rank, account in sorted(accounts.items()) if account.total > 0}
    if not accounts:
        return ["no rank got as far as a layer, a loader or a collective, so there is no table."]
    lines = [_heading(accounts), *_table(accounts)]
    if len(accounts) > 1:
        slowest = _slowest(accounts)
        lines.append(
            f"rank {slowest} is the slowest: it works for {_duration(_work(accounts[slowest]))}"
            f"{' a step' * bool(accounts[slowest].steps)}, and the others for "
            f"{_duration(statistics.median(_work(accounts[rank]) for rank in accounts if rank != slowest))}."
        )
    pieces = list(_advice(accounts, machines)) or ["none. No rank loses much time to loading or to the others."]
    return lines + [
        line for each in pieces for line in textwrap.wrap(f"advice: {each}", _WIDTH, subsequent_indent="  ")
    ]


def _duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:,.{2 if seconds < 10 else 0}f} s"


def _heading(accounts: Accounts) -> str:
    def longest(field: str) -> float:
        return max(getattr(account, field) for account in accounts.values())

    steps = int(longest("steps"))
    covered = f"{steps:,} step{'s' * (steps > 1)} in " * bool(steps) + _duration(longest("total"))
    parts = {"starting": "of start-up", "compiling": "of later compiling", "ending": "after the last step"}
    left_out = [f"{_duration(longest(field))} {text}" for field, text in parts.items() if longest(field) >= 0.05]
    return f"where the time went: {covered}" + f" (without {', '.join(left_out)})" * bool(left_out)


def _table(accounts: Accounts) -> Iterator[str]:
    """Of many ranks it shows those that work the most and the least."""
    by_work = sorted(accounts, key=lambda rank: _work(accounts[rank]))
    shown = sorted(by_work if len(by_work) <= _MOST_ROWS else [*by_work[:2], *by_work[2 - _MOST_ROWS :]])
    columns = [name for name in _COLUMNS if any(account.spent[name] for account in accounts.values())]
    rows = [["rank", "a step", *columns]]
    for rank in shown:
        account = accounts[rank]
        step = _duration(account.total / account.steps) if account.steps else "-"
        rows.append([str(rank), step, *(f"{_share(account, name):.0%}" for name in columns)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "".join(cell.rjust(width + 2) for cell, width in zip(row, widths, strict=True))
    if hidden := len(accounts) - len(shown):
        yield f"  and {hidden} more, which work less than the {_MOST_ROWS - 2} slowest and more than the 2 fastest"


def _share(account: Account, *categories: str) -> float:
    return sum(account.spent[category] for category in categories) / account.total


def _work(account: Account, categories: tuple[str, ...] = _OWN) -> float:
    """What it does by itself in a step."""
    return sum(account.spent[category] for category in categories) / (account.steps or 1)


def _slowest(accounts: Accounts) -> int:
    return max(accounts, key=lambda rank: _work(accounts[rank]))


def _advice(accounts: Accounts, machines: list[Machine]) -> Iterator[str]:
    def usual(*categories: str) -> float:
        return statistics.median_low(_share(account, *categories) for account in accounts.values())

    if (steps := max(account.steps for account in accounts.values())) < _LEAST_STEPS:
        yield "none, from so few steps of an optimizer." if steps else "none, without repeated steps of an optimizer."
        return
    crowding = _crowding(accounts, machines)
    yield from filter(None, [crowding, _slow_rank(accounts)])
    if (share := usual("loading")) >= _NOTABLE:
        yield (
            f"loading takes {share:.0%} of the time. Raise the DataLoader's num_workers, with persistent_workers=True "
            "if epochs are short, or prepare the samples once, ahead of training."
        )
    if (share := usual("checkpoint")) >= _NOTABLE:
        yield f"checkpoints take {share:.0%} of the time. Save less often, or to a faster disk."
    step = statistics.median(_work(account, ("forward", "backward", "optimizer")) for account in accounts.values())
    is_small = step < _SMALL_STEP_SECONDS and usual("loading", "checkpoint", "other") < _DOMINANT
    if is_small:
        yield (
            f"the steps are too small: one computes for {_duration(step)}, so Python's cost for each call counts. "
            "Use a larger batch, or compile the model with jit.to_static."
        )
    elif not crowding:  # Ranks that take turns on a core wait for each other, whatever else is so.
        yield from filter(None, [_communication(accounts)])
    if (share := usual("other")) >= _DOMINANT:
        yield (
            f"{share:.0%} of the time goes to code outside the layers, the loader and the optimizer. "
            "Profile the loop's own code, such as its metrics, logging and making of batches."
        )


def _crowding(accounts: Accounts, machines: list[Machine]) -> str | None:
    worst = max(machines, key=lambda machine: machine.threads / machine.cores)
    cores = f"{worst.cores} core{'s' * (worst.cores > 1)} of {worst.name}"
    if worst.ranks > worst.cores:
        return f"too many ranks: {worst.ranks} take turns on the {cores}. Start no more than {worst.cores} there."
    if worst.threads > worst.cores:
        return (
            f"too many threads: {worst.threads} take turns on the {cores}. Pass --threads {worst.cores // worst.ranks}."
        )
    # The faster ranks give up their cores while they wait.
    account = accounts[rank := _slowest(accounts)]
    if account.watched and (share := account.queued / account.watched) >= _LARGE:
        return (
            f"rank {rank} had no core for {min(share, 1):.0%} of the time: loader workers or other programs use "
            f"those of {account.host}. Stop some, or lower --nproc or --threads."
        )
    return None


def _slow_rank(accounts: Accounts) -> str | None:
    if len(accounts) < 2:
        return None
    rank = _slowest(accounts)
    slow, others = accounts[rank], [account for other, account in accounts.items() if other != rank]
    fast = min(others, key=_work)  # Not a usual one, since a whole host may be slow.
    lead = _work(slow) - _work(fast)
    if min(lead * (fast.steps or 1) / fast.total, _share(fast, "communication", "waiting")) < _NOTABLE:
        return None
    cause = max(_OWN, key=lambda category: _work(slow, (category,)) - _work(fast, (category,)))
    host = f" on {slow.host}" * any(other.host != slow.host for other in others)
    if alike := sum(_work(other) > _work(slow) - lead / 4 for other in others):
        host += f", like {alike} more,"
    return (
        f'rank {rank}{host} holds the others up by {_duration(lead)} a step, mostly under "{cause}". '
        f"{_CURES_OF_A_SLOW_RANK.get(cause, _CURE_OF_SLOW_COMPUTING)}"
    )


def _communication(accounts: Accounts) -> str | None:
    """What even the slowest rank loses is no single rank's fault."""
    slowest = accounts[_slowest(accounts)]
    if (share := _share(slowest, "communication", "waiting")) < _LARGE:
        return None
    cure = "Use a larger batch, or accumulate gradients over several under no_sync."
    # Between hosts, word that a rank has arrived queues behind its gradients.
    if len({account.host for account in accounts.values()}) > 1:
        return (
            f"communication and waiting take {share:.0%} of even the slowest rank's time. {cure} "
            "On a slow network, try comm_hooks.bf16_compress, PowerSGD or LocalSGD."
        )
    if slowest.spent["communication"] >= slowest.spent["waiting"]:
        return f"communication and waiting take {share:.0%} of even the slowest rank's time. {cure}"
    return (
        f"even the slowest rank waits for {_share(slowest, 'waiting'):.0%} of the time, so the late one changes from "
        "step to step. Give the ranks batches of like cost, such as sequences of like length."
    )
