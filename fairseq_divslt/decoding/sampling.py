"""Draws translations from a model's own distribution."""

import math

import torch
from torch import Tensor

from fairseq_divslt.decoding.decoders import Decoder
from fairseq_divslt.text.vocabulary import EOS, PAD


@torch.no_grad()
def sample(decoder: Decoder, samples: int, max_length: int, greedy: bool = False) -> Tensor:
    """(sentences, samples, length), padded. Padding is never drawn.

    A sample that reaches `max_length` tokens just stops. A forced end of sentence would not be a draw from the
    model, and would bias a policy gradient.
    """
    count, device = decoder.sentences, decoder.device
    drawn = torch.full((count, samples, max_length), PAD, device=device)
    running = torch.arange(count, device=device)
    beams = torch.zeros(samples, dtype=torch.long, device=device)
    done = torch.zeros(count, samples, dtype=torch.bool, device=device)
    lprobs = decoder.advance(drawn.new_full((count, 1, 1), EOS))[:, :, 0].repeat(1, samples, 1)
    for step in range(max_length):
        lprobs[:, :, PAD] = -math.inf
        tokens = lprobs.argmax(2) if greedy else _draw(lprobs)
        drawn[running, :, step] = tokens.masked_fill(done, PAD)
        done |= tokens == EOS
        rows = (~done.all(1)).nonzero()[:, 0]
        if not len(rows) or step + 1 == max_length:
            break
        if step == 0 or len(rows) < len(running):
            decoder.select(rows, beams.expand(len(rows), -1))
            beams = torch.arange(samples, device=device)
        running, done = running[rows], done[rows]
        lprobs = decoder.advance(tokens[rows, :, None])[:, :, 0]
    return drawn[:, :, : step + 1]


def _draw(lprobs: Tensor) -> Tensor:
    """One random number a row. `torch.multinomial` takes one for each word of the vocabulary."""
    cumulative = lprobs.exp().cumsum(-1)
    point = (1 - torch.rand_like(cumulative[..., :1])) * cumulative[..., -1:]
    return torch.searchsorted(cumulative, point)[..., 0]
