"""Guesses, and the scores of forced tokens, against fairseq's forward pass over each whole output."""

import random

import pytest
import torch
from fairseq import options
from fairseq.data import Dictionary
from fairseq.models.transformer import TransformerModel

from fairseq_divslt.decoding.decoders import Ensemble, padded
from fairseq_divslt.decoding.search import (
    FAIRSEQ_TOKENS,
    BeamSettings,
    beam_search,
    greedy_search,
    score_endings,
)
from fairseq_divslt.decoding.transformer import TransformerDecoder, encode
from fairseq_divslt.text.vocabulary import EOS, PAD

WORDS, CPU = range(4, 12), torch.device("cpu")
BANNED = torch.arange(12) % 3 == 0


def build(flags=""):
    class Task:
        source_dictionary = target_dictionary = Dictionary()

    for word in WORDS:
        Task.source_dictionary.add_symbol(str(word))
    sizes = "--encoder-layers 1 --decoder-layers 2 --encoder-embed-dim 16 --encoder-ffn-embed-dim 32"
    args = options.parse_args_and_arch(options.get_training_parser(), f"x --arch transformer {sizes} {flags}".split())
    torch.manual_seed(1)
    model = TransformerModel.build_model(args, Task)
    model.decoder.output_projection.bias = torch.nn.Parameter(1.5 * (torch.arange(12) == EOS))  # so that lengths vary
    return model.eval().requires_grad_(False)


@pytest.fixture(scope="module")
def model():
    return build()


def cases(count):
    draw = random.Random(0)
    sources = [[*draw.choices(WORDS, k=draw.randint(1, 7)), EOS] for _ in range(count)]
    prefixes = [draw.choices(WORDS, k=draw.randint(0, 4)) for _ in sources]
    return sources, prefixes, [len(prefix) + draw.randint(1, 6) for prefix in prefixes]


def decoder_for(model, sources, **more):
    return TransformerDecoder(model.decoder, encode(model.encoder, padded(sources, PAD, CPU)), **more)


def forward(model, source, output):
    logits, extra = model(torch.tensor([source]), torch.tensor([len(source)]), torch.tensor([[EOS, *output]]))
    return logits[0].log_softmax(1), extra["attn"][0][0]


def step_by_step(model, source, prefix, limit):
    tokens, peaks = list(prefix), []
    while len(tokens) < limit:
        lprobs, attention = (part[-1] for part in forward(model, source, tokens))
        lprobs[PAD] = -torch.inf
        if (token := int(lprobs.masked_fill(BANNED & (0 < len(prefix) == len(tokens)), -torch.inf).argmax())) == EOS:
            break
        tokens.append(token)
        peaks.append(int(attention.argmax()))
    return [*tokens, EOS], peaks


def greedy(decoder, sources, prefixes, limits, guesses, **settings):
    watched, starts = padded(sources, PAD, CPU) != PAD, [(EOS,)] * len(sources)
    more = {"special": FAIRSEQ_TOKENS, "starts": starts, "watched": watched, "guesses": guesses}
    found = greedy_search(decoder, BeamSettings(1, **{"min_length": 0} | settings), limits, prefixes, BANNED, **more)
    return [(path.tokens, path.peaks) for (path,) in found]


def guesses_at(expected, prefixes):
    """Each is right for a while, or to the end, and then goes on at random, even past the limit."""
    draw = random.Random(1)
    rests = [tokens[len(prefix) : -1] for (tokens, _), prefix in zip(expected, prefixes, strict=True)]
    return [rest[: draw.randint(0, len(rest))] + draw.choices(range(2, 12), k=draw.randint(0, 3)) for rest in rests]


@pytest.mark.fairseq
@pytest.mark.parametrize("flags", ["", "--cross-self-attention"])
@pytest.mark.parametrize("members", [1, 2])
def test_no_guess_changes_a_token_or_a_peak(flags, members):
    model, (sources, prefixes, limits) = build(flags), cases(12)
    expected = [step_by_step(model, *case) for case in zip(sources, prefixes, limits, strict=True)]
    guesses = guesses_at(expected, prefixes)
    for part in [slice(None), slice(3, 6), *(slice(n, n + 1) for n in range(6))]:
        decoders = [decoder_for(model, sources[part], attention_layer=1) for _ in range(members)]
        decoder = Ensemble(decoders) if members > 1 else decoders[0]
        assert greedy(decoder, sources[part], prefixes[part], limits[part], guesses[part]) == expected[part]


def test_guesses_obey_the_rules_on_repeats_and_lengths(model):
    sources, prefixes, limits = cases(20)

    def search(guesses, **settings):
        return greedy(decoder_for(model, sources, attention_layer=0), sources, prefixes, limits, guesses, **settings)

    free, ruled = search(None), search(None, no_repeat_ngram=2, min_length=4)
    assert free != ruled
    for guessed in (free, ruled):
        assert search(guesses_at(guessed, prefixes), no_repeat_ngram=2, min_length=4) == ruled


def test_a_right_guess_takes_one_pass(model):
    sources, prefixes, limits = cases(6)
    expected = [step_by_step(model, *case) for case in zip(sources, prefixes, limits, strict=True)]
    guesses = [tokens[len(prefix) : -1] for (tokens, _), prefix in zip(expected, prefixes, strict=True)]
    decoder, passes = decoder_for(model, sources, attention_layer=1), []
    decoder.advance = lambda *given, **more: passes.append(1) or TransformerDecoder.advance(decoder, *given, **more)
    assert greedy(decoder, sources, prefixes, limits, guesses) == expected
    assert len(passes) == 1 < max(map(len, guesses))


@pytest.mark.parametrize("penalty", [1.0, 0.6, 0.0, -0.5])
def test_the_best_hypothesis_is_best_by_its_whole_score(model, penalty):
    sources, prefixes, limits = cases(16)
    found = beam_search(decoder_for(model, sources), BeamSettings(4, length_penalty=penalty), limits, prefixes)

    def score(source, tokens):
        return forward(model, source, tokens[:-1])[0][range(len(tokens)), tokens].sum() / len(tokens) ** penalty

    for source, hypotheses in zip(sources, found, strict=True):
        assert hypotheses[0].tokens == max((h.tokens for h in hypotheses), key=lambda output: score(source, output))


def test_endings_of_different_lengths_are_scored_in_one_pass(model):
    source, before, endings = [5, 9, EOS], [7, 4], [[8], [6, 10, 11], [4, 4]]
    expected = [forward(model, source, before + e)[0][range(2, 2 + len(e)), e].sum().item() for e in endings]
    found = score_endings(decoder_for(model, [source] * 3), [EOS, *before], endings, PAD)
    assert found == pytest.approx(expected, abs=1e-4)


def test_the_end_at_the_limit_takes_no_pass(model):
    decoder = decoder_for(model, [[5, EOS]], attention_layer=1)
    ((tokens, _),) = greedy(decoder, [[5, EOS]], [[]], [3], None, min_length=3)
    assert len(tokens) == 4 and tokens[-1] == EOS and decoder._length == 3
