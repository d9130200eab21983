"""Optimizers, schedules and data loading."""

import numpy as np
import pytest

from .support import close, const, rand

START = rand(4)
GRADS = [rand(4, seed=s) for s in (1, 2, 3, 4)]


def parameter(fw, values=START):
    values = np.asarray(values, "float32")
    return fw.create_parameter(list(values.shape), "float32", default_initializer=fw.nn.initializer.Assign(values))


def step(fw, opt, *pairs):
    """One update in which each (parameter, gradient) pair has exactly that gradient."""
    sum((p * const(fw, g)).sum() for p, g in pairs).backward()
    opt.step()
    opt.clear_grad()


def run(fw, name, **options):
    p = parameter(fw)
    opt = getattr(fw.optimizer, name)(learning_rate=0.1, parameters=[p], **options)
    for g in GRADS:
        step(fw, opt, (p, g))
    return p


def adam(beta1=0.9, beta2=0.999, epsilon=1e-8, l2=0.0, decoupled=0.0):
    w, m, v = START.astype("float64"), 0, 0
    for t, g in enumerate(GRADS, 1):
        g = g + l2 * w
        m, v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g * g
        w = w * (1 - 0.1 * decoupled) - 0.1 * m / (1 - beta1**t) / (np.sqrt(v / (1 - beta2**t)) + epsilon)
    return w


# Update rules


def test_sgd(fw):
    close(run(fw, "SGD"), START - 0.1 * sum(GRADS))


@pytest.mark.parametrize("nesterov", [False, True])
def test_momentum(fw, nesterov):
    w, v = START, 0
    for g in GRADS:
        g = g + 0.2 * w
        v = 0.9 * v + g
        w = w - 0.1 * (g + 0.9 * v if nesterov else v)
    close(run(fw, "Momentum", use_nesterov=nesterov, weight_decay=0.2), w)


def test_adam(fw):
    close(run(fw, "Adam"), adam())
    close(run(fw, "Adam", beta1=0.5, beta2=0.8, epsilon=0.1), adam(0.5, 0.8, 0.1))


def test_adam_weight_decay_joins_the_gradient(fw):
    close(run(fw, "Adam", weight_decay=0.5), adam(l2=0.5))


def test_adamw_decays_the_weight_itself(fw):
    close(run(fw, "AdamW"), adam(decoupled=0.01))


def test_adamw_decay_filter_receives_parameter_names(fw):
    a, b = parameter(fw), parameter(fw)
    opt = fw.optimizer.AdamW(0.1, parameters=[a, b], weight_decay=0.5, apply_decay_param_fun=lambda n: n == a.name)
    for g in GRADS:
        step(fw, opt, (a, g), (b, g))
    close(a, adam(decoupled=0.5))
    close(b, adam())


def test_regularizer_objects(fw):
    for decay, expected in [(fw.regularizer.L2Decay(0.5), [1, -2]), (fw.regularizer.L1Decay(0.5), [1.5, -3.5])]:
        p = parameter(fw, [2, -4])
        step(fw, fw.optimizer.SGD(1.0, parameters=[p], weight_decay=decay), (p, [0, 0]))
        close(p, expected)


def test_group_learning_rate_multiplies_the_global_one(fw):
    a, b = parameter(fw, [1]), parameter(fw, [1])
    groups = [{"params": [a]}, {"params": [b], "learning_rate": 0.5, "weight_decay": 2.0}]
    step(fw, fw.optimizer.SGD(0.1, parameters=groups), (a, [1]), (b, [1]))
    close(a, [0.9])
    close(b, [1 - 0.05 * 3])


def test_zeroed_gradient_still_steps_and_missing_gradient_does_not(fw):
    p = parameter(fw, [0])
    opt = fw.optimizer.Momentum(1.0, 0.5, parameters=[p])
    step(fw, opt, (p, [1]))
    close(p.grad, [0])
    opt.step()
    close(p, [-1.5])
    opt.clear_grad(set_to_zero=False)
    assert p.grad is None
    opt.step()
    close(p, [-1.5])


def test_eager_minimize_applies_existing_gradients(fw):
    p = parameter(fw, [3])
    loss = (p * p).sum()
    loss.backward()
    fw.optimizer.SGD(0.1, parameters=[p]).minimize(loss)
    close(p, [2.4])


@pytest.mark.parametrize(
    "name, limit, first, second",
    [
        ("ClipGradByValue", 3.5, [3, -3.5], [3.5]),
        ("ClipGradByNorm", 10.0, [3, -4], [10]),
        ("ClipGradByGlobalNorm", 6.5, [1.5, -2], [6]),
    ],
)
def test_gradient_clipping(fw, name, limit, first, second):
    a, b = parameter(fw, [0, 0]), parameter(fw, [0])
    opt = fw.optimizer.SGD(1.0, parameters=[a, b], grad_clip=getattr(fw.nn, name)(limit))
    step(fw, opt, (a, [3, -4]), (b, [12]))
    close(-a, first)
    close(-b, second)


# Learning rates

SCHEDULES = {
    "StepDecay": ((1.0, 2, 0.5), [1, 1, 0.5, 0.5, 0.25]),
    "CosineAnnealingDecay": ((1.0, 3), [1, 0.75, 0.25, 0, 0.25]),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedule(fw, name):
    arguments, rates = SCHEDULES[name]
    schedule = getattr(fw.optimizer.lr, name)(*arguments)
    for rate in rates:
        close(schedule(), rate)
        schedule.step()


def test_the_optimizer_reads_its_schedule_but_never_advances_it(fw):
    p, schedule = parameter(fw, [0]), fw.optimizer.lr.ExponentialDecay(1.0, 0.5)
    opt = fw.optimizer.SGD(schedule, parameters=[p])
    step(fw, opt, (p, [1]))
    step(fw, opt, (p, [1]))
    schedule.step()
    step(fw, opt, (p, [1]))
    close(p, [-2.5])
    with pytest.raises(Exception):
        opt.set_lr(0.1)
    assert opt.get_lr() == 0.5
    plain = fw.optimizer.SGD(1.0, parameters=[p])
    plain.set_lr(0.25)
    assert plain.get_lr() == 0.25


# Data loading


def squares(fw, size):
    class Squares(fw.io.Dataset):
        def __len__(self):
            return size

        def __getitem__(self, i):
            return np.float32([i, i * i]), i

    return Squares()


def test_data_loader_stacks_fields_into_tensors(fw):
    loader = fw.io.DataLoader(squares(fw, 5), batch_size=2)
    assert len(loader) == 3
    for batches in (list(loader), list(loader())):
        assert [y.tolist() for _, y in batches] == [[0, 1], [2, 3], [4]]
    x, y = batches[1]
    assert x.dtype == fw.float32 and y.dtype == fw.int64
    close(x, [[2, 4], [3, 9]])


def test_data_loader_shuffle_and_drop_last(fw):
    loader = fw.io.DataLoader(squares(fw, 50), batch_size=8, shuffle=True, drop_last=True)
    first, second = ([i for _, y in loader for i in y.tolist()] for _ in range(2))
    assert len(first) == len(set(first)) == 48 and first != second


def test_batch_sampler_drives_a_loader(fw):
    data = squares(fw, 5)
    sampler = fw.io.BatchSampler(data, batch_size=2, drop_last=True)
    assert list(sampler) == [[0, 1], [2, 3]] and len(sampler) == 2
    assert [y.tolist() for _, y in fw.io.DataLoader(data, batch_sampler=sampler)] == [[0, 1], [2, 3]]


def test_distributed_sampler_deals_whole_batches_and_pads_from_the_start(fw):
    def batches(rank, **options):
        return list(fw.io.DistributedBatchSampler(squares(fw, 9), 2, num_replicas=2, rank=rank, **options))

    assert batches(0) == [[0, 1], [4, 5], [8]]
    assert batches(1) == [[2, 3], [6, 7], [0]]
    assert batches(1, drop_last=True) == [[2, 3], [6, 7]]


def test_distributed_sampler_shuffle_is_seeded_by_an_epoch_that_advances(fw):
    def expected(epoch):
        return np.random.RandomState(epoch).permutation(8).reshape(4, 2)[1::2].tolist()

    sampler = fw.io.DistributedBatchSampler(squares(fw, 8), 2, num_replicas=2, rank=1, shuffle=True)
    assert [list(sampler), list(sampler)] == [expected(0), expected(1)]
    sampler.set_epoch(7)
    assert list(sampler) == expected(7)
