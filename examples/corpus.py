"""Text for char_gpt.py and finetune_gpt2.py: reading it, and sharing its windows out among the ranks."""

import io
import json
import sys
import unicodedata
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import oarlock as ol
import oarlock.distributed as dist
import oarlock.nn.functional as F
from oarlock import nn

HELD_OUT_BATCHES = 4


def read_text(path: Path | None, encoding: str | None = None) -> str:
    """The file's text with Unix line ends. Without a file, the parts of Python's manual that `help` shows."""
    if path is None:
        return "\n".join(topics.values())
    try:
        data = path.read_bytes()
        encoding = encoding or json.detect_encoding(data)  # It tells UTF-8, -16 and -32 apart, marked or not.
        text = io.TextIOWrapper(io.BytesIO(data), encoding, errors="replace").read().removeprefix("\ufeff")
    except OSError as error:
        sys.exit(f"Cannot read {path}: {error.strerror}. Name a text file.")
    except (LookupError, UnicodeError) as error:
        sys.exit(f"Cannot read {path} as {encoding}: {error}. Give --encoding a name such as cp1252 or utf-16-le.")
    if not text.strip():
        sys.exit(f"{path} is empty. Name a file with text in it.")
    if "\0" in text:
        sys.exit(f"{path} is not {encoding} text: it has NUL characters. Name a text file, or give its --encoding.")
    if (lost := text.count("\ufffd")) and dist.get_rank() == 0:
        advice = "To keep them, give its --encoding, such as cp1252."
        print(f"{lost:,} character(s) of {path} are not {encoding}, and are read as U+FFFD. {advice}", file=sys.stderr)
    return unicodedata.normalize("NFC", text)  # An accented letter is one character, however it was stored.


class Corpus:
    """Batches of windows on a text's tokens. The last tenth is held out.

    All ranks draw the same batch and each takes its share, so their number does not change what is learned.
    """

    def __init__(self, tokens: list[int], context: int, batch_size: int) -> None:
        self.window, self.batch_size = context + 1, batch_size
        if len(tokens) < 2 * self.window:
            sys.exit(
                f"The text is too short: it has {len(tokens)} tokens, and --context {context} needs {2 * self.window}. "
                "Use a longer text or a smaller --context."
            )
        self.train, self.held_out = np.split(np.array(tokens), [-max(self.window, len(tokens) // 10)])
        self.random = np.random.default_rng(0)

    def training_loss(self, model: nn.Layer) -> ol.Tensor:
        """This rank's part of the loss on a new batch."""
        return self._part_of_loss(model, self.train, self.random)

    @ol.no_grad()
    def held_out_loss(self, model: nn.Layer) -> float:
        """The mean loss on the same windows each time. Every rank must call it."""
        random = np.random.default_rng(0)
        total = sum(self._part_of_loss(model, self.held_out, random) for _ in range(HELD_OUT_BATCHES))
        dist.all_reduce(total)
        if not total.isfinite():
            sys.exit("The loss is no longer finite. Lower --learning-rate.")
        return total.item() / HELD_OUT_BATCHES

    def _part_of_loss(self, model: nn.Layer, tokens: np.ndarray, random: np.random.Generator) -> ol.Tensor:
        starts = random.integers(len(tokens) - self.window + 1, size=(self.batch_size, 1))
        rows = ol.to_tensor(tokens[starts[dist.get_rank() :: dist.get_world_size()] + np.arange(self.window)])
        loss = F.cross_entropy(model(rows[:, :-1]), rows[:, 1:])
        return dist.scale_loss(loss, weight=len(rows))  # The shares may be unequal, or even empty.
