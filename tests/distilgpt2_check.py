"""The fine-tuning example on the real model, against transformers. It downloads 350 MB: `make test-distilgpt2`."""

import numpy as np
import pytest
import torch
import transformers

import oarlock as ol

from .examples_support import TINY_LOGITS, TINY_TOKENS, example, losses, module, tiny_gpt2

MODEL = "distilbert/distilgpt2"
corpus, pretrained = module("corpus"), module("pretrained")


def their_logits(model, tokens):
    with torch.no_grad():
        return transformers.AutoModelForCausalLM.from_pretrained(model)(torch.tensor(tokens)).logits.numpy()


def assert_logits_match(model, length):
    gpt, tokenizer = pretrained.load(pretrained.locate(model))
    text = corpus.read_text(None)[:10_000]
    tokens = tokenizer.encode(text).ids
    assert tokens == transformers.AutoTokenizer.from_pretrained(model)(text).input_ids
    gpt.eval()
    with ol.no_grad():
        ours = gpt(ol.to_tensor([tokens[:length]])).numpy()
    difference = np.abs(ours - their_logits(model, [tokens[:length]])).max()
    print(f"\n{model}: logits of shape {ours.shape} differ by at most {difference:.1e}")
    assert difference < 1e-3


def test_the_logits_match_over_the_whole_context():
    assert_logits_match(MODEL, 1024)


def test_the_loss_falls_on_two_ranks_and_transformers_reads_the_result(tmp_path):
    options = "--steps", 10, "--sample-every", 5, "--context", 64, "--out", tmp_path
    before, between, after = losses(example("finetune_gpt2.py", *options, ranks=2, timeout=280))
    print(f"\nheld-out loss {before}, {between}, {after}")
    assert before > between > after and after < before - 0.2
    assert_logits_match(str(tmp_path), 128)
    assert np.abs(their_logits(tmp_path, TINY_TOKENS) - their_logits(MODEL, TINY_TOKENS)).max() > 0.1


def test_the_logits_that_make_test_expects_are_those_of_transformers(tmp_path):
    assert their_logits(tiny_gpt2(tmp_path), TINY_TOKENS)[0, -1, :4].tolist() == pytest.approx(TINY_LOGITS, abs=1e-5)
