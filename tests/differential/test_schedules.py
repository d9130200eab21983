"""Learning-rate schedules: their rates, jumps and state."""

import warnings

import pytest

SCHEDULES = {
    "step": lambda lr, **more: lr.StepDecay(0.5, 3, 0.7, **more),
    "multi-step": lambda lr, **more: lr.MultiStepDecay(0.5, [2, 3, 7], **more),
    "piecewise": lambda lr, **more: lr.PiecewiseDecay([2, 5], [0.5, 0.2, 0.1, 0.05], **more),
    "exponential": lambda lr, **more: lr.ExponentialDecay(0.5, 0.8, **more),
    "polynomial": lambda lr, **more: lr.PolynomialDecay(0.5, 5, power=0.5, **more),
    "polynomial-cycle": lambda lr, **more: lr.PolynomialDecay(0.5, 4, 0.1, 2.0, True, **more),
    "noam": lambda lr, **more: lr.NoamDecay(16, 4, 2.0, **more),
    "lambda": lambda lr, **more: lr.LambdaDecay(0.5, lambda epoch: 1 / (1 + epoch), **more),
    "cosine": lambda lr, **more: lr.CosineAnnealingDecay(0.5, 4, 0.1, **more),
    "cosine-short": lambda lr, **more: lr.CosineAnnealingDecay(0.5, 1, **more),
    "warmup": lambda lr, **more: lr.LinearWarmup(0.3, 4, 0.1, 0.5, **more),
    "warmup-cosine": lambda lr, **more: lr.LinearWarmup(lr.CosineAnnealingDecay(0.5, 6), 4, 0, 0.5, **more),
    "warmup-twice": lambda lr, **more: lr.LinearWarmup(SCHEDULES["warmup-cosine"](lr), 2, 0, 0.1, **more),
    "one-cycle": lambda lr, **more: lr.OneCycleLR(0.5, 15, **more),
    "one-cycle-linear": lambda lr, **more: lr.OneCycleLR(0.5, 15, 4, 0.01, 0.45, "linear", **more),
    "one-cycle-three": lambda lr, **more: lr.OneCycleLR(0.5, 15, three_phase=True, **more),
}


def rates(schedule, epochs):
    found = [float(schedule())]
    for epoch in epochs:
        schedule.step(epoch)
        found += float(schedule()), schedule.last_epoch
    return found


def floats(state):
    return {key: floats(value) if isinstance(value, dict) else float(value) for key, value in state.items()}


@pytest.mark.parametrize("last_epoch", [-1, 2])
@pytest.mark.parametrize("name", SCHEDULES)
def test_rates(compare, name, last_epoch):
    epochs = [None] * 12 + [3, None, 0, 9, None]
    compare(lambda fw: rates(SCHEDULES[name](fw.optimizer.lr, last_epoch=last_epoch), epochs), tol=1e-12)


@pytest.mark.parametrize("name", SCHEDULES)
def test_state(compare, name):
    def case(fw):
        first, second = (SCHEDULES[name](fw.optimizer.lr) for _ in range(2))
        rates(first, [None] * 7)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            second.set_state_dict(first.state_dict())
        return floats(first.state_dict()), rates(second, [None] * 4)

    compare(case, tol=1e-12)


PLATEAUS = {
    "min": {"patience": 1},
    "max": {"mode": "MAX", "patience": 0, "factor": 0.5, "threshold": 0.3},
    "abs": {"patience": 0, "threshold": 0.3, "threshold_mode": "abs", "cooldown": 2},
    "floor": {"patience": 0, "min_lr": 0.02},
    "epsilon": {"patience": 0, "epsilon": 0.05},
}


@pytest.mark.parametrize("name", PLATEAUS)
def test_plateau(compare, name):
    def case(fw):
        schedule, found = fw.optimizer.lr.ReduceOnPlateau(1.0, **PLATEAUS[name]), []
        for step, metric in enumerate([2.0, 1.75, 2.25, 3.0, 1.0, 1.0, float("nan"), 1.25, 4.0, 0.5, 0.5, 0.5]):
            schedule.step(fw.to_tensor(metric) if step % 2 else metric, 20 if step == 5 else None)
            found.append(schedule.state_dict())
            schedule = fw.optimizer.lr.ReduceOnPlateau(1.0, **PLATEAUS[name])
            schedule.set_dict(found[-1])
        return found

    compare(case, tol=1e-12)


def test_a_subclass_with_state_of_its_own(compare):
    def case(fw):
        class Counting(fw.optimizer.lr.LRScheduler):
            calls = 0

            def get_lr(self):
                self.calls += 1
                return self.base_lr / self.calls

            def state_keys(self):
                self.keys = ["last_epoch", "last_lr", "calls"]

        first, second = Counting(), Counting()
        rates(first, [None, 7])
        second.set_dict(first.state_dict())
        return first.state_dict(), rates(second, [None])

    compare(case)
