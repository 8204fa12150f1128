"""Diverse consensus search, which picks the samples that agree most with the model's other samples.

This is minimum Bayes risk decoding under BLEU, with a cost for resembling the earlier picks.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from fairseq_divslt.decoding import sampling
from fairseq_divslt.decoding.decoders import Decoder, Encoded
from fairseq_divslt.decoding.generator import Generator, pick_clips
from fairseq_divslt.decoding.search import Hypothesis
from fairseq_divslt.errors import UserError
from fairseq_divslt.metrics.bleu import Sentence, statistics
from fairseq_divslt.text.vocabulary import EOS, PAD

_LEAST_PROBABILITY = 0.02  # rarer tokens are never drawn
_SAMPLES_AT_ONCE = 1024  # over all clips, which bounds the memory whatever the batch


@dataclass(frozen=True)
class ConsensusSettings:
    """How many `samples` are drawn for a clip, and the cost, `diversity`, of resembling an earlier pick."""

    diversity: float
    samples: int = 64
    seed: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.diversity < np.inf or not 1 <= self.samples <= _SAMPLES_AT_ONCE:
            raise UserError(f"consensus search needs a diversity of 0 or more, and 1 to {_SAMPLES_AT_ONCE} samples.")


def choose(candidates: Sequence[Sentence], counts: Sequence[int], top: int, diversity: float) -> list[int]:
    """Return the indices of up to `top` of the `candidates`, which were drawn `counts` times each, some never.

    A candidate's worth is its mean sentence BLEU against all the draws. Each pick is the one with the highest worth,
    less `diversity` times its mean BLEU against the earlier picks.
    """
    similarity = next(statistics([(candidates, candidates)])).scores
    worth = np.average(similarity, axis=1, weights=counts)
    picks: list[int] = []
    while len(picks) < min(top, len(candidates)):
        value = worth - diversity * similarity[:, picks].sum(1) / max(1, len(picks))
        value[picks] = -np.inf
        picks.append(int(value.argmax()))
    return picks


@dataclass
class ConsensusGenerator(Generator):
    """A generator that runs consensus search. Hypotheses come as they were picked, with the model's own scores.

    Beam search's hypotheses are candidates too: they are often good, seldom drawn, and ensure `top` different ones.
    They do not count as draws.
    """

    consensus: ConsensusSettings = field(kw_only=True)
    to_tokens: Callable[[str], Sequence[str]] = field(kw_only=True)  # the units of BLEU

    def _choose(
        self, models: Sequence[Any], encoded: Sequence[Encoded], beams: list[list[Hypothesis]], limits: list[int]
    ) -> list[list[Hypothesis]]:
        """Return each clip's picks among its `beams` and its samples, none longer than its entry in `limits`."""
        found = []
        for part in torch.arange(len(limits)).split(_SAMPLES_AT_ONCE // self.consensus.samples):
            clips = part.tolist()
            part_encoded = pick_clips(models, encoded, clips)
            drawn = sampling.sample(
                self._decoder(models, part_encoded),
                self.consensus.samples,
                max(limits[clip] for clip in clips) + 1,
                least_probability=_LEAST_PROBABILITY,
                seed=self.consensus.seed,
            )
            picks = [self._pick(rows, beams[n], limits[n]) for n, rows in zip(clips, drawn.tolist(), strict=True)]
            found += self._score(self._decoder(models, part_encoded), picks)
        return found

    def _pick(self, drawn: list[list[int]], beam: list[Hypothesis], limit: int) -> list[list[int]]:
        """Pick among the `beam` and the samples that end within `limit` tokens. If none does, follow the beam."""
        ended = [tokens[: tokens.index(EOS) + 1] for tokens in drawn if EOS in tokens[: limit + 1]]
        ended = [tokens for tokens in ended if len(tokens) > self.settings.min_length]
        searched = [hypothesis.tokens for hypothesis in beam]
        if not ended:
            return searched[: self.top]
        pool = [*searched, *ended]
        texts = [self.to_text(tokens) for tokens in pool]
        distinct, counts = list(dict.fromkeys(texts)), Counter(texts[len(searched) :])
        candidates = [self.to_tokens(text) for text in distinct]
        picks = choose(candidates, [counts[text] for text in distinct], self.top, self.consensus.diversity)
        return [pool[texts.index(distinct[pick])] for pick in picks]

    def _score(self, decoder: Decoder, picks: list[list[list[int]]]) -> list[list[Hypothesis]]:
        """Give each clip's `picks` the model's scores, in two passes of the decoder."""
        longest = max((len(tokens) for clip in picks for tokens in clip), default=1)
        texts = torch.full((len(picks), self.top, max(2, longest)), PAD)
        for row, clip in enumerate(picks):
            for rank, tokens in enumerate(clip):
                texts[row, rank, : len(tokens)] = torch.tensor(tokens)
        texts = texts.to(decoder.device)
        first = decoder.advance(torch.full_like(texts[:, :1, :1], EOS)).expand(-1, self.top, -1, -1)
        decoder.select(torch.arange(len(picks), device=decoder.device), torch.zeros_like(texts[:, :, 0]))
        lprobs = torch.cat([first, decoder.advance(texts[:, :, :-1])], 2).gather(3, texts[..., None])[..., 0]
        return [
            [
                Hypothesis.scored(tokens, path[: len(tokens)], self.settings.length_penalty)
                for tokens, path in zip(clip, paths, strict=False)
            ]
            for clip, paths in zip(picks, lprobs.tolist(), strict=True)
        ]
