"""Residual networks: plain, with grouped convolutions (ResNeXt), and wide.

Layers have the names and the order that they have in Paddle, so that its weights and optimizer state load.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from ... import nn
from ...core.tensor import Tensor

__all__ = [
    "BasicBlock",
    "BottleneckBlock",
    "ResNet",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
    "resnext50_32x4d",
    "resnext50_64x4d",
    "resnext101_32x4d",
    "resnext101_64x4d",
    "resnext152_32x4d",
    "resnext152_64x4d",
    "wide_resnet50_2",
    "wide_resnet101_2",
]

_BLOCKS_BY_DEPTH = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


def _conv(inputs: int, outputs: int, size: int, stride: int = 1, dilation: int = 1, groups: int = 1) -> nn.Layer:
    return nn.Conv2D(inputs, outputs, size, stride, size // 2 * dilation, dilation, groups, bias_attr=False)


class _Block(nn.Layer):
    """Adds its input, through `downsample` if the shape changes, to a branch of convolutions."""

    expansion: ClassVar[int]  # It gives this many times `planes` channels.

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Layer | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Callable[[int], nn.Layer] | None = None,
    ) -> None:
        super().__init__()
        self._build(inplanes, planes, stride, groups, base_width, dilation, norm_layer or nn.BatchNorm2D)
        self.downsample, self.stride = downsample, stride

    def _build(
        self, inplanes: int, planes: int, stride: int, groups: int, base_width: int, dilation: int, norm: Any
    ) -> None:
        raise NotImplementedError

    def _branch(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return self.relu(self._branch(x) + (x if self.downsample is None else self.downsample(x)))


class BasicBlock(_Block):
    """Two convolutions of 3 by 3."""

    expansion = 1

    def _build(
        self, inplanes: int, planes: int, stride: int, groups: int, base_width: int, dilation: int, norm: Any
    ) -> None:
        if (groups, base_width, dilation) != (1, 64, 1):
            raise ValueError(
                f"BasicBlock cannot have groups={groups}, base_width={base_width} and dilation={dilation}. "
                "Leave them at 1, 64 and 1, or use BottleneckBlock."
            )
        self.conv1, self.bn1, self.relu = _conv(inplanes, planes, 3, stride), norm(planes), nn.ReLU()
        self.conv2, self.bn2 = _conv(planes, planes, 3), norm(planes)

    def _branch(self, x: Tensor) -> Tensor:
        return self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))


class BottleneckBlock(_Block):
    """A convolution of 3 by 3 on few channels, between two pointwise ones."""

    expansion = 4

    def _build(
        self, inplanes: int, planes: int, stride: int, groups: int, base_width: int, dilation: int, norm: Any
    ) -> None:
        inner, outer = planes * base_width // 64 * groups, planes * self.expansion
        self.conv1, self.bn1 = _conv(inplanes, inner, 1), norm(inner)
        self.conv2, self.bn2 = _conv(inner, inner, 3, stride, dilation, groups), norm(inner)
        self.conv3, self.bn3, self.relu = _conv(inner, outer, 1), norm(outer), nn.ReLU()

    def _branch(self, x: Tensor) -> Tensor:
        narrow = self.relu(self.bn1(self.conv1(x)))
        return self.bn3(self.conv3(self.relu(self.bn2(self.conv2(narrow)))))


class ResNet(nn.Layer):
    """`width` is a group's channels in the first blocks. With `num_classes` of 0 or less it returns features."""

    def __init__(
        self,
        block: type[_Block],
        depth: int = 50,
        width: int = 64,
        num_classes: int = 1000,
        with_pool: bool = True,
        groups: int = 1,
    ) -> None:
        super().__init__()
        if depth not in _BLOCKS_BY_DEPTH:
            raise ValueError(f"There is no ResNet of depth {depth}. Use one of {list(_BLOCKS_BY_DEPTH)}.")
        self.groups, self.base_width, self.num_classes, self.with_pool = groups, width, num_classes, with_pool
        self.inplanes, self.dilation, self._norm_layer = 64, 1, nn.BatchNorm2D
        self.conv1, self.bn1 = _conv(3, 64, 7, stride=2), nn.BatchNorm2D(64)
        self.relu, self.maxpool = nn.ReLU(), nn.MaxPool2D(3, 2, 1)
        for stage, count in enumerate(_BLOCKS_BY_DEPTH[depth]):
            self.add_sublayer(f"layer{stage + 1}", self._make_layer(block, 64 << stage, count, 2 if stage else 1))
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D((1, 1))
        if num_classes > 0:
            self.fc = nn.Linear(self.inplanes, num_classes)

    def _make_layer(self, block: type[_Block], planes: int, blocks: int, stride: int = 1) -> nn.Sequential:
        """The next stage. Only its first block changes the shape."""
        stage, channels, norm = [], planes * block.expansion, self._norm_layer
        for step in [stride] + [1] * (blocks - 1):
            keeps_shape = step == 1 and self.inplanes == channels
            shortcut = None if keeps_shape else nn.Sequential(_conv(self.inplanes, channels, 1, step), norm(channels))
            stage.append(
                block(self.inplanes, planes, step, shortcut, self.groups, self.base_width, self.dilation, norm)
            )
            self.inplanes = channels
        return nn.Sequential(*stage)

    def forward(self, x: Tensor) -> Tensor:
        for part in (self.conv1, self.bn1, self.relu, self.maxpool, self.layer1, self.layer2, self.layer3, self.layer4):
            x = part(x)
        x = self.avgpool(x) if self.with_pool else x
        return self.fc(x.flatten(1)) if self.num_classes > 0 else x


def _constructor(name: str, depth: int, **fixed: Any) -> Callable[..., ResNet]:
    def build(pretrained: bool = False, **kwargs: Any) -> ResNet:
        if pretrained:
            raise ValueError(
                f"oarlock downloads no weights. Fetch Paddle's {name}.pdparams, build the model with "
                f"pretrained=False, and call model.set_state_dict(oarlock.load('{name}.pdparams'))."
            )
        return ResNet(BasicBlock if depth < 50 else BottleneckBlock, depth, **fixed, **kwargs)

    settings = "".join(f", {key}={value}" for key, value in fixed.items())
    build.__name__ = build.__qualname__ = name
    build.__doc__ = f"`ResNet` with depth={depth}{settings}, which takes the other arguments."
    return build


resnet18 = _constructor("resnet18", 18)
resnet34 = _constructor("resnet34", 34)
resnet50 = _constructor("resnet50", 50)
resnet101 = _constructor("resnet101", 101)
resnet152 = _constructor("resnet152", 152)
resnext50_32x4d = _constructor("resnext50_32x4d", 50, groups=32, width=4)
resnext50_64x4d = _constructor("resnext50_64x4d", 50, groups=64, width=4)
resnext101_32x4d = _constructor("resnext101_32x4d", 101, groups=32, width=4)
resnext101_64x4d = _constructor("resnext101_64x4d", 101, groups=64, width=4)
resnext152_32x4d = _constructor("resnext152_32x4d", 152, groups=32, width=4)
resnext152_64x4d = _constructor("resnext152_64x4d", 152, groups=64, width=4)
wide_resnet50_2 = _constructor("wide_resnet50_2", 50, width=128)
wide_resnet101_2 = _constructor("wide_resnet101_2", 101, width=128)
