"""Ways of writing things that Paddle scripts use, and that are easy to get silently wrong."""

import numpy as np
import pytest

from .support import close, const, ints, leaf


def test_lengths_as_separate_arguments(fw):
    x = fw.zeros(2, 3)
    assert x.shape == fw.randn(2, 3).shape == fw.zeros([1]).expand(2, 3).shape == x.reshape(-1, 3).shape == [2, 3]
    assert x.reshape(-1, 1).shape == [6, 1] and x.sum(1, True).shape == [2, 1]
    assert fw.zeros([2, 3, 4]).transpose(0, -1).shape == [4, 3, 2]
    with pytest.raises(Exception):
        x.unsqueeze(0, 1, 2)


def test_requires_grad_and_data(fw):
    layer, x = fw.nn.Linear(2, 1), const(fw, [1, 2])
    layer.weight.requires_grad, x.requires_grad = False, True
    layer.weight.data = const(fw, [[3], [4]])
    layer(x).sum().backward()
    assert layer.weight.grad is None
    close(x.grad, [3, 4])


def test_any_single_integer_gives_a_view(fw):
    counts = fw.zeros([2, 2])
    for i, j in zip(np.arange(2), ints(fw, [1, 1])):
        counts[i][j] += 1
        counts[j][i] += 10
    close(counts, [[0, 1], [10, 11]])


def test_integers_apply_before_index_arrays(fw):
    a = np.arange(24, dtype="float32").reshape(2, 3, 4)
    x = const(fw, a)
    close(x[0, :, [0, 1, 2]], a[0][:, [0, 1, 2]])
    x[1, ..., [3, 0]] = const(fw, [-1, -2])
    close(x[1, :, 3], [-1] * 3)


def test_cast_always_copies(fw):
    x = leaf(fw, [1])
    fw.cast(x, "float32").stop_gradient = True
    assert not x.stop_gradient


@pytest.mark.parametrize("soft", [False, True])
def test_cross_entropy_of_probabilities_that_hold_zeros(fw, soft):
    logits, label = leaf(fw, [[120, 0]]), const(fw, [[1, 0]]) if soft else ints(fw, [0])
    F = fw.nn.functional
    F.cross_entropy(F.softmax(logits), label, soft_label=soft, use_softmax=False).backward()
    close(logits.grad, [[0, 0]])


def test_binary_cross_entropy_at_and_beyond_its_bounds(fw):
    loss, p = fw.nn.functional.binary_cross_entropy, leaf(fw, [0, 1, 0.5])
    loss(p, fw.ones([3]), reduction="sum").backward()
    close(p.grad, [-1e12, 0, -2])
    with pytest.raises(Exception):
        loss(const(fw, [2]), fw.ones([1]))


def test_replacing_and_deleting_sublayers(fw):
    net = fw.nn.Sequential(fw.nn.Linear(1, 1), fw.nn.ReLU(), fw.nn.Linear(1, 1))
    del net[1]
    assert list(net.state_dict()) == ["0.weight", "0.bias", "2.weight", "2.bias"]
    net.head = fw.nn.Linear(1, 1)
    net._sub_layers["head"] = fw.nn.ReLU()
    assert isinstance(net.head, fw.nn.ReLU)


def test_a_group_replaces_what_a_param_attr_set(fw):
    attr = fw.ParamAttr(None, fw.nn.initializer.Constant(1), 0.1, fw.regularizer.L2Decay(1.0))
    p = fw.create_parameter([1], "float32", attr=attr)
    p.sum().backward()
    fw.optimizer.SGD(1.0, [{"params": [p], "learning_rate": 0.5, "weight_decay": 0.0, "name": "head"}]).step()
    close(p, [0.5])


def test_a_tensor_dataset_of_arrays(fw):
    data = fw.io.TensorDataset([np.ones((4, 2), "float32"), np.arange(4)])
    x, y = next(iter(fw.io.DataLoader(data, batch_size=2)))
    assert x.shape == [2, 2] and y.tolist() == [0, 1]
