"""The names that a page's code may use without making them. It is run afresh for each page."""

# ruff: noqa: F401
import numpy as np

import oarlock as ol
import oarlock as paddle
import oarlock.distributed as dist
import oarlock.nn.functional as F
from oarlock import nn


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Linear(64, 32), nn.ReLU())
        self.head = nn.Linear(32, 10)

    def forward(self, x):
        return self.head(self.block(x))


ol.seed(0)
rank, size = dist.get_rank(), dist.get_world_size()

net, model = Net(), Net()
schedule = ol.optimizer.lr.StepDecay(1e-3, step_size=5)
optimizer = opt = ol.optimizer.AdamW(schedule, parameters=model.parameters())
loss_of = F.cross_entropy

data = train_data = ol.io.Subset(ol.vision.datasets.Digits("train"), range(64))
test_data = ol.io.Subset(ol.vision.datasets.Digits("test"), range(32))
loader = ol.io.DataLoader(data, batch_sampler=ol.io.DistributedBatchSampler(data, 16, shuffle=True))
batches = list(ol.io.DataLoader(data, batch_sampler=ol.io.DistributedBatchSampler(data, 16)))
x, y = batches[0]
