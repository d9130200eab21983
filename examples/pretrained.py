"""GPT-2 models in Hugging Face's format, for finetune_gpt2.py: from the hub or a folder, and back to a folder."""

import contextlib
import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import oarlock as ol
from gpt import GPT

try:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer
except ModuleNotFoundError as error:
    sys.exit(f'This example needs {error.name}. In the folder of oarlock, run: pip install -e ".[examples]"')

FILES = CONFIG, TOKENIZER, WEIGHTS = "config.json", "tokenizer.json", "model.safetensors"
SIZES = "vocab_size", "n_positions", "n_embd", "n_head", "n_layer"
# What gpt.py computes. With other settings the weights would load, and give wrong results.
SETTINGS = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "layer_norm_epsilon": 1e-5,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}


def locate(name: str) -> Path:
    """The folder of that name, or else the one in the hub's cache, to which missing files are downloaded."""
    if Path(name).is_dir():
        return Path(name)
    try:
        paths = [hf_hub_download(name, file) for file in FILES]
    except Exception as error:  # The hub's client has no one class for its failures.
        sys.exit(f"{name} is no folder, and the hub did not give a model of that name: {error}")
    return Path(paths[0]).parent


@contextlib.contextmanager
def reading(path: Path) -> Iterator[Path]:
    try:
        yield path
    except Exception as error:  # The tokenizers library raises plain Exceptions.
        sys.exit(f"Cannot load {path}: {error}\n--model takes a GPT-2 with whole copies of {', '.join(FILES)}.")


def load(folder: Path) -> tuple[GPT, Tokenizer]:
    with reading(folder / CONFIG) as path:
        config = SETTINGS | json.loads(path.read_bytes())
        for key, value in SETTINGS.items():
            if config[key] != value:
                raise ValueError(f"its {key} is {config[key]!r}, not {value!r}")
        gpt = GPT(**{size: config[size] for size in SIZES if size in config}, dropout=0.1)
    with reading(folder / WEIGHTS) as path:
        weights = {key.removeprefix("transformer."): value for key, value in ol.load(path).items()}
        for key, parameter in gpt.named_parameters():
            if key not in weights or weights[key].shape != parameter.shape:
                raise ValueError(f"it has no {key} of shape {parameter.shape}")
            parameter.set_value(weights.pop(key).astype("float32"))
    with reading(folder / TOKENIZER) as path:
        tokenizer = Tokenizer.from_file(str(path))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return gpt, tokenizer


def save(gpt: GPT, source: Path, folder: Path) -> None:
    """Write a folder that `load` and the transformers library read."""
    ol.save(gpt.state_dict(), folder / WEIGHTS)
    for file in (CONFIG, TOKENIZER):
        shutil.copyfile(source / file, folder / file)
