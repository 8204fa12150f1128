"""Quality and latency of SimulEval's instances, with bootstrap intervals over the sentences."""

import json
from collections.abc import Sequence
from functools import cache
from itertools import starmap

import numpy as np
from sacrebleu.metrics import BLEU, CHRF
from simuleval.evaluator.instance import LogInstance
from simuleval.evaluator.scorers.latency_scorer import ALScorer, LAALScorer

from fairseq_divslt.metrics import bleu
from fairseq_divslt.metrics.bootstrap import RESAMPLES, SEED, Interval, resample_weights
from fairseq_divslt.simul.sweep.store import Instance

METRICS = {"bleu": "BLEU", "chrf": "chrF", "al": "AL", "laal": "LAAL", "length_ratio": "length ratio"}


class Scorer:
    """The arguments are SimulEval's flags. All points are scored on the same resamples."""

    def __init__(self, tokeniser: str, latency_unit: str, use_reference_length: bool) -> None:
        self._bleu, self._chrf, self._unit = BLEU(tokenize=tokeniser), CHRF(), latency_unit
        self._latencies = [scorer(use_ref_len=use_reference_length) for scorer in (ALScorer, LAALScorer)]
        self._sentence, self._grams = cache(self._tokenised), cache(self._character_statistics)
        self.signature = (
            f"tok:{self._bleu.tokenizer.signature()}|unit:{latency_unit}|"
            f"length:{'reference' if use_reference_length else 'output'}|bs:{RESAMPLES}|seed:{SEED}"
        )

    def __call__(self, instances: Sequence[Instance]) -> dict[str, Interval]:
        """Like SimulEval, this leaves a sentence with no output out of the latency."""
        texts = [(instance["prediction"], instance["reference"]) for instance in instances]
        matched = bleu.statistics(([self._sentence(one)], [self._sentence(other)]) for one, other in texts)
        parts = (
            [own.multi[0] for own in matched],
            list(starmap(self._grams, texts)),
            list(map(self._latency, instances)),
        )
        rows = np.hstack(parts)
        totals = np.array([weights @ rows for weights in resample_weights(len(rows))])
        counts, grams, (al, laal, timed) = np.split(totals.T, [bleu.STATISTICS, -3])
        values = {
            "bleu": np.array([bleu.corpus_bleu(row) for row in counts.T.tolist()]),
            "chrf": np.array([self._chrf._compute_f_score(row) for row in grams.T.tolist()]),
            "al": al / timed.clip(min=1),
            "laal": laal / timed.clip(min=1),
            "length_ratio": counts[0] / counts[1].clip(min=1),
        }
        return {name: Interval.of(values[name]) for name in METRICS}

    def _tokenised(self, text: str) -> bleu.Sentence:
        return list(self._bleu.tokenizer(text.rstrip()).split())

    def _character_statistics(self, prediction: str, reference: str) -> list[int]:
        return list(self._chrf._extract_corpus_statistics([prediction], [[reference]])[0])

    def _latency(self, instance: Instance) -> list[float]:
        if not instance["delays"]:
            return [0.0, 0.0, 0.0]
        logged = LogInstance(json.dumps(instance), self._unit)
        return [*(scorer.compute(logged) for scorer in self._latencies), 1.0]
