"""A user's script as strict mypy sees it, although most of oarlock loads on first use. `make lint` checks it."""

from typing_extensions import assert_type

import oarlock as ol
import oarlock.distributed as dist
import oarlock.nn.functional as F


class Net(ol.nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.head = ol.nn.Linear(64, 10)

    def forward(self, x: ol.Tensor) -> ol.Tensor:
        return F.relu(self.head(x))


@ol.no_grad()
def hits(logits: ol.Tensor, labels: ol.Tensor) -> ol.Tensor:
    return ol.argmax(logits, axis=1) == labels


def train(x: ol.Tensor, y: ol.Tensor) -> None:
    assert_type(dist.get_rank(), int)
    model = ol.DataParallel(Net())
    assert_type(model, dist.DataParallel)
    assert_type(model.parameters(), list[ol.nn.Parameter])
    assert_type(ol.optimizer.AdamW(parameters=model.parameters()).get_lr(), float)
    assert_type(dist.Checkpointer("runs/a", model=model).restore(), int)
    assert_type(F.cross_entropy(model(x), y), ol.Tensor)
    assert_type(hits(2**x % 3, ol.cast(abs(-y), ol.bfloat16)), ol.Tensor)
    assert_type(ol.scatter_(x, y, x), ol.Tensor)
    assert_type(ol.Model(ol.vision.LeNet()).network, ol.nn.Layer)
    assert_type(dist.Replicas(Net(), 4).own, range)

    # Strict mypy reports an `ignore` that is not needed, so these prove that it finds mistakes.
    ol.nn.Linear("64", 10)  # type: ignore[arg-type]
    dist.all_reduce(x, operation="sum")  # type: ignore[call-arg]
    ol.Model(model).fit(epochs="2")  # type: ignore[arg-type]
    ol.zeroes([2])  # type: ignore[attr-defined]
