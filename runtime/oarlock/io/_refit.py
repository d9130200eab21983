"""Carry a saved place over to a loader that is laid out otherwise: other ranks, batches, workers or data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock_comm.callers import warn

from ..collectives.world import get_world_size
from ._bookmark import fresh_record, rewound
from ._dealing import repeats, step_bounds, unseen
from ._memory import State, only_numbers
from ._replica_sampler import ReplicaSampler
from ._samplers import (
    BatchSampler,
    DistributedBatchSampler,
    RandomSampler,
    SequenceSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
    padded_order,
)

if TYPE_CHECKING:
    from ._loader import DataLoader

_BLIND_TO_RANKS = {
    kind.__iter__ for kind in (RandomSampler, SequenceSampler, SubsetRandomSampler, WeightedRandomSampler)
}
_WORDS = {
    "kind": "kind of sampler",
    "size": "dataset's length",
    "length": "number of batches",
    "ranks": "number of ranks",
    "replicas": "number of replicas",
    "workers": "num_workers",
    "shuffle": "setting of shuffle",
    "drop_last": "setting of drop_last",
}
# What must stay as it was for a pass to go on.
_FIXED = {
    "distributed": ("kind", "size"),
    "plain": ("kind", "size"),
    "custom": ("kind", "size", "ranks"),
    "replicas": ("kind", "size", "length", "replicas", "shuffle", "drop_last"),
    "iterable": ("kind", "ranks", "workers"),
}


def _kind(sampler: Any) -> str:
    if sampler is None:
        return "iterable"
    if isinstance(sampler, ReplicaSampler):
        return "replicas"
    method = getattr(type(sampler), "__iter__", None)
    if method is DistributedBatchSampler.__iter__:
        return "distributed"
    is_ours = method is BatchSampler.__iter__ and getattr(type(sampler.sampler), "__iter__", None) in _BLIND_TO_RANKS
    return "plain" if is_ours else "custom"


def _length(sized: Any) -> int | None:
    try:
        return len(sized)
    except Exception:  # A loader runs without it, so it may be missing or broken.
        return None


def layout_of(loader: DataLoader) -> State:
    sampler = loader.batch_sampler
    kind = _kind(sampler)
    layout: State = {"kind": kind, "ranks": get_world_size(), "workers": loader.num_workers}
    layout |= {"size": None if sampler is None else _length(loader.dataset), "length": _length(sampler)}
    if kind in ("distributed", "plain", "replicas") or isinstance(sampler, BatchSampler):
        layout |= {"batch_size": getattr(sampler, "batch_size", None), "drop_last": getattr(sampler, "drop_last", None)}
    if kind == "distributed":
        layout |= {"size": len(sampler.dataset), "padded_size": int(sampler.total_size)}
        layout |= {"replicas": int(sampler.nranks), "shuffle": bool(sampler.shuffle)}
    if kind == "replicas":  # Whose place is the same on any number of ranks.
        layout |= {"ranks": None, "replicas": sampler.replicas, "shuffle": bool(sampler.shuffle)}
    return layout


def refit(saved: State, new: State) -> State:
    """`saved` as a loader of the layout `new` would have written it. Warns of whatever is not exact."""
    old, record = saved["layout"], saved["pass"]
    if old == new:
        return saved
    changed = {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}
    if old["kind"] == new["kind"] == "replicas" and "batch_size" in changed:
        raise ValueError(
            f"The checkpoint's replicas had batches of {old['batch_size']} rows, and these have {new['batch_size']}, "
            "which makes it another run. Nothing was changed. Pass the same batch_size, or use a new folder."
        )
    state = saved | {"layout": new}
    if changed & {"kind", "size", "ranks"}:
        state["memory"] = only_numbers(saved["memory"])
    if changed & {"ranks", "workers"}:
        state["notes"] = [None] * new["workers"]
        record = record and record | {"seed": None, "turn": 0}
    if record is None:
        return state
    if blockers := [key for key in _FIXED[old["kind"]] if key in changed]:
        return _without_pass(state, record, old, blockers[0])
    if changed == {"workers"} and old["kind"] != "replicas":
        warn(
            f"num_workers was {old['workers']} and is {new['workers']}. The epoch goes on where it was, but random "
            "augmentations will differ from those of an unbroken run."
        )
    if changed & {"length", "batch_size", "drop_last", "replicas", "shuffle"}:
        if old["kind"] == "distributed":
            record = _dealt_anew(record, old, new)
            state["notes"] = [None] * new["workers"]
        else:
            record = rewound(record)
    return state | {"pass": record}


def _without_pass(state: State, record: State, old: State, cause: str) -> State:
    state = state | {"pass": None, "notes": [None] * state["layout"]["workers"]}
    if record["batches"] == old["length"]:
        return state | {"epoch": state["epoch"] + 1}
    cure = " Only DistributedBatchSampler's epochs can be shared out anew." if cause == "ranks" else ""
    warn(
        f"The {_WORDS[cause]} was {old[cause]} and is {state['layout'][cause]}, so the loader cannot go on in "
        f"mid-epoch. The epoch starts again, and its samples up to the checkpoint are repeated.{cure}"
    )
    return state | {"memory": only_numbers(record["start"]) | {"global": {}}}


def _dealt_anew(record: State, old: State, new: State) -> State | None:
    order = record["rest"]
    if order is None:
        if not (record["batches"] or record["ahead"]):  # The sampler has not begun.
            return None
        epoch = record["start"]["numbers"].get("sampler.epoch", 0)
        order = padded_order(old["size"], old["padded_size"], old["shuffle"], epoch)
    bounds = step_bounds(order.size, old["replicas"], old["batch_size"], old["drop_last"])
    rest = unseen(order, bounds[record["batches"]]) if record["batches"] < len(bounds) - 1 else np.zeros(0, np.int64)
    bounds = step_bounds(rest.size, new["replicas"], new["batch_size"], new["drop_last"])
    if count := repeats(bounds, new["replicas"]):
        warn(
            f"{rest.size} sample(s) are left of this epoch, which is too few to give each of {new['replicas']} ranks "
            f"a batch in its last step. {count} will be repeated."
        )
    return fresh_record(record["start"]) | {"rest": rest}
