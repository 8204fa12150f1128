"""Draws translations from a model's own distribution."""

import math

import torch
from torch import Tensor

from fairseq_divslt.decoding.decoders import Decoder
from fairseq_divslt.text.vocabulary import EOS, PAD


@torch.no_grad()
def sample(
    decoder: Decoder,
    samples: int,
    max_length: int,
    greedy: bool = False,
    least_probability: float = 0.0,
    seed: int | None = None,
) -> Tensor:
    """Draw `samples` translations of each sentence, and return them padded, as (sentences, samples, length).

    Padding is never drawn, nor is a token whose probability is under `least_probability`.
    A sample that reaches `max_length` tokens just stops. A forced end of sentence would not be a draw from the
    model, and would bias a policy gradient.

    With a `seed`, all sentences get the same random numbers, so that no sentence's samples depend on its batch. Those
    numbers are spread evenly at each step: every sample still follows the model, but a mean over them varies less.
    """
    count, device = decoder.sentences, decoder.device
    shared = None if seed is None else torch.Generator().manual_seed(seed)
    drawn = torch.full((count, samples, max_length), PAD, device=device)
    running = torch.arange(count, device=device)
    beams = torch.zeros(samples, dtype=torch.long, device=device)
    done = torch.zeros(count, samples, dtype=torch.bool, device=device)
    lprobs = decoder.advance(drawn.new_full((count, 1, 1), EOS))[:, :, 0].repeat(1, samples, 1)
    for step in range(max_length):
        lprobs[:, :, PAD] = -math.inf
        tokens = lprobs.argmax(2) if greedy else _draw(lprobs, least_probability, shared)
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


def _draw(lprobs: Tensor, least_probability: float, shared: torch.Generator | None) -> Tensor:
    """Draw a token for each row with one random number, where `torch.multinomial` takes one for each token."""
    weights = lprobs.exp()
    if least_probability:  # the likeliest token stays, however flat the distribution
        weights *= weights >= weights.amax(-1, keepdim=True).clamp(max=least_probability)
    cumulative = weights.cumsum(-1)
    if shared is None:
        share = torch.rand_like(cumulative[..., :1])
    else:
        samples = lprobs.size(1)
        spread = torch.randperm(samples, generator=shared) + 0.999 * torch.rand(samples, generator=shared)
        share = (spread / samples).to(cumulative)[:, None]
    return torch.searchsorted(cumulative, (1 - share) * cumulative[..., -1:])[..., 0].clamp(max=lprobs.size(2) - 1)
