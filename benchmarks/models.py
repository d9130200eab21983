"""The workloads' models, written once for any framework whose layers are given as a `Kit`."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from workloads import WORKLOADS

HIDDEN_WIDTHS = {"tiny": [64, 64, 64], "mlp": [1024, 1024]}
TEXT_WIDTH, GPT_BLOCKS, GPT_HEADS = 256, 4, 4
MATHS_BLOCKS = 4
# MobileNetV2's stages: expansion, channels, blocks, and the first block's stride.
MOBILE_STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


class Kit(NamedTuple):
    """Where PyTorch and Paddle differ. All else is in `nn` under the same name."""

    nn: Any
    base: type
    convolution: Callable[..., Any]  # (inputs, outputs, size, stride, padding, groups=), without bias
    batch_norm: Callable[[int], Any]
    max_pool: Callable[..., Any]  # (size, stride, padding)
    lstm: Callable[..., Any]  # (inputs, width, layers), on [batch, steps, inputs]
    causal_attention: Callable[..., Any]  # On [batch, tokens, heads, width].
    arange: Callable[[int], Any]
    parameter: Callable[[int, float], Any]  # (length, value)


def build(name: str, kit: Kit) -> Any:
    workload = WORKLOADS[name]
    if name in HIDDEN_WIDTHS:
        pairs = itertools.pairwise([*workload.sample, *HIDDEN_WIDTHS[name], workload.classes])
        return kit.nn.Sequential(*[layer for pair in pairs for layer in (kit.nn.Linear(*pair), kit.nn.ReLU())][:-1])
    if name == "maths":
        return maths(kit, *workload.sample, workload.classes)
    if name.startswith("gpt"):
        return gpt(kit, workload.sample[0], workload.classes)
    return {"resnet": resnet8, "resnet18": resnet18, "mobilenet": mobilenet, "lstm": lstm}[name](kit, workload.classes)


def maths(kit: Kit, width: int, classes: int) -> Any:
    """Normalisation, GELU and a gate, written out in elementwise ops."""

    class Block(kit.base):
        def __init__(self) -> None:
            super().__init__()
            self.gain, self.shift, self.gate = (kit.parameter(width, value) for value in (1.0, 0.0, 0.5))

        def forward(self, x: Any) -> Any:
            h = x * ((x * x).mean(-1, keepdim=True) + 1e-6).rsqrt() * self.gain + self.shift
            h = 0.5 * h * (1 + (0.7978846 * (h + 0.044715 * h * h * h)).tanh())
            return x + h / (1 + (-x * self.gate).exp())

    return kit.nn.Sequential(*[Block() for _ in range(MATHS_BLOCKS)], kit.nn.Linear(width, classes))


def normalised(kit: Kit, inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> Any:
    convolution = kit.convolution(inputs, outputs, size, stride, size // 2, groups=groups)
    return kit.nn.Sequential(convolution, kit.batch_norm(outputs))


def global_pool(kit: Kit) -> Any:
    class Pool(kit.base):
        def forward(self, x: Any) -> Any:
            return x.mean([2, 3])

    return Pool()


def residual_blocks(kit: Kit, widths: list[int]) -> list[Any]:
    nn = kit.nn

    class Block(kit.base):
        def __init__(self, inputs: int, outputs: int) -> None:
            super().__init__()
            stride = outputs // inputs
            self.body = nn.Sequential(
                normalised(kit, inputs, outputs, 3, stride), nn.ReLU(), normalised(kit, outputs, outputs, 3)
            )
            self.shortcut = nn.Identity() if stride == 1 else normalised(kit, inputs, outputs, 1, stride)

        def forward(self, x: Any) -> Any:
            return nn.functional.relu(self.body(x) + self.shortcut(x))

    return [Block(*pair) for pair in itertools.pairwise(widths)]


def resnet8(kit: Kit, classes: int) -> Any:
    nn, blocks = kit.nn, residual_blocks(kit, [16, 16, 32, 64])
    return nn.Sequential(normalised(kit, 3, 16, 3), nn.ReLU(), *blocks, global_pool(kit), nn.Linear(64, classes))


def resnet18(kit: Kit, classes: int) -> Any:
    nn, blocks = kit.nn, residual_blocks(kit, [64, 64, 64, 128, 128, 256, 256, 512, 512])
    stem = normalised(kit, 3, 64, 7, 2), nn.ReLU(), kit.max_pool(3, 2, 1)
    return nn.Sequential(*stem, *blocks, global_pool(kit), nn.Linear(512, classes))


def mobilenet(kit: Kit, classes: int) -> Any:
    nn = kit.nn

    class Block(kit.base):
        def __init__(self, inputs: int, outputs: int, expansion: int, stride: int) -> None:
            super().__init__()
            wide = inputs * expansion
            expand = [normalised(kit, inputs, wide, 1), nn.ReLU6()] if expansion > 1 else []
            self.body = nn.Sequential(
                *expand, normalised(kit, wide, wide, 3, stride, wide), nn.ReLU6(), normalised(kit, wide, outputs, 1)
            )
            self.is_residual = stride == 1 and inputs == outputs

        def forward(self, x: Any) -> Any:
            return x + self.body(x) if self.is_residual else self.body(x)

    layers, width = [normalised(kit, 3, 32, 3, 2), nn.ReLU6()], 32
    for expansion, outputs, count, stride in MOBILE_STAGES:
        for position in range(count):
            layers.append(Block(width, outputs, expansion, 1 if position else stride))
            width = outputs
    head = normalised(kit, width, 1280, 1), nn.ReLU6(), global_pool(kit), nn.Dropout(0.2), nn.Linear(1280, classes)
    return nn.Sequential(*layers, *head)


def lstm(kit: Kit, vocabulary: int) -> Any:
    nn, width = kit.nn, TEXT_WIDTH

    class Recur(kit.base):
        def __init__(self) -> None:
            super().__init__()
            self.layers = kit.lstm(width, width, 2)

        def forward(self, x: Any) -> Any:
            return self.layers(x)[0]

    return nn.Sequential(nn.Embedding(vocabulary, width), Recur(), nn.Linear(width, vocabulary), nn.Flatten(0, 1))


def gpt(kit: Kit, tokens: int, vocabulary: int) -> Any:
    nn, width = kit.nn, TEXT_WIDTH

    class Embed(kit.base):
        def __init__(self) -> None:
            super().__init__()
            self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(tokens, width)

        def forward(self, ids: Any) -> Any:
            return self.tokens(ids) + self.positions(kit.arange(ids.shape[1]))

    class Block(kit.base):
        def __init__(self) -> None:
            super().__init__()
            self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
            self.merge = nn.Linear(width, width)
            self.mlp = nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            )

        def forward(self, x: Any) -> Any:
            parts = self.project(x).reshape([*x.shape[:2], 3, GPT_HEADS, -1]).unbind(2)
            x = x + self.merge(kit.causal_attention(*parts).reshape(x.shape))
            return x + self.mlp(x)

    blocks = [Block() for _ in range(GPT_BLOCKS)]
    return nn.Sequential(Embed(), *blocks, nn.LayerNorm(width), nn.Linear(width, vocabulary), nn.Flatten(0, 1))
