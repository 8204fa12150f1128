"""The one beam search: plain, diverse (Vijayakumar et al. 2016), and with a forced prefix.

Each group keeps its beams by fairseq's rule, so with one group the result is fairseq's: an end of sentence counts
if it ranks within the group's width, the best other candidates go on, and the group stops once it has as many
finished hypotheses as beams.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_divslt.decoding.decoders import Decoder
from fairseq_divslt.errors import UserError
from fairseq_divslt.text.vocabulary import EOS, PAD, UNK


@dataclass(frozen=True)
class BeamSettings:
    beam: int = 5
    groups: int = 1
    strength: float = 0.0  # what a token costs a group for each earlier group that chose it at this step
    min_length: int = 1  # lengths count the prefix, but not the end of sentence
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
    tokens: list[int]  # from the start of the prefix to the end of sentence
    token_scores: list[float]
    score: float  # the model's own, normalised by length; the diversity penalty is no part of it

    @classmethod
    def scored(cls, tokens: list[int], token_scores: list[float], length_penalty: float) -> "Hypothesis":
        return cls(tokens, token_scores, sum(token_scores) / len(tokens) ** length_penalty)


@torch.no_grad()
def beam_search(
    decoder: Decoder,
    settings: BeamSettings,
    max_lengths: Sequence[int],
    prefixes: Sequence[Sequence[int]] | None = None,
    banned_after_prefix: Tensor | None = None,
) -> list[list[Hypothesis]]:
    """Each sentence's hypotheses, best first. Groups may repeat one another.

    `banned_after_prefix` (V) marks the tokens that may not come first after a sentence's prefix, if it has one.
    """
    count, device = decoder.sentences, decoder.device
    beam, width = settings.beam, settings.beam // settings.groups
    prefixes = prefixes or [()] * count
    longest = max(map(len, prefixes))
    gaps = [longest - len(prefix) for prefix in prefixes]  # prefixes are padded at the start, to end together
    start = torch.tensor([[PAD] * gap + [EOS, *p] for gap, p in zip(gaps, prefixes, strict=True)], device=device)
    lprobs = decoder.advance(start[:, None])
    forced = lprobs[:, 0, :-1].gather(2, start[:, 1:, None])[..., 0].masked_fill(start[:, :-1] == PAD, 0)
    tokens, token_scores = start[:, None, 1:].expand(-1, beam, -1), forced[:, None].expand(-1, beam, -1)
    lengths = longest - torch.tensor(gaps, device=device)
    lprobs = lprobs[:, :, -1]
    if banned_after_prefix is not None:
        lprobs = lprobs.masked_fill(banned_after_prefix & (lengths > 0)[:, None, None], -math.inf)
    lprobs = lprobs.repeat(1, beam, 1)
    scores = lprobs.new_full((count, beam), -math.inf)
    scores[:, ::width] = forced.sum(1, keepdim=True)

    finished: list[list[Hypothesis]] = [[] for _ in range(count)]
    running = torch.arange(count, device=device)
    limits = torch.tensor(max_lengths, device=device)
    room = torch.full((count, settings.groups), width, device=device)
    while True:
        is_first = tokens.size(2) == longest
        _constrain(lprobs, tokens, lengths, limits[running], settings)
        step = _extend(scores[:, :, None] + lprobs, room, settings.strength)
        if step.ended:
            ended = tuple(torch.tensor(step.ended, device=device).T)
            paths = torch.cat([token_scores[ended], lprobs[(*ended, EOS)][:, None]], 1).tolist()
            for sentence, own, path in zip(running[ended[0]].tolist(), tokens[ended].tolist(), paths, strict=True):
                gap = gaps[sentence]
                finished[sentence].append(Hypothesis.scored([*own[gap:], EOS], path[gap:], settings.length_penalty))

        rows = step.scores.isfinite().any(1).nonzero()[:, 0]
        if not len(rows):
            return [sorted(hypotheses, key=lambda hypothesis: -hypothesis.score) for hypotheses in finished]
        running, room, scores, lengths = running[rows], room[rows], step.scores[rows], lengths[rows] + 1
        parents, chosen = step.parents[rows], step.tokens[rows, :, None]
        picked = rows[:, None], parents
        token_scores = torch.cat([token_scores[picked], lprobs[(*picked, chosen[..., 0])][..., None]], 2)
        tokens = torch.cat([tokens[picked], chosen], 2)
        decoder.select(rows, torch.zeros_like(parents) if is_first else parents)
        lprobs = decoder.advance(chosen)[:, :, 0]


def _constrain(lprobs: Tensor, tokens: Tensor, lengths: Tensor, limits: Tensor, settings: BeamSettings) -> None:
    """Rule out, in `lprobs` (sentences, beams, V), what may not follow `tokens` (sentences, beams, padded length)."""
    columns, order, at_limit = tokens.size(2), settings.no_repeat_ngram, lengths >= limits
    lprobs.nan_to_num_(nan=-math.inf, neginf=-math.inf)
    end = lprobs[:, :, EOS].masked_fill(((lengths < settings.min_length) & ~at_limit)[:, None], -math.inf)
    lprobs[:, :, PAD] = -math.inf
    lprobs[:, :, UNK] -= settings.unknown_penalty
    if 0 < order <= columns:
        ngrams = tokens.unfold(2, order, 1)
        repeats = (ngrams[..., :-1] == tokens[:, :, None, columns - order + 1 :]).all(3)
        lprobs.scatter_(2, ngrams[..., -1].masked_fill(~repeats, PAD), -math.inf)
    lprobs[at_limit] = -math.inf
    lprobs[:, :, EOS] = end


@dataclass(frozen=True)
class _Step:
    """The beams that go on, each (sentences, beams), and the (sentence, beam) pairs that ended."""

    scores: Tensor
    parents: Tensor
    tokens: Tensor
    ended: list[tuple[int, int]]


def _extend(candidates: Tensor, room: Tensor, strength: float) -> _Step:
    """Choose among `candidates` (sentences, beams, V), one group after another.

    `room` (sentences, groups) is how many more hypotheses each group may finish, and is counted down.
    """
    count, beam, vocabulary = candidates.shape
    groups = room.size(1)
    width = beam // groups
    penalty = candidates.new_zeros(count, 1, vocabulary)
    kept, ended = [], []
    for group, own in enumerate(candidates.split(width, 1)):
        best = (own - penalty if group else own).flatten(1).topk(2 * width).indices
        scores, parents, tokens = own.flatten(1).gather(1, best), best // vocabulary + group * width, best % vocabulary
        is_end = tokens == EOS
        ends = (is_end & scores.isfinite())[:, :width]
        ends &= ends.cumsum(1) <= room[:, group, None]
        room[:, group] -= ends.sum(1)
        ended += list(zip(ends.nonzero()[:, 0].tolist(), parents[:, :width][ends].tolist(), strict=True))

        going_on = is_end.byte().argsort(dim=1, stable=True)[:, :width]
        scores = scores.masked_fill(is_end | (room[:, group, None] == 0), -math.inf).gather(1, going_on)
        tokens = tokens.gather(1, going_on).masked_fill(~scores.isfinite(), EOS)
        kept.append((scores, parents.gather(1, going_on), tokens))
        if group + 1 < groups:
            used = penalty.new_zeros(count, vocabulary).scatter_(1, tokens, strength)
            used[:, EOS] = ends.any(1) * strength
            penalty += used[:, None]
    scores, parents, tokens = (torch.cat(part, 1) for part in zip(*kept, strict=True))
    return _Step(scores, parents, tokens, ended)
