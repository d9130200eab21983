"""Batch, layer, group, instance and RMS normalisation."""

import pytest

from .support import fill, normal, uniform
from .tables import cases

pytestmark = pytest.mark.filterwarnings("ignore:When training")

LAYOUTS = cases(
    ((5, 4), "NCHW"),
    ((3, 4, 5), "NCL"),
    ((3, 5, 4), "NLC"),
    ((2, 4, 3, 2), "NCHW"),
    ((2, 3, 2, 4), "NHWC"),
    ((2, 4, 2, 1, 3), "NCDHW"),
    ((2, 2, 1, 3, 4), "NDHWC"),
)
AFFINE = normal(4), normal(4, seed=1)


def batch_norm(fw, x, *affine, **options):
    mean, variance = fw.to_tensor(normal(4, seed=2)), fw.to_tensor(uniform(0.5, 2, 4))
    return fw.nn.functional.batch_norm(x, mean, variance, *affine, **options), mean, variance


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("shape, layout", LAYOUTS)
def test_batch_norm(compare, shape, layout, training):
    options = {"training": training, "momentum": 0.7, "epsilon": 1e-3, "data_format": layout}
    compare(lambda fw, *xs: batch_norm(fw, *xs, **options), normal(*shape) * 2 + 1, *AFFINE)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("use_global_stats", [True, False])
def test_use_global_stats_overrides_the_mode(compare, training, use_global_stats):
    options = {"training": training, "use_global_stats": use_global_stats}
    # Outside training, Paddle's gradient takes the batch's statistics for constants.
    compare(
        lambda fw, *xs: batch_norm(fw, *xs, **options), normal(3, 4, 2, 2), *AFFINE, grad=training or use_global_stats
    )


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("given", cases(((),), (("weight",),), (("bias",),)))
def test_batch_norm_without_parameters(compare, training, given):
    def run(fw, x):  # The parameter is a constant, because Paddle gives a lone one no gradient.
        return batch_norm(fw, x, training=training, **dict.fromkeys(given, fw.to_tensor(normal(4))))

    compare(run, normal(5, 4))


@pytest.mark.parametrize("shape", cases(((1, 4),), ((1, 4, 1, 1),), ((0, 4, 2),)))
def test_a_batch_without_statistics(compare, shape):
    compare(lambda fw, *xs: batch_norm(fw, *xs, training=True), normal(*shape), *AFFINE, grad=False)


@pytest.mark.parametrize("shape, last", cases(((4, 6), [6]), ((2, 2, 3), (2, 3)), ((2, 1, 3, 6), 6)))
@pytest.mark.parametrize("given", cases(((),), (("weight",),), (("bias",),), (("weight", "bias"),)))
def test_layer_norm(compare, shape, last, given):
    def run(fw, x, *affine):
        return fw.nn.functional.layer_norm(input=x, normalized_shape=last, eps=1e-4, **dict(zip(given, affine)))

    compare(run, normal(*shape) + 2, normal(6, seed=1), normal(6, seed=2))


@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize("shape, layout", LAYOUTS[1:])
def test_group_norm(compare, shape, layout, groups):
    compare(
        lambda fw, x, *p: fw.nn.functional.group_norm(x, groups, 1e-3, *p, layout), normal(*shape), *AFFINE, tol=1e-4
    )


def test_group_norm_takes_epsilon_last_too(compare):
    def run(fw, x, weight, bias):
        norm = fw.nn.functional.group_norm
        return norm(x, 2, weight, bias, 0.1), norm(x, 2, None, bias), norm(input=x, num_groups=1, eps=0.5)

    compare(run, normal(3, 4, 5), *AFFINE, grad=False)


@pytest.mark.parametrize("shape", cases(((3, 4, 5),), ((2, 4, 3, 2),), ((2, 4, 2, 1, 3),)))
def test_instance_norm(compare, shape):
    def run(fw, x, weight, bias):
        return fw.nn.functional.instance_norm(x), fw.nn.functional.instance_norm(x, weight=weight, bias=bias, eps=1e-3)

    compare(run, normal(*shape), *AFFINE)


def test_second_derivative_of_batch_norm(compare):
    def penalty(fw, x, *affine):
        return fw.grad(batch_norm(fw, x, *affine, training=True)[0].tanh().sum(), x, create_graph=True)[0]

    compare(penalty, normal(3, 4, 2, 2), *AFFINE, tol=1e-4)


@pytest.mark.parametrize(
    "name, shape, args, options",
    cases(
        ("BatchNorm1D", (5, 4), (4,), {}),
        ("BatchNorm1D", (3, 5, 4), (4, 0.5, 1e-3), {"data_format": "NLC"}),
        ("BatchNorm2D", (2, 4, 3, 2), (4,), {"weight_attr": False, "bias_attr": False}),
        ("BatchNorm2D", (2, 4, 3, 2), (4,), {"use_global_stats": True}),
        ("BatchNorm2D", (2, 3, 2, 4), (4,), {"data_format": "NHWC"}),
        ("BatchNorm3D", (2, 4, 3, 2, 2), (4,), {}),
        *(("BatchNorm", (2, 4, 3, 2), (4, act), {}) for act in (None, "relu", "swish", "hard_swish", "hard_sigmoid")),
        ("BatchNorm", (5, 4), (4, None, True, 0.5, 1e-3), {"in_place": True}),
        ("BatchNorm", (2, 3, 2, 4), (4,), {"data_layout": "NHWC"}),
        ("BatchNorm", (2, 4, 3), (4,), {"use_global_stats": True}),
        ("LayerNorm", (3, 2, 4), ([2, 4],), {"eps": 1e-3}),
        ("LayerNorm", (3, 4), (4,), {"elementwise_affine": False}),
        ("LayerNorm", (3, 4), (4,), {"bias": False}),
        ("LayerNorm", (3, 4), (4,), {"weight_attr": False}),
        ("GroupNorm", (2, 4, 3, 2), (2, 4), {"eps": 1e-3}),
        ("GroupNorm", (2, 3, 4), (2, 4), {"data_format": "NLC"}),
        ("InstanceNorm1D", (2, 4, 5), (4,), {}),
        ("InstanceNorm2D", (2, 4, 3, 2), (4, 1e-3), {"weight_attr": False, "bias_attr": False}),
        ("InstanceNorm3D", (2, 4, 3, 2, 2), (4,), {}),
    ),
)
@pytest.mark.parametrize("evaluates", [False, True])
def test_layer(compare, name, shape, args, options, evaluates):
    def run(fw, x):
        layer = fill(getattr(fw.nn, name)(*args, **options))
        if evaluates:
            layer.eval()
        return layer(x), layer, [tensor.detach() for tensor in layer.state_dict().values()]

    compare(run, normal(*shape) * 2 + 1, tol=3e-5)


@pytest.mark.parametrize(
    "name, args",
    cases(
        *((name, (4,)) for name in ("BatchNorm", "BatchNorm1D", "BatchNorm2D", "LayerNorm", "InstanceNorm2D")),
        ("GroupNorm", (2, 4)),
    ),
)
def test_new_layer(compare, name, args):
    def describe(fw):
        layer = getattr(fw.nn, name)(*args)
        marks = [(p.name.replace(layer.full_name(), ""), p.trainable, p.detach()) for p in layer.parameters()]
        return marks, layer.full_name().rsplit("_", 1)[0], repr(layer), layer._epsilon

    compare(describe)


def test_layers_that_use_the_batch_in_eval_mode(compare):
    def run(fw, x):
        layers = [fw.nn.BatchNorm(4, trainable_statistics=True), fw.nn.BatchNorm1D(4, use_global_stats=False)]
        for layer in layers:
            layer.eval()
        return [(layer(x), layer._mean, layer._variance) for layer in layers]

    compare(run, normal(5, 4), grad=False)


def test_group_norm_layer_without_parameters(compare):
    def run(fw, x):
        layer = fw.nn.GroupNorm(2, 4, affine=False)
        return layer(x), layer

    compare(run, normal(2, 4, 3), grad=False)  # Paddle's gradient is wrong here.


def test_named_statistics_and_frozen_parameters(compare):
    def describe(fw):
        new, old = fw.nn.BatchNorm2D(2, name="stem"), fw.nn.BatchNorm(2, moving_mean_name="m", moving_variance_name="v")
        group = fw.nn.GroupNorm(1, 2, weight_attr=fw.ParamAttr(learning_rate=0.0))
        names = [(layer._mean.name, layer._variance.name) for layer in (new, old)]
        return names, group.weight.stop_gradient, group.bias.stop_gradient

    compare(describe)
