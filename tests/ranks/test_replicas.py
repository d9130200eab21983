"""Replicas give the mean of their gradients in one order, and a loop that is misused says so."""

import contextlib
import copy
import random

import numpy as np
import pytest

import oarlock as ol
import oarlock.distributed as dist
from oarlock import nn

from ..support import Rerun, assert_close, mlp, normal
from .support import RANK, SIZE, assert_same_bits, rows, several_ranks

COUNTS = [SIZE, 2 * SIZE + 1]


def bits(array):
    return np.asarray(array).tobytes()


def step(model):
    for replica in model.each():
        model(rows(replica, 4)).square().mean().backward()


def gradients(model):
    return [None if each.grad is None else bits(each.grad) for each in model.parameters()]


def folded_mean(terms):
    total = terms[0]
    for term in terms[1:]:
        total = total + term
    return total / len(terms)


class Scale(nn.Layer):
    """Its weight's gradient is its input."""

    def __init__(self, size, dtype="float32"):
        super().__init__()
        self.weight = self.create_parameter([size], dtype=dtype)

    def forward(self, x):
        return (self.weight * x).sum()


@pytest.mark.parametrize("count", [*COUNTS, 3 * SIZE])
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_the_gradient_is_the_left_fold_divided_once(count, dtype):
    terms = (normal(count, 5000) * 10.0 ** normal(count, 5000, seed=1).clip(-3, 3)).astype(dtype)
    terms[:, :2] = -0.0, 60000
    model = dist.Replicas(Scale(5000, dtype), count)
    for replica in model.each():
        model(ol.to_tensor(terms[replica])).backward()
    assert bits(model.parameters()[0].grad) == bits(folded_mean(terms.astype(np.promote_types(dtype, "float32"))))


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("is_last_local", [False, True])
def test_passes_add_up_within_a_turn_and_loops_within_a_step(count, is_last_local):
    terms, model = normal(2, 2, count, 100), dist.Replicas(Scale(100), count)
    for first, second in terms:
        for replica in model.each():
            with model.no_sync():
                model(ol.to_tensor(first[replica])).backward()
            with model.no_sync() if is_last_local else contextlib.nullcontext():
                model(ol.to_tensor(second[replica])).backward()
    assert bits(model.parameters()[0].grad) == bits(folded_mean(sum(terms[0])) + folded_mean(sum(terms[1])))


def test_a_parameter_may_be_unused_by_some_replicas_or_all():
    count = 2 * SIZE + 1
    model = dist.Replicas(layers := nn.LayerList([Scale(2) for _ in range(4)]), count)
    layers[3].weight.grad = ol.full([2], 7.0)
    for replica in model.each():
        layers[replica == 0](ol.ones([2])).backward()
    assert_close(layers[0].weight.grad, [(count - 1) / count] * 2)
    assert_close(layers[1].weight.grad, [1 / count] * 2)
    assert layers[2].weight.grad is None and layers[3].weight.grad.tolist() == [7, 7]
    assert model.find_unused_parameters
    with pytest.raises(ValueError, match="always allow unused"):
        model.find_unused_parameters = False


@pytest.mark.parametrize("hide", [Rerun.apply, dist.fleet.utils.recompute])
def test_hidden_graphs_and_a_parameter_unfrozen_between_steps(hide):
    model, truth = dist.Replicas(net := mlp(4, 5, 2), COUNTS[1]), mlp(4, 5, 2)
    for replica in model.each():
        hide(net[2], net[:2](rows(replica, 4))).square().mean().backward()
    truth(ol.concat([rows(replica, 4) for replica in range(model.count)])).square().mean().backward()
    assert_close(net[2].weight.grad, truth[2].weight.grad)

    (net := mlp(4, 5, 2))[0].weight.stop_gradient = True
    step(model := dist.Replicas(net, COUNTS[1]))
    net[0].weight.stop_gradient = False
    step(model)
    assert_close(net[0].weight.grad, truth[0].weight.grad)
    assert_close(net[2].weight.grad, 2 * truth[2].weight.grad)


def test_as_many_replicas_as_ranks_train_as_data_parallel_does():
    ol.seed(0)
    net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.BatchNorm1D(6), nn.Linear(6, 1))
    plain, model = ol.DataParallel(copy.deepcopy(net)), dist.Replicas(net, SIZE)
    optimizers = [ol.optimizer.Momentum(0.05, parameters=each.parameters()) for each in (plain, model)]
    data = ol.io.TensorDataset([normal(11 * SIZE - 1, 4)])
    loader = ol.io.DataLoader(data, batch_sampler=ol.io.DistributedBatchSampler(data, 4, shuffle=True))
    steps = model.loader(data, 4, shuffle=True)
    for _ in range(2):
        for (x,), batches in zip(loader, steps, strict=True):
            plain(x).square().mean().backward()
            for (x,) in model.each(batches):
                model(x).square().mean().backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.clear_grad()
    for ours, truth in zip(model.parameters(), plain.parameters(), strict=True):
        assert_close(ours, truth, 1e-4)


class Remembering(nn.Layer):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1D(4, momentum=0.5)
        self.register_buffer("total", ol.zeros([4]))
        self.register_buffer("calls", ol.zeros([], "int64"))

    def forward(self, x):
        self.total.add_(x.sum(0))
        self.calls = self.calls + 1
        return self.norm(x)


@pytest.mark.parametrize("count", COUNTS)
def test_statistics_are_averaged_and_other_buffers_are_the_first_replicas(count):
    model = dist.Replicas(net := Remembering(), count)
    mean = np.mean([rows(replica, 4).numpy() for replica in range(count)], axis=(0, 1))
    for steps in (1, 2):
        step(model)
        assert_close(net.norm._mean, (1 - 0.5**steps) * mean)
        assert_close(net.total, steps * rows(0, 4).sum(0))
        assert net.calls.item() == steps
    assert_same_bits(net.state_dict().values())


def test_state_that_cannot_be_kept_apart_is_reported():
    model = dist.Replicas(net := mlp(4, 2), SIZE)
    net.hidden = ol.zeros([1])
    with pytest.warns(UserWarning, match="has changed hidden"):
        for replica in model.each():
            net.hidden = net.hidden + 1
            model(rows(replica, 4)).sum().backward()
    with pytest.raises(RuntimeError, match=r"parameter 0\.bias was changed"):
        for replica in model.each():
            model(rows(replica, 4)).sum().backward()
            net[0].bias.set_value(ol.ones([2]))
    with pytest.raises(RuntimeError, match="buffer late was registered"):
        in_each_turn(backward, lambda *_: net.register_buffer("late", ol.zeros([1])))(model, None)


def draws():
    return float(ol.rand([])), np.random.rand(), random.random(), bits(nn.functional.dropout(ol.ones([64])))


def test_each_turn_draws_its_own_numbers_and_leaves_the_scripts_alone():
    ol.seed(RANK)
    model, drawn = dist.Replicas(Scale(1), COUNTS[1]), []
    before = ol.get_rng_state(), bits(np.random.get_state()[1]), np.random.get_state()[2:], random.getstate()
    for _ in range(2):
        own = []
        for _ in model.each():
            own.append(draws())
            model(1.0).backward()
        drawn += model.gather(own)
    assert len({number for each in drawn for number in each}) == 2 * 4 * model.count
    assert before == (ol.get_rng_state(), bits(np.random.get_state()[1]), np.random.get_state()[2:], random.getstate())


def test_gather_and_mean_follow_the_order_of_the_replicas():
    model = dist.Replicas(Scale(1), COUNTS[1])
    values = [1e16, 1.0, -1e16, *normal(model.count - 3).tolist()]
    assert model.gather([str(replica) for replica in model.own]) == list(map(str, range(model.count)))
    assert model.mean([values[replica] for replica in model.own]) == folded_mean(values)
    assert model.mean([ol.to_tensor([2.0]) for _ in model.own]) == 2
    for call in (model.gather, model.mean, model.each):
        with pytest.raises(ValueError, match="one item for each"):
            call([])


class Noting(ol.io.Dataset):
    def __init__(self):
        self.asked = []

    def __len__(self):
        return 23

    def __getitem__(self, index):
        self.asked.append(index)
        return index


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"shuffle": True, "drop_last": True}], ids=str)
def test_a_rank_loads_the_rows_of_its_own_replicas_alone(options):
    model = dist.Replicas(Scale(1), COUNTS[1])
    loader = model.loader(data := Noting(), 2, **options)
    samplers = [ol.io.DistributedBatchSampler(data, 2, model.count, replica, **options) for replica in model.own]
    for _ in range(2):
        data.asked.clear()
        given = [tuple(batch.tolist() for batch in batches) for batches in loader]
        assert given == list(zip(*samplers, strict=True)) and len(given) == len(loader)
        assert data.asked == [row for batches in given for batch in batches for row in batch]


def test_ranks_that_are_seeded_apart_agree_on_a_samplers_order():
    ol.seed(RANK)
    model = dist.Replicas(Scale(1), COUNTS[1])
    loader = model.loader(data := Noting(), 2, sampler=ol.io.RandomSampler(data))
    epochs = [
        [row for batches in loader for batch in model.gather([each.tolist() for each in batches]) for row in batch]
        for _ in range(2)
    ]
    assert sorted(epochs[0][:23]) == sorted(epochs[1][:23]) == list(range(23)) and epochs[0] != epochs[1]


# Misuse


def leaves_early(model, optimizer):
    for replica in model.each():
        model(rows(replica, 4)).sum().backward()
        break
    optimizer.step()


def holds_the_loop(model, _optimizer):
    next(loop := model.each())
    model.each()
    next(loop)


def fails_in_backward(model, _optimizer):
    for replica in model.each():
        (loss := model(rows(replica, 4)).sum()).register_hook(lambda _: 1 / 0)
        with contextlib.suppress(ZeroDivisionError):
            loss.backward()


def in_each_turn(*actions):
    def loop(model, optimizer):
        for _ in model.each():
            for action in actions:
                action(model, optimizer)

    return loop


def backward(model, _optimizer):
    model(rows(0, 4)).sum().backward()


def clear(_model, optimizer):
    optimizer.clear_grad()


def assign(model, _optimizer):
    model.parameters()[1].grad = ol.ones([4])


MISUSES = {
    "left early": leaves_early,
    "has not ended": holds_the_loop,
    "has failed": fails_in_backward,
    "is outside the loop": backward,
    "ran no backward pass": in_each_turn(),
    "already run its backward": in_each_turn(backward, backward),
    "stepped inside": in_each_turn(backward, lambda _, optimizer: optimizer.step()),
    "were cleared": in_each_turn(clear, backward),
    "cleared or set": in_each_turn(backward, clear),
    "or set inside": in_each_turn(backward, assign),
    "cannot weigh": in_each_turn(lambda model, _: dist.scale_loss(model(rows(0, 4)).sum(), 3)),
}


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("message", MISUSES)
def test_a_misused_loop_raises_and_spoils_nothing(count, message):
    ol.seed(0)
    model = dist.Replicas(nn.Sequential(nn.Linear(4, 4), Remembering()), count)
    optimizer = ol.optimizer.Momentum(0.1, parameters=model.parameters())
    step(model)
    optimizer.step()
    optimizer.clear_grad()
    state = copy.deepcopy(model.state_dict())
    step(model)
    expected = gradients(model)
    optimizer.clear_grad()
    model.set_state_dict(state)
    with pytest.raises((RuntimeError, ValueError), match=message):
        MISUSES[message](model, optimizer)
    if message != "is outside the loop":  # Whose forward is an ordinary one.
        assert list(map(bits, model.state_dict().values())) == list(map(bits, state.values()))
    step(model)
    assert gradients(model) == expected


def test_a_loop_left_early_keeps_the_gradients_from_before_it():
    step(model := dist.Replicas(mlp(4, 2), COUNTS[1]))
    before = gradients(model)
    with pytest.raises(ZeroDivisionError):
        in_each_turn(backward, lambda *_: 1 / 0)(model, None)
    assert gradients(model) == before


@several_ranks
def test_a_rank_that_skips_a_step_is_not_paired_with_the_others():
    model = dist.Replicas(mlp(4, 2), SIZE)
    if RANK == 0:
        for _ in model.each():
            break
    with pytest.raises(dist.CollectiveMismatch, match=r"step 2 of"):
        step(model)


def test_a_trained_tensor_outside_the_model_is_refused_but_an_input_is_not():
    model, outside = dist.Replicas(mlp(4, 2), SIZE), Scale(2)
    for _ in range(2):
        for replica in model.each():
            (x := rows(replica, 4)).stop_gradient = False
            model(x).sum().backward()
    with pytest.raises(RuntimeError, match=r"float32\[2\] tensor that is no shared parameter"):
        for _ in range(2):
            in_each_turn(lambda *_: outside(model(rows(0, 4))).backward())(model, None)


def test_what_cannot_give_the_same_bits_is_refused():
    for count, error in [(0, ValueError), (2.0, TypeError), (True, TypeError), (None, TypeError)]:
        with pytest.raises(error, match="number of replicas"):
            dist.Replicas(mlp(4, 2), count)
    with pytest.raises(ValueError, match=r"SyncBatchNorm \(1\)"):
        dist.Replicas(nn.Sequential(nn.Linear(4, 4), nn.SyncBatchNorm(4)), SIZE)
    model = dist.Replicas(mlp(4, 2), SIZE)
    with pytest.raises(TypeError, match="not a Replicas"):
        dist.Replicas(model, SIZE)
    with pytest.raises(RuntimeError, match="cannot join"):
        model.join()
    with pytest.raises(ValueError, match="comm hook"):
        model.register_comm_hook(dist.comm_hooks.bf16_compress)
    with pytest.raises(ValueError, match="LocalSGD"):
        dist.LocalSGD(model, ol.optimizer.SGD(0.1, parameters=model.parameters()), 2)
    with pytest.raises(TypeError, match="by index"):
        model.loader(ol.io.IterableDataset(), 2)
    with pytest.raises(TypeError, match="not batches"):
        list(model.loader(Noting(), 2, sampler=ol.io.BatchSampler(Noting())))


@several_ranks
def test_ranks_must_agree_on_enough_replicas():
    with pytest.raises(ValueError, match=f"{SIZE} ranks for {SIZE - 1} replica"):
        dist.Replicas(mlp(4, 2), SIZE - 1)
    with pytest.raises(dist.CollectiveMismatch, match="different numbers of replicas"):
        dist.Replicas(mlp(4, 2), SIZE + RANK)
    (hooked := ol.DataParallel(mlp(4, 2))).register_comm_hook(dist.comm_hooks.bf16_compress)
    with pytest.raises(ValueError, match="comm hook"):
        dist.Replicas(hooked, SIZE)


@pytest.mark.parametrize("wrap", [ol.DataParallel, lambda net: net])
def test_unwrapping_gives_back_what_was_wrapped(wrap):
    given = wrap(Scale(1))
    model = dist.Replicas(given, COUNTS[1])
    for _ in model.each():
        given(5.0).backward()
    assert model.unwrap() is given
    given(float(RANK)).backward()
    assert_close(given.parameters()[0].grad, [5 + ((SIZE - 1) / 2 if isinstance(given, ol.DataParallel) else RANK)])
    with pytest.raises(RuntimeError, match="unwrapped"):
        model.each()
