"""What a Checkpointer saves, when, and that a restore is all or nothing."""

import collections
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import oarlock as ol
import oarlock.distributed as dist
from oarlock import nn

from .checkpoint_support import Holder, bits, bits_of_run, strict_warnings, train, trainer
from .stored_run import STORED, expected, stored_run

pytestmark = strict_warnings


def draws():
    return ol.randn([2]).tolist(), nn.functional.dropout(ol.ones([30])).tolist(), np.random.randn(), random.gauss(0, 1)


@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize("dtype", [None, "bfloat16", "float16"])
def test_a_resumed_run_has_the_same_bits_under_other_parameter_names(tmp_path, steps, dtype):
    def build(seed):
        run = trainer(seed)
        if dtype:
            ol.amp.decorate(run["model"], run["optimizer"], "O2", dtype)
        return run

    def go_on(run, steps):
        with ol.amp.auto_cast(dtype is not None, level="O2", dtype=dtype or "float16"):
            train(run, steps)
        return draws(), bits_of_run(run)

    first, second = build(0), build(1)
    go_on(first, steps)
    dist.Checkpointer(tmp_path, **first).save(steps)
    unbroken = go_on(first, 2)
    assert dist.Checkpointer(tmp_path, **second).restore() == steps
    assert go_on(second, 2) == unbroken


@pytest.mark.parametrize("stop", range(1, 8))
def test_a_stop_inside_an_accumulation_and_a_head_that_rests_keep_the_bits(tmp_path, stop):
    def build():
        ol.seed(0)
        model = nn.LayerList([nn.Linear(2, 2), nn.Linear(2, 2)])
        return {"model": model, "optimizer": ol.optimizer.Adam(0.1, parameters=model.parameters())}

    def go_on(run, batches):
        for batch in batches:
            run["model"][batch // 2 % 2](ol.randn([3, 2])).square().mean().backward()
            if batch % 2:
                run["optimizer"].step()
                run["optimizer"].clear_grad()
        return bits_of_run(run)

    unbroken = go_on(build(), range(8))
    go_on(first := build(), range(stop))
    dist.Checkpointer(tmp_path, **first).save(stop)
    second = build()
    sum(head(ol.ones([1, 2])).sum() for head in second["model"]).backward()  # The restore drops these.
    assert go_on(second, range(dist.Checkpointer(tmp_path, **second).restore(), 8)) == unbroken


def test_wrapped_and_bare_models_and_tied_weights(tmp_path):
    def build(seed, tied):
        ol.seed(seed)
        model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        model[1].weight = model[0].weight if tied else model[1].weight
        return model

    tied, bare, wrapped = build(0, True), build(1, True), ol.DataParallel(build(2, False))
    dist.Checkpointer(tmp_path, model=ol.DataParallel(tied)).save(1)
    for model in (bare, wrapped):
        dist.Checkpointer(tmp_path, model=model).restore()
        assert bits(model.state_dict()) == bits(tied.state_dict())
    assert bare[0].weight is bare[1].weight
    dist.Checkpointer(tmp_path, model=build(3, False)).save(2)
    with pytest.raises(ValueError, match=r"1\.weight is tied to 0\.weight here"):
        dist.Checkpointer(tmp_path, model=bare).restore()


def test_values_come_back_with_their_types_and_bits(tmp_path):
    shared = np.arange(6).reshape(2, 3)
    state = {
        1: [None, True, 2**53 + 1, -(7**9000), 0.1, -0.0, float("nan"), -float("inf"), 1 - 2j, "\udc80é", b"\0", b""],
        (1, "a"): (np.float32(0.1), np.float64("nan"), np.int8(-1), np.bool_(True), np.str_("é"), np.complex128(1j)),
        None: {"int": 1, "tensor": "x", "a.b": shared, "a": {"b": shared.T}, "": np.zeros((0, 2)), 2.5: Path("x")},
        "__metadata__": np.array(["a", "bc"]),
        "arrays": [shared.astype(">u2"), np.array(1.5, ol.bfloat16), np.array(["2020"], "M8[D]"), shared[:, ::2] > 1],
        "tensors": [ol.to_tensor([1.5, float("nan")], "bfloat16"), ol.to_tensor(3), ol.ones([2, 3]).T, ol.zeros([0])],
        "containers": [{1, "a"}, frozenset([(1,)]), collections.OrderedDict(b=1), collections.deque([1], 4), {}, ()],
    }
    for step, value in enumerate([state, shared, 3, None, bytearray(b"a")]):
        path = dist.Checkpointer(tmp_path, thing=Holder(value)).save(step)
        dist.Checkpointer(tmp_path, thing=(thing := Holder())).restore()
        assert bits(thing.state) == bits(value)
        json.loads((path / "state.json").read_text(), parse_constant=pytest.fail)


def test_what_only_code_could_load_is_refused_by_its_path(tmp_path):
    loop = []
    loop.append(loop)
    for value, what in [(print, "builtin"), (np.array([None]), "NumPy's object"), (loop, "contains itself")]:
        with pytest.raises(TypeError, match=rf"{what}.*thing\.state_dict\(\)\['a'\]\[1\]"):
            dist.Checkpointer(tmp_path, thing=Holder({"a": [0, value]})).save(1)
    assert not list(tmp_path.iterdir())


class Picky(Holder):
    def set_state_dict(self, state):
        self.state = state
        if state != "own":
            raise KeyError("colour")


def with_momentum(run):
    return run | {"optimizer": ol.optimizer.Momentum(parameters=run["model"].parameters())}


@pytest.mark.parametrize(
    "build, complaint",
    [
        (lambda: trainer(1, width=6) | {"last": Holder({})}, r"0\.weight has the shape \[3, 5\] there and \[3, 6\]"),
        (lambda: trainer(1) | {"last": nn.Linear(1, 1)}, "does not fit last.*weight is not in the checkpoint"),
        (lambda: with_momentum(trainer(1)) | {"last": Holder({})}, "does not fit optimizer"),
        (lambda: trainer(1), r"holds \['last', 'model', 'optimizer'\].*given \['model', 'optimizer'\].*strict=False"),
        (lambda: trainer(1) | {"last": Holder({}), "more": Holder({})}, "given.*'more'"),
        (lambda: trainer(1) | {"last": ol.io.DataLoader([1])}, "not a DataLoader when it was saved"),
        (lambda: trainer(1) | {"last": Picky("own")}, "does not fit last, so nothing was changed. KeyError: 'colour'"),
    ],
)
def test_a_restore_that_fails_changes_nothing(tmp_path, build, complaint):
    train(saved := trainer(), 3)
    dist.Checkpointer(tmp_path, **saved, last=Holder({})).save(3)
    train(run := build())

    def everything():
        states = [bits(member.state_dict()) for member in run.values() if hasattr(member, "state_dict")]
        return states, ol.get_rng_state(), bits(np.random.get_state()), random.getstate()

    before = everything()
    with pytest.raises(ValueError, match=complaint):
        dist.Checkpointer(tmp_path, **run).restore()
    assert everything() == before


def test_part_of_a_run_can_be_restored_and_cast(tmp_path):
    train(saved := trainer())
    dist.Checkpointer(tmp_path, **saved, scaler=None).save(1)
    model, new = trainer(1)["model"].to(dtype="float64"), Holder("new")
    with pytest.warns(UserWarning, match=r"casts.*0\.weight, from float32 to float64"):
        assert dist.Checkpointer(tmp_path, model=model, new=new).restore(strict=False) == 1
    assert model[0].weight.tolist() == saved["model"][0].weight.tolist() and new.state == "new"


def test_a_rate_from_set_lr_is_restored_and_any_other_is_the_scripts(tmp_path):
    def resumed(rate):
        optimizer = ol.optimizer.SGD(rate, nn.Linear(1, 1).parameters())
        keeper = dist.Checkpointer(tmp_path, optimizer=optimizer)
        keeper.restore()
        return keeper, optimizer

    resumed(0.5)[0].save(1)
    keeper, optimizer = resumed(0.25)
    assert optimizer.get_lr() == 0.25
    optimizer.set_lr(0.125)
    keeper.save(2)
    resumed(0.25)[0].save(3)
    assert resumed(0.25)[1].get_lr() == 0.125


def test_maybe_save_saves_once_for_each_multiple_that_is_reached(tmp_path):
    keeper = dist.Checkpointer(tmp_path, every=5)
    assert [step for step in (1, 4, 5, 5, 6, 12, 14, 15) if keeper.maybe_save(step)] == [5, 12, 15]
    keeper = dist.Checkpointer(tmp_path, every=5)
    assert not keeper.maybe_save(keeper.restore()) and keeper.maybe_save(20)
    assert not dist.Checkpointer(tmp_path).maybe_save(1000)


@pytest.mark.parametrize(
    "action, error, complaint",
    [
        (lambda folder: dist.Checkpointer(nn.Linear(1, 1)), TypeError, "path of a folder first"),
        (lambda folder: dist.Checkpointer(""), ValueError, "empty"),
        (lambda folder: dist.Checkpointer(folder, every=0), ValueError, "every must be at least 1"),
        (lambda folder: dist.Checkpointer(folder, keep=0), ValueError, "keep must be at least 1"),
        (lambda folder: dist.Checkpointer(folder, keep=True), TypeError, "keep is a whole number"),
        (lambda folder: dist.Checkpointer(folder, evry=5), TypeError, "evry must be a DataLoader, or an object with"),
        (lambda folder: dist.Checkpointer(folder, a=Holder(), A=Holder()), ValueError, "differ beyond case"),
        (lambda folder: dist.Checkpointer(folder, **{"../a": Holder()}), ValueError, "identifiers"),
        (lambda folder: dist.Checkpointer(folder).save(-1), ValueError, "step must be at least 0"),
        (lambda folder: dist.Checkpointer(folder).maybe_save(1.0), TypeError, "step is a whole number"),
        (lambda folder: dist.Checkpointer(folder).epochs(3), ValueError, "loader="),
    ],
)
def test_bad_arguments(tmp_path, action, error, complaint):
    with pytest.raises(error, match=complaint):
        action(tmp_path)


def test_the_stored_checkpoint_of_two_ranks_resumes_on_one(tmp_path):
    run = stored_run()
    keeper = dist.Checkpointer(shutil.copytree(STORED, tmp_path / "run"), **run)
    assert keeper.restore() == 7 and next(keeper.epochs(3)) == 1
    assert bits(run["extra"].state) == bits(expected["extra"])
    assert run["model"].weight.tolist() == expected["weight"]
    assert [np.asarray(value).tolist() for value in run["optimizer"].state_dict().values()] == expected["optimizer"]
    assert run["scaler"].state_dict()["incr_count"] == 7
    assert [index for batch in run["loader"] for index in batch[0].tolist()] == expected["rest on one rank"]
    assert [np.random.rand(), random.random()] == expected["draws"][0]


def test_the_stored_gradients_of_two_ranks_in_mid_accumulation_resume_as_their_mean(tmp_path):
    model = nn.Linear(2, 1)
    optimizer = ol.optimizer.SGD(0.5, parameters=model.parameters())
    folder = shutil.copytree(STORED.with_name("0.1-mid-accumulation"), tmp_path / "run")
    assert dist.Checkpointer(folder, model=model, optimizer=optimizer).restore() == 1
    assert model.weight.grad.tolist() == [[2], [4]] and model.bias.grad.tolist() == [1]
