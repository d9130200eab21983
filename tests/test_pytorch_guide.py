"""What docs/pytorch.md says of both frameworks, held against PyTorch where that is installed: `make test-paddle`."""

import re

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn

from .manual.pages import ROOT, fragments_of, prose_of
from .support import assert_close, normal

torch = pytest.importorskip("torch")

GUIDE = ROOT / "docs" / "pytorch.md"
CALLS = re.findall(r"^\| `(.*?)` \| `(.*?)` \|", prose_of(GUIDE).split("## Calls")[1].split("\n## ")[0], re.MULTILINE)
ARRAYS = {"x": normal(4, 6), "image": normal(2, 3, 4, 5), "labels": np.arange(40).reshape(2, 4, 5) % 3}


def evaluated(code, framework):
    tensors = {name: framework.as_tensor(array) for name, array in ARRAYS.items()}
    result = eval(code, {"torch": framework, "ol": framework, "F": framework.nn.functional} | tensors)
    return [np.asarray(part) for part in (result if isinstance(result, list | tuple) else [result])]


def assert_all_close(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        assert_close(one, other)


@pytest.mark.parametrize("theirs, ours", CALLS)
def test_a_call_needs_the_other_spelling(theirs, ours):
    expected = evaluated(theirs, torch)
    assert_all_close(evaluated(ours, ol), expected)
    with pytest.raises((AssertionError, ValueError)):
        assert_all_close(evaluated(theirs, ol), expected)


def model(nn, two_d, **batch_first):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding = nn.Embedding(3, 4)
            self.stem = nn.Sequential(getattr(nn, f"Conv{two_d}")(4, 6, 3), getattr(nn, f"BatchNorm{two_d}")(6))
            self.lstm, self.gru = nn.LSTM(6, 5, 2, **batch_first), nn.GRU(5, 5, **batch_first)
            self.head = nn.Sequential(nn.LayerNorm(5), nn.Linear(5, 5), nn.Linear(5, 2))

        def forward(self, ids):
            return self.head(self.gru(self.lstm(self.stem(self.embedding(ids)).flatten(2).transpose(1, 2))[0])[0])

    return Net()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_weights_load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ids, theirs, ours = np.arange(160).reshape(2, 4, 20) % 3, model(torch.nn, "2d", batch_first=True), model(nn, "2D")
    theirs(torch.as_tensor(ids))  # So that the running statistics are no longer the initial ones.
    names = {"ol": ol, "nn": nn, "torch_net": theirs}
    for block in fragments_of(GUIDE):
        exec(block.compiled(), names)
    missing, unused = names["load_torch_weights"](ours, "torch.safetensors")
    assert all(".cell." in key for key in missing) and not unused
    assert_close(ours.eval()(ol.to_tensor(ids)), theirs.eval()(torch.as_tensor(ids)).detach(), 1e-4)


@pytest.mark.parametrize(
    "theirs, ours, their_options, our_options",
    [
        ("Adam", "Adam", {}, {}),
        ("AdamW", "AdamW", {}, {}),
        ("SGD", "Momentum", {"momentum": 0.9}, {"momentum": 0.9}),
        ("Adagrad", "Adagrad", {}, {"epsilon": 1e-10}),
        ("Adadelta", "Adadelta", {}, {"rho": 0.9}),
    ],
)
def test_optimizers_take_the_same_steps(theirs, ours, their_options, our_options):
    weights = [framework.nn.Parameter(framework.as_tensor(normal(5))) for framework in (torch, ol)]
    optimizers = [
        getattr(torch.optim, theirs)(weights[:1], 0.1, **their_options),
        getattr(ol.optimizer, ours)(0.1, parameters=weights[1:], **our_options),
    ]
    for weight, optimizer in 5 * list(zip(weights, optimizers)):
        (weight**2).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    assert_close(weights[1], weights[0].detach())


def test_batch_norms_momentum_and_variance():
    theirs, ours, x = torch.nn.BatchNorm1d(6, momentum=0.3), nn.BatchNorm1D(6, momentum=0.7), ARRAYS["x"]
    theirs(torch.as_tensor(x)), ours(ol.to_tensor(x))
    assert_close(ours._mean, theirs.running_mean)
    assert_close(theirs.running_var, 0.7 + 0.3 * x.var(0, ddof=1))
    assert_close(ours._variance, 0.7 + 0.3 * x.var(0))
