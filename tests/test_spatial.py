"""What Paddle cannot check of convolution, pooling, normalisation and resampling: its defects, and our errors."""

import copy
import pickle

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock import nn
from oarlock.core.mode import mode
from oarlock.ops.spatial import _convolving

from .support import assert_close, leaf, normal, recording


def with_gradients(function, *arrays):
    inputs = [leaf(array, array.dtype) for array in arrays]
    output = function(*inputs)
    return [output, *ol.grad((output * ol.to_tensor(normal(*output.shape, seed=9), output.dtype)).sum(), inputs)]


def assert_equivalent(function, other, *arrays):
    for actual, expected in zip(with_gradients(function, *arrays), with_gradients(other, *arrays), strict=True):
        assert_close(actual, expected, 1e-4)


def standardized(x, axes):
    return (x - x.mean(axes, keepdim=True)) / (x.var(axes, unbiased=False, keepdim=True) + 1e-5).sqrt()


def statistics(count=3):
    return ol.zeros([count]), ol.ones([count])


# Normalisation


def test_calls_in_both_modes_before_one_backward():
    together, x = nn.BatchNorm2D(3), leaf(normal(4, 3, 2, 2) * 2 + 1)
    apart, y = copy.deepcopy(together), leaf(x.numpy())
    total = 0
    for step, training in enumerate([False, True, False, True, True, False]):
        together.training = apart.training = training
        total = total + together(x + step).tanh().sum()
        apart(y + step).tanh().sum().backward()
    total.backward()
    for ours, theirs in zip((x, together.weight, together.bias), (y, apart.weight, apart.bias)):
        assert_close(ours.grad, theirs.grad, 1e-4)


def test_a_replay_leaves_the_statistics_alone(monkeypatch):
    layer, x = nn.BatchNorm1D(3), leaf(normal(4, 3) + 1)
    expected = layer(x)
    mean, variance = layer._mean.numpy(), layer._variance.numpy()
    monkeypatch.setattr(mode, "replay", lambda op, inputs: None)
    assert_close(layer(x), expected, 0)
    assert_close(layer._mean, mean, 0)
    assert_close(layer._variance, variance, 0)


@pytest.mark.parametrize("layer", [nn.BatchNorm, nn.BatchNorm2D])
def test_statistics_are_marked_and_stay_outside_the_graph(layer):
    layer = copy.deepcopy(layer(3))
    marks = [getattr(parameter, "_is_running_statistic", False) for parameter in layer.parameters()]
    assert marks == [False, False, True, True] and layer._keeps_float32
    for parameter in layer.parameters():  # As scripts do, to unfreeze a model.
        parameter.stop_gradient = False
    x = leaf(normal(4, 3, 2, 2))
    (layer(x) + layer.eval()(x)).sum().backward()
    assert layer._mean.grad is None and layer._variance.grad is None and layer._mean.is_leaf


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.BatchNorm1D(4),
        lambda: nn.BatchNorm1D(4).eval(),
        lambda: nn.LayerNorm(300),
        lambda: nn.GroupNorm(2, 4),
        lambda: nn.InstanceNorm1D(4),
    ],
)
def test_16_bit_inputs_are_normalised_in_float32(build, dtype):
    x, narrow, wide = ol.to_tensor(normal(2, 4, 300) * 300 + 100).astype(dtype), build(), build()
    with ol.amp.auto_cast(level="O2", dtype=dtype, use_promote=False):
        output = narrow(x)
    expected = wide(x.astype("float32"))
    assert output.dtype == x.dtype
    assert_close(output.astype("float32"), expected.astype(dtype).astype("float32"), 0)
    for result in (output, expected):
        (result.astype("float32") * 256).sum().backward()  # The sums pass float16's range.
    for ours, theirs in zip(narrow.parameters(), wide.parameters(), strict=True):
        assert ours.dtype == ol.float32
        assert_close(ours if ours.stop_gradient else ours.grad, theirs if ours.stop_gradient else theirs.grad)


def test_a_large_mean_costs_no_accuracy():
    x = normal(64, 32, 32, 3) + 1000
    output = F.batch_norm(ol.to_tensor(x), *statistics(), training=True, data_format="NHWC")
    assert_close(output, standardized(ol.to_tensor(x, "float64"), [0, 1, 2]), 1e-3)


@pytest.mark.parametrize(
    "function, formula",
    [
        (lambda x, p: F.batch_norm(x, *statistics(), p, None, True), lambda x, p: standardized(x, [0, 2]) * p[:, None]),
        (lambda x, p: F.batch_norm(x, *statistics(), None, p, True), lambda x, p: standardized(x, [0, 2]) + p[:, None]),
        (lambda x, p: F.batch_norm(x, *statistics(), p), lambda x, p: x * p[:, None] / 1.000005),
        (
            lambda x, p: F.batch_norm(x, *statistics(), p, use_global_stats=False),
            lambda x, p: standardized(x, [0, 2]) * p[:, None],
        ),
        (lambda x, p: F.instance_norm(x, weight=p, data_format="NLC"), lambda x, p: standardized(x, 1) * p),
        (lambda x, p: F.group_norm(x, 3, data_format="NLC") * p, lambda x, p: standardized(x, 1) * p),
        (lambda x, p: F.layer_norm(x[0, 0], 3, p), lambda x, p: standardized(x[0, 0], 0) * p),
        (lambda x, p: F.layer_norm(x, [3, 3], p * p[:, None]), lambda x, p: standardized(x, [1, 2]) * p * p[:, None]),
        (lambda x, p: F.rms_norm(x, 3, p, 0.1)[0], lambda x, p: x / (x.square().mean(-1, True) + 0.1).sqrt() * p),
    ],
)
def test_norms_follow_their_formulas(function, formula):
    assert_equivalent(function, formula, normal(2, 3, 3), normal(3))


def test_rms_norm_also_gives_each_rows_factor():
    x = normal(2, 3, 4)
    output, factors = F.rms_norm(leaf(x), [4])
    assert_close(output, x * factors.numpy().reshape(2, 3, 1))
    assert factors.shape == [6] and factors.stop_gradient


def test_instance_norm_tracks_and_uses_running_statistics():
    x, (mean, variance) = normal(2, 3, 5), statistics()
    F.instance_norm(leaf(x), mean, variance, momentum=0.75)
    assert_close(mean, x.mean((0, 2)) / 4)
    assert_close(variance, 0.75 + x.var(2).mean(0) / 4)
    assert_close(F.instance_norm(leaf(x), mean, variance, use_input_stats=False), F.batch_norm(leaf(x), mean, variance))


def test_a_batch_of_one_value_still_gives_the_parameters_gradients():
    layer, x = nn.BatchNorm1D(3), leaf(normal(1, 3))
    layer(x).sum().backward()
    assert (x.grad.tolist(), layer.weight.grad.tolist(), layer.bias.grad.tolist()) == ([[1] * 3], [0] * 3, [0] * 3)


# Convolution, pooling and resampling


@pytest.mark.parametrize("convolve", [F.conv2d, F.conv2d_transpose])
def test_a_batch_that_goes_in_parts(monkeypatch, convolve):
    arrays = normal(5, 4, 5, 5), normal(4, 2, 3, 3)
    whole = with_gradients(lambda x, w: convolve(x, w, groups=2), *arrays)
    monkeypatch.setattr(_convolving, "_MOST_COLUMN_VALUES", 600)
    for actual, expected in zip(with_gradients(lambda x, w: convolve(x, w, groups=2), *arrays), whole):
        assert_close(actual, expected)


def test_output_padding_below_the_dilation():
    x, weight = leaf([[[1, 2, 3]]]), leaf([[[1, 10]]])
    assert F.conv1d_transpose(x, weight, padding=1, dilation=2, output_padding=1).tolist() == [[[2, 13, 20, 30]]]


def test_same_padding_says_that_it_does_not_dilate():
    with pytest.warns(UserWarning, match="does not dilate"):
        nn.Conv1D(1, 1, 3, padding="SAME", dilation=2)(ol.ones([1, 1, 5]))


@pytest.mark.parametrize("layer", [nn.Conv2D, nn.Conv2DTranspose])
def test_convolutions_run_in_16_bits_under_auto_cast(layer):
    layer, x = layer(3, 4, 3), leaf(normal(2, 3, 5, 5))
    with ol.amp.auto_cast():
        output = layer(x)
        pooled = [F.max_pool2d(output, 2), F.avg_pool2d(output, 2), F.adaptive_avg_pool2d(output, 1)]
    assert {each.dtype for each in (output, *pooled)} == {ol.float16}
    assert_close(output, layer(x), 1e-2)
    output.sum().backward()
    assert layer.weight.grad.dtype == layer.bias.grad.dtype == x.grad.dtype == ol.float32


def test_max_pool_passes_nan_on_and_finds_infinities():
    x = leaf([[[1, np.nan, np.nan, 2, -np.inf, -np.inf]]])
    values, mask = F.max_pool1d(x, 2, return_mask=True)
    values.sum().backward()
    assert_close(values, [[[np.nan, np.nan, -np.inf]]])
    assert mask.tolist() == [[[1, 2, 4]]] and x.grad.tolist() == [[[0, 1, 1, 0, 1, 0]]]


def test_a_window_outside_the_input():
    x = leaf([[[1, 2, 3]]])
    values, mask = F.max_pool1d(x, 2, 2, 1, return_mask=True, ceil_mode=True)
    averages = F.avg_pool1d(x, 2, 2, 1, ceil_mode=True)
    assert (values.tolist(), mask.tolist()) == ([[[1, 3, -np.inf]]], [[[0, 2, -1]]])
    assert averages.tolist() == [[[1, 2.5, 0]]]
    assert ol.grad((values + averages).sum(), x)[0].tolist() == [[[2, 0.5, 1.5]]]


def test_a_mask_with_same_padding_and_channels_last():
    x = ol.arange(5.0).reshape([1, 1, 5, 1])
    values, mask = F.max_pool2d(x, [1, 2], padding="SAME", return_mask=True, data_format="NHWC")
    assert values.tolist() == mask.tolist() == [[[[1], [3], [4]]]]


def test_an_infinity_stays_in_its_own_windows():
    averages = F.adaptive_avg_pool1d(leaf([[[np.inf, 1, 1, 1, 1]]]), 3)
    assert averages.tolist() == [[[np.inf, 1, 1]]]


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_a_single_output_is_taken_from_the_centre(mode):
    assert_close(F.interpolate(ol.arange(7.0).reshape([1, 1, 1, 7]), [1, 1], mode=mode), [[[[3]]]])


@pytest.mark.parametrize(
    "options",
    [{"scale_factor": 0.5, "mode": "area"}, {"size": 3}, {"scale_factor": 1.7, "recompute_scale_factor": True}],
)
def test_interpolate_with_channels_last(options):
    assert_equivalent(
        lambda x: F.interpolate(x, data_format="NWC", **options),
        lambda x: F.interpolate(x.transpose([0, 2, 1]), **options).transpose([0, 2, 1]),
        normal(2, 6, 3),
    )


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_edge_padding_of_the_last_axes_alone(mode):
    x, theirs = normal(2, 3), {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    assert_close(F.pad(leaf(x), [2, 1], mode), np.pad(x, [(0, 0), (2, 1)], theirs))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.pad(x, [0, 0, 0, 0], "reflect"),
        lambda x: F.pad(x, []),
        lambda x: F.interpolate(x, [2, 2]),
        lambda x: F.max_pool2d(x, 1),
        lambda x: F.pixel_shuffle(x, 1),
        lambda x: F.unfold(x, 1),
    ],
)
def test_a_result_that_equals_the_input_is_still_a_copy(function):
    x = ol.ones([1, 1, 2, 2])
    function(x).zero_()
    assert x.sum() == 4


def small_network():
    return nn.Sequential(
        nn.Conv2D(2, 4, 3, padding=1, padding_mode="reflect"),
        nn.BatchNorm2D(4),
        nn.MaxPool2D(2),
        nn.Upsample(scale_factor=1.5, mode="bicubic"),
        nn.GroupNorm(2, 4),
        nn.Conv2DTranspose(4, 4, 2, 2),
        nn.PixelShuffle(2),
        nn.AvgPool2D(3),
        nn.Unfold(2),
    ).eval()


def test_a_network_can_be_recorded_and_pickled():
    network, images = small_network(), normal(2, 2, 4, 4)
    with recording() as program:
        x = ol.static.data("x", images.shape)
        x.stop_gradient = False
        output = network(x)
        fetch = [output, *ol.grad(output.square().sum(), x)]
    eager = leaf(images)
    expected = pickle.loads(pickle.dumps(network))(eager)
    for actual, wanted in zip(
        ol.static.Executor().run(program, {"x": images}, fetch), [expected, *ol.grad(expected.square().sum(), eager)]
    ):
        assert_close(actual, wanted)


def test_an_empty_batch_goes_through_forward_and_backward():
    network, x = small_network().train(), leaf(normal(0, 2, 4, 4))
    network(x).sum().backward()
    assert x.grad.shape == x.shape
    assert all(not parameter.grad.numpy().any() for parameter in network.parameters() if parameter.trainable)


# Errors

IMAGE, WEIGHT = ol.ones([1, 4, 3, 3]), ol.ones([2, 4, 2, 2])
MISTAKES = {
    "unsqueeze": lambda: F.conv2d(IMAGE[0], WEIGHT),
    "no data_format 'NCL'": lambda: F.conv2d(IMAGE, WEIGHT, data_format="NCL"),
    "3 input channels": lambda: F.conv2d(IMAGE, WEIGHT, data_format="NHWC"),
    "groups=2": lambda: F.conv2d(IMAGE, WEIGHT, groups=2),
    "in_channels, out_channels / groups": lambda: F.conv2d_transpose(IMAGE, WEIGHT),
    "a bias for each of its 2": lambda: F.conv2d(IMAGE, WEIGHT, ol.ones([3])),
    "Cast the input": lambda: F.conv2d(IMAGE.astype("float64"), WEIGHT),
    "conv2d needs floats": lambda: nn.Conv2D(4, 1, 1)(IMAGE.astype("uint8")),
    "takes a Tensor": lambda: F.conv2d(IMAGE.numpy(), WEIGHT),
    "for stride one integer": lambda: F.conv2d(IMAGE, WEIGHT, stride=0),
    "for padding one integer": lambda: F.conv2d(IMAGE, WEIGHT, padding=[1, 1, 1]),
    "integers for padding": lambda: nn.Conv2D(1, 1, 3, padding=1.0),
    "no padding 'full'": lambda: F.conv2d(IMAGE, WEIGHT, padding="full"),
    "cannot pad the N and C": lambda: F.conv2d(IMAGE, WEIGHT, padding=[[0, 0], [1, 1], [1, 1], [0, 0]]),
    "cannot fit a window of .4, 4.": lambda: F.conv2d(IMAGE, WEIGHT, dilation=3),
    "lengths from .6, 6. to .7, 7.": lambda: nn.Conv2DTranspose(4, 1, 2, 2)(IMAGE, [8, 6]),
    "Pass one": lambda: F.conv2d_transpose(IMAGE, ol.ones([4, 1, 2, 2]), stride=2, output_padding=1, output_size=7),
    "divide both": lambda: nn.Conv2D(4, 6, 3, groups=4),
    "needs a weight": lambda: nn.Conv2D(1, 1, 3, weight_attr=False),
    "no padding_mode": lambda: nn.Conv2D(1, 1, 3, padding_mode="edge"),
    "padding as numbers": lambda: nn.Conv2D(1, 1, 3, padding="SAME", padding_mode="reflect"),
    "max_pool2d cannot fit": lambda: F.max_pool2d(IMAGE, 4, 1),
    "divisor_override=0": lambda: F.avg_pool2d(IMAGE, 2, divisor_override=0),
    "for output_size": lambda: F.adaptive_avg_pool2d(IMAGE, [1, 1, 1]),
    "running_mean of 4 values": lambda: nn.BatchNorm2D(3)(IMAGE),
    "2 or 3 axes": lambda: nn.BatchNorm1D(4)(IMAGE),
    "no activation": lambda: nn.BatchNorm(4, act="rel"),
    "ends with .4.": lambda: nn.LayerNorm(4)(IMAGE),
    "into 3 groups": lambda: F.group_norm(IMAGE, 3),
    "into 3 equal groups": lambda: nn.GroupNorm(3, 4),
    "both running_mean": lambda: F.instance_norm(IMAGE, use_input_stats=False),
    "no mode 'edge'": lambda: F.pad(IMAGE, [1, 1], "edge"),
    "below the length": lambda: F.pad(IMAGE, [3, 0, 0, 0], "reflect"),
    "cut off more": lambda: F.pad(IMAGE, [-2, -2]),
    "at most two": lambda: F.pad(IMAGE, [1] * 10),
    "either size or scale_factor": lambda: F.interpolate(IMAGE, [2, 2], 2),
    "nearest, area, bilinear, bicubic": lambda: F.interpolate(IMAGE, [2, 2], mode="linear"),
    "cannot align corners": lambda: F.interpolate(IMAGE, [2, 2], align_corners=True),
    "leaves nothing": lambda: F.interpolate(IMAGE, scale_factor=0.1),
    "positive scale_factor": lambda: F.interpolate(IMAGE, scale_factor=-1),
    "multiple of 9": lambda: F.pixel_shuffle(IMAGE, 3),
    "unfold cannot fit": lambda: F.unfold(IMAGE, 4),
    "set_state_dict.*resnet18.pdparams": lambda: ol.vision.models.resnet18(pretrained=True),
    "no ResNet of depth 20": lambda: ol.vision.models.ResNet(ol.vision.models.resnet.BasicBlock, 20),
    "use BottleneckBlock": lambda: ol.vision.models.resnet18(groups=2),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_explained(message):
    with pytest.raises((ValueError, TypeError), match=message):
        MISTAKES[message]()
