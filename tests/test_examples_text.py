"""The two GPT examples. tests/distilgpt2_check.py runs the second on the real model."""

import codecs
import functools
import math
import sys

import huggingface_hub
import numpy as np
import pytest

import oarlock as ol

from .examples_support import TINY_LOGITS, TINY_TOKENS, early_exit, example, losses, module, tiny_gpt2
from .support import assert_close

corpus, pretrained = module("corpus"), module("pretrained")

TEXT = "Déjà vu — 日本語 🚣\nrow, row\n\nrow\n"
SMALL_RUN = "--layers", 1, "--heads", 1, "--context", 16, "--learning-rate", 0.01


@pytest.fixture(autouse=True)
def no_hub(monkeypatch):
    def refuse(*_):
        raise ConnectionError("no network")

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(pretrained, "hf_hub_download", refuse)


def written(folder, data):
    (folder / "book.txt").write_bytes(data)
    return folder / "book.txt"


def test_the_characters_of_pythons_manual_are_learned_alike_on_two_ranks_and_alone():
    options = *SMALL_RUN, "--steps", 100, "--sample-every", 60, "--batch-size", 15, "--prompt", "The "
    together, alone = example("char_gpt.py", *options, ranks=2), example("char_gpt.py", *options)
    _, counts = np.unique(list(corpus.read_text(None)), return_counts=True)
    by_frequency_alone = -np.average(np.log(counts / counts.sum()), weights=counts)
    assert len(losses(alone)) == 2 and losses(alone)[-1] < by_frequency_alone - 0.3
    assert losses(together) == pytest.approx(losses(alone), abs=0.01) and together.stderr == ""
    assert together.stdout.count("[rank 0] The ") >= 2 and "[rank 1]" not in together.stdout


def test_a_text_is_learned_with_fewer_rows_than_ranks_and_shown_on_a_console_that_lacks_its_characters(tmp_path):
    path = written(tmp_path, ("日é🚣\r\n" * 50).encode("utf-16"))
    options = *SMALL_RUN, "--steps", 40, "--batch-size", 1
    job = example("char_gpt.py", path, *options, ranks=2, env={"PYTHONIOENCODING": "ascii"})
    assert losses(job)[-1] < 0.2 and "200 characters of 4 kinds" in job.stdout
    assert job.stdout.count(r"[rank 0] \u65e5\xe9\U0001f6a3" + "\n") > 25


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_text_is_the_same_whatever_its_mark_and_line_ends(tmp_path, capsys, encoding, mark, line_end):
    path = written(tmp_path, (mark + TEXT.replace("\n", line_end)).encode(encoding))
    assert corpus.read_text(path) == corpus.read_text(path, encoding) == TEXT and capsys.readouterr().err == ""


def test_a_letter_and_its_accent_are_one_character(tmp_path):
    assert corpus.read_text(written(tmp_path, "cafe\u0301".encode())) == "caf\xe9"


def test_bytes_that_are_not_utf_8_are_counted_and_their_encoding_can_be_named(tmp_path, capsys):
    path = written(tmp_path, "Déjà vu".encode("cp1252"))
    assert corpus.read_text(path, "cp1252") == "Déjà vu" and capsys.readouterr().err == ""
    assert corpus.read_text(path) == "D\ufffdj\ufffd vu"
    assert (notice := capsys.readouterr().err).startswith("2 character(s)") and "--encoding" in notice


def test_no_window_for_training_reaches_the_held_out_text():
    def note_inputs(rows):
        seen.update(rows.numpy().flat)
        return ol.zeros([*rows.shape, 100])

    data, seen = corpus.Corpus(list(range(100)), context=4, batch_size=2000), set()
    assert data.training_loss(note_inputs).item() == pytest.approx(math.log(100)) and seen == set(range(89))
    seen.clear()
    assert data.held_out_loss(note_inputs) == pytest.approx(math.log(100)) and seen == set(range(90, 99))


def test_a_run_that_has_diverged_says_so():
    with pytest.raises(SystemExit, match="Lower --learning-rate"):
        corpus.Corpus([0] * 10, 1, 1).held_out_loss(lambda rows: ol.full([*rows.shape, 2], math.nan))


@pytest.mark.parametrize("name", ["char_gpt.py", "finetune_gpt2.py"])
@pytest.mark.parametrize(
    "data, options, message",
    [
        (None, [], "book.txt: No such file"),
        (b"", [], "book.txt is empty"),
        (codecs.BOM_UTF16_LE, [], "book.txt is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", [], "NUL characters"),
        (b"x" * 33, ["--context", 16], "it has 33 tokens, and --context 16 needs 34"),
        (b"text", ["--encoding", "klingon"], "as klingon"),
        (b"text", ["--steps", 0], "--steps: must be 1 or more"),
        (b"text", ["--learning-rate", "nan"], "--learning-rate: must be a number above 0"),
    ],
)
def test_bad_input_is_explained(tmp_path, name, data, options, message):
    path = tmp_path / "book.txt" if data is None else written(tmp_path, data)
    model = ["--model", tiny_gpt2(tmp_path / "tiny")] if name == "finetune_gpt2.py" else []
    code, text = early_exit(name, path, *options, *model)
    assert code and message in text


def test_a_prompt_must_keep_to_the_texts_characters(tmp_path):
    assert "lacks: 'cd'" in early_exit("char_gpt.py", written(tmp_path, b"ab" * 100), "--prompt", "abcd")[1]


def test_published_weights_give_the_logits_that_transformers_does(tmp_path):
    gpt, _ = pretrained.load(tiny_gpt2(tmp_path))
    gpt.eval()
    assert_close(gpt(ol.to_tensor(TINY_TOKENS))[0, -1, :4], TINY_LOGITS)
    assert_close(gpt(ol.to_tensor(TINY_TOKENS), last_only=True)[0, :4], TINY_LOGITS)


def test_tuning_on_two_ranks_lowers_the_loss_and_can_go_on_alone_from_its_result(tmp_path):
    options = "--context", 16, "--learning-rate", 0.01, "--steps", 30, "--sample-every", 15
    tiny, tuned = tiny_gpt2(tmp_path / "tiny"), tmp_path / "runs" / "tuned"
    together = example("finetune_gpt2.py", *options, "--model", tiny, "--out", tuned, ranks=2)
    before, between, after = losses(together)
    assert before > between > after and after < before - 1 and together.stderr == ""
    alone = example("finetune_gpt2.py", *options, "--model", tuned, "--steps", 1, env={"PYTHONIOENCODING": "ascii"})
    assert losses(alone)[0] == pytest.approx(after, abs=2e-4)


def test_a_name_that_is_no_folder_is_asked_of_the_hub(tmp_path, monkeypatch):
    code, text = early_exit("finetune_gpt2.py")
    assert code == 1 and text.startswith("distilbert/distilgpt2 is no folder") and "no network" in text

    cached = tmp_path / "models--some--gpt"
    (cached / "snapshots").mkdir(parents=True)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(commit := "0" * 40)
    snapshot = tiny_gpt2(cached / "snapshots" / commit)
    from_cache = functools.partial(huggingface_hub.hf_hub_download, cache_dir=tmp_path, local_files_only=True)
    monkeypatch.setattr(pretrained, "hf_hub_download", from_cache)
    assert pretrained.locate("some/gpt") == snapshot


@pytest.mark.parametrize(
    "changes, options, message",
    [
        ({"model_type": "bert"}, [], "its model_type is 'bert'"),
        ({"activation_function": "relu"}, [], "its activation_function is 'relu'"),
        ({"n_layer": 3}, [], "has no h.2.ln_1.weight"),
        ({"n_embd": 8}, [], "has no wte.weight of shape [256, 8]"),
        ({}, ["--context", 33], "sees at most 32 tokens"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(tmp_path, changes, options, message):
    code, text = early_exit("finetune_gpt2.py", "--model", tiny_gpt2(tmp_path, **changes), *options)
    assert code == 1 and message in text


@pytest.mark.parametrize("file", pretrained.FILES)
def test_a_cut_or_missing_file_of_a_model_is_named(tmp_path, file):
    path = tiny_gpt2(tmp_path) / file
    path.write_bytes(path.read_bytes()[:50])
    assert early_exit("finetune_gpt2.py", "--model", tmp_path)[1].startswith(f"Cannot load {path}: ")
    path.unlink()
    assert early_exit("finetune_gpt2.py", "--model", tmp_path)[1].startswith(f"Cannot load {path}: ")


def test_a_result_replaces_nothing(tmp_path):
    assert "must be a new or empty folder" in early_exit("finetune_gpt2.py", "--out", tiny_gpt2(tmp_path))[1]
    assert "cannot make the folder" in early_exit("finetune_gpt2.py", "--out", tmp_path / "config.json")[1]


def test_without_the_extra_there_is_help_and_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    monkeypatch.delitem(sys.modules, "pretrained")
    assert early_exit("finetune_gpt2.py", "--help")[0] == 0
    assert early_exit("finetune_gpt2.py")[1].endswith('pip install -e ".[examples]"')
