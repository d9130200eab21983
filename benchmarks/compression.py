"""What the comm hooks save in bytes on the mlp workload, and cost in accuracy on the digits.

launch --nproc 2 benchmarks/compression.py [seeds]

Bytes are those that a rank hands over to be averaged in a step. Accuracy is on the held-out rows after the training
of examples/digits.py, as a mean over seeds. It fails unless PowerSGD saves a factor of 20 and loses under a point.
"""

import statistics
import sys

import models
import workloads
from paddle_api_rank import KIT

import oarlock as ol
import oarlock.distributed as dist
import oarlock.nn.functional as F
from oarlock import nn
from oarlock.distributed.comm_hooks import PowerSGD, bf16_compress
from oarlock.vision.datasets import Digits

EPOCHS, GLOBAL_BATCH = 20, 64
HOOKS = {"none": lambda: None, "bf16_compress": lambda: bf16_compress, "PowerSGD": PowerSGD}


def bytes_in_a_step(hook):
    sizes = []

    def counting(bucket):
        exchange, mean = hook(bucket), None
        while True:
            try:
                message = exchange.send(mean)
            except StopIteration:
                return
            sizes.append(message.size * message.dtype.itemsize)
            mean = yield message

    model = ol.DataParallel(models.build("mlp", KIT))
    if hook is None:
        return sum(parameter.size * parameter.dtype.itemsize for parameter in model.parameters())
    model.register_comm_hook(counting)
    x, y = map(ol.to_tensor, next(iter(workloads.batches("mlp", dist.get_rank()))))
    F.cross_entropy(model(x), y).backward()
    return sum(sizes)


def accuracy_on_digits(hook, seed):
    ol.seed(seed)
    train, held_out = Digits("train"), Digits("test")
    sampler = ol.io.DistributedBatchSampler(train, GLOBAL_BATCH // dist.get_world_size(), shuffle=True)
    loader = ol.io.DataLoader(train, batch_sampler=sampler)
    net = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10))
    model = ol.DataParallel(net)
    model.register_comm_hook(hook)
    schedule = ol.optimizer.lr.CosineAnnealingDecay(5e-3, T_max=EPOCHS)
    optimizer = ol.optimizer.AdamW(schedule, parameters=model.parameters())
    for _ in range(EPOCHS):
        for images, labels in loader:
            F.cross_entropy(model(images), labels).backward()
            optimizer.step()
            optimizer.clear_grad()
        schedule.step()
    with ol.no_grad():
        return 100 * float((model(ol.to_tensor(held_out.images)).argmax(axis=1).numpy() == held_out.labels).mean())


def main(seeds="3"):
    if dist.init_parallel_env() is None:
        sys.exit("One rank sends nothing. Run: launch --nproc 2 benchmarks/compression.py")
    sent, accuracy = {}, {}
    for name, new_hook in HOOKS.items():
        sent[name] = bytes_in_a_step(new_hook())
        runs = [accuracy_on_digits(new_hook(), seed) for seed in range(int(seeds))]
        accuracy[name] = statistics.mean(runs)
        if dist.get_rank() == 0:
            print(
                f"{name:14} {sent[name]:9,} bytes ({sent['none'] / sent[name]:4.1f} times fewer)  "
                f"{accuracy[name]:.2f}% ({min(runs):.2f} to {max(runs):.2f})"
            )
    if sent["none"] < 20 * sent["PowerSGD"] or accuracy["PowerSGD"] < accuracy["none"] - 1:
        sys.exit("PowerSGD misses its bar.")


if __name__ == "__main__":
    main(*sys.argv[1:])
