"""Beam search, plain or diverse, and greedy search. Both can force a prefix, and both obey the same rules.

A search begins each sentence with its *start*, the tokens that the model expects before any output: an end of
sentence for fairseq, a language tag, or a chat model's whole prompt. Then comes its *prefix*, the output that is
forced. The sentences of a batch are padded in front with *gaps*, so that their prefixes end in the same column.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairseq_divslt.decoding import native
from fairseq_divslt.decoding.decoders import Decoder, Rows
from fairseq_divslt.errors import UserError
from fairseq_divslt.text.vocabulary import EOS, PAD, UNK


@dataclass(frozen=True)
class SpecialTokens:
    """The ids that a search treats specially. The defaults are those of fairseq's dictionaries."""

    ends: tuple[int, ...] = (EOS,)  # each ends a sentence, and the first is written for any of them
    gap: int = PAD  # what the decoder takes for a gap
    never: tuple[int, ...] = (PAD,)  # these are never written
    never_first: tuple[int, ...] = ()  # these never begin a sentence
    unknown: int | None = UNK


FAIRSEQ_TOKENS = SpecialTokens()


@dataclass(frozen=True)
class BeamSettings:
    """How wide a search is, how it scores lengths, and how much its groups of beams must differ."""

    beam: int = 5
    groups: int = 1
    strength: float = 0.0  # what a token costs a group for each earlier group that chose it at this step
    min_length: int = 1  # lengths count the prefix, but neither the start nor the end of sentence
    length_penalty: float = 1.0
    unknown_penalty: float = 0.0
    no_repeat_ngram: int = 0

    def __post_init__(self) -> None:
        if self.beam < 1 or self.groups < 1 or self.beam % self.groups:
            raise UserError(f"a beam of {self.beam} cannot be split into {self.groups} equal groups.")
        if self.strength < 0:
            raise UserError(f"the diversity strength is a cost, and cannot be negative ({self.strength}).")


@dataclass(frozen=True)
class Hypothesis:
    """A finished translation with its log-probabilities."""

    tokens: list[int]  # from the start of the prefix to the end of sentence
    token_scores: list[float]
    score: float  # the model's own, normalised by length; the diversity penalty is no part of it
    peaks: list[int] = field(default_factory=list)  # the source position that each searched token attends to most

    @classmethod
    def scored(cls, tokens: list[int], scores: list[float], penalty: float, peaks: Sequence[int] = ()) -> "Hypothesis":
        """Make a hypothesis whose score is the sum of its tokens' `scores` over its length to the power `penalty`."""
        return cls(tokens, scores, sum(scores) / len(tokens) ** penalty, list(peaks))


@dataclass(frozen=True)
class _Rules:
    """What may come next in each sentence of a search. `beam_search` explains the fields."""

    settings: BeamSettings
    special: SpecialTokens
    max_lengths: Sequence[int]
    starts: Rows
    prefixes: Rows
    banned_after_prefix: Tensor | None

    def best(self, lprobs: Tensor, rows: Sequence[tuple[int, Sequence[int]]], count: int) -> list[tuple[Any, Any]]:
        """Return the `count` best log-probabilities that are allowed in each row of `lprobs`, and their tokens.

        `rows` has each one's sentence and its output so far. One whose length has reached its limit can only end.
        """
        settings, special, end = self.settings, self.special, self.special.ends[0]
        firsts = {row: s for row, (s, output) in enumerate(rows) if len(output) == len(self.prefixes[s]) > 0}
        if firsts and self.banned_after_prefix is not None:
            banned = self.banned_after_prefix.expand(len(self.prefixes), 1, -1)[list(firsts.values()), 0]
            lprobs[list(firsts)] = lprobs[list(firsts)].masked_fill_(banned, -math.inf)
        for token in special.never_first:
            lprobs[[row for row, (_, output) in enumerate(rows) if not output], token] = -math.inf
        ending = lprobs[:, special.ends].amax(1)
        lprobs[:, special.never + special.ends[1:]] = -math.inf
        if settings.unknown_penalty and special.unknown is not None:
            lprobs[:, special.unknown] -= settings.unknown_penalty
        for row, (sentence, output) in enumerate(rows if (order := settings.no_repeat_ngram) else ()):
            had = [*self.starts[sentence], *output]
            ngrams = (had[n : n + order] for n in range(len(had) - order + 1))
            lprobs[row, [last for *before, last in ngrams if before == had[len(had) - order + 1 :]]] = -math.inf
        if full := [row for row, (s, output) in enumerate(rows) if len(output) >= self.max_lengths[s]]:
            lprobs[full] = -math.inf
        if short := [n for n, (s, out) in enumerate(rows) if len(out) < min(settings.min_length, self.max_lengths[s])]:
            ending[short] = -math.inf
        lprobs[:, end] = ending
        return list(zip(*native.best(lprobs, min(count, lprobs.size(1))), strict=True))


class _Beam(NamedTuple):
    """A hypothesis that may go on. Its `score` is not normalised, and is minus infinity if it only fills a place."""

    score: float
    tokens: tuple[int, ...]
    token_scores: tuple[float, ...]
    peaks: tuple[int, ...] = ()
    parent: int = 0  # its row in the step before


@torch.no_grad()
def beam_search(
    decoder: Decoder,
    settings: BeamSettings,
    max_lengths: Sequence[int],
    prefixes: Rows | None = None,
    banned_after_prefix: Tensor | None = None,
    *,
    special: SpecialTokens = FAIRSEQ_TOKENS,
    starts: Rows | None = None,
    watched: Tensor | None = None,
) -> list[list[Hypothesis]]:
    """Return each sentence's hypotheses, best first. Groups may repeat one another.

    Diverse search (Vijayakumar et al. 2016) splits the beams into *groups*, and charges each for the tokens that
    earlier groups chose at that step. Each group keeps its beams by fairseq's rule, so with one group the result is
    fairseq's: an end of sentence counts if it ranks within the group's width, the best other candidates go on, and
    the group stops once it has as many finished hypotheses as beams.

    A sentence's output begins with its entry in `prefixes`, which the decoder reads after its entry in `starts` (by
    default, an end of sentence). `banned_after_prefix` marks the tokens that may not come first after a prefix.
    With `watched` (sentences, source), hypotheses carry the peaks of their attention among those source positions.
    """
    count, device, end = decoder.sentences, decoder.device, special.ends[0]
    width, starts, prefixes = settings.beam // settings.groups, starts or [(end,)] * count, prefixes or [()] * count
    rules = _Rules(settings, special, max_lengths, starts, prefixes, banned_after_prefix)
    longest, tokens = max(map(len, prefixes)), first_tokens(starts, prefixes, special.gap, device)
    lprobs, forced = decoder.advance(tokens, longest + 1), [list[float]()] * count
    if longest:
        forced = lprobs[:, 0, :-1].gather(2, tokens[:, 0, -longest:, None].clamp(min=0))[..., 0].tolist()
    forced = [scores[longest - len(prefix) :] for scores, prefix in zip(forced, prefixes, strict=True)]
    running = {s: [_Beam(sum(forced[s]), tuple(prefixes[s]), tuple(forced[s]))] for s in range(count)}
    finished: list[list[Hypothesis]] = [[] for _ in range(count)]
    room = [[width] * settings.groups for _ in range(count)]
    while True:
        rows, size = [(sentence, beam.tokens) for sentence, beams in running.items() for beam in beams], lprobs.size(1)
        # A beam needs tokens for a whole group, besides the end and those that earlier groups may have taken.
        options = rules.best(lprobs[:, :, -1].flatten(0, 1), rows, settings.beam + 1)
        peaks = [] if watched is None else _peaks(decoder, watched[list(running)])[:, -size:].tolist()
        kept = []
        for n, (sentence, beams) in enumerate(list(running.items())):
            going_on, ended = _extend(beams, options[n * size : (n + 1) * size], room[sentence], settings, end)
            for one in ended:
                found = list(one.tokens), list(one.token_scores), settings.length_penalty, one.peaks
                finished[sentence].append(Hypothesis.scored(*found))
            if peaks:
                going_on = [one._replace(peaks=(*one.peaks, peaks[n][one.parent])) for one in going_on]
            running[sentence] = going_on
            if max(going_on).score > -math.inf:
                kept.append(n)
            else:
                del running[sentence]
        if not kept:
            return [sorted(hypotheses, key=lambda hypothesis: -hypothesis.score) for hypotheses in finished]
        steps = np.array([(one.parent, one.tokens[-1]) for beams in running.values() for one in beams], np.int64)
        parents, chosen = torch.from_numpy(steps).to(device).view(len(kept), -1, 2).unbind(2)
        decoder.select(torch.tensor(kept, device=device), parents)
        lprobs = decoder.advance(chosen[..., None])


def _extend(
    beams: Sequence[_Beam], options: Sequence[tuple[Any, Any]], room: list[int], settings: BeamSettings, end: int
) -> tuple[list[_Beam], list[_Beam]]:
    """Choose among the `options` of a sentence's `beams`, group by group. Return those that go on, and those that end.

    `room` is how many more hypotheses each group may finish, and is counted down. At first, all share the one beam.
    """
    width, costs = settings.beam // settings.groups, dict[int, float]()
    going_on, ended = [], []
    for group in range(settings.groups):
        ranked = sorted(
            (costs.get(token, 0) - score, row, token, score, lprob)
            for row in (range(group * width, (group + 1) * width) if len(beams) > 1 else [0])
            for lprob, token in zip(*options[row], strict=True)
            if (score := beams[row].score + lprob) > -math.inf
        )
        ends = [one for one in ranked[:width] if one[2] == end][: room[group]]
        room[group] -= len(ends)
        others = [one for one in ranked[: 2 * width] if one[2] != end][: width if room[group] else 0]
        for token in {one[2] for one in ends + others}:
            costs[token] = costs.get(token, 0) + settings.strength
        new = [
            _Beam(score, (*beams[row].tokens, token), (*beams[row].token_scores, lprob), beams[row].peaks, row)
            for _, row, token, score, lprob in ends + others + [(0, 0, end, -math.inf, 0)] * (width - len(others))
        ]
        ended += new[: len(ends)]
        going_on += new[len(ends) :]
    return going_on, ended


@torch.no_grad()
def greedy_search(
    decoder: Any,
    settings: BeamSettings,
    max_lengths: Sequence[int],
    prefixes: Rows,
    banned_after_prefix: Tensor | None,
    *,
    special: SpecialTokens,
    starts: Rows,
    watched: Tensor | None = None,
    guesses: Rows | None = None,
) -> list[list[Hypothesis]]:
    """Return each sentence's path, or none if the model gave it no finite score. See `beam_search` for the arguments.

    This is what a beam of 1 finds, but it is given no scores. A pass through the decoder reads all its
    weights, whether for one token or for a few. So if the decoder `can_retract` tokens, the first pass also takes the
    `guesses` at what follows the prefixes. As far as the choices after a guess's tokens are that guess, they are the
    search's own steps, and the rest is taken back. So no guess changes a result.
    """
    device, end, count = decoder.device, special.ends[0], decoder.sentences
    if guesses is None or not getattr(decoder, "can_retract", False):
        guesses = [()] * count
    guesses = [guess[: max(0, most - len(p))] for guess, p, most in zip(guesses, prefixes, max_lengths, strict=True)]
    rules = _Rules(settings, special, max_lengths, starts, prefixes, banned_after_prefix)
    paths, running = [Hypothesis(list(prefix), [], 0) for prefix in prefixes], list(range(count))
    guessed = [[*prefix, *guess] for prefix, guess in zip(prefixes, guesses, strict=True)]
    tokens = first_tokens(starts, guessed, special.gap, device)
    while True:
        # A pass chooses after each output, and after each token of its guess. A row's earlier columns mean nothing.
        columns, read = 1 + max(map(len, guesses)), [(s, [*paths[s].tokens, *guesses[s]]) for s in running]
        rows = [(s, row[: max(0, len(row) - back)]) for s, row in read for back in reversed(range(columns))]
        choices = rules.best(decoder.advance(tokens, columns).flatten(0, 2), rows, 1)
        peaks = [] if watched is None else _peaks(decoder, watched[running]).flatten().tolist()
        wrong = {}  # by the row of each sentence that goes on, the tokens of its guess that are taken back
        for row, sentence in enumerate(running):
            path, guess, first = paths[sentence], guesses[sentence], (row + 1) * columns - 1 - len(guesses[sentence])
            for right, ((score,), (token,)) in enumerate(choices[first : (row + 1) * columns]):
                if not math.isfinite(score):
                    path.tokens.clear()
                    break
                path.tokens.append(token)
                if token == end:
                    break
                path.peaks.extend(peaks[first + right : first + right + 1])
                if len(path.tokens) >= max_lengths[sentence]:  # it can only end, which needs no pass
                    path.tokens.append(end)
                    break
                if right == len(guess) or token != guess[right]:
                    wrong[row] = len(guess) - right
                    break
        if not wrong:
            return [[path] if path.tokens else [] for path in paths]
        if len(wrong) < len(running):
            kept, running = torch.tensor(list(wrong), device=device), [running[row] for row in wrong]
            decoder.select(kept, torch.zeros_like(kept)[:, None])
        if any(wrong.values()):
            decoder.retract(list(wrong.values()))
        guesses, tokens = [()] * count, torch.tensor([[paths[s].tokens[-1:]] for s in running], device=device)


def score_endings(decoder: Decoder, start: Sequence[int], endings: Rows, gap: int) -> list[float]:
    """Return the log-probability of each of the `endings` after `start`. The `decoder` has a sentence for each."""
    longest = max(map(len, endings))
    tokens = first_tokens([start] * len(endings), endings, gap, decoder.device)
    lprobs = decoder.advance(tokens[:, :, :-1], longest)[:, 0].gather(2, tokens[:, 0, -longest:, None].clamp(min=0))
    return [sum(row[-len(ending) :]) for row, ending in zip(lprobs[..., 0].tolist(), endings, strict=True)]


def is_looping(tokens: Sequence[int]) -> bool:
    """Tell whether `tokens` end in a phrase that has come three times running, and for at least twelve tokens."""
    tails = ((tokens[-max(3 * period, 12) :], period) for period in range(1, len(tokens) // 3 + 1))
    return len(tokens) >= 12 and any(tail[period:] == tail[:-period] for tail, period in tails)


def first_tokens(starts: Rows, prefixes: Rows, gap: int, device: torch.device) -> Tensor:
    """Return each sentence's gaps, start and prefix, as (sentences, 1, columns)."""
    rows = [[*start, *prefix] for start, prefix in zip(starts, prefixes, strict=True)]
    columns = max(map(len, rows))
    return torch.tensor([[gap] * (columns - len(row)) + row for row in rows], device=device)[:, None]


def _peaks(decoder: Decoder, watched: Tensor) -> Tensor:
    """Return the position that each beam attends to most, among those that `watched` (sentences, source) marks."""
    assert decoder.attention is not None
    return decoder.attention.masked_fill(~watched[:, None], -1).argmax(2)
