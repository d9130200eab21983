import copy

import numpy as np
import pytest

import oarlock as ol
import oarlock.distributed as dist
import oarlock.nn.functional as F
from oarlock import nn
from oarlock.core.leaf import Leaf
from oarlock.distributed._reducer import Reducer

from ..support import assert_close, default_dtype, mlp, reference_kernels
from .support import RANK, SIZE, assert_same_bits, assert_same_gradients, rows, several_ranks, whole_batch

TINY = {"comm_buffer_size": 1e-5, "last_comm_buffer_size": 1e-5}
either_buckets = pytest.mark.parametrize("buckets", [{}, TINY], ids=["default", "tiny"])


def pair(*widths, **options):
    """A replica, which starts from different weights on each rank, and the truth."""
    return ol.DataParallel(mlp(*widths, seed=RANK), **options), mlp(*widths, seed=0)


def loss_of(output):
    return output.square().mean()


def check_a_step(replica, alone, seed=0):
    loss_of(replica(rows(RANK, 4, seed))).backward()
    loss_of(alone(whole_batch(4, seed))).backward()
    assert_same_gradients(replica, alone)


@either_buckets
@pytest.mark.parametrize("rule", ["SGD", "Momentum", "Adam", "AdamW"])
@pytest.mark.parametrize("widths", [(4, 9, 5, 3), (4, 700, 400, 3)])
def test_training_follows_one_process_on_the_whole_batch(buckets, rule, widths):
    replica, alone = pair(*widths, **buckets)
    options = {"grad_clip": nn.ClipGradByGlobalNorm(0.5)} | ({"epsilon": 1e-4} if "Adam" in rule else {})
    optimizers = [getattr(ol.optimizer, rule)(0.01, parameters=m.parameters(), **options) for m in (replica, alone)]
    labels = ol.arange(3 * SIZE) * 2 % 5 % 3
    for step in range(4):
        F.cross_entropy(replica(rows(RANK, 4, step)), labels[3 * RANK : 3 * RANK + 3]).backward()
        F.cross_entropy(alone(whole_batch(4, step)), labels).backward()
        assert_same_gradients(replica, alone)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.clear_grad(set_to_zero=step % 2 == 0)
    assert_same_bits(replica.parameters())
    for ours, truth in zip(replica.parameters(), alone.parameters(), strict=True):
        assert_close(ours, truth)


def test_construction_broadcasts_all_but_scratch_and_marked_tensors():
    net = mlp(2, 2, 2, seed=RANK)
    net[0].weight.stop_gradient = net[2].bias.no_sync = True
    net[2].bias.set_value(ol.full([2], RANK))
    net.register_buffer("count", ol.to_tensor([RANK, RANK]))
    net.register_buffer("scratch", ol.to_tensor(RANK), persistable=False)
    model = ol.DataParallel(net)
    assert ol.equal_all(net[0].weight, mlp(2, 2, 2)[0].weight) and net.count.tolist() == [0, 0]
    assert net.scratch.item() == RANK and net[2].bias.tolist() == [RANK, RANK]
    (model(rows(RANK, 2)) * RANK).sum().backward()
    assert net[2].bias.grad.tolist() == [3 * RANK] * 2


@pytest.mark.parametrize("fuse", [True, False])
def test_sync_params_buffers_from_another_rank(fuse):
    net = mlp(3, 600, 600, 2, seed=RANK)
    dist.sync_params_buffers(net, src_rank=SIZE - 1, fuse_params=fuse)
    assert all(map(ol.equal_all, net.parameters(), mlp(3, 600, 600, 2, seed=SIZE - 1).parameters()))


def test_state_dicts_fit_the_wrapped_and_the_bare_model():
    model, bare = ol.DataParallel(mlp(2, 3, 1)), mlp(2, 3, 1, seed=5)
    assert list(model.state_dict()) == list(bare.state_dict())
    assert model.set_state_dict(bare.state_dict()) == bare.set_state_dict(model.state_dict()) == ([], [])
    assert ol.equal_all(model._layers[0].weight, mlp(2, 3, 1, seed=5)[0].weight)
    assert next(model.named_parameters())[0] == "_layers.0.weight"


@several_ranks
@pytest.mark.skipif(ol.get_device() != "cpu", reason="the host's kernels do so")
def test_gradients_are_written_straight_into_buckets_that_start_during_backward(monkeypatch):
    model, events = ol.DataParallel(mlp(784, 512, 512, 10)), []
    assert model.group_indices == [[0], [1, 2, 3, 4, 5]] and model.parameters()[0].grad is None
    buckets = model._reducer.layout.buckets
    start, deliver, add = buckets.start_next, Reducer.deliver_in_place, Leaf.add
    monkeypatch.setattr(buckets, "start_next", lambda: (events.append("start"), start()))
    monkeypatch.setattr(Reducer, "deliver_in_place", lambda *arguments: (events.append(True), deliver(*arguments)))
    monkeypatch.setattr(Leaf, "add", lambda *arguments: (events.append(False), add(*arguments)))
    for _ in range(2):
        loss_of(model(rows(RANK, 784))).backward()
        model.clear_gradients()
    homes = [[np.shares_memory(p.grad._data, array) for array in buckets.arrays] for p in model.parameters()]
    if model.group._channel.transport.spans_hosts:  # The large bucket does not wait for the first layer's bias.
        assert events == ([True] * 4 + ["start"] + [True] * 2 + ["start"]) * 2
        assert [home.index(True) for home in homes] == [1, 1, 0, 0, 0, 0]
    else:
        assert events == ([True] * 6 + ["start"] * 2) * 2
        assert homes == [[False, True]] + [[True, False]] * 5

    model, events[:] = ol.DataParallel(mlp(4, 4, 4, 4), **TINY), []
    buckets = model._reducer.layout.buckets
    start = buckets.start_next
    monkeypatch.setattr(buckets, "start_next", lambda: (events.append("start"), start()))
    loss_of(model(rows(RANK, 4))).backward()
    assert events == [True, True, "start", "start"] * 3


@either_buckets
def test_no_sync_keeps_gradients_local_until_the_next_reduction(buckets):
    replica, alone = pair(4, 5, 2, **buckets)
    local = copy.deepcopy(alone)
    with replica.no_sync():
        assert not replica.grad_need_sync
        loss = loss_of(replica(rows(RANK, 4, seed=1)))
    loss.backward()  # Where the forward ran is what counts.
    replica.grad_need_sync = False
    loss_of(replica(rows(RANK, 4, seed=2))).backward()
    replica.grad_need_sync = True
    for seed in (1, 2):
        loss_of(local(rows(RANK, 4, seed))).backward()
        loss_of(alone(whole_batch(4, seed))).backward()
    assert_close(replica.parameters()[0].grad, local.parameters()[0].grad)
    check_a_step(replica, alone)


@either_buckets
def test_several_forwards_tied_weights_and_a_penalty(buckets):
    def build():
        shared = mlp(4, 4)
        return nn.Sequential(shared, nn.Tanh(), shared)

    replica, alone = ol.DataParallel(build(), **buckets), build()
    for model, batch in ((replica, lambda seed: rows(RANK, 4, seed)), (alone, lambda seed: whole_batch(4, seed))):
        loss = loss_of(model(batch(0))) + loss_of(model(batch(1))) + model.parameters()[0].square().sum()
        loss.backward(retain_graph=True)
        loss.backward()
    assert_same_gradients(replica, alone)


def test_the_inner_layer_reduces_too_and_grad_never_does():
    replica, alone = pair(4, 3)
    (own,) = ol.grad(loss_of(replica(rows(RANK, 4))), replica.parameters()[0])
    assert_close(own, ol.grad(loss_of(alone(rows(RANK, 4))), alone.parameters()[0])[0])
    if RANK == 0:
        with ol.no_grad():
            replica(rows(0, 4))
        replica(rows(0, 4))  # Forward never communicates.
    check_a_step(replica._layers, alone)


@either_buckets
def test_two_wrappers_in_one_pass_and_mixed_dtypes(buckets):
    class Mixed(nn.Layer):
        def __init__(self):
            super().__init__()
            for dtype in ("float16", "float64"):
                with default_dtype(dtype):
                    self.add_sublayer(f"in_{dtype}", mlp(4, 4))

        def forward(self, x):
            return self.in_float16(x.astype("float16")).astype("float32") + self.in_float64(x.astype("float64"))

    replica = nn.Sequential(ol.DataParallel(mlp(4, 4), **buckets), ol.DataParallel(Mixed(), **buckets))
    alone = nn.Sequential(mlp(4, 4), Mixed())
    loss_of(replica(rows(RANK, 4))).backward()
    loss_of(alone(whole_batch(4))).backward()
    assert_same_gradients(replica, alone, 3e-3)


@either_buckets
def test_freezing_and_unfreezing(buckets):
    inner, alone = mlp(4, 5, 2), mlp(4, 5, 2)
    inner[0].weight.stop_gradient = True
    replica = ol.DataParallel(inner, **buckets)
    for step, frozen in enumerate([{0}, set(), {2, 3}, {0, 1}, set()]):
        for model in (replica, alone):
            for index, parameter in enumerate(model.parameters()):
                parameter.stop_gradient = index in frozen
        check_a_step(replica, alone, step)


def test_wrapping_again_takes_the_parameters_over():
    first, alone = pair(4, 5, 2)
    check_a_step(first, alone)
    check_a_step(ol.DataParallel(first._layers, **TINY), alone, seed=1)
    check_a_step(first, alone, seed=2)


def test_assigning_to_grad_and_holding_it():
    replica, alone = pair(4, 2)
    weight = replica.parameters()[0]
    weight.grad, alone[0].weight.grad = ol.full([4, 2], RANK), ol.full([4, 2], (SIZE - 1) / 2)
    held = weight.grad
    check_a_step(replica, alone)
    assert ol.equal_all(held, weight.grad)
    before, flat = held.numpy(), weight.grad.detach().flatten()
    for model in (replica, alone):
        model.clear_gradients(set_to_zero=False)
    check_a_step(replica, alone, seed=1)
    assert np.array_equal(held, before) and np.array_equal(flat, before.ravel())


@either_buckets
def test_training_goes_on_after_an_exception_in_backward(buckets):
    replica, alone = pair(4, 5, 5, 2, **buckets)
    hook = replica.parameters()[2 * (RANK % 2)].register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        loss_of(replica(rows(RANK, 4))).backward()
    hook.remove()
    replica.clear_gradients()
    check_a_step(replica, alone)


def test_dropout_masks_differ_between_ranks_and_the_shared_stream_does_not():
    class Noisy(nn.Linear):
        def forward(self, x):
            return ol.randn([RANK + 8])[:8]

    ol.seed(1)
    drawn = []
    inside = ol.DataParallel(Noisy(1, 1))(None).tolist()
    dist.all_gather_object(drawn, (str(F.dropout(ol.ones([64])).tolist()), str(inside), ol.randn([1]).item()))
    assert [len(set(column)) for column in zip(*drawn)] == [SIZE, SIZE, 1]


def test_a_strategy_of_one_rank_trains_alone():
    model = ol.DataParallel(nn.Linear(1, 1), dist.ParallelStrategy())
    model.scale_loss(model(ol.full([1, 1], RANK)).sum()).backward()
    assert model.parameters()[0].grad.item() == RANK


@several_ranks
def test_a_wrapper_on_a_subgroup():
    members = [SIZE - 2, SIZE - 1]
    group = dist.new_group(members)
    if RANK not in members:
        with pytest.raises(ValueError, match="not in the group"):
            ol.DataParallel(mlp(4, 2), group=group)
        return
    replica, alone = ol.DataParallel(mlp(4, 2, seed=RANK), group=group), mlp(4, 2, seed=members[0])
    replica.scale_loss(loss_of(replica(rows(RANK, 4)))).backward()
    loss_of(alone(ol.concat([rows(rank, 4) for rank in members]))).backward()
    assert_close(replica.parameters()[0].grad, alone[0].weight.grad)


@several_ranks
@pytest.mark.parametrize(
    "odd_model, options, message",
    [
        (lambda: mlp(2, 4, 1), {}, r"different models.*rank 1 +0.weight is float32\[2, 4\].*same layers"),
        (lambda: mlp(2, 3, 1, 1), {}, r"different models.*nothing more.*rank 1 +4.weight"),
        (lambda: mlp(2, 3, 1), {"comm_buffer_size": 1}, "set up DataParallel differently.*buckets of"),
        (lambda: mlp(2, 3, 1), {"find_unused_parameters": True}, "rank 1 +find_unused_parameters=True"),
    ],
)
def test_ranks_that_wrap_different_things(odd_model, options, message):
    with pytest.raises(dist.CollectiveMismatch, match=f"(?s){message}"):
        ol.DataParallel(odd_model(), **options) if RANK == 1 else ol.DataParallel(mlp(2, 3, 1))


@several_ranks
def test_a_parameter_unfrozen_on_one_rank_only():
    inner = mlp(4, 2)
    inner[0].bias.stop_gradient = True
    model = ol.DataParallel(inner)
    inner[0].bias.stop_gradient = RANK != 0
    with pytest.raises(dist.CollectiveMismatch, match="bucket layout"):
        loss_of(model(rows(RANK, 4))).backward()


@several_ranks
@either_buckets
def test_a_rank_that_skipped_a_backward_pass_is_not_paired_with_an_earlier_step(buckets):
    replica, alone = pair(4, 3, 2, **buckets)
    optimizer = ol.optimizer.SGD(0.1, replica.parameters())
    if RANK == 1:
        optimizer.step()
    with pytest.raises(dist.CollectiveMismatch, match=r"rank 1 .*after 1 optimizer steps"):
        loss_of(replica(rows(RANK, 4))).backward()
    loss_of(alone(rows(RANK, 4))).backward()
    assert_close(replica.parameters()[0].grad, alone[0].weight.grad)


@several_ranks
def test_a_rank_that_ran_out_of_batches_is_found_at_its_next_collective():
    model = ol.DataParallel(mlp(4, 2))
    with pytest.raises(dist.CollectiveMismatch, match=r"(?s)rank 0 +barrier.*backward pass of DataParallel"):
        loss_of(model(rows(RANK, 4))).backward() if RANK else dist.barrier()


@several_ranks
def test_misuse_of_a_wrapper():
    model = ol.DataParallel(mlp(4, 2))
    with pytest.raises(TypeError, match="Copy the layer"):
        copy.deepcopy(model)
    model._layers[0] = nn.Linear(4, 3)
    with pytest.raises(RuntimeError, match=r"added after.*0\.weight, 0\.bias"):
        model(rows(RANK, 4))
    with pytest.raises(ValueError, match="no trainable parameter"):
        ol.DataParallel(nn.ReLU())


@pytest.mark.parametrize("argument", ["comm_buffer_size", "last_comm_buffer_size"])
@pytest.mark.parametrize("size", [-1, float("nan"), "25"])
def test_a_bad_bucket_size(argument, size):
    with pytest.raises(ValueError, match=f"^{argument} is a bucket size in MB.*Pass a positive size"):
        ol.DataParallel(mlp(1, 1), **{argument: size})


def test_a_convolutional_net_whose_gradients_overwrite_each_other_gives_the_whole_batchs():
    def net():
        ol.seed(3)
        return nn.Sequential(nn.Conv2D(4, 16, 3, padding=1), nn.GroupNorm(4, 16), nn.GELU(), nn.Conv2D(16, 2, 1))

    replica, alone = ol.DataParallel(net()), net()
    alone.set_state_dict(replica.state_dict())
    for step in range(2):
        replica.clear_gradients(), alone.clear_gradients()
        loss_of(replica(rows(RANK, 4 * 40 * 40, step).reshape([-1, 4, 40, 40]))).backward()
        with reference_kernels():
            loss_of(alone(whole_batch(4 * 40 * 40, step).reshape([-1, 4, 40, 40]))).backward()
        assert_same_gradients(replica, alone, 1e-4)
