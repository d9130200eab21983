"""GPT-2, for char_gpt.py and finetune_gpt2.py. Layers and sizes have the names that the published weights use."""

import oarlock as ol
import oarlock.nn.functional as F
from oarlock import nn

SMALL = nn.initializer.Normal(std=0.02)


class Attention(nn.Layer):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.c_attn, self.c_proj = nn.Linear(width, 3 * width, SMALL), nn.Linear(width, width, SMALL)

    def forward(self, x: ol.Tensor) -> ol.Tensor:
        rows, steps, width = x.shape
        q, k, v = self.c_attn(x).reshape([rows, steps, 3, self.heads, width // self.heads]).unbind(axis=2)
        mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=self.dropout, is_causal=True, training=self.training)
        return self.c_proj(mixed.flatten(2))


class Block(nn.Layer):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.ln_1, self.attn = nn.LayerNorm(width), Attention(width, heads, dropout)
        self.ln_2 = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            ("c_fc", nn.Linear(width, 4 * width, SMALL)),
            ("act", nn.GELU(approximate=True)),
            ("c_proj", nn.Linear(4 * width, width, SMALL)),
        )
        self.drop = nn.Dropout(dropout)

    def forward(self, x: ol.Tensor) -> ol.Tensor:
        x = x + self.drop(self.attn(self.ln_1(x)))
        return x + self.drop(self.mlp(self.ln_2(x)))


class GPT(nn.Layer):
    def __init__(self, vocab_size: int, n_positions: int, n_embd: int, n_head: int, n_layer: int, dropout: float = 0.0):
        super().__init__()
        self.n_positions = n_positions
        self.wte = nn.Embedding(vocab_size, n_embd, weight_attr=SMALL)
        self.wpe = nn.Embedding(n_positions, n_embd, weight_attr=SMALL)
        self.drop = nn.Dropout(dropout)
        self.h = nn.Sequential(*[Block(n_embd, n_head, dropout) for _ in range(n_layer)])
        self.ln_f = nn.LayerNorm(n_embd)

    def forward(self, tokens: ol.Tensor, last_only: bool = False) -> ol.Tensor:
        """The scores of whatever may follow each of the tokens, which are [rows, steps]."""
        x = self.h(self.drop(self.wte(tokens) + self.wpe(ol.arange(tokens.shape[1]))))
        return ol.matmul(self.ln_f(x[:, -1] if last_only else x), self.wte.weight, transpose_y=True)

    @ol.no_grad()
    def generate(self, prompt: list[int], count: int, temperature: float = 0.7) -> list[int]:
        """The prompt and `count` more tokens, each drawn given those before it."""
        tokens = list(prompt)
        for _ in range(count):
            scores = self(ol.to_tensor([tokens[-self.n_positions :]]), last_only=True)
            tokens.append(ol.multinomial(F.softmax(scores / temperature)).item())
        return tokens
