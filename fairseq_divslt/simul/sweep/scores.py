"""Scores the quality and latency of translated sentences, with bootstrap resamples of those sentences.

The latencies are OmniSTEval's, whose AL, LAAL and DAL equal SimulEval's. Each sentence is turned into one row of
statistics that can be summed, so a resample costs a weighted sum.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from omnisteval import Instance as Sentence
from omnisteval.scoring import ALScorer, DALScorer, LAALScorer, YAALScorer
from sacrebleu.metrics import BLEU, CHRF

from fairseq_divslt.metrics import bleu
from fairseq_divslt.metrics.bootstrap import RESAMPLES, SEED, Interval, resample_weights
from fairseq_divslt.simul.sweep.measures import LATENCIES, SECONDS, WITH_COMPUTATION, Measures

MOST_DEGENERACY = 20  # percentage points, either way: OmniSTEval's bound


@dataclass(frozen=True)
class Scores:
    """One system's scores. Each array holds the score on the test set, and then that on each resample.

    NaN stands for a score that is undefined, as YAAL is for a system that never writes before a sentence has ended.
    """

    resampled: Mapping[str, np.ndarray]

    def value(self, key: str) -> float:
        """Return a score on the test set itself."""
        return float(self.resampled[key][0])

    def interval(self, key: str) -> Interval | None:
        """Return a score with its 95% interval, or None if it is undefined."""
        values = self.resampled[key]
        return None if np.isnan(values[0]) else Interval.of(values[~np.isnan(values)])

    @property
    def degenerate(self) -> bool:
        """Tell whether OmniSTEval's test finds that YAAL misstates how much is written before the sentences end."""
        return "degeneracy" in self.resampled and abs(self.value("degeneracy")) > MOST_DEGENERACY


class Scorer:
    """Scores any number of systems on the same resamples, so that their scores can be compared in pairs.

    The first three arguments stand for SimulEval's `--sacrebleu-tokenizer`, `--eval-latency-unit` and the absence of
    `--no-use-ref-len`.
    """

    def __init__(self, tokeniser: str, latency_unit: str, use_reference_length: bool, measures: Measures) -> None:
        self.measures, self._use_reference_length = measures, use_reference_length
        self._bleu, self._chrf = BLEU(tokenize=tokeniser), CHRF()
        self._words, self._chrf_row = cache(self._tokenised), cache(self._character_statistics)
        self.signature = (
            f"tok:{self._bleu.tokenizer.signature()}|unit:{latency_unit}|"
            f"length:{'reference' if use_reference_length else 'output'}|bs:{RESAMPLES}|seed:{SEED}"
        )

    def __call__(self, sentences: Sequence[Sentence]) -> Scores:
        """Score one system. As in SimulEval, a sentence with no output is left out of the latency."""
        tables = self._quality_rows(sentences)
        if not self._use_reference_length:
            sentences = [replace(sentence, reference=None) for sentence in sentences]
        prefixes = ("", WITH_COMPUTATION) if self.measures.computation_aware else ("",)
        for prefix in prefixes:
            lags = np.array([self._lags(sentence, computation_aware=bool(prefix)) for sentence in sentences], float)
            tables |= {f"{prefix}lags": np.nan_to_num(lags), f"{prefix}defined": ~np.isnan(lags)}
        if "degeneracy" in self.measures.names:
            tables["degeneracy"] = np.array(list(map(_degeneracy_row, sentences)))
        sums = _resampled_sums(tables)

        found = {
            "bleu": np.array([bleu.corpus_bleu(row) for row in sums["bleu"].tolist()]),
            "chrf": np.array([self._chrf._compute_f_score(row) for row in sums["chrf"].tolist()]),
            "length_ratio": sums["bleu"][:, 0] / sums["bleu"][:, 1].clip(min=1),
        }
        per_unit = 1000 if self.measures.unit == SECONDS else 1  # the logs hold milliseconds
        for prefix in prefixes:
            means = _ratio(sums[f"{prefix}lags"], sums[f"{prefix}defined"]) / per_unit
            found |= {prefix + key: column for key, column in zip(LATENCIES, means.T, strict=True)}
        if "degeneracy" in sums:
            early, written, after_lag, length = sums["degeneracy"].T
            found["degeneracy"] = 100 * (_ratio(after_lag, length) - _ratio(early, written))
        return Scores({key: found[key] for key in self.measures.names})

    def _quality_rows(self, sentences: Sequence[Sentence]) -> dict[str, np.ndarray]:
        texts = [(sentence.prediction, sentence.reference) for sentence in sentences]
        matched = bleu.statistics(([self._words(output)], [self._words(reference)]) for output, reference in texts)
        return {
            "bleu": np.array([counts.multi[0] for counts in matched]),
            "chrf": np.array([self._chrf_row(*pair) for pair in texts]),
        }

    def _tokenised(self, text: str) -> bleu.Sentence:
        return list(self._bleu.tokenizer(text.rstrip()).split())

    def _character_statistics(self, prediction: str, reference: str) -> list[int]:
        return list(self._chrf._extract_corpus_statistics([prediction], [[reference]])[0])

    def _lags(self, sentence: Sentence, computation_aware: bool) -> list[float | None]:
        """Return a sentence's latencies in the order of `LATENCIES`, with None for one that is undefined."""
        delays = sentence.emission_ca if computation_aware else sentence.emission_cu
        if not delays or not sentence.source_length:
            return [None] * len(LATENCIES)
        return [
            ALScorer(computation_aware).compute(sentence),
            LAALScorer(computation_aware).compute(sentence),
            YAALScorer(computation_aware, self.measures.talks).compute(sentence),
            DALScorer(computation_aware)([sentence]),
            delays[0],
        ]


def _degeneracy_row(sentence: Sentence) -> list[float]:
    """Return a sentence's share in the sums of OmniSTEval's `ShortformDegeneracyScorer`.

    They are: the words written before the source ended, all words written, the source that is left after a wait as
    long as YAAL, and all of the source. The test compares the ratio of the first two with that of the last two.
    """
    delays, length = sentence.emission_cu or [], sentence.source_length
    yaal = YAALScorer().compute(sentence) if delays and length else None
    expected = [0, 0] if yaal is None else [max(0, length - yaal), length]
    return [sum(delay < length for delay in delays), len(delays), *expected]


def _resampled_sums(tables: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Sum the rows of each table, which has one for each sentence, over the test set and then over each resample."""
    rows = np.hstack(list(tables.values())).astype(float)
    sums = np.array([weights @ rows for weights in resample_weights(len(rows))])
    ends = np.cumsum([table.shape[1] for table in tables.values()])
    return dict(zip(tables, np.split(sums, ends[:-1], axis=1), strict=True))


def _ratio(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0)
