import itertools
from collections import Counter

import pytest
import torch
from fairseq.sequence_generator import SequenceGenerator
from tiny import TableDecoder, source_batch, stock_transformer, table_lprobs

from fairseq_divslt.decoding.decoders import Ensemble
from fairseq_divslt.decoding.search import BeamSettings, beam_search
from fairseq_divslt.decoding.transformer import TransformerDecoder
from fairseq_divslt.errors import UserError
from fairseq_divslt.text.vocabulary import EOS, PAD

SIZE = 5
WORDS = [token for token in range(SIZE) if token not in (PAD, EOS)]


def total(seed, tokens):
    return sum(table_lprobs(seed, tokens[:n], SIZE)[token] for n, token in enumerate(tokens))


def every_sentence(seed, prefix, shortest, longest, length_penalty=1.0):
    sentences = [
        [*prefix, *rest, EOS]
        for length in range(max(shortest, len(prefix)), longest + 1)
        for rest in itertools.product(WORDS, repeat=length - len(prefix))
    ]
    return sorted(((total(seed, s) / len(s) ** length_penalty, s) for s in sentences), reverse=True)


@pytest.mark.parametrize("prefixes", [[[]] * 3, [[4, 3]] * 3, [[3], [], [4, 0, 3]]])
@pytest.mark.parametrize("length_penalty", [0.0, 1.0])
def test_a_beam_that_holds_everything_ranks_as_brute_force(prefixes, length_penalty):
    seeds, limits = [0, 1, 2], [len(prefix) + extra for prefix, extra in zip(prefixes, (3, 1, 2), strict=True)]
    found = beam_search(TableDecoder(seeds, SIZE), BeamSettings(64, length_penalty=length_penalty), limits, prefixes)
    for seed, limit, prefix, hypotheses in zip(seeds, limits, prefixes, found, strict=True):
        expected = every_sentence(seed, prefix, 1, limit, length_penalty)
        assert [h.tokens for h in hypotheses] == [tokens for _, tokens in expected]
        assert [h.score for h in hypotheses] == pytest.approx([score for score, _ in expected], abs=1e-5)


def test_banned_tokens_cannot_follow_the_prefix_but_may_come_later():
    banned = torch.arange(SIZE) == 3
    found, unforced = beam_search(TableDecoder([7, 7], SIZE), BeamSettings(64), [3, 3], [[4], []], banned)
    assert [h.tokens for h in unforced] == [s for _, s in every_sentence(7, [], 1, 3)]
    assert [h.tokens for h in found] == [s for _, s in every_sentence(7, [4], 1, 3) if s[1] != 3]


@pytest.mark.parametrize("order", [1, 2, 3])
def test_repeated_ngrams_are_ruled_out(order):
    def repeats(tokens):
        return max(Counter(zip(*(tokens[n:] for n in range(order)), strict=False)).values(), default=0) > 1

    (found,) = beam_search(TableDecoder([3], SIZE), BeamSettings(128, no_repeat_ngram=order), [4])
    assert [h.tokens for h in found] == [s for _, s in every_sentence(3, [], 1, 4) if not repeats(s)]


def published_diverse_search(seed, groups, width, strength, length):
    """Vijayakumar et al.'s algorithm for sentences of one length, trying every extension of every beam."""
    beams = [[[]] for _ in range(groups)]
    for _ in range(length):
        used = Counter()
        for group in range(groups):
            options = [[*beam, word] for beam in beams[group] for word in WORDS]
            beams[group] = sorted(options, key=lambda s: strength * used[s[-1]] - total(seed, s))[:width]
            used.update({beam[-1] for beam in beams[group]})
    return sorted([*beam, EOS] for group in beams for beam in group)


@pytest.mark.parametrize(("groups", "width", "strength"), [(5, 1, 0.5), (3, 2, 1.0), (2, 3, 4.0), (3, 1, 0.0)])
def test_diverse_search_is_the_published_algorithm_and_reports_the_models_own_score(groups, width, strength):
    settings = BeamSettings(groups * width, groups, strength, min_length=4)
    for seed, found in enumerate(beam_search(TableDecoder(range(20), SIZE), settings, [4] * 20)):
        assert sorted(h.tokens for h in found) == published_diverse_search(seed, groups, width, strength, 4)
        assert [h.score for h in found] == pytest.approx(
            sorted((total(seed, h.tokens) / 5 for h in found), reverse=True), abs=1e-5
        )


def test_groups_of_one_may_end_at_any_step_and_ending_is_penalised_like_a_word():
    for seed, found in enumerate(beam_search(TableDecoder(range(30), SIZE), BeamSettings(4, 4, 0.7), [6] * 30)):
        sentences = [[] for _ in range(4)]
        for step in range(7):
            used = Counter()
            for sentence in (s for s in sentences if s[-1:] != [EOS]):
                lprobs = table_lprobs(seed, sentence, SIZE)
                allowed = [EOS] if step == 6 else WORDS if step == 0 else [*WORDS, EOS]
                sentence.append(max(allowed, key=lambda token, p=lprobs, u=used: p[token] - 0.7 * u[token]))
                used[sentence[-1]] += 1
        assert sorted(h.tokens for h in found) == sorted(sentences)


def assert_same(ours, theirs):
    assert [h.tokens for h in ours] == [h["tokens"].tolist() for h in theirs]
    assert [h.score for h in ours] == pytest.approx([float(h["score"]) for h in theirs], abs=1e-4)


@pytest.mark.fairseq
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"length_penalty": 1.7, "min_length": 3}, {"len_penalty": 1.7, "min_len": 3}),
        ({"unknown_penalty": 2.0}, {"unk_penalty": 2.0}),
    ],
)
def test_one_group_is_fairseqs_beam_search(seed, ours, theirs):
    models = [stock_transformer(seed=seed + 10 * member)[0] for member in range(1 + seed % 2)]
    source = source_batch([5, 2, 7], seed)
    generator = SequenceGenerator(models, models[0].decoder.dictionary, beam_size=4, max_len_b=9, **theirs)
    with torch.no_grad():
        decoder = Ensemble([TransformerDecoder(model.decoder, model.encoder(**source)) for model in models])
    found = beam_search(decoder, BeamSettings(4, **ours), [9] * 3)
    for pair in zip(found, generator.generate(models, {"net_input": source}), strict=True):
        assert_same(*pair)


@pytest.mark.fairseq
@pytest.mark.parametrize("seed", range(8))
def test_a_forced_prefix_gives_what_fairseqs_prefix_tokens_gives(seed):
    model, dictionary = stock_transformer(seed=seed)
    source, prefix = source_batch([6], seed), [5, 9, 4, 7][: 1 + seed % 4]
    generator = SequenceGenerator([model], dictionary, beam_size=4, max_len_b=12)
    (theirs,) = generator.generate([model], {"net_input": source}, prefix_tokens=torch.tensor([prefix]))
    with torch.no_grad():
        decoder = TransformerDecoder(model.decoder, model.encoder(**source))
    passes = []
    model.decoder.layers[0].fc1.register_forward_hook(lambda module, inputs, output: passes.append(output.shape[:2]))
    assert_same(beam_search(decoder, BeamSettings(4), [12], [prefix])[0], theirs)
    assert passes[0] == (1, 1 + len(prefix))  # the prefix goes through once, for all beams


@pytest.mark.parametrize("settings", [{"beam": 5, "groups": 2}, {"beam": 0}, {"strength": -0.5}])
def test_impossible_settings_are_refused(settings):
    with pytest.raises(UserError):
        BeamSettings(**settings)
