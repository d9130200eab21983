"""The signature that every collective carries, and the report when ranks disagree on it.

Only a digest travels with the collective. Signatures and call sites are gathered after a disagreement,
while every rank is still inside the call.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any, NamedTuple

EXIT = "the end of the program"

_PRIME = 2**63 - 25
_OWN_PACKAGES = ("oarlock", "oarlock_comm")
_CURES = {
    "kind": "Every rank must make the same collective calls in the same order. Look for one under an `if` on "
    "the rank, and for ranks with more batches than others (DistributedBatchSampler gives all the same number).",
    "step": "A rank skipped a backward pass or an optimizer step that the others ran. Skip it on all ranks, or "
    "on none: dist.scale_loss(loss, weight=0) lets a rank contribute nothing.",
    "dtype": 'Every rank must pass the same dtype. Cast before the call, e.g. x.astype("float32").',
    "shape": "Every rank must pass the same shape. Pad to a common one, or use all_gather_object.",
    "reduction": "Every rank must pass the same ReduceOp.",
    "root": "Every rank must name the same source rank.",
    "members": "Every rank must pass the same list of ranks.",
}


class CollectiveMismatch(RuntimeError):
    """The ranks entered one collective with different arguments, or entered different collectives."""


class CollectiveTimeout(RuntimeError):
    """Some rank did not reach a collective in time."""


class Signature(NamedTuple):
    kind: str
    step: int | None = None
    dtype: Any = None
    shape: tuple[int, ...] | None = None
    reduction: str | None = None
    root: int | None = None
    members: tuple[int, ...] | None = None

    def __str__(self) -> str:
        details = {
            f"{self.dtype}{list(self.shape or ())}": self.dtype,
            f"{self.reduction}": self.reduction,
            f"from rank {self.root}": self.root,
            f"of ranks {list(self.members or ())}": self.members,
            f"after {self.step} optimizer steps": self.step,
        }
        return " ".join([self.kind, *(text for text, value in details.items() if value is not None)])


@functools.lru_cache(maxsize=1024)
def digest(signature: Signature) -> int:
    """A number that is the same in every process, unlike `hash`."""
    return int.from_bytes(" ".join(map(str, signature)).encode(), "little") % _PRIME


def call_site() -> str:
    """The innermost line of the user's program."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _OWN_PACKAGES:
        frame = frame.f_back
    return "" if frame is None else f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def name_ranks(ranks: Sequence[int]) -> str:
    shown = ", ".join(map(str, ranks[:8])) + (f" and {len(ranks) - 8} more" if len(ranks) > 8 else "")
    return f"rank{'s' * (len(ranks) > 1)} {shown}"


def tabulate(ranks: Sequence[int], claims: Sequence[str]) -> str:
    """A line for each distinct claim, after the ranks that made it."""
    holders: dict[str, list[int]] = {}
    for rank, claim in zip(ranks, claims, strict=True):
        holders.setdefault(claim, []).append(rank)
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
    return CollectiveMismatch(f"{cause}\n{table}\n{_CURES[field]}")


def timeout(number: int, signature: Signature, seconds: float, late: Sequence[int]) -> CollectiveTimeout:
    return CollectiveTimeout(
        f"{name_ranks(late) if late else 'some rank'} did not reach collective {number} "
        f"({signature}, {call_site()}) within {seconds:g} s. "
        "Look at what it is doing, or raise OARLOCK_TIMEOUT if it is only slow."
    )
