"""What `print(model)` says of the buckets."""

import oarlock as ol
from oarlock import nn

from .support import SIZE


def listing(model):
    lines = repr(model).splitlines()
    first = next(number for number, line in enumerate(lines) if "buckets" in line)
    assert ("no buckets on one rank" in lines[first]) == (SIZE == 1) and lines[-1] == ")"
    return [line.strip() for line in lines[first + 1 : -1]]


def test_buckets_are_listed_in_the_order_in_which_they_start():
    net = nn.Sequential(nn.Linear(512, 512), nn.BatchNorm1D(512), nn.Linear(512, 2).astype("float64"))
    net[0].bias.stop_gradient = True
    model = ol.DataParallel(net)
    assert "(1): BatchNorm1D(" in repr(model)
    assert listing(model) == [
        "0: 8.0 KB of float64: 2.weight[512,2], 2.bias[2]",
        "1: 4.0 KB of float32: 1.weight[512], 1.bias[512]",
        "2: 1.0 MB of float32: 0.weight[512,512]",
        "last, 2 running statistics, in float64",
        "in no bucket: 1 frozen parameter",
    ]


def test_hundreds_of_parameters_take_few_lines():
    net = nn.Sequential(*(nn.Linear(2, 2) for _ in range(150)))
    text = " ".join(listing(ol.DataParallel(net)))
    assert len(text) < 300 and "... 292 more parameters ..." in text and text.endswith("149.bias[2]")
    lines = listing(ol.DataParallel(net, comm_buffer_size=0, last_comm_buffer_size=0))
    assert len(lines) == 25 and lines[-1] == "299: 16 bytes of float32: 0.weight[2,2]"
