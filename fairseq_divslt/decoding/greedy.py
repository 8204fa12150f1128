"""Greedy search: what beam search finds with a beam of 1, without the work that only a score needs.

A pass through the decoder reads all its weights, whether for one token or for a few. So the first pass may also take
a *guess* at the output. It then shows what the search would choose after each of the guess's tokens. As far as those
choices are the guess, they are the search's own steps, and the rest is taken back.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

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
    guesses: Rows | None = None,
) -> list[list[GreedyPath]]:
    """Return each sentence's path, or none if the model gave it no finite score. See `beam_search` for the arguments.

    `guesses` may follow the prefixes, and change no result. They are used if the decoder `can_retract` tokens.
    The output layer does not run on the forced tokens, and a sentence leaves the batch as soon as it ends.
    """
    device, end, count = decoder.device, special.ends[0], decoder.sentences
    if guesses is None or not getattr(decoder, "can_retract", False):
        guesses = [()] * count
    guesses = [guess[: max(0, most - len(p))] for guess, p, most in zip(guesses, prefixes, max_lengths, strict=True)]
    paths = [GreedyPath(list(prefix), []) for prefix in prefixes]
    columns = 1 + max(map(len, guesses))
    guessed = [[*prefix, *guess] for prefix, guess in zip(prefixes, guesses, strict=True)]
    lprobs = decoder.advance(first_tokens(starts, guessed, special.gap, device), scored=columns)[:, 0]
    # Where a guess is not the longest, the columns before it repeat its first.
    taken = [[max(0, len(guess) + column + 1 - columns) for column in range(columns)] for guess in guesses]
    firsts = torch.arange(count, device=device), torch.tensor([columns - 1 - len(g) for g in guesses], device=device)
    lengths = torch.tensor(list(map(len, prefixes)), device=device)
    lprobs[firsts] = constrain_first(lprobs[firsts][:, None], lengths, banned_after_prefix, special)[:, 0]

    def choose(lprobs: Tensor, sentences: Sequence[int], outputs: Rows) -> list[list[list[int]]]:
        """Return the token, its peak and whether it is possible, for each column of `lprobs` (rows, columns, V).

        `sentences` and `outputs` hold, for each column of each row, whose it is and the output before it.
        """
        flat, before = lprobs.flatten(0, 1)[:, None], lengths.new_empty(0, 0, 0)
        if settings.no_repeat_ngram:
            before = first_tokens([starts[sentence] for sentence in sentences], outputs, special.gap, device)
        sizes = torch.tensor([list(map(len, outputs)), [max_lengths[s] for s in sentences]], device=device)
        constrain(flat, before, sizes[0], sizes[1], settings, special)
        best, chosen = flat.view_as(lprobs).max(2)
        peaks = chosen if watched is None else attention_peaks(decoder, watched[running])
        return torch.stack([chosen, peaks, best.isfinite()], 2).tolist()

    running, failed = list(range(count)), set()
    outputs = [guessed[s][: len(prefixes[s]) + length] for s in running for length in taken[s]]
    choices = choose(lprobs, [sentence for sentence in running for _ in range(columns)], outputs)
    while True:
        going_on, wrong = [], []
        for row, (sentence, row_choices) in enumerate(zip(running, choices, strict=True)):
            path, guess = paths[sentence], guesses[sentence]
            for right, (token, peak, is_possible) in enumerate(row_choices[-1 - len(guess) :]):
                path.tokens.append(token)
                if not is_possible:
                    failed.add(sentence)
                if token == end or not is_possible:
                    break
                if watched is not None:
                    path.peaks.append(peak)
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
            retracting: Any = decoder
            retracting.retract(wrong)
        guesses, outputs = [()] * count, [paths[sentence].tokens for sentence in running]
        latest = torch.tensor([[output[-1:]] for output in outputs], device=device)
        choices = choose(decoder.advance(latest)[:, 0], running, outputs)
