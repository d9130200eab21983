"""The signature that every collective carries, and the reports when ranks disagree on it or do not come.

Only a digest travels with the collective. Signatures and call sites are gathered after a disagreement,
while every rank is still inside the call.
"""

from __future__ import annotations

import functools
import math
import os
import sys
import threading
from collections import Counter
from collections.abc import Sequence
from types import FrameType
from typing import Any, NamedTuple, TypeVar

EXIT = "the end of the program"
JOIN = "the roll call of model.join()"
FOLLOW = "following the other ranks"

# In the background, `site` is the line that started the call under way.
origin = threading.local()

_Error = TypeVar("_Error", bound="GuardError")

_MOST_DESCRIBED = 3
_PRIME, _SCRAMBLER = 2**63 - 25, 0x4F1BBCDCBFA53E0B
# NumPy's `errstate` wraps some of our functions, and contextlib the end of `join`.
_OWN_PACKAGES = ("oarlock", "oarlock_comm", "numpy", "contextlib")
_CURES = {
    "kind": "Every rank must make the same collective calls in the same order. Look for one under an `if` on "
    "the rank, and for ranks with more batches than others (DistributedBatchSampler gives all the same number, and "
    "model.join() lets them differ).",
    "join": "Inside model.join(), a rank that has run out of batches serves only the joined models and scale_loss. "
    "Move other collectives, such as a Checkpointer's maybe_save, after the block, and join every model trained in it.",
    "step": "A rank skipped a backward pass or an optimizer step that the others ran. Skip it on all ranks, or "
    "on none: dist.scale_loss(loss, weight=0) lets a rank contribute nothing.",
    "dtype": 'Every rank must pass the same dtype. Cast before the call, e.g. x.astype("float32").',
    "shape": "Every rank must pass the same shape. Pad to a common one, or use all_gather_object.",
    "reduction": "Every rank must pass the same ReduceOp.",
    "root": "Every rank must name the same source rank.",
    "target": "Every rank must name the same destination rank.",
    "members": "Every rank must pass the same list of ranks.",
}


class GuardError(RuntimeError):
    """`_culprits` are the ranks at fault, if it can be told. The launcher's summary names them."""

    _culprits: list[int] | None = None

    def _blaming(self: _Error, ranks: Sequence[int]) -> _Error:
        self._culprits = list(ranks)
        return self


class CollectiveMismatch(GuardError):
    """The ranks entered one collective with different arguments, or different collectives, or one has left."""


class CollectiveTimeout(GuardError):
    """Some rank did not reach a collective in time."""


class Absence(NamedTuple):
    """What a roll call has found."""

    late: list[int]
    gone: list[int]
    whereabouts: str
    excuse: int  # Not 0 while a breakpoint is the cause.


class Signature(NamedTuple):
    kind: str
    step: int | None = None
    dtype: Any = None
    shape: tuple[int, ...] | None = None
    reduction: str | None = None
    root: int | None = None
    members: tuple[int, ...] | None = None
    target: int | None = None

    def __str__(self) -> str:
        details = {
            f"{self.dtype}{list(self.shape or ())}": self.dtype,
            f"{self.reduction}": self.reduction,
            f"from rank {self.root}": self.root,
            f"to rank {self.target}": self.target,
            f"of ranks {list(self.members or ())}": self.members,
            f"after {self.step} optimizer steps": self.step,
        }
        return " ".join([self.kind, *(text for text, value in details.items() if value is not None)])


def digest(signature: Signature) -> int:
    """A number that is the same in every process, unlike `hash`."""
    step = signature[1]  # It changes on each pass, and would never be found in the cache.
    return _digest_of_text(signature[0], step is None, signature[2:]) ^ (step or 0)


@functools.lru_cache(maxsize=1024)
def _digest_of_text(kind: str, is_stepless: bool, details: tuple[object, ...]) -> int:
    """Scrambled, or like texts would differ only in the bits that the step changes."""
    text = " ".join(map(str, (kind, is_stepless, *details)))
    return int.from_bytes(text.encode(), "little") * _SCRAMBLER % _PRIME


def call_site(frame: FrameType | None = None) -> str:
    """The innermost line of the user's program."""
    if frame is None and hasattr(origin, "site"):
        return origin.site
    frame = frame or sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _OWN_PACKAGES:
        frame = frame.f_back
    return "" if frame is None else f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def name_ranks(ranks: Sequence[int]) -> str:
    shown = ", ".join(map(str, ranks[:8])) + (f" and {len(ranks) - 8} more" if len(ranks) > 8 else "")
    return f"rank{'s' * (len(ranks) > 1)} {shown}"


def _holders(ranks: Sequence[int], claims: Sequence[str]) -> dict[str, list[int]]:
    holders: dict[str, list[int]] = {}
    for rank, claim in zip(ranks, claims, strict=True):
        holders.setdefault(claim, []).append(rank)
    return holders


def describe(ranks: Sequence[int], whereabouts: Sequence[str]) -> str:
    """The first few distinct ones, each on a new line."""
    return "".join(
        f"\n  {'each of ' * (len(group) > 1)}{name_ranks(group)} {text}"
        for text, group in list(_holders(ranks, whereabouts).items())[:_MOST_DESCRIBED]
    )


def tabulate(ranks: Sequence[int], claims: Sequence[str]) -> str:
    """A line for each distinct claim, after the ranks that made it."""
    holders = _holders(ranks, claims)
    width = max(len(name_ranks(group)) for group in holders.values())
    return "\n".join(f"  {name_ranks(group):{width}}  {claim}".rstrip() for claim, group in holders.items())


def mismatch(number: int, ranks: Sequence[int], calls: Sequence[tuple[Signature, str]]) -> CollectiveMismatch:
    signatures = [signature for signature, _ in calls]
    field = next(name for name in Signature._fields if len({str(getattr(s, name)) for s in signatures}) > 1)
    gone = [rank for rank, signature in zip(ranks, signatures, strict=True) if signature.kind == EXIT]
    if gone:
        cause = f"{name_ranks(gone)} left the job before collective {number}."
    elif field == "kind":
        cause = f"the ranks disagree on what collective {number} is."
    else:
        cause = f"the ranks disagree on {field} in collective {number} ({signatures[0].kind})."
    table = tabulate(ranks, [f"{signature}  {site}" for signature, site in calls])
    cure = _CURES["join" if not gone and any(signature.kind == JOIN for signature in signatures) else field]
    return CollectiveMismatch(f"{cause}\n{table}\n{cure}")._blaming(gone or odd_ones(ranks, list(map(str, signatures))))


def misfit(ranks: Sequence[int], calls: Sequence[tuple[Signature, str]]) -> CollectiveMismatch:
    """For the sender and the receiver of one message, in that order."""
    table = tabulate(ranks, [f"{signature}  {site}" for signature, site in calls])
    return CollectiveMismatch(
        f"what rank {ranks[0]} sent is not what rank {ranks[1]} expects.\n{table}\n"
        "Both ends must have the same dtype and shape. Messages between two ranks arrive in the order of sending."
    )._blaming(sorted(set(ranks)))


def odd_ones(ranks: Sequence[int], claims: Sequence[object]) -> list[int]:
    """The ranks that differ from most. In a tie, the first is taken to be right."""
    usual = Counter(claims).most_common(1)[0][0]
    return [rank for rank, claim in zip(ranks, claims, strict=True) if claim != usual]


def _collective(number: int, signature: Signature, site: str) -> str:
    return EXIT if signature.kind == EXIT else f"collective {number} ({signature}, {site})"


def lateness(number: int, signature: Signature, site: str, waited: float, timeout: float, absence: Absence) -> str:
    who = name_ranks(absence.late) if absence.late else "the network"
    outlook = f"The job ends after {timeout:g} s." if timeout < math.inf else "This wait has no timeout."
    return (
        f"oarlock: warning: waiting for {who} in {_collective(number, signature, site)}, for {waited:.0f} s now. "
        f"{outlook}{absence.whereabouts}"
    )


def absent(number: int, signature: Signature, timeout: float, absence: Absence, site: str = "") -> GuardError:
    what = _collective(number, signature, site or call_site())
    if absence.gone:
        return CollectiveMismatch(
            f"{name_ranks(absence.gone)} left the job before {what}.\n"
            f"If it failed, its own output says why. {_CURES['kind']}"
        )._blaming(absence.gone)
    if absence.late:
        return CollectiveTimeout(
            f"{name_ranks(absence.late)} did not reach {what} within {timeout:g} s.{absence.whereabouts}\n"
            "If it is only slow, raise launch's --timeout, or OARLOCK_TIMEOUT."
        )._blaming(absence.late)
    return CollectiveTimeout(
        f"every rank has reached {what}, but its data did not get through within {timeout:g} s.\n"
        "Check the network that MPI uses. If it is only slow, raise launch's --timeout, or OARLOCK_TIMEOUT."
    )._blaming([])
