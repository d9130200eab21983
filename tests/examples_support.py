"""Running the examples, and the files that they read."""

import importlib
import io
import json
import re
import runpy
import sys

import numpy as np
import pytest
import safetensors.numpy
import tokenizers

from .support import LAUNCH, ROOT, run

EXAMPLES = ROOT / "examples"

TINY = {"model_type": "gpt2", "vocab_size": 256, "n_positions": 32, "n_embd": 16, "n_head": 2, "n_layer": 2}
TINY_TOKENS = [[3, 141, 59, 26, 53, 58]]
# What transformers gives as the first logits after those tokens. `make test-distilgpt2` asks it again.
TINY_LOGITS = [0.180033, 0.891610, -0.394861, 0.936686]


def example(name, *words, ranks=None, **options):
    starter = [LAUNCH, "--nproc", ranks] if ranks else [sys.executable]
    return run(*starter, EXAMPLES / name, *words, **options)


def module(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        return importlib.import_module(name)


def early_exit(name, *words):
    """The code and the text of a run that ends before it trains. It runs in this process, which is quicker."""
    output = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ending:
        patch.syspath_prepend(EXAMPLES)
        for attribute, value in {"argv": [name, *map(str, words)], "stdout": output, "stderr": output}.items():
            patch.setattr(sys, attribute, value)
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    code = ending.value.code
    return (1, code) if isinstance(code, str) else (code, output.buffer.getvalue().decode())


def losses(job):
    assert job.returncode == 0, job.stderr
    return [float(loss) for loss in re.findall(r"held-out loss ([\d.]+)", job.stdout)]


def tiny_gpt2(folder, **changes):
    """A folder in the hub's format, with random weights and a token for each byte."""
    shapes = {"wte.weight": (256, 16), "wpe.weight": (32, 16), "ln_f.weight": (16,), "ln_f.bias": (16,)}
    block = {"ln_1": (16,), "attn.c_attn": (16, 48), "attn.c_proj": (16, 16)}
    block |= {"ln_2": (16,), "mlp.c_fc": (16, 64), "mlp.c_proj": (64, 16)}
    for layer in range(2):
        for name, shape in block.items():
            shapes |= {f"h.{layer}.{name}.weight": shape, f"h.{layer}.{name}.bias": shape[-1:]}
    random = np.random.RandomState(0)  # Its numbers never change.
    weights = {f"transformer.{key}": random.normal(0, 0.5, shape).astype("float32") for key, shape in shapes.items()}
    weights["transformer.h.0.attn.bias"] = np.tri(32, dtype="float32")[None, None]  # Published files hold the mask.

    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({byte: k for k, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.enable_truncation(8)  # As a tokenizer that was saved after use may be.

    folder.mkdir(exist_ok=True)
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps(TINY | changes))
    return folder
