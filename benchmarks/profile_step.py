"""Where one process's training step spends its time, by op. It takes each op's least time over the steps."""

from __future__ import annotations

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from paddle_api_rank import trainer
from workloads import WORKLOADS

from oarlock.core.op import Op
from oarlock.core.op_node import OpNode
from oarlock.optimizer import Optimizer


class Clock:
    """The time of each call in a step, without that of the timed calls inside it."""

    def __init__(self) -> None:
        self.calls: list[tuple[str, float]] = []
        self._inner = 0.0

    def timed(self, function: Callable[..., Any], label: Callable[[Any], str]) -> Callable[..., Any]:
        def call(subject: Any, *args: Any, **keywords: Any) -> Any:
            outer, self._inner, start = self._inner, 0.0, time.thread_time()
            result = function(subject, *args, **keywords)
            elapsed = time.thread_time() - start
            self.calls.append((label(subject), elapsed - self._inner))
            self._inner = outer + elapsed
            return result

        return call


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--steps", type=int, default=5)
    options = parser.parse_args()
    clock, step = Clock(), trainer(options.workload)
    step()
    step()
    Op.__call__ = clock.timed(Op.__call__, lambda op: op.name)
    OpNode.backward_by_kernels = clock.timed(OpNode.backward_by_kernels, lambda node: f"{node.op.name}, backward")
    Optimizer.step = clock.timed(Optimizer.step, lambda _: "the optimizer")
    timed_step, steps = clock.timed(lambda action: action(), lambda _: "all else"), []
    for _ in range(options.steps):
        clock.calls = []
        timed_step(step)
        steps.append(clock.calls)

    times = defaultdict(list)
    for repeats in zip(*steps, strict=True):
        label, least = min(repeats)
        times[label].append(least)
    print(f"{sum(map(sum, times.values())) * 1e3:9.3f} ms in all")
    for label, each in sorted(times.items(), key=lambda item: -sum(item[1])):
        print(f"{sum(each) * 1e3:9.3f} ms {len(each):5} x {label}")


if __name__ == "__main__":
    main()
