"""Beam search, plain or diverse, and greedy search. Both can force a prefix, and both obey the same rules.

A search begins each sentence with its *start*, the tokens that the model expects before any output: an end of
sentence for fairseq, a language tag, or a chat model's whole prompt. Then comes its *prefix*, the output that is
forced. The sentences of a batch are padded in front with *gaps*, so that their prefixes end in the same column.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from fairseq_divslt.decoding import native
from fairseq_divslt.decoding.decoders import Decoder, Rows
from fairseq_divslt.decoding.transformer import TransformerDecoder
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
    def scored(
        cls, tokens: list[int], token_scores: list[float], length_penalty: float, peaks: Sequence[int] = ()
    ) -> "Hypothesis":
        """Make a hypothesis whose score is the sum of `token_scores` over its length to the power `length_penalty`."""
        return cls(tokens, token_scores, sum(token_scores) / len(tokens) ** length_penalty, list(peaks))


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
    scores_prefixes: bool = True,
) -> list[list[Hypothesis]]:
    """Return each sentence's hypotheses, best first. Groups may repeat one another.

    Diverse search (Vijayakumar et al. 2016) splits the beams into *groups*, and charges each for the tokens that
    earlier groups chose at that step. Each group keeps its beams by fairseq's rule, so with one group the result is
    fairseq's: an end of sentence counts if it ranks within the group's width, the best other candidates go on, and
    the group stops once it has as many finished hypotheses as beams.

    A sentence's output begins with its entry in `prefixes`, which the decoder reads after its entry in `starts` (by
    default, an end of sentence). `banned_after_prefix` marks the tokens that may not come first after a prefix.
    With `watched` (sentences, source), hypotheses carry the peaks of their attention among those source positions.
    Without `scores_prefixes`, the output layer does not run on the prefixes, whose tokens then score 0.
    """
    count, device, end = decoder.sentences, decoder.device, special.ends[0]
    beam, width = settings.beam, settings.beam // settings.groups
    prefixes = prefixes or [()] * count
    longest = max(map(len, prefixes))
    lengths = torch.tensor(list(map(len, prefixes)), device=device)
    tokens = first_tokens(starts or [(end,)] * count, prefixes, special.gap, device)
    lead = tokens.size(2) - longest  # the columns in which no sentence's prefix has begun
    lprobs = decoder.advance(tokens, longest + 1 if scores_prefixes else 1)
    forced = lprobs.new_zeros(count, longest)
    if scores_prefixes:
        forced = lprobs[:, 0, :-1].gather(2, tokens[:, 0, lead:, None].clamp(min=0))[..., 0]
        forced = forced.masked_fill(torch.arange(longest, device=device) < longest - lengths[:, None], 0)
    tokens, token_scores = tokens.expand(-1, beam, -1), forced[:, None].expand(-1, beam, -1)
    lprobs = _constrain_first(lprobs[:, :, -1], lengths, banned_after_prefix, special).repeat(1, beam, 1)
    scores = lprobs.new_full((count, beam), -math.inf)
    scores[:, ::width] = forced.sum(1, keepdim=True)
    peaks = tokens[:, :, :0]

    finished: list[list[Hypothesis]] = [[] for _ in range(count)]
    running = torch.arange(count, device=device)
    limits = torch.tensor(max_lengths, device=device)
    room = torch.full((count, settings.groups), width, device=device)
    while True:
        is_first = tokens.size(2) == lead + longest
        _constrain(lprobs, tokens, lengths, limits[running], settings, special)
        step = _extend(scores[:, :, None] + lprobs, room, settings.strength, end)
        if step.ended:
            ended = tuple(torch.tensor(step.ended, device=device).T)
            paths = torch.cat([token_scores[ended], lprobs[(*ended, end)][:, None]], 1).tolist()
            for n, (sentence, row) in enumerate(zip(running[ended[0]].tolist(), tokens[ended].tolist(), strict=True)):
                gap = longest - len(prefixes[sentence])
                seen = () if watched is None else peaks[step.ended[n]].tolist()
                output = [*row[lead + gap :], end]
                finished[sentence].append(Hypothesis.scored(output, paths[n][gap:], settings.length_penalty, seen))

        rows = step.scores.isfinite().any(1).nonzero()[:, 0]
        if not len(rows):
            return [sorted(hypotheses, key=lambda hypothesis: -hypothesis.score) for hypotheses in finished]
        parents, chosen = step.parents[rows], step.tokens[rows, :, None]
        picked = rows[:, None], parents
        if watched is not None:
            latest = _peaks(decoder, watched[running])
            latest = latest[:, -1:].expand(-1, beam) if is_first else latest
            peaks = torch.cat([peaks[picked], latest[picked][..., None]], 2)
        running, room, scores, lengths = running[rows], room[rows], step.scores[rows], lengths[rows] + 1
        token_scores = torch.cat([token_scores[picked], lprobs[(*picked, chosen[..., 0])][..., None]], 2)
        tokens = torch.cat([tokens[picked], chosen], 2)
        decoder.select(rows, torch.zeros_like(parents) if is_first else parents)
        lprobs = decoder.advance(chosen)[:, :, 0]


@dataclass(frozen=True)
class _Step:
    """One step's result: the beams that go on, each (sentences, beams), and the (sentence, beam) pairs that ended."""

    scores: Tensor
    parents: Tensor
    tokens: Tensor
    ended: list[tuple[int, int]]


def _extend(candidates: Tensor, room: Tensor, strength: float, end: int) -> _Step:
    """Choose among `candidates` (sentences, beams, V), one group after another.

    `room` (sentences, groups) is how many more hypotheses each group may finish, and is counted down.
    """
    count, beam, vocabulary = candidates.shape
    groups = room.size(1)
    width = beam // groups
    penalty = candidates.new_zeros(count, 1, vocabulary if groups > 1 else 0)
    kept, ended = [], []
    for group, members in enumerate(candidates.split(width, 1)):
        best = native.best((members - penalty if group else members).flatten(1), 2 * width)
        scores = members.flatten(1).gather(1, best)
        parents, tokens = best // vocabulary + group * width, best % vocabulary
        is_end = tokens == end
        ends = (is_end & scores.isfinite())[:, :width]
        ends &= ends.cumsum(1) <= room[:, group, None]
        room[:, group] -= ends.sum(1)
        ended += list(zip(ends.nonzero()[:, 0].tolist(), parents[:, :width][ends].tolist(), strict=True))

        going_on = is_end.byte().argsort(dim=1, stable=True)[:, :width]
        scores = scores.masked_fill(is_end | (room[:, group, None] == 0), -math.inf).gather(1, going_on)
        tokens = tokens.gather(1, going_on).masked_fill(~scores.isfinite(), end)
        kept.append((scores, parents.gather(1, going_on), tokens))
        if group + 1 < groups:
            used = penalty.new_zeros(count, vocabulary).scatter_(1, tokens, strength)
            used[:, end] = ends.any(1) * strength
            penalty += used[:, None]
    scores, parents, tokens = (torch.cat(part, 1) for part in zip(*kept, strict=True))
    return _Step(scores, parents, tokens, ended)


def with_the_best_first(
    decoder: TransformerDecoder, found: Sequence[list[Hypothesis]], prefixes: Rows, length_penalty: float
) -> list[list[Hypothesis]]:
    """Take what `beam_search` has `found` without `scores_prefixes`, and put each sentence's best hypothesis first.

    All of a sentence's hypotheses share the prefix, so its score changes no step of the search. It counts only in the
    final ranking, where it is divided by each one's length. It is never positive, and so costs the longest the least:
    it is needed only where a longer hypothesis has lost.

    The `decoder` was told to `keep_first_states` before that search.
    """
    undecided = [
        sentence
        for sentence, hypotheses in enumerate(found)
        if prefixes[sentence]
        and any(len(h.tokens) ** length_penalty > len(hypotheses[0].tokens) ** length_penalty for h in hypotheses)
    ]
    ranked = list(found)
    if not undecided:
        return ranked
    # Prefixes end in the last column, and a token's score comes from the column before its own.
    places = [(s, place - len(prefixes[s]) - 1, token) for s in undecided for place, token in enumerate(prefixes[s])]
    sentences, columns, tokens = torch.tensor(places, device=decoder.device).T
    scores = iter(decoder.first_lprobs(sentences, columns).gather(1, tokens[:, None])[:, 0].tolist())
    for sentence in undecided:
        forced = [next(scores) for _ in prefixes[sentence]]
        rescored = [
            Hypothesis.scored(h.tokens, forced + h.token_scores[len(forced) :], length_penalty, h.peaks)
            for h in found[sentence]
        ]
        ranked[sentence] = sorted(rescored, key=lambda hypothesis: -hypothesis.score)
    return ranked


@dataclass(frozen=True)
class GreedyPath:
    """One sentence's result, laid out as a `Hypothesis` is."""

    tokens: list[int]
    peaks: list[int]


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
) -> list[list[GreedyPath]]:
    """Return each sentence's path, or none if the model gave it no finite score. See `beam_search` for the arguments.

    This is what a beam of 1 finds, without the work that only a score needs. A pass through the decoder reads all its
    weights, whether for one token or for a few. So if the decoder `can_retract` tokens, the first pass also takes the
    `guesses` at what follows the prefixes. As far as the choices after a guess's tokens are that guess, they are the
    search's own steps, and the rest is taken back. So no guess changes a result.
    """
    device, end, count = decoder.device, special.ends[0], decoder.sentences
    if guesses is None or not getattr(decoder, "can_retract", False):
        guesses = [()] * count
    guesses = [guess[: max(0, most - len(p))] for guess, p, most in zip(guesses, prefixes, max_lengths, strict=True)]
    paths = [GreedyPath(list(prefix), []) for prefix in prefixes]
    running, failed = list(range(count)), set()

    def choose(scores: Tensor, outputs: Rows) -> list[list[tuple[int | None, int]]]:
        """Return the best token and the peak in each column of `scores` (rows, columns, V), after these `outputs`."""
        owners = [sentence for sentence in running for _ in range(scores.size(1))]
        lengths, limits = torch.tensor([list(map(len, outputs)), [max_lengths[s] for s in owners]], device=device)
        before, flat = lengths.new_empty(0, 0, 0), scores.flatten(0, 1)
        if settings.no_repeat_ngram:
            before = first_tokens([starts[sentence] for sentence in owners], outputs, special.gap, device)
        _constrain(flat[:, None], before, lengths, limits, settings, special)
        best = native.best(flat, 1)
        chosen = zip(best.tolist(), flat.gather(1, best).tolist(), strict=True)
        tokens = (token if math.isfinite(score) else None for (token,), (score,) in chosen)
        peaks = [[0] * scores.size(1)] * len(running) if watched is None else _peaks(decoder, watched[running]).tolist()
        return [[(next(tokens), peak) for peak in row] for row in peaks]

    # The first pass chooses after each prefix, and after each token of its guess. A row's earlier columns mean nothing.
    columns = 1 + max(map(len, guesses))
    guessed = [[*prefix, *guess] for prefix, guess in zip(prefixes, guesses, strict=True)]
    scores = decoder.advance(first_tokens(starts, guessed, special.gap, device), columns)[:, 0]
    rows, firsts, lengths = torch.tensor(
        [running, [columns - 1 - len(guess) for guess in guesses], list(map(len, prefixes))], device=device
    )
    scores[rows, firsts] = _constrain_first(scores[rows, firsts, None], lengths, banned_after_prefix, special)[:, 0]
    choices = choose(scores, [row[: max(0, len(row) - back)] for row in guessed for back in reversed(range(columns))])
    while True:
        going_on, wrong = [], []
        for row, (sentence, row_choices) in enumerate(zip(running, choices, strict=True)):
            path, guess = paths[sentence], guesses[sentence]
            for right, (token, peak) in enumerate(row_choices[-1 - len(guess) :]):
                if token is None:
                    failed.add(sentence)
                    break
                path.tokens.append(token)
                if token == end:
                    break
                if watched is not None:
                    path.peaks.append(peak)
                if len(path.tokens) >= max_lengths[sentence]:  # it can only end, which needs no pass
                    path.tokens.append(end)
                    break
                if right == len(guess) or token != guess[right]:
                    going_on.append(row)
                    wrong.append(len(guess) - right)
                    break
        if not going_on:
            return [[] if sentence in failed else [path] for sentence, path in enumerate(paths)]
        if len(going_on) < len(running):
            rows = torch.tensor(going_on, device=device)
            decoder.select(rows, torch.zeros_like(rows)[:, None])
            running = [running[row] for row in going_on]
        if any(wrong):
            decoder.retract(wrong)
        guesses, outputs = [()] * count, [paths[sentence].tokens for sentence in running]
        latest = torch.tensor([[output[-1:]] for output in outputs], device=device)
        choices = choose(decoder.advance(latest, 1)[:, 0], outputs)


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


def _constrain_first(lprobs: Tensor, lengths: Tensor, banned: Tensor | None, special: SpecialTokens) -> Tensor:
    """Return `lprobs` (sentences, 1, V) without what may not come first after prefixes of these `lengths`.

    `banned` (V), or (sentences, 1, V), applies to the sentences that have a prefix.
    """
    if banned is not None:
        lprobs = lprobs.masked_fill(banned & (lengths > 0)[:, None, None], -math.inf)
    for token in special.never_first:
        lprobs[lengths == 0, :, token] = -math.inf
    return lprobs


def _constrain(
    lprobs: Tensor, tokens: Tensor, lengths: Tensor, limits: Tensor, settings: BeamSettings, special: SpecialTokens
) -> None:
    """Rule out, in `lprobs` (sentences, beams, V), what may not follow `tokens` (sentences, beams, columns).

    A sentence whose length has reached its limit can only end.
    """
    columns, order, at_limit = tokens.size(2), settings.no_repeat_ngram, lengths >= limits
    lprobs.nan_to_num_(nan=-math.inf, neginf=-math.inf)
    end = lprobs[:, :, special.ends[0]]
    for token in special.ends[1:]:
        end = end.maximum(lprobs[:, :, token])
    end = end.masked_fill(((lengths < settings.min_length) & ~at_limit)[:, None], -math.inf)
    lprobs.index_fill_(2, lengths.new_tensor(special.never + special.ends[1:]), -math.inf)
    if settings.unknown_penalty and special.unknown is not None:
        lprobs[:, :, special.unknown] -= settings.unknown_penalty
    if 0 < order <= columns:
        ngrams = tokens.unfold(2, order, 1)
        repeats = (ngrams[..., :-1] == tokens[:, :, None, columns - order + 1 :]).all(3)
        repeats &= ngrams[..., -1] != special.gap
        lprobs.scatter_(2, ngrams[..., -1].masked_fill(~repeats, special.ends[0]), -math.inf)
    lprobs.index_fill_(0, at_limit.nonzero()[:, 0], -math.inf)
    lprobs[:, :, special.ends[0]] = end


def _peaks(decoder: Decoder, watched: Tensor) -> Tensor:
    """Return the position that each beam attends to most, among those that `watched` (sentences, source) marks."""
    assert decoder.attention is not None
    return decoder.attention.masked_fill(~watched[:, None], -1).argmax(2)
