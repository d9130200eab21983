"""Layer, the standard layers and the losses."""

import re

import numpy as np
import pytest

from . import support as ref
from .support import check, check_layer, close, const, fill, ints, leaf, rand


def make_net(fw):
    class TinyNet(fw.nn.Layer):
        def __init__(self):
            super().__init__()
            self.body = fw.nn.Sequential(fw.nn.Linear(2, 3), fw.nn.ReLU())
            self.gain = self.create_parameter([3], default_initializer=fw.nn.initializer.Constant(2.0))
            self.register_buffer("count", fw.zeros([1]))
            self.register_buffer("scratch", fw.zeros([1]), persistable=False)

        def forward(self, x):
            return self.body(x) * self.gain

    return TinyNet()


def names(pairs):
    return [name for name, _ in pairs]


# Layer


def test_own_parameters_come_before_those_of_sublayers(fw):
    net = make_net(fw)
    assert names(net.named_parameters()) == ["gain", "body.0.weight", "body.0.bias"]
    assert isinstance(net.parameters(), list) and len(net.parameters(include_sublayers=False)) == 1
    assert names(net.named_sublayers()) == ["body", "body.0", "body.1"]
    close(net.gain, [2, 2, 2])


def test_state_dict_holds_parameters_and_persistable_buffers(fw):
    net = make_net(fw)
    assert names(net.named_buffers()) == ["count", "scratch"]
    assert list(net.state_dict()) == ["gain", "count", "body.0.weight", "body.0.bias"]


def test_set_state_dict_copies_values_into_the_same_parameters(fw):
    source, target = make_net(fw), make_net(fw)
    values, gain = fill(source), target.gain
    assert target.set_state_dict(source.state_dict()) == ([], [])
    fill(source, seed=7)
    assert target.gain is gain
    for name, p in target.named_parameters():
        close(p, values[name])


def test_set_state_dict_reports_what_it_could_not_use(fw):
    layer = fw.nn.Linear(2, 2)
    values = fill(layer)
    assert layer.set_state_dict({"bias": rand(2), "extra": rand(1)}) == (["weight"], ["extra"])
    close(layer.bias, rand(2))
    with pytest.warns(UserWarning):
        layer.set_state_dict({"weight": rand(3, 3), "bias": rand(2)})
    close(layer.weight, values["weight"])


def test_shared_layer_is_listed_once_and_saved_twice(fw):
    shared = fw.nn.Linear(2, 2)
    net = fw.nn.Sequential(shared, shared)
    assert len(net.parameters()) == 2 and len(net.state_dict()) == 4
    check_layer(fw, net, lambda p, x: ref.dense(p, "0", ref.dense(p, "0", x)), rand(3, 2))


def test_containers_register_layers_and_plain_lists_do_not(fw):
    net, linear = fw.nn.Layer(), lambda: fw.nn.Linear(1, 1, bias_attr=False)
    net.hidden = [linear()]
    net.stack = fw.nn.LayerList([linear()])
    net.stack.append(linear())
    net.add_sublayer("head", fw.nn.Sequential(("fc", linear())))
    assert list(net.state_dict()) == ["stack.0.weight", "stack.1.weight", "head.fc.weight"]


def test_train_and_eval_reach_sublayers_and_leave_autograd_on(fw):
    net = make_net(fw)
    net.eval()
    assert not any(layer.training for layer in net.sublayers(include_self=True))
    assert not net(const(fw, [[1, 2]])).stop_gradient
    net.train()
    assert net.training and net.body[0].training


def test_forward_hooks(fw):
    layer, x = fw.nn.ReLU(), const(fw, [-1, 2])
    before = layer.register_forward_pre_hook(lambda _, inputs: -inputs[0])
    after = layer.register_forward_post_hook(lambda _, inputs, out: out + inputs[0] * 10)
    close(layer(x), [11, -20])
    before.remove()
    close(layer(x), [-10, 22])
    after.remove()
    close(layer(x), [0, 2])


def test_generated_names(fw):
    assert re.fullmatch(r"tiny_net_\d+", make_net(fw).full_name())
    assert re.fullmatch(r"encoder_\d+", fw.nn.Layer("encoder").full_name())
    a, b = fw.nn.Linear(1, 1), fw.nn.Linear(1, 1)
    assert re.fullmatch(r"linear_\d+", a.full_name()) and a.full_name() != b.full_name()
    assert (a.weight.name, a.bias.name) == (a.full_name() + ".w_0", a.full_name() + ".b_0")


def test_clear_gradients(fw):
    layer = fw.nn.Linear(2, 2)
    layer(const(fw, [[1, 2]])).sum().backward()
    layer.clear_gradients()
    close(layer.bias.grad, [0, 0])
    layer.clear_gradients(set_to_zero=False)
    assert layer.bias.grad is None


def test_param_attr(fw):
    attr = fw.ParamAttr(initializer=fw.nn.initializer.Assign(rand(2, 3)), trainable=False)
    layer = fw.nn.Linear(2, 3, weight_attr=attr)
    layer(const(fw, [[1, 2]])).sum().backward()
    close(layer.weight, rand(2, 3))
    assert layer.weight.stop_gradient and layer.weight.grad is None
    close(layer.bias, [0, 0, 0])
    assert fw.nn.Linear(2, 3, bias_attr=False).bias is None


def test_data_parallel_in_one_process_warns_and_passes_through(fw):
    inner = fw.nn.Linear(2, 3)
    with pytest.warns(UserWarning):
        model = fw.DataParallel(inner)
    assert list(model.state_dict()) == ["weight", "bias"]
    assert names(model.named_parameters()) == ["_layers.weight", "_layers.bias"]
    with model.no_sync():
        check_layer(fw, model, lambda p, x: ref.dense(p, "_layers", x), rand(4, 2))
    assert (fw.distributed.get_rank(), fw.distributed.get_world_size()) == (0, 1)


# Linear and activations


def test_linear_weight_is_in_by_out(fw):
    layer = fw.nn.Linear(3, 4)
    assert layer.weight.shape == [3, 4]
    check_layer(fw, layer, lambda p, x: x @ p["weight"] + p["bias"], rand(2, 2, 3))


def test_activations(fw):
    F, x = fw.nn.functional, rand(2, 4)
    for op, formula in [
        (F.gelu, ref.gelu),
        (lambda t: F.gelu(t, True), lambda a: a / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (a + 0.044715 * a**3)))),
        (F.sigmoid, ref.sigmoid),
        (F.silu, lambda a: a * ref.sigmoid(a)),
        (F.leaky_relu, lambda a: np.maximum(a, 0.01 * a)),
        (F.softmax, ref.softmax),
        (lambda t: F.log_softmax(t, axis=0), lambda a: np.log(ref.softmax(a, 0))),
    ]:
        check(fw, op, formula, x)


# Dropout


@pytest.mark.parametrize("mode, kept, at_eval", [("upscale_in_train", 4 / 3, 1), ("downscale_in_infer", 1, 0.75)])
def test_dropout_modes(fw, mode, kept, at_eval):
    layer, x = fw.nn.Dropout(0.25, mode=mode), leaf(fw, np.ones((100, 200)))
    y = layer(x)
    y.sum().backward()
    close(np.unique(y.numpy()), [0, kept])
    assert 0.22 < (y.numpy() == 0).mean() < 0.28
    close(x.grad, y.numpy())
    layer.eval()
    close(layer(x), np.full((100, 200), at_eval))


# Losses

LABELS = np.array([2, 0, 1, 2])


def nll(logits):
    return -np.log(ref.softmax(logits))[np.arange(4), LABELS]


def test_cross_entropy_keeps_the_label_shape(fw):
    loss = fw.nn.functional.cross_entropy
    for labels in (LABELS, LABELS[:, None]):
        y = ints(fw, labels)
        check(fw, lambda z: loss(z, y), lambda z: nll(z).mean(), rand(4, 3))
        check(fw, lambda z: loss(z, y, reduction="none"), lambda z: nll(z).reshape(labels.shape), rand(4, 3))


def test_cross_entropy_classes_are_on_the_last_axis(fw):
    y = ints(fw, LABELS.reshape(2, 2))
    check(fw, lambda z: fw.nn.CrossEntropyLoss()(z, y), lambda z: nll(z.reshape(4, 3)).mean(), rand(2, 2, 3))


def test_cross_entropy_ignore_index(fw):
    loss, z = fw.nn.functional.cross_entropy, rand(4, 3)
    check(fw, lambda t: loss(t, ints(fw, LABELS), ignore_index=2), lambda a: nll(a)[1:3].mean(), z)
    check(fw, lambda t: loss(t, ints(fw, [-100, 0, 1, 2]), reduction="sum"), lambda a: nll(a)[1:].sum(), z)
    close(loss(const(fw, z), ints(fw, [2, 2, 2, 2]), ignore_index=2), 0)


def test_cross_entropy_class_weights_normalise_the_mean(fw):
    w = np.float32([1, 2, 5])
    loss = fw.nn.CrossEntropyLoss(weight=const(fw, w))
    check(fw, lambda z: loss(z, ints(fw, LABELS)), lambda z: np.average(nll(z), weights=w[LABELS]), rand(4, 3))


def test_cross_entropy_soft_labels(fw):
    target = ref.softmax(rand(4, 3, seed=1))
    check(
        fw,
        lambda z: fw.nn.functional.cross_entropy(z, const(fw, target), soft_label=True, reduction="none"),
        lambda z: -(target * np.log(ref.softmax(z))).sum(1, keepdims=True),
        rand(4, 3),
    )


def test_cross_entropy_with_large_logits_and_bad_labels(fw):
    loss, z = fw.nn.functional.cross_entropy, const(fw, [[1000, 990]])
    close(loss(z, ints(fw, [1])), 10)
    with pytest.raises(Exception):
        loss(z, ints(fw, [2]))


def test_regression_and_binary_losses(fw):
    F, x, y = fw.nn.functional, rand(2, 3) * 2, np.float32([[0, 1, 1], [1, 0, 0]])
    t = const(fw, y)
    check(fw, lambda a: F.mse_loss(a, t), lambda a: ((a - y) ** 2).mean(), x)
    check(fw, lambda a: F.l1_loss(a, t, reduction="sum"), lambda a: abs(a - y).sum(), x)
    check(fw, lambda a: F.binary_cross_entropy_with_logits(a, t), lambda a: (np.logaddexp(0, a) - a * y).mean(), x)
    close(F.smooth_l1_loss(const(fw, [1, 3]), fw.zeros([2]), reduction="none", delta=2.0), [0.5, 4])
