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
from fairseq_divslt.decoding.screening import OutputScreen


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
    screen: OutputScreen | None = None,
) -> list[list[GreedyPath]]:
    """Return each sentence's path, or none if the model gave it no finite score. See `beam_search` for the arguments.

    `guesses` may follow the prefixes, and are used if the decoder `can_retract` tokens. A `screen` takes the place of
    the output layer of a `TransformerDecoder`. Neither changes a result. The output layer does not run on the forced
    tokens, and a sentence leaves the batch as soon as it ends.
    """
    device, end, count = decoder.device, special.ends[0], decoder.sentences
    if guesses is None or not getattr(decoder, "can_retract", False):
        guesses = [()] * count
    if len(special.ends) > 1 or settings.unknown_penalty:  # these rules change scores, and a screen has only bounds
        screen = None
    guesses = [guess[: max(0, most - len(p))] for guess, p, most in zip(guesses, prefixes, max_lengths, strict=True)]
    paths = [GreedyPath(list(prefix), []) for prefix in prefixes]
    chooser = _Chooser(decoder, screen, settings, special, starts, max_lengths, watched)
    running, failed = list(range(count)), set()
    choices = chooser.first_pass(prefixes, guesses, banned_after_prefix)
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
            chooser.decoder.retract(wrong)
        guesses, choices = [()] * count, chooser.step(running, [paths[sentence].tokens for sentence in running])


_Choices = list[list[tuple[int | None, int]]]  # for each scored column of each row, the best token and the peak


@dataclass(frozen=True)
class _Chooser:
    """Runs the decoder's passes, and finds the best token that the rules allow. Its fields are `greedy_search`'s."""

    decoder: Any
    screen: OutputScreen | None
    settings: BeamSettings
    special: SpecialTokens
    starts: Rows
    max_lengths: Sequence[int]
    watched: Tensor | None

    def first_pass(self, prefixes: Rows, guesses: Rows, banned: Tensor | None) -> _Choices:
        """Choose after each prefix, and after each token of its guess. A row's earlier columns mean nothing."""
        device, columns, sentences = self.decoder.device, 1 + max(map(len, guesses)), range(len(prefixes))
        guessed = [[*prefix, *guess] for prefix, guess in zip(prefixes, guesses, strict=True)]
        states, scores = self._score(first_tokens(self.starts, guessed, self.special.gap, device), columns)
        rows, firsts, lengths = torch.tensor(
            [sentences, [columns - 1 - len(guess) for guess in guesses], list(map(len, prefixes))], device=device
        )
        scores[rows, firsts] = constrain_first(scores[rows, firsts, None], lengths, banned, self.special)[:, 0]
        outputs = [row[: max(0, len(row) + 1 - columns + column)] for row in guessed for column in range(columns)]
        return self._choose(states, scores, sentences, outputs)

    def step(self, sentences: Sequence[int], outputs: Rows) -> _Choices:
        """Choose after the `outputs` of these `sentences`, of which the decoder has read all but the last token."""
        latest = torch.tensor([[output[-1:]] for output in outputs], device=self.decoder.device)
        return self._choose(*self._score(latest, 1), sentences, outputs)

    def _score(self, tokens: Tensor, columns: int) -> tuple[Any, Tensor]:
        """Return the screen's input, if any, and the scores (rows, columns, V): bounds, or log-probabilities."""
        if self.screen is None:
            return None, self.decoder.advance(tokens, scored=columns)[:, 0].contiguous()
        states = self.decoder.read(tokens, columns)[:, 0]
        return states, self.screen.bounds(states)

    def _choose(self, states: Any, scores: Tensor, sentences: Sequence[int], outputs: Rows) -> _Choices:
        """Apply the rules and choose. `outputs` holds what comes before each column of each row."""
        columns, device = scores.size(1), scores.device
        owners = [sentence for sentence in sentences for _ in range(columns)]
        lengths, limits = torch.tensor([list(map(len, outputs)), [self.max_lengths[s] for s in owners]], device=device)
        before = lengths.new_empty(0, 0, 0)
        if self.settings.no_repeat_ngram:
            before = first_tokens([self.starts[sentence] for sentence in owners], outputs, self.special.gap, device)
        constrain(scores.view(len(owners), 1, -1), before, lengths, limits, self.settings, self.special)
        if self.screen is None:
            best, chosen = scores.flatten(0, 1).max(1)
            tokens = [token if token >= 0 else None for token in chosen.masked_fill(~best.isfinite(), -1).tolist()]
        else:
            tokens = self.screen.best(states, scores)
        peaks = [0] * len(tokens)
        if self.watched is not None:
            peaks = attention_peaks(self.decoder, self.watched[list(sentences)]).flatten().tolist()
        pairs = list(zip(tokens, peaks, strict=True))
        return [pairs[first : first + columns] for first in range(0, len(pairs), columns)]
