"""Both searches under special tokens that are not fairseq's, against brute force."""

import itertools
import math
import random

import pytest
import torch

from fairseq_divslt.decoding.search import BeamSettings, SpecialTokens, beam_search, greedy_search

SIZE = 6
SPECIAL = SpecialTokens(ends=(4, 0), gap=-1, never=(5,), never_first=(3,), unknown=None)
STARTS, PREFIXES = [(5,), (1, 2, 5), (0, 3)], [(2, 1), (), (1,)]


def lprobs_after(history):
    draw = random.Random(repr([token for token in history if token >= 0]))
    return torch.tensor([draw.gauss(0, 1.5) for _ in range(SIZE)]).log_softmax(0).tolist()


class Table:
    device = torch.device("cpu")

    def __init__(self, sentences):
        self.sentences, self._rows = sentences, torch.zeros(sentences, 1, 0, dtype=torch.long)

    def advance(self, tokens, scored=None):
        self._rows = torch.cat([self._rows, tokens], 2)
        ends = range(self._rows.size(2) + 1)[-(scored or tokens.size(2)) :]
        return torch.tensor([[[lprobs_after(row[:n]) for n in ends] for row in beams] for beams in self._rows.tolist()])

    def select(self, sentences, beams):
        self._rows, self.sentences = self._rows[sentences[:, None], beams], len(sentences)


def score(start, tokens):
    last = lprobs_after([*start, *tokens])
    steps = [lprobs_after([*start, *tokens[:n]])[token] for n, token in enumerate(tokens)]
    return (sum(steps) + max(last[0], last[4])) / (len(tokens) + 1)


def test_a_beam_that_holds_everything_ranks_as_brute_force():
    found = beam_search(Table(3), BeamSettings(64, min_length=0), [3] * 3, PREFIXES, special=SPECIAL, starts=STARTS)
    for start, prefix, hypotheses in zip(STARTS, PREFIXES, found, strict=True):
        rests = [rest for n in range(4 - len(prefix)) for rest in itertools.product((1, 2, 3), repeat=n)]
        allowed = [[*prefix, *rest] for rest in rests if prefix or rest[:1] != (3,)]
        expected = sorted(((score(start, tokens), [*tokens, 4]) for tokens in allowed), reverse=True)
        assert [h.tokens for h in hypotheses] == [tokens for _, tokens in expected]
        assert [h.score for h in hypotheses] == pytest.approx([value for value, _ in expected], abs=1e-5)


@pytest.mark.parametrize("settings", [{"min_length": 0}, {"min_length": 4}, {"min_length": 3, "no_repeat_ngram": 2}])
def test_greedy_search_finds_what_a_beam_of_one_finds(settings):
    draw = random.Random(0)
    starts = [draw.choices(range(SIZE), k=draw.randint(1, 3)) for _ in range(60)]
    prefixes = [draw.choices((1, 2, 3), k=draw.randint(0, 2)) for _ in starts]
    arguments = BeamSettings(1, **settings), [draw.randint(2, 7) for _ in starts], prefixes, torch.arange(SIZE) == 2
    greedy, beam = (
        [[path.tokens for path in paths] for paths in search(Table(60), *arguments, special=SPECIAL, starts=starts)]
        for search in (greedy_search, beam_search)
    )
    assert greedy == beam and len({len(paths[0]) for paths in greedy if paths}) > 3


def test_greedy_search_finds_nothing_where_no_score_is_finite():
    decoder = Table(1)
    decoder.advance = lambda tokens, scored: torch.full((1, 1, 1, SIZE), math.nan)
    assert greedy_search(decoder, BeamSettings(1), [5], [()], None, special=SPECIAL, starts=[(5,)]) == [[]]
