"""Train as replicas in several ways, and print a digest of each one's weights and losses.

replicas_rank.py [--save FOLDER] [--resume FOLDER] [--workers N]
"""

import argparse
import hashlib
import json
import random
import sys

import numpy as np

import oarlock as ol
import oarlock.distributed as dist
from oarlock import nn
from oarlock.vision import transforms

STOP = 4  # In the middle of the second epoch, for 5 replicas.


class Augmented(ol.io.Dataset):
    """It draws from every generator that a dataset may have."""

    def __init__(self):
        self.images = np.random.default_rng(0).random((53, 3, 4, 1), np.float32)
        self.transform, self.generator = transforms.RandomHorizontalFlip(), np.random.default_rng()

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        noise = np.random.rand() + random.random() + self.generator.random() + float(ol.rand([1]))
        return (self.transform(self.images[index]).ravel() + 0.1 * noise).astype("float32"), index % 3


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(12, 33), nn.BatchNorm1D(33), nn.ReLU(), nn.Dropout(0.3))
        self.head, self.rare = nn.Linear(33, 3), nn.Linear(33, 3)
        self.register_buffer("level", ol.zeros([12]))
        self.register_buffer("calls", ol.zeros([], "int64"))

    def forward(self, x, is_rare=False):
        self.level.set_value((0.9 * self.level + 0.1 * x.mean(0)).astype(self.level.dtype))
        self.calls = self.calls + 1
        hidden = self.body(x - self.level)
        return self.head(hidden) + self.rare(hidden) if is_rare else self.head(hidden)


def loss_of(model, x, y):
    x = x + 0.01 * (ol.randn(x.shape) + np.random.rand() + random.random())
    return nn.functional.cross_entropy(model(x, random.random() < 0.1), y)


def plain(model, optimizer):
    def step(batches):
        losses = []
        for x, y in model.each(batches):
            losses.append(loss_of(model, x, y))
            losses[-1].backward()
        optimizer.step()
        return losses

    return step


def sharded(model, optimizer):
    dist.sharding.group_sharded_parallel(model, optimizer, "os")
    return plain(model, optimizer)


def accumulating(model, optimizer):
    def step(batches):
        for _ in range(2):
            losses = []
            for x, y in model.each(batches):
                with model.no_sync():
                    loss_of(model, x, y).backward()
                losses.append(dist.scale_loss(loss_of(model, x, y)))
                losses[-1].backward()
        optimizer.step()
        return losses

    return step


def halved(model, optimizer):
    ol.amp.decorate(model, optimizer, level="O2", dtype="float16")
    scaler = ol.amp.GradScaler(init_loss_scaling=2.0**18)

    def step(batches):
        losses = []
        for x, y in model.each(batches):
            with ol.amp.auto_cast(level="O2", dtype="float16"):
                losses.append(loss_of(model, x, y))
            scaler.scale(losses[-1]).backward()
        scaler.step(optimizer)
        scaler.update()
        return losses

    return step


def compiled(model, optimizer):
    ol.jit.to_static(model._layers.body, full_graph=True)
    return plain(model, optimizer)


def train(style, count, workers=0, folder=None, stop=None):
    ol.seed(1)
    model = dist.Replicas(ol.DataParallel(Net(), comm_buffer_size=0.001, last_comm_buffer_size=0.001), count)
    optimizer = ol.optimizer.AdamW(0.01, parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(0.5))
    take_step = style(model, optimizer)
    loader = model.loader(Augmented(), 4, shuffle=True, num_workers=workers)
    keeper = folder and dist.Checkpointer(folder, model=model, optimizer=optimizer, loader=loader)
    step, digest = keeper.restore() if keeper else 0, hashlib.sha256()
    assert step == (STOP if keeper and not stop else 0)
    for _ in keeper.epochs(3) if keeper else range(3):
        for batches in loader:
            mean = model.mean(take_step(batches))
            optimizer.clear_grad()
            ol.rand([dist.get_rank() + 1])  # What a rank draws between steps has no effect.
            step += 1
            if step == stop:
                keeper.save(step)
                return None
            if step > STOP:
                digest.update(mean.hex().encode())
    for name, tensor in model.state_dict().items():
        assert np.isfinite(tensor.numpy()).all(), name
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()[:16]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--save")
    parser.add_argument("--resume")
    parser.add_argument("--workers", type=int, default=0)
    options = parser.parse_args()
    group = dist.init_parallel_env()
    digests = {style.__name__: train(style, 5) for style in (plain, sharded, accumulating, halved, compiled)}
    digests["four"] = train(plain, 4, options.workers)
    if options.save:
        train(plain, 5, options.workers, options.save, STOP)
    resumed = options.resume and train(plain, 5, options.workers, options.resume)
    transport = group._channel.transport.name if group else "MPI" * ("mpi4py.MPI" in sys.modules)
    sys.stdout.write(json.dumps({"digests": digests, "resumed": resumed, "transport": transport}) + "\n")


if __name__ == "__main__":
    main()
