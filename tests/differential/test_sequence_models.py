"""Whole models over sequences, written as for Paddle."""

import numpy as np
import pytest

from .support import fill, integers

LENGTHS = np.array([6, 3, 1, 5])
WORDS = integers(1, 20, 4, 6) * (np.arange(6) < LENGTHS[:, None])


def tagger(fw, kind):
    nn = fw.nn

    class Tagger(nn.Layer):
        def __init__(self, vocabulary, width, tags):
            super().__init__()
            self.embedding = nn.Embedding(vocabulary, width, padding_idx=0)
            self.encoder = getattr(nn, kind)(width, width, num_layers=2, direction="bidirect")
            self.classifier = nn.Linear(2 * width, tags)

        def forward(self, words, lengths):
            features, _ = self.encoder(self.embedding(words), sequence_length=lengths)
            return self.classifier(fw.tanh(features))

    return fill(Tagger(20, 8, 5))


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_tagger_trains_alike(compare, kind):
    def run(fw, words, lengths, tags):
        F, model = fw.nn.functional, tagger(fw, kind)
        optimizer = fw.optimizer.SGD(0.5, model.parameters(), grad_clip=fw.nn.ClipGradByGlobalNorm(0.3))
        real = F.sequence_mask(lengths, words.shape[1], dtype="float32")

        def loss():
            each = F.cross_entropy(model(words, lengths), tags.unsqueeze(-1), reduction="none")
            return (each.squeeze(-1) * real).sum() / real.sum()

        for _ in range(3):
            loss().backward()
            optimizer.step()
            optimizer.clear_grad()
        metric, logits = fw.metric.Accuracy(topk=(1, 2)), model(words, lengths)
        metric.update(metric.compute(logits, tags.unsqueeze(-1)))
        return loss(), logits, metric.accumulate(), model

    compare(run, WORDS, LENGTHS, integers(0, 5, 4, 6), tol=1e-4)


def translator(fw, normalize_before):
    nn = fw.nn

    class Translator(nn.Layer):
        def __init__(self, vocabulary, width):
            super().__init__()
            self.width = width
            self.words = nn.Embedding(vocabulary, width)
            angles = np.arange(16)[:, None] / 100 ** np.linspace(0, 1, width // 2)
            table = np.concatenate([np.sin(angles), np.cos(angles)], 1)
            self.register_buffer("positions", fw.to_tensor(table, dtype="float32"))
            self.transformer = nn.Transformer(width, 2, 2, 2, 16, dropout=0.0, normalize_before=normalize_before)

        def embed(self, ids, start=0):
            return self.words(ids) * self.width**0.5 + self.positions[start : start + ids.shape[1]]

        def logits(self, features):
            return fw.matmul(features, self.words.weight, transpose_y=True)

        def forward(self, source, target):
            padding = fw.cast(source == 0, "float32").unsqueeze([1, 2]) * -1e4
            order = self.transformer.generate_square_subsequent_mask(target.shape[1])
            return self.logits(self.transformer(self.embed(source), self.embed(target), padding, order, padding))

        def decode(self, source, steps, forced=None):
            """Each step's logits, feeding back the best word unless the words are forced."""
            real = (source != 0).unsqueeze([1, 2])
            memory = self.transformer.encoder(self.embed(source), real)
            cache, outputs = self.transformer.decoder.gen_cache(memory), []
            word = fw.full([source.shape[0], 1], 1, dtype="int64")
            for step in range(steps):
                word = word if forced is None else forced[:, step : step + 1]
                features, cache = self.transformer.decoder(self.embed(word, step), memory, None, real, cache)
                outputs.append(self.logits(features))
                word = fw.argmax(outputs[-1], axis=-1)
            return fw.concat(outputs, axis=1)

    return fill(Translator(20, 8))


@pytest.mark.parametrize("normalize_before", [False, True])
def test_translator_on_whole_targets(compare, normalize_before):
    def run(fw, source, target):
        model = translator(fw, normalize_before)
        logits = model(source, target[:, :-1])
        return logits, fw.nn.functional.cross_entropy(logits, target[:, 1:]), model

    compare(run, WORDS, integers(1, 20, 4, 5), tol=1e-4)


@pytest.mark.parametrize("normalize_before", [False, True])
def test_translator_decodes_through_caches(compare, normalize_before):
    def run(fw, source, target):
        model = translator(fw, normalize_before)
        forced, greedy = model.decode(source, 5, target), model.decode(source, 4)
        np.testing.assert_allclose(forced.numpy(), model(source, target).numpy(), atol=1e-4)
        return forced, greedy, greedy.argmax(-1), model

    compare(run, WORDS, integers(1, 20, 4, 5), tol=1e-4)
