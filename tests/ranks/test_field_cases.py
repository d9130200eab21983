"""Situations that users meet, each as they would write it, beside one process."""

import pytest

import oarlock as ol
import oarlock.distributed as dist
import oarlock.nn.functional as F
from oarlock import nn
from oarlock.distributed.fleet.utils import recompute

from ..support import Rerun, assert_close, mlp, normal
from .support import (
    RANK,
    SIZE,
    assert_same_bits,
    assert_same_gradients,
    assert_same_weights,
    mean_loss,
    rows,
    several_ranks,
    whole_batch,
)

EVERYONE = range(SIZE)


class Trainee:
    def __init__(self, model):
        self.model, self.optimizer = model, ol.optimizer.Momentum(0.05, parameters=model.parameters())

    def learn(self, loss):
        loss.backward()
        self.optimizer.step()
        self.optimizer.clear_grad()
        return loss.detach()

    def step(self, ranks, seed):
        return self.learn(mean_loss(self.model, ranks, seed))


def pair(build=lambda: mlp(4, 5, 2), **options):
    return Trainee(ol.DataParallel(build(), **options)), Trainee(build())


def test_f1_with_ten_batches_against_seven_join_uses_every_sample():
    ours, alone = pair()
    with ours.model.join(ours.optimizer):
        for seed in range(7 if RANK else 10):
            ours.step([RANK], seed)
    for seed in range(10):
        alone.step(EVERYONE if seed < 7 else [0], seed)
    assert_same_weights(ours.model, alone.model)


@several_ranks
def test_f1_without_join_the_rank_that_ran_out_is_named():
    ours, _ = pair()
    with pytest.raises(dist.CollectiveMismatch, match=r"(?s)rank 1 +barrier.*model.join"):
        for seed in range(1 if RANK == 1 else 2):
            ours.step([RANK], seed)
        dist.barrier()


def test_f4_only_rank_0_validates():
    ours, alone = pair()
    for seed in range(2):
        ours.step([RANK], seed), alone.step(EVERYONE, seed)
        if RANK == 0:
            with ol.no_grad():
                assert_close(ours.model.eval()(rows(9, 4)), alone.model(rows(9, 4)))
            ours.model.train()
        dist.barrier()
    assert_same_weights(ours.model, alone.model)


class TwoHeads(nn.Layer):
    def __init__(self):
        super().__init__()
        self.trunk, self.main, self.labels = mlp(4, 4), mlp(4, 1, seed=1), mlp(4, 1, seed=2)

    def forward(self, x, has_labels):
        x = self.trunk(x)
        return self.main(x).square().mean() + (self.labels(x).square().mean() if has_labels else 0)


@pytest.mark.parametrize("finds_unused", [True, pytest.param(False, marks=several_ranks)])
def test_f5_a_batch_without_labels_deep_into_a_run(finds_unused):
    ours, alone = pair(TwoHeads, find_unused_parameters=finds_unused)

    def loss_of(model, rank, seed):
        return model(rows(rank, 4, seed), has_labels=(rank, seed) != (0, 2))

    for seed in range(4):
        if seed == 2 and not finds_unused:
            with pytest.raises(RuntimeError, match=r"(?s)labels.0.weight: unused on rank 0.*find_unused_parameters"):
                loss_of(ours.model, RANK, seed).backward()
            break
        ours.learn(loss_of(ours.model, RANK, seed))
        alone.learn(ol.add_n([loss_of(alone.model, rank, seed) for rank in EVERYONE]) / SIZE)
    assert_same_weights(ours.model, alone.model)


@pytest.mark.parametrize("call", [recompute, Rerun.apply], ids=["recompute", "py_layer"])
def test_f6_a_hidden_block(call):
    class Hiding(nn.Sequential):
        def forward(self, x):
            return call(self[2], self[1](self[0](x)))

    model, alone = ol.DataParallel(Hiding(*mlp(4, 5, 2))), mlp(4, 5, 2)
    mean_loss(model, [RANK]).backward(), mean_loss(alone, EVERYONE).backward()
    assert_same_gradients(model, alone)


def test_f7_a_model_with_a_buffer_on_two_inputs_reduces_once():
    class Shifted(nn.Layer):
        def __init__(self):
            super().__init__()
            self.inner = mlp(4, 2)
            self.register_buffer("scale", ol.full([2], 3.0))

        def forward(self, x):
            return self.inner(x) * self.scale

    def counting(bucket):
        reductions.append(bucket.index)
        bucket.buffer[:] = yield bucket.buffer

    model, alone, reductions = ol.DataParallel(Shifted()), Shifted(), []
    for hook in (None, counting):
        model.register_comm_hook(hook)
        (mean_loss(model, [RANK], 1) + mean_loss(model, [RANK], 2)).backward()
        (mean_loss(alone, EVERYONE, 1) + mean_loss(alone, EVERYONE, 2)).backward()
        assert_same_gradients(model, alone)
    assert reductions == [0] * (SIZE > 1)


def test_f8_a_backbone_that_is_unfrozen_later():
    def build():
        model = mlp(4, 5, 2)
        model[0].weight.stop_gradient = model[0].bias.stop_gradient = True
        return model

    ours, alone = pair(build)
    for epoch in range(5):
        for parameter in [*ours.model.parameters(), *alone.model.parameters()] if epoch == 3 else ():
            parameter.stop_gradient = False
        ours.step([RANK], epoch), alone.step(EVERYONE, epoch)
    assert_same_weights(ours.model, alone.model)
    assert not ol.equal_all(ours.model.parameters()[0], build()[0].weight)


def test_f9_five_target_tokens_against_fifty():
    def labels(rank):
        return ol.to_tensor([k % 2 if rank or k < 5 else -100 for k in range(50)])

    model, alone = ol.DataParallel(mlp(4, 2)), mlp(4, 2)
    loss = F.cross_entropy(model(rows(RANK, 4, count=50)), labels(RANK))
    dist.scale_loss(loss, weight=(labels(RANK) != -100).sum()).backward()
    tokens = ol.concat([rows(rank, 4, count=50) for rank in EVERYONE])
    F.cross_entropy(alone(tokens), ol.concat(list(map(labels, EVERYONE)))).backward()
    assert_same_gradients(model, alone)


def test_f10_one_global_batch_gives_one_loss_curve_on_any_number_of_ranks():
    ours, alone = pair()
    for seed in range(6):
        batch = ol.to_tensor(normal(12, 4, seed=seed))
        loss = ours.learn(ours.model(batch[RANK::SIZE]).square().mean())
        dist.all_reduce(loss, dist.ReduceOp.AVG)
        assert_close(loss, alone.learn(alone.model(batch).square().mean()))


def test_f12_one_seed_gives_equal_weights_different_masks_and_the_same_rerun():
    def run():
        ol.seed(7)
        bare = nn.Sequential(nn.Linear(4, 64), nn.Dropout(0.5))
        assert_same_bits(bare.parameters())  # Before any broadcast.
        ours = Trainee(ol.DataParallel(bare))
        output = ours.model(whole_batch(4))
        ours.learn(output.square().mean())
        assert_same_bits(bare.parameters())
        return (output.numpy() == 0).tobytes(), bare[0].weight.numpy().tobytes()

    first, masks = run(), []
    dist.all_gather_object(masks, first[0])
    assert len(set(masks)) == SIZE and run() == first


def test_f14_saved_weights_load_into_the_bare_model_and_back(tmp_path):
    ours, alone = pair()
    ours.step([RANK], 0), alone.step(EVERYONE, 0)
    path, bare, wrapped = (
        str(tmp_path / f"{RANK}.pdparams"),
        mlp(4, 5, 2, seed=1),
        ol.DataParallel(mlp(4, 5, 2, seed=2)),
    )
    for source, target in [(ours.model, bare), (bare, wrapped)]:
        ol.save(source.state_dict(), path)
        assert target.set_state_dict(ol.load(path)) == ([], [])
        assert_same_weights(target, alone.model)
