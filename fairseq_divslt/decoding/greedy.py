"""Greedy search: what beam search finds with a beam of 1, without the work that only a score needs."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_divslt.decoding.constraints import (
    BeamSettings,
    Rows,
    SpecialTokens,
    constrain,
    constrain_first,
    first_tokens,
)
from fairseq_divslt.decoding.decoders import PrefixDecoder, attention_peaks


@dataclass(frozen=True)
class GreedyPath:
    """One sentence's result, laid out as a `Hypothesis` is."""

    tokens: list[int]
    peaks: list[int]


@torch.no_grad()
def greedy_search(
    decoder: PrefixDecoder,
    settings: BeamSettings,
    max_lengths: Sequence[int],
    prefixes: Rows,
    banned_after_prefix: Tensor | None,
    *,
    special: SpecialTokens,
    starts: Rows,
    watched: Tensor | None = None,
) -> list[list[GreedyPath]]:
    """Return each sentence's path, or none if the model gave it no finite score. See `beam_search` for the arguments.

    The output layer does not run on the forced tokens, and a sentence leaves the batch as soon as it ends.
    """
    device, end = decoder.device, special.ends[0]
    tokens = first_tokens(starts, prefixes, special.gap, device)
    lengths, limits = torch.tensor([list(map(len, prefixes)), list(max_lengths)], device=device)
    lprobs = constrain_first(decoder.advance(tokens, scored=1)[:, :, 0], lengths, banned_after_prefix, special)
    paths = [[GreedyPath(list(prefix), [])] for prefix in prefixes]
    running = torch.arange(decoder.sentences, device=device)
    while True:
        constrain(lprobs, tokens, lengths, limits[running], settings, special)
        best, chosen = lprobs[:, 0].max(1)
        finite = best.isfinite()
        peaks = chosen if watched is None else attention_peaks(decoder, watched[running])[:, 0]
        for sentence, token, peak, possible in torch.stack([running, chosen, peaks, finite], 1).tolist():
            if not possible:
                paths[sentence].clear()
                continue
            paths[sentence][0].tokens.append(token)
            if watched is not None and token != end:
                paths[sentence][0].peaks.append(peak)
        rows = (finite & (chosen != end)).nonzero()[:, 0]
        if not len(rows):
            return paths
        if len(rows) < len(running):
            decoder.select(rows, torch.zeros_like(rows)[:, None])
            running, lengths, tokens, chosen = running[rows], lengths[rows], tokens[rows], chosen[rows]
        tokens, lengths = torch.cat([tokens, chosen[:, None, None]], 2), lengths + 1
        lprobs = decoder.advance(tokens[:, :, -1:])[:, :, 0]
