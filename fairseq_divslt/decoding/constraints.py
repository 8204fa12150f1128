"""What beam search and greedy search have in common: their settings, their first pass, and what they rule out.

A search begins each sentence with its *start*, the tokens that the model expects before any output: an end of
sentence for fairseq, a language tag, or a chat model's whole prompt. Then comes its *prefix*, the output that is
forced. The sentences of a batch are padded in front with *gaps*, so that their prefixes end in the same column.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_divslt.errors import UserError
from fairseq_divslt.text.vocabulary import EOS, PAD, UNK

Rows = Sequence[Sequence[int]]  # some tokens for each sentence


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


def is_looping(tokens: Sequence[int]) -> bool:
    """Tell whether `tokens` end in a phrase that has come three times running, and for at least twelve tokens."""
    tails = ((tokens[-max(3 * period, 12) :], period) for period in range(1, len(tokens) // 3 + 1))
    return len(tokens) >= 12 and any(tail[period:] == tail[:-period] for tail, period in tails)


def first_tokens(starts: Rows, prefixes: Rows, gap: int, device: torch.device) -> Tensor:
    """Return each sentence's gaps, start and prefix, as (sentences, 1, columns)."""
    rows = [[*start, *prefix] for start, prefix in zip(starts, prefixes, strict=True)]
    columns = max(map(len, rows))
    return torch.tensor([[gap] * (columns - len(row)) + row for row in rows], device=device)[:, None]


def constrain_first(lprobs: Tensor, lengths: Tensor, banned: Tensor | None, special: SpecialTokens) -> Tensor:
    """Return `lprobs` (sentences, 1, V) without what may not come first after prefixes of these `lengths`.

    `banned` (V), or (sentences, 1, V), applies to the sentences that have a prefix.
    """
    if banned is not None:
        lprobs = lprobs.masked_fill(banned & (lengths > 0)[:, None, None], -math.inf)
    for token in special.never_first:
        lprobs[lengths == 0, :, token] = -math.inf
    return lprobs


def constrain(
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
    for token in (*special.never, *special.ends[1:]):
        lprobs[:, :, token] = -math.inf
    if settings.unknown_penalty and special.unknown is not None:
        lprobs[:, :, special.unknown] -= settings.unknown_penalty
    if 0 < order <= columns:
        ngrams = tokens.unfold(2, order, 1)
        repeats = (ngrams[..., :-1] == tokens[:, :, None, columns - order + 1 :]).all(3)
        repeats &= ngrams[..., -1] != special.gap
        lprobs.scatter_(2, ngrams[..., -1].masked_fill(~repeats, special.ends[0]), -math.inf)
    lprobs[at_limit] = -math.inf
    lprobs[:, :, special.ends[0]] = end
