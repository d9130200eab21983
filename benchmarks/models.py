"""The workloads' models, written once for any framework whose layers are given as a `Kit`."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from workloads import GPT_BLOCKS, GPT_HEADS, GPT_TOKENS, GPT_VOCABULARY, GPT_WIDTH, LAYER_WIDTHS


class Kit(NamedTuple):
    """Where PyTorch and Paddle differ. All else is in `nn` under the same name."""

    nn: Any
    base: type
    convolution: Callable[..., Any]  # (inputs, outputs, size, stride, padding), without bias
    batch_norm: Callable[[int], Any]
    causal_attention: Callable[..., Any]  # On [batch, tokens, heads, width].
    arange: Callable[[int], Any]


def build(name: str, kit: Kit) -> Any:
    if name in LAYER_WIDTHS:
        pairs = itertools.pairwise(LAYER_WIDTHS[name])
        return kit.nn.Sequential(*[layer for pair in pairs for layer in (kit.nn.Linear(*pair), kit.nn.ReLU())][:-1])
    return resnet(kit) if name == "resnet" else gpt(kit)


def resnet(kit: Kit) -> Any:
    nn = kit.nn

    def normalised(inputs: int, outputs: int, size: int, stride: int = 1) -> Any:
        return nn.Sequential(kit.convolution(inputs, outputs, size, stride, size // 2), kit.batch_norm(outputs))

    class Block(kit.base):
        def __init__(self, inputs: int, outputs: int) -> None:
            super().__init__()
            stride = outputs // inputs
            self.body = nn.Sequential(
                normalised(inputs, outputs, 3, stride), nn.ReLU(), normalised(outputs, outputs, 3)
            )
            self.shortcut = nn.Identity() if stride == 1 else normalised(inputs, outputs, 1, stride)

        def forward(self, x: Any) -> Any:
            return nn.functional.relu(self.body(x) + self.shortcut(x))

    class Pool(kit.base):
        def forward(self, x: Any) -> Any:
            return x.mean([2, 3])

    blocks = [Block(16, 16), Block(16, 32), Block(32, 64)]
    return nn.Sequential(normalised(3, 16, 3), nn.ReLU(), *blocks, Pool(), nn.Linear(64, 10))


def gpt(kit: Kit) -> Any:
    nn, width = kit.nn, GPT_WIDTH

    class Embed(kit.base):
        def __init__(self) -> None:
            super().__init__()
            self.tokens, self.positions = nn.Embedding(GPT_VOCABULARY, width), nn.Embedding(GPT_TOKENS, width)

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
    return nn.Sequential(Embed(), *blocks, nn.LayerNorm(width), nn.Linear(width, GPT_VOCABULARY), nn.Flatten(0, 1))
