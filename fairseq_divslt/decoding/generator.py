"""Offers our beam search, and consensus search, in the form that `fairseq-generate` calls.

Diverse consensus search picks the samples that agree most with the model's other samples. It is minimum Bayes risk
decoding under BLEU, with a cost for resembling the earlier picks.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from fairseq_divslt.decoding import sampling
from fairseq_divslt.decoding.decoders import Decoder, Encoded, Ensemble
from fairseq_divslt.decoding.search import BeamSettings, Hypothesis, beam_search, is_looping
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.metrics.bleu import Sentence, statistics
from fairseq_divslt.text.vocabulary import EOS, PAD, USUAL_LIMIT

_RETRIES = 5

_LEAST_PROBABILITY = 0.02  # rarer tokens are never drawn
_SAMPLES_AT_ONCE = 1024  # over all clips, which bounds the memory whatever the batch


@dataclass
class Generator:
    """Finds at least `top` translations of each clip that differ as text, unless `keep_repeats` is set.

    The models need an `encoder` with `reorder_encoder_out`, and `start_decoding(encoded, temperature)`.
    """

    settings: BeamSettings
    to_text: Callable[[Sequence[int]], str]
    top: int = 1
    keep_repeats: bool = False
    temperature: float = 1.0
    max_length_a: float = 0.0
    max_length_b: int = USUAL_LIMIT
    lengthens: bool = False  # nobody chose the limit, so it may stop only a model that repeats itself
    warns: bool = True  # if it has done that
    eos: int = EOS

    @torch.no_grad()
    def generate(
        self, models: Sequence[Any], sample: dict[str, Any], prefix_tokens: Any = None, constraints: Any = None
    ) -> list[list[dict[str, Any]]]:
        """Translate the batch `sample`, and return each clip's hypotheses as fairseq's generators do."""
        inputs = {name: value for name, value in sample["net_input"].items() if name != "prev_output_tokens"}
        for model in models:
            model.eval()  # it returns None once fairseq has prepared the model for inference
        encoded = [model.encoder(**inputs) for model in models]
        limits = [int(self.max_length_a * length + self.max_length_b) for length in inputs["src_lengths"].tolist()]
        return [list(map(_as_fairseqs, hypotheses)) for hypotheses in self.search(models, encoded, limits)]

    def search(self, models: Sequence[Any], encoded: Sequence[Encoded], limits: list[int]) -> list[list[Hypothesis]]:
        """Return each clip's hypotheses, best first, none longer than its entry in `limits` or the models' positions.

        With `lengthens`, a clip of which a hypothesis reaches the limit without looping is searched again at twice it.
        """
        most = min(model.max_decoder_positions() for model in models) - 1
        limits = [min(limit, most) for limit in limits]
        found, clips = [list[Hypothesis]() for _ in limits], list(range(len(limits)))
        while clips:
            searched = self._beams(models, pick_clips(models, encoded, clips), [limits[clip] for clip in clips])
            cut = []
            for clip, ranked in zip(clips, searched, strict=True):
                found[clip], limit = ranked, limits[clip]
                goes_on = any(len(one.tokens) > limit and not is_looping(one.tokens[:-1]) for one in ranked)
                if self.lengthens and goes_on and limit < most:
                    limits[clip] = min(2 * limit, most)
                    cut.append(clip)
            clips = cut
        found = self._choose(models, encoded, found, limits)
        for (best, *_), limit in zip(found, limits, strict=True):
            if self.lengthens and self.warns and len(best.tokens) > limit:
                cause = "only repeats itself" if is_looping(best.tokens[:-1]) else "has no more positions"
                logger.warning("a translation does not end, and is cut at %d tokens: the model %s", limit, cause)
        return found

    def _choose(
        self, models: Sequence[Any], encoded: Sequence[Encoded], beams: list[list[Hypothesis]], limits: list[int]
    ) -> list[list[Hypothesis]]:
        """Return each clip's results, given what beam search has found within these `limits`."""
        return beams

    def _beams(self, models: Sequence[Any], encoded: Sequence[Encoded], limits: list[int]) -> list[list[Hypothesis]]:
        """Return each clip's hypotheses by beam search, best first.

        Where repeats leave a clip fewer than `top` sentences, the gap is filled by searching it again with four times
        the strength (or twice the beam, if there is one group).
        """

        def run(clips: list[int], settings: BeamSettings) -> list[list[Hypothesis]]:
            decoder = self._decoder(models, pick_clips(models, encoded, clips))
            return beam_search(decoder, settings, [limits[clip] for clip in clips])

        settings = self.settings
        first = run(list(range(len(limits))), settings)
        if not all(first):
            raise UserError("the model gives no translation a finite score: its training has probably diverged.")
        if self.keep_repeats:
            return first
        found = [self._merge({}, hypotheses, settings.beam) for hypotheses in first]
        for _ in range(_RETRIES):
            if not (short := [clip for clip, texts in enumerate(found) if len(texts) < self.top]):
                break
            if settings.groups > 1:
                settings = replace(settings, strength=max(4 * settings.strength, 0.5))
            else:
                settings = replace(settings, beam=2 * settings.beam)
            for clip, hypotheses in zip(short, run(short, settings), strict=True):
                self._merge(found[clip], hypotheses, self.top)
        return [sorted(texts.values(), key=lambda hypothesis: -hypothesis.score) for texts in found]

    def _decoder(self, models: Sequence[Any], encoded: Sequence[Encoded]) -> Decoder:
        pairs = zip(models, encoded, strict=True)
        decoders = [model.start_decoding(output, self.temperature) for model, output in pairs]
        return Ensemble(decoders) if len(decoders) > 1 else decoders[0]

    def _merge(self, found: dict[str, Hypothesis], new: list[Hypothesis], limit: int) -> dict[str, Hypothesis]:
        """Add `new` ones to `found`, up to `limit`. They are compared as text, which different pieces can spell."""
        for hypothesis in new:
            if len(found) < limit:
                found.setdefault(self.to_text(hypothesis.tokens), hypothesis)
        return found


def _as_fairseqs(found: Hypothesis) -> dict[str, Any]:
    tokens, scores = torch.tensor(found.tokens), torch.tensor(found.token_scores)
    return {"tokens": tokens, "score": found.score, "positional_scores": scores, "alignment": None}


def pick_clips(models: Sequence[Any], encoded: Sequence[Encoded], clips: list[int]) -> list[Encoded]:
    """Return each model's encoder output for only the `clips` with these indices."""
    order = torch.tensor(clips, device=encoded[0]["encoder_out"][0].device)
    return [model.encoder.reorder_encoder_out(output, order) for model, output in zip(models, encoded, strict=True)]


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
            decoder, longest = self._decoder(models, part_encoded), max(limits[clip] for clip in clips) + 1
            samples, seed = self.consensus.samples, self.consensus.seed
            drawn = sampling.sample(decoder, samples, longest, least_probability=_LEAST_PROBABILITY, seed=seed)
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
        scored = partial(Hypothesis.scored, penalty=self.settings.length_penalty)
        return [
            [scored(tokens, path[: len(tokens)]) for tokens, path in zip(clip, paths, strict=False)]
            for clip, paths in zip(picks, lprobs.tolist(), strict=True)
        ]
