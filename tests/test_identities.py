"""The native loop that checks what a trace found in dicts."""

import sys

import pytest

from oarlock.jit._identities import Identities


def watched():
    first, second, members = {"a": object(), "b": 1.5}, {"c": object()}, [1, 2]
    return Identities([(first, "a"), (first, "b"), (second, "c")], [second, members]), first, second, members


@pytest.mark.parametrize(
    "change",
    [
        lambda first, second, members: first.update(a=object()),
        lambda first, second, members: first.update(b=2.5),
        lambda first, second, members: first.pop("b"),
        lambda first, second, members: second.clear(),
        lambda first, second, members: second.update(d=None),
        lambda first, second, members: members.pop(),
    ],
)
def test_any_change_is_seen_each_time(change):
    identities, *state = watched()
    assert identities.hold()
    change(*state)
    assert not identities.hold() and not identities.hold()


def test_an_equal_number_and_an_unwatched_key_are_no_change():
    identities, first, _, _ = watched()
    for _ in range(3):
        first.update(b=float("1.5"), other=object())
        assert identities.hold()
    first["b"] = float("2.5")  # It may get the address of an earlier one.
    assert not identities.hold()


def test_a_check_keeps_no_reference():
    identities, first, _, _ = watched()
    before = sys.getrefcount(first["a"]), sys.getrefcount(first)
    assert all(identities.hold() for _ in range(100))
    assert before == (sys.getrefcount(first["a"]), sys.getrefcount(first))
