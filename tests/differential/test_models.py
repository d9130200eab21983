"""Whole image models, from the same weights: outputs, gradients and running statistics, in both modes.

They run in float64, because in float32 a deep network's rounding would hide a small error.
"""

import __future__

import builtins
import functools
import hashlib
import re
import types
from pathlib import Path

import numpy as np
import pytest

import oarlock

from .support import assert_same, fill, normal, outcome

pytestmark = pytest.mark.filterwarnings("ignore:When training")


def digest(tensors):
    """A random projection of each tensor, which stands for it at a fraction of the size."""
    arrays = [tensor.numpy().ravel() for tensor in tensors]
    directions = normal(1009, dtype="float64")
    sums = np.array([array @ np.resize(directions, array.size) for array in arrays])
    return np.arcsinh(sums * 100)  # Makes the tolerance a relative one, though their sizes differ widely.


def train_then_evaluate(fw, model, images):
    model.to(dtype="float64")
    fill(model)
    for layer in model.sublayers():
        if isinstance(layer, fw.nn.Dropout):
            layer.p = 0.0
    found = {"keys": str([(key, list(tensor.shape)) for key, tensor in model.state_dict().items()])}
    for mode in ("train", "eval"):
        getattr(model, mode)()
        model.clear_gradients()
        x = fw.to_tensor(images, stop_gradient=False)
        output = model(x)
        (output * fw.to_tensor(normal(*output.shape, dtype="float64"))).sum().backward()
        gradients = [x.grad, *(parameter.grad for parameter in model.parameters() if parameter.trainable)]
        found[mode] = output.detach(), digest(gradients), digest(model.state_dict().values())
    return found


def check(compare, build, *shape):
    compare(lambda fw: train_then_evaluate(fw, build(fw), normal(*shape, dtype="float64")), grad=False)


@pytest.mark.parametrize("classes", [10, 0])
def test_lenet(compare, classes):
    check(compare, lambda fw: fw.vision.models.LeNet(classes), 2, 1, 28, 28)


def test_resnet18(compare):
    check(compare, lambda fw: fw.vision.models.resnet18(num_classes=5), 2, 3, 40, 36)


def test_grouped_and_dilated_bottleneck(compare):
    def build(fw):
        shortcut = fw.nn.Conv2D(6, 16, 1, 2)
        return fw.vision.models.resnet.BottleneckBlock(6, 4, 2, shortcut, groups=2, base_width=48, dilation=2)

    check(compare, build, 2, 6, 7, 6)


RESNETS = [name for name in oarlock.vision.models.__all__ if "resne" in name]


@pytest.mark.parametrize("name", RESNETS)
def test_resnets_have_the_same_layers_in_the_same_order(compare, monkeypatch, name):
    def outline(fw):
        made = []

        def record(layer, shape, *args, **kwargs):  # Allocating 100 million weights would show no more.
            if kwargs.get("attr", args[0] if args else None) is not False:
                made.append((type(layer).__name__, [int(length) for length in shape]))
            return types.SimpleNamespace(shape=shape, dtype="float32")

        with monkeypatch.context() as patch:
            patch.setattr(fw.nn.Layer, "create_parameter", record)
            model = getattr(fw.vision.models, name)(num_classes=7, with_pool=name != "resnet34")
        return hashlib.sha256(f"{made} {[path for path, _ in model.named_sublayers()]}".encode()).hexdigest()

    compare(outline)


def unet(fw):
    nn, F = fw.nn, fw.nn.functional

    class DoubleConv(nn.Sequential):
        def __init__(self, inputs, outputs):
            super().__init__(
                nn.Conv2D(inputs, outputs, kernel_size=3, padding="same", bias_attr=False),
                nn.BatchNorm2D(outputs),
                nn.ReLU(),
                nn.Conv2D(outputs, outputs, kernel_size=3, padding=1, padding_mode="reflect"),
                nn.GroupNorm(2, outputs),
                nn.LeakyReLU(0.1),
            )

    class Up(nn.Layer):
        def __init__(self, channels, learns):
            super().__init__()
            self.deconv = nn.Conv2DTranspose(channels * 2, channels * 2, kernel_size=2, stride=2) if learns else None
            self.conv = DoubleConv(channels * 3, channels)

        def forward(self, x, skip):
            if self.deconv is None:
                x = F.interpolate(x, fw.shape(skip)[2:], mode="bilinear", align_corners=False)
            else:
                x = self.deconv(x)
                x = F.pad(x, [0, skip.shape[3] - x.shape[3], 0, skip.shape[2] - x.shape[2]])
            return self.conv(fw.concat([skip, x], axis=1))

    class UNet(nn.Layer):
        def __init__(self):
            super().__init__()
            self.downs = nn.LayerList([DoubleConv(3, 4), DoubleConv(4, 8)])
            self.middle = DoubleConv(8, 16)
            self.ups = nn.LayerList([Up(8, learns=True), Up(4, learns=False)])
            self.head = nn.Conv2D(4, 2, 1)

        def forward(self, x):
            skips = []
            for down in self.downs:
                skips.append(down(x))
                x = F.max_pool2d(skips[-1], kernel_size=2, stride=2)
            x = self.middle(x)
            for up in self.ups:
                x = up(x, skips.pop())
            return self.head(x)

    return UNet()


def test_unet(compare):
    check(compare, unet, 2, 3, 14, 19)


class Ported:
    """The installed Paddle's own model files, run unchanged with `paddle` standing for oarlock."""

    def __init__(self, paddle):
        self.folder = Path(paddle.vision.__file__).parent

    def model_file(self, name):
        path, module = self.folder / "models" / f"{name}.py", types.ModuleType("ported")
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": self.resolve}
        exec(compile(path.read_text(), path, "exec", __future__.annotations.compiler_flag), vars(module))
        return module

    def resolve(self, name, scope=None, local=None, names=(), level=0):
        if level == 1:
            return self.model_file(name)
        if level == 2:
            name = f"paddle.vision.{name}"
        if name == "paddle.utils.download":  # Only for pretrained weights.
            return types.SimpleNamespace(**dict.fromkeys(names))
        return builtins.__import__(re.sub(r"^paddle\b", "oarlock", name), fromlist=names)


@pytest.mark.parametrize(
    "file, name, options",
    [
        pytest.param(*row, id=row[1])
        for row in [
            ("mobilenetv1", "mobilenet_v1", {"scale": 0.25}),
            ("mobilenetv2", "mobilenet_v2", {"scale": 0.35}),
            ("mobilenetv3", "mobilenet_v3_small", {"scale": 0.5}),
            ("mobilenetv3", "mobilenet_v3_large", {"scale": 0.5}),
            ("densenet", "densenet121", {}),
            ("shufflenetv2", "shufflenet_v2_x0_25", {}),
            ("shufflenetv2", "shufflenet_v2_swish", {}),
            ("squeezenet", "squeezenet1_0", {}),
            ("squeezenet", "squeezenet1_1", {}),
        ]
    ],
)
def test_paddles_own_models_run_unchanged(paddle, name, file, options):
    # DenseNet ends on one pixel, and statistics of only two values would magnify any rounding.
    shape = (6, 3, 32, 32) if file == "densenet" else (2, 3, 40, 40)
    images, outcomes = normal(*shape, dtype="float64"), []
    for fw, home in ((oarlock, Ported(paddle).model_file(file)), (paddle, paddle.vision.models)):
        model = getattr(home, name)(num_classes=5, **options)
        outcomes.append(outcome(fw, functools.partial(train_then_evaluate, model=model, images=images), [], False))
    assert_same(*outcomes, 1e-5)
