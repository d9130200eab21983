"""Train a small MLP on the UCI handwritten digits.

launch --nproc 2 examples/digits.py     on two ranks
python examples/digits.py               in one process
"""

import argparse

import oarlock as ol
import oarlock.distributed as dist
import oarlock.nn.functional as F
from oarlock import nn
from oarlock.vision.datasets import Digits


def accuracy(model: nn.Layer, data: Digits) -> float:
    with ol.no_grad():
        guesses = model(ol.to_tensor(data.images)).argmax(axis=1)
    return (guesses == ol.to_tensor(data.labels)).astype("float32").mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small MLP on the UCI handwritten digits.")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--batch-size", type=int, default=64, help="rows a step, over all ranks")
    args = parser.parse_args()
    if min(args.epochs, args.batch_size) < 1:
        parser.error("--epochs and --batch-size must be 1 or more")

    dist.init_parallel_env()
    ol.seed(0)
    ranks = dist.get_world_size()
    train, held_out = Digits("train"), Digits("test")
    sampler = ol.io.DistributedBatchSampler(train, max(1, args.batch_size // ranks), shuffle=True)
    loader = ol.io.DataLoader(train, batch_sampler=sampler)

    net = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10))
    model = ol.DataParallel(net)
    schedule = ol.optimizer.lr.CosineAnnealingDecay(5e-3, T_max=args.epochs)
    optimizer = ol.optimizer.AdamW(schedule, parameters=model.parameters())

    for epoch in range(1, args.epochs + 1):
        mean_loss = ol.zeros([])
        for images, labels in loader:
            loss = F.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            mean_loss += loss.detach() / len(loader)
        schedule.step()
        dist.all_reduce(mean_loss, dist.ReduceOp.AVG)
        if dist.get_rank() == 0:
            print(f"epoch {epoch:2}/{args.epochs}  loss {mean_loss:.4f}")

    if dist.get_rank() == 0:
        print(f"held-out accuracy {accuracy(model, held_out):.2%} on {len(held_out)} rows, {ranks} rank(s)")


if __name__ == "__main__":
    main()
