"""Warnings name the user's line."""

import pytest

import oarlock as ol
import oarlock.distributed as dist
from oarlock_comm import spans

from .fitting import samples


def test_a_warning_from_a_traced_function_names_its_caller(tmp_path, monkeypatch):
    loader = ol.io.DataLoader(samples(4))
    batches = iter(loader)
    monkeypatch.setattr(spans, "IS_ON", True)
    monkeypatch.setattr(spans, "marks", [])
    traced_next = spans.span(spans.LOADING)(type(batches).__next__)
    with dist.Checkpointer(tmp_path, loader=loader), pytest.warns(UserWarning, match="began before") as caught:
        traced_next(batches)
    assert spans.marks and [each.filename for each in caught] == [__file__]
