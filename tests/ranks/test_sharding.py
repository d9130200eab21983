"""A sharded optimizer gives the bits of the same one unsharded."""

import copy
import gc
import tracemalloc

import numpy as np
import pytest

import oarlock as ol
import oarlock.distributed as dist
from oarlock import nn, optimizer
from oarlock.distributed.sharding import group_sharded_parallel, save_group_sharded_model

from ..checkpoint_support import bits, bits_of_run, strict_warnings
from ..support import mlp
from .support import RANK, SIZE, assert_same_bits, rows, several_ranks

pytestmark = strict_warnings


class Net(nn.Layer):
    """A table that is most of the model and is tied to the head, a scalar, and a layer that some steps leave out."""

    def __init__(self):
        super().__init__()
        ol.seed(0)
        self.table, self.body, self.extra = nn.Embedding(37, 5, sparse=True), nn.Linear(5, 5), nn.Linear(5, 5)
        self.gain = self.create_parameter([], default_initializer=nn.initializer.Constant(1.5))

    def forward(self, step):
        hidden = self.body(self.table(ol.to_tensor([step, 10 + RANK, 36 - 5 * step]))).tanh()
        if step % 3 == 1 and RANK == 0:
            hidden = self.extra(hidden)
        return ((hidden * self.gain) @ self.table.weight[:7].T).astype("float32").square().mean()


def adamw(**options):
    return lambda net: optimizer.AdamW(0.05, parameters=net.parameters(), **options)


def with_groups(net):
    groups = [
        {"params": [net.table.weight, net.gain], "learning_rate": 0.3, "weight_decay": ol.regularizer.L1Decay(0.1)},
        {"params": [*net.body.parameters(), *net.extra.parameters()], "grad_clip": nn.ClipGradByGlobalNorm(0.01)},
    ]
    return optimizer.Momentum(optimizer.lr.StepDecay(0.1, 1, 0.5), parameters=groups, weight_decay=0.01)


RULES = {
    "sgd": lambda net: optimizer.SGD(0.1, net.parameters(), 0.01, nn.ClipGradByValue(0.001)),
    "groups": with_groups,
    "adagrad": lambda net: optimizer.Adagrad(0.1, parameters=net.parameters(), initial_accumulator_value=0.5),
    "adadelta": lambda net: optimizer.Adadelta(1.0, parameters=net.parameters(), grad_clip=nn.ClipGradByNorm(0.01)),
    "rmsprop": lambda net: optimizer.RMSProp(0.01, momentum=0.5, centered=True, parameters=net.parameters()),
    "lamb": lambda net: optimizer.Lamb(0.05, parameters=net.parameters(), grad_clip=nn.ClipGradByGlobalNorm(0.01)),
    "lazy": adamw(lazy_mode=True),
    "amsgrad": adamw(amsgrad=True, grad_clip=nn.ClipGradByGlobalNorm(0.01)),
    "choosy": adamw(apply_decay_param_fun=lambda name: ".b_" not in name, lr_ratio=lambda p: 1 + p.ndim),
    "own clip": adamw(grad_clip=lambda pairs: [(p, g / (1 + g.abs().max())) for p, g in pairs]),
}


def build(rule=None, sharded=True):
    net = Net()
    run = {"model": ol.DataParallel(net, find_unused_parameters=True), "optimizer": (rule or adamw())(net)}
    return shard(run) if sharded else run


def shard(run):
    returned = group_sharded_parallel(run["model"], run["optimizer"], "os", run.get("scaler"))
    assert returned == (run["model"], run["optimizer"], run.get("scaler"))
    return run


def train(run, steps):
    """All that a script could see, after each step."""
    seen = []
    for step in steps:
        run["model"](step).backward()
        run["optimizer"].step()
        seen.append([bits(parameter.grad) for parameter in run["model"].parameters()])
        run["optimizer"].clear_grad(set_to_zero=False)
        if isinstance(schedule := run["optimizer"]._learning_rate, optimizer.lr.LRScheduler):
            schedule.step()
    return seen, bits_of_run(run)


def assert_sharding_changes_nothing(script):
    assert script(True) == script(False)


@several_ranks
@pytest.mark.parametrize("rule", RULES)
def test_each_rule_and_option(rule):
    assert_sharding_changes_nothing(lambda sharded: train(build(RULES[rule], sharded), range(4)))


def test_freezing_and_unfreezing():
    def script(sharded):
        run = build(sharded=sharded)
        net = run["model"]._layers
        net.table.weight.stop_gradient = True
        first = train(run, range(2))
        net.table.weight.stop_gradient, net.body.weight.stop_gradient = False, True
        return first, train(run, range(2, 4))

    assert_sharding_changes_nothing(script)


@pytest.mark.parametrize("rule", ["groups", "lamb", "lazy"])
def test_state_from_before_sharding_and_from_state_dicts(rule):
    plain, late, loaded = (build(RULES[rule], sharded) for sharded in (False, False, True))
    train(plain, range(2))
    train(late, range(2))
    shard(late)
    for name, member in loaded.items():  # Its table is not known to be sparse yet, so its shares have to change.
        member.set_state_dict(late[name].state_dict())
    assert train(late, [2, 3]) == train(loaded, [2, 3]) == train(plain, [2, 3])


@several_ranks
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_master_weights_and_loss_scaling_with_an_overflow(dtype):
    def script(sharded):
        net = Net()
        _, stepper = ol.amp.decorate(net, adamw(grad_clip=nn.ClipGradByGlobalNorm(0.01))(net), "O2", dtype)
        run = {"model": ol.DataParallel(net, find_unused_parameters=True), "optimizer": stepper}
        run["scaler"] = scaler = ol.amp.GradScaler(init_loss_scaling=64)
        if sharded:
            shard(run)
        for step in range(4):
            scaler.scale(run["model"](step) * (np.inf if (step, RANK) == (2, 0) else 1)).backward()
            scaler.minimize(stepper)
            stepper.clear_grad()
            stepper.set_state_dict(stepper.state_dict())
        assert scaler.state_dict()["scale"] == 32 and len(stepper.state_dict()["master_weights"]) == 6
        return bits_of_run(run)

    assert_sharding_changes_nothing(script)


def test_a_bare_model_a_strided_weight_and_a_parameter_of_each_ranks_own():
    def script(sharded):
        model, own = mlp(5, 7, 3, seed=RANK), ol.to_tensor([1.0, 2.0, 3.0], stop_gradient=False)
        model[0].weight._data = model[0].weight._data.T.copy().T
        stepper = optimizer.Adam(0.1, parameters=[*model.parameters(), own])
        model = group_sharded_parallel(model, stepper, "os")[0] if sharded else ol.DataParallel(model)
        for step in range(2):
            (model(rows(RANK, 5, step)) * own).square().mean().backward()
            stepper.step()
            stepper.clear_grad()
        return bits_of_run({"model": model, "optimizer": stepper}), bits(own)

    assert_sharding_changes_nothing(script)


@pytest.mark.skipif(SIZE < 3, reason="needs a group of some ranks")
def test_sharding_within_a_group_while_averaging_over_all():
    groups, run = [dist.new_group([0, 1]), dist.new_group(range(2, SIZE))], build(sharded=False)
    with pytest.raises(ValueError, match="must hold this rank"):
        group_sharded_parallel(*run.values(), "os", group=groups[RANK < 2])
    group_sharded_parallel(*run.values(), "os", group=groups[RANK >= 2])
    assert train(run, range(2)) == train(build(sharded=False), range(2))


@pytest.mark.parametrize("has_state", [False, True])
def test_each_rank_holds_its_share_of_the_memory_though_one_weight_is_nearly_all(has_state):
    """The shares are larger than a staging row, too."""
    if ol.get_device() != "cpu":
        pytest.skip("it measures the host's memory")
    model = ol.DataParallel(nn.Linear(1100, 1000))
    model(rows(RANK, 1100)).sum().backward()
    optimizer.Adam(parameters=model.parameters()).step()  # Whatever loads on first use is not measured.
    before, stepper = model._layers.weight.numpy(), optimizer.Adam(parameters=model.parameters())
    tracemalloc.start()
    try:
        if has_state:
            stepper.step()
        group_sharded_parallel(model, stepper, "os")
        stepper.step()
        gc.collect(0)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held == pytest.approx(2 * 4 * 1_101_000 / SIZE, rel=0.02)
    moves = np.sign(model._layers.weight.numpy() - before)
    assert np.array_equal(moves, -np.sign(model._layers.weight.grad.numpy()))


@pytest.mark.parametrize("saved_sharded, restored_sharded", [(True, True), (True, False), (False, True)])
def test_checkpoints(tmp_path, saved_sharded, restored_sharded):
    first, second = build(with_groups, saved_sharded), build(with_groups, restored_sharded)
    train(first, range(2))
    dist.Checkpointer(tmp_path, **dict(sorted(first.items(), reverse=RANK % 2))).save(2)
    assert dist.Checkpointer(tmp_path, **second).restore() == 2
    assert train(second, [2, 3]) == train(first, [2, 3])


def test_save_group_sharded_model(tmp_path):
    run, other = build(), build(sharded=False)
    train(run, range(2))
    folders = []
    dist.all_gather_object(folders, tmp_path / "out")
    save_group_sharded_model(run["model"], folders[0], run["optimizer"])
    other["model"].set_state_dict(ol.load(folders[0] / "model.pdmodel"))
    other["optimizer"].set_state_dict(ol.load(folders[0] / "model.pdopt"))
    assert bits_of_run(other) == bits_of_run(run)
    with pytest.raises(ValueError, match="is a file"):
        save_group_sharded_model(run["model"], folders[0] / "model.pdopt")


@several_ranks
def test_what_one_rank_does_alone_is_reported():
    run = build()
    train(run, [0])
    with pytest.raises(dist.CollectiveMismatch, match=r"rank 0 +a sharded optimizer's state_dict\(\), which every"):
        run["optimizer"].state_dict() if RANK == 0 else dist.barrier()
    run["optimizer"].set_lr(0.25 if RANK == 1 else 0.5)
    with pytest.raises(dist.CollectiveMismatch, match=r"rank 1 +a sharded optimizer's step\(\) at the rate 0.25"):
        train(run, [1])
    with pytest.raises(dist.CollectiveMismatch, match="different optimizers"):
        build(RULES["lamb" if RANK else "sgd"])


@several_ranks
def test_a_gradient_that_is_not_averaged_is_refused_and_not_lost():
    run = build()
    before = bits_of_run({"model": run["model"]})
    with run["model"].no_sync():
        run["model"](0).backward()
    with pytest.raises(RuntimeError, match="outside no_sync"):
        run["optimizer"].step()
    assert bits_of_run({"model": run["model"]}) == before
    train(run, [1])
    assert_same_bits(run["model"].parameters())
    with pytest.raises(ValueError, match="sharded already"):
        shard(run)
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(run["optimizer"])


def test_bad_arguments():
    class Homemade(optimizer.Optimizer):
        def step(self):
            pass

    net = Net()
    for error, text, changes in [
        (ValueError, 'Pass "os"', {"level": "p_g_os"}),
        (ValueError, "does not serve offload", {"offload": True}),
        (TypeError, "GradScaler or None", {"scaler": 1024}),
        (TypeError, "a Layer and then an Optimizer", {"optimizer": net}),
        (ValueError, "another model", {"model": Net()}),
        (TypeError, "rule and state of its own", {"optimizer": Homemade(0.1, net.parameters())}),
    ]:
        with pytest.raises(error, match=text):
            group_sharded_parallel(**{"model": net, "optimizer": adamw()(net), "level": "os"} | changes)
