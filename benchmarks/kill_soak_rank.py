"""The run that kill_soak.py kills: shuffling, augmenting workers, dropout, BatchNorm, a schedule and a scaler."""

import hashlib
import os
import random
import sys

import numpy as np

import oarlock as ol
import oarlock.distributed as dist
from oarlock import nn


class Noisy(ol.io.Dataset):
    """Draws from all three global generators."""

    rows = np.random.default_rng(0).standard_normal((101, 8), np.float32)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        noise = np.random.normal(size=8) * random.random() + ol.rand([8]).numpy()
        return (self.rows[index] + noise / 8).astype("float32"), self.rows[index, :4].argmax()


def main(folder, epochs, every):
    dist.init_parallel_env()
    ol.seed(0)
    data = Noisy()
    loader = ol.io.DataLoader(data, batch_sampler=ol.io.DistributedBatchSampler(data, 8, shuffle=True), num_workers=2)
    layers = nn.Linear(8, 32), nn.BatchNorm1D(32), nn.ReLU(), nn.Dropout(0.2), nn.Linear(32, 4)
    model = ol.DataParallel(nn.Sequential(*layers))
    schedule = ol.optimizer.lr.ExponentialDecay(1e-2, 0.99)
    optimizer = ol.optimizer.AdamW(schedule, parameters=model.parameters())
    # The scale grows until float16 overflows, so some steps are skipped.
    scaler = ol.amp.GradScaler(init_loss_scaling=2.0**16, incr_every_n_steps=3)
    keeper = dist.Checkpointer(folder, every, keep=2, model=model, optimizer=optimizer, scaler=scaler, loader=loader)

    print("pid", dist.get_rank(), os.getpid(), flush=True)
    step = keeper.restore()
    for epoch in keeper.epochs(epochs):
        for x, y in loader:
            with ol.amp.auto_cast(dtype="float16"):
                loss = nn.functional.cross_entropy(model(x), y)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.clear_grad()
            step += 1
            if dist.get_rank() == 0:
                print("step", step, epoch, flush=True)
            keeper.maybe_save(step)
        schedule.step()

    state = [*model.state_dict().values(), *optimizer.state_dict().values(), *scaler.state_dict().values()]
    assert all(np.isfinite(tensor.numpy()).all() for tensor in model.state_dict().values())
    digest = hashlib.sha256(repr([np.asarray(value).tolist() for value in state]).encode()).hexdigest()
    print("end", step, digest, flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]) or None)
