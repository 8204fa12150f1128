"""The one beam search: plain, diverse (Vijayakumar et al. 2016), and with a forced prefix.

Diverse search splits the beams into *groups*, and charges each for the tokens that earlier groups chose at that step.
Each group keeps its beams by fairseq's rule, so with one group the result is fairseq's: an end of sentence counts
if it ranks within the group's width, the best other candidates go on, and the group stops once it has as many
finished hypotheses as beams.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import cast

import torch
from torch import Tensor

from fairseq_divslt.decoding.constraints import (
    FAIRSEQ_TOKENS,
    BeamSettings,
    Rows,
    SpecialTokens,
    constrain,
    constrain_first,
    first_tokens,
)
from fairseq_divslt.decoding.decoders import Decoder, PrefixDecoder, attention_peaks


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

    A sentence's output begins with its entry in `prefixes`, which the decoder reads after its entry in `starts` (by
    default, an end of sentence). `banned_after_prefix` marks the tokens that may not come first after a prefix.
    With `watched` (sentences, source), hypotheses carry the peaks of their attention among those source positions.
    Without `scores_prefixes`, the output layer does not run on the prefixes, whose tokens then score 0.
    Longer starts and these two options need a `PrefixDecoder`.
    """
    count, device, end = decoder.sentences, decoder.device, special.ends[0]
    beam, width = settings.beam, settings.beam // settings.groups
    prefixes = prefixes or [()] * count
    longest = max(map(len, prefixes))
    lengths = torch.tensor(list(map(len, prefixes)), device=device)
    tokens = first_tokens(starts or [(end,)] * count, prefixes, special.gap, device)
    lead = tokens.size(2) - longest  # the columns in which no sentence's prefix has begun
    scored = longest + 1 if scores_prefixes else 1
    lprobs = (
        decoder.advance(tokens) if scored == tokens.size(2) else cast(PrefixDecoder, decoder).advance(tokens, scored)
    )
    forced = lprobs.new_zeros(count, longest)
    if scores_prefixes:
        forced = lprobs[:, 0, :-1].gather(2, tokens[:, 0, lead:, None].clamp(min=0))[..., 0]
        forced = forced.masked_fill(torch.arange(longest, device=device) < longest - lengths[:, None], 0)
    tokens, token_scores = tokens.expand(-1, beam, -1), forced[:, None].expand(-1, beam, -1)
    lprobs = constrain_first(lprobs[:, :, -1], lengths, banned_after_prefix, special).repeat(1, beam, 1)
    scores = lprobs.new_full((count, beam), -math.inf)
    scores[:, ::width] = forced.sum(1, keepdim=True)
    peaks = tokens[:, :, :0]

    finished: list[list[Hypothesis]] = [[] for _ in range(count)]
    running = torch.arange(count, device=device)
    limits = torch.tensor(max_lengths, device=device)
    room = torch.full((count, settings.groups), width, device=device)
    while True:
        is_first = tokens.size(2) == lead + longest
        constrain(lprobs, tokens, lengths, limits[running], settings, special)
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
            latest = attention_peaks(cast(PrefixDecoder, decoder), watched[running])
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
    penalty = candidates.new_zeros(count, 1, vocabulary)
    kept, ended = [], []
    for group, members in enumerate(candidates.split(width, 1)):
        best = (members - penalty if group else members).flatten(1).topk(2 * width).indices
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
