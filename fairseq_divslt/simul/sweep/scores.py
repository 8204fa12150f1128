"""Scores the quality and latency of translated sentences, with bootstrap resamples of those sentences.

The latencies are OmniSTEval's, whose AL, LAAL and DAL equal SimulEval's. Each sentence is turned into one row of
statistics that can be summed, so a resample costs a weighted sum.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from omnisteval import Instance as Sentence
from omnisteval.scoring import ALScorer, DALScorer, LAALScorer, YAALScorer
from sacrebleu.metrics import BLEU

from fairseq_divslt.metrics import bleu
from fairseq_divslt.metrics.bootstrap import RESAMPLES, SEED, Interval, paired_p_value, resample_weights
from fairseq_divslt.metrics.diverse import chrf_counts, corpus_chrf
from fairseq_divslt.metrics.text_forms import TextForm

WORDS, SUBWORDS, CHARACTERS, SECONDS = "source words", "source subwords", "source characters", "seconds"
MAIN_SCORES = ("bleu", "chrf", "al", "laal", "length_ratio")
WITH_COMPUTATION = "ca_"  # starts the key of a computation-aware latency, as in OmniSTEval
_LATENCIES = {"al": "AL", "laal": "LAAL", "yaal": "YAAL", "dal": "DAL", "first_word": "first word"}
_MOST_DEGENERACY = 20  # percentage points, either way: OmniSTEval's bound
_CASES = {TextForm.LOWER_CASE: "lc", TextForm.PLAIN: "lc+nopunct"}  # for the signature


@dataclass(frozen=True)
class Measures:
    """Says which scores a test set gets, and how they are counted. Three of them are SimulEval's options."""

    unit: str = WORDS  # of the lag
    talks: bool = False  # each output is resegmented into the reference's sentences
    computation_aware: bool = False  # every latency is given a second time, with the compute time added
    bleu_order: int = bleu.ORDER  # lower where the references are too short for 4-grams
    tokeniser: str = "13a"
    latency_unit: str = "word"  # of the output: "word" or "char"
    use_reference_length: bool = True
    metrics: Sequence[Sequence[str]] = ()  # the user's own, each as a name and a command
    transcribes: str | None = None  # the language of output that is a transcript, and so gets a word error rate
    speaks: bool = False  # a voice says the output, which so gets ASR-BLEU

    @property
    def further(self) -> dict[str, str]:
        """Map the keys of the scores that only some runs get to their names."""
        ours = {"wer": self.transcribes and "WER", "asr_bleu": self.speaks and "ASR-BLEU"}
        return {name: name for name, _ in self.metrics} | {key: name for key, name in ours.items() if name}

    @property
    def quality(self) -> str:
        """Return the key of the score that is plotted, and by which a setting is chosen."""
        return next(iter(self.further), "bleu")

    @property
    def names(self) -> dict[str, str]:
        """Map each score's key, as in JSON and `results.tsv`, to the name under which it is shown."""
        lags = {key: f"Long{name}" if self.talks and name.isupper() else name for key, name in _LATENCIES.items()}
        names = {"bleu": "BLEU" if self.bleu_order == bleu.ORDER else f"BLEU-{self.bleu_order}", "chrf": "chrF"}
        names |= {"al": lags["al"], "laal": lags["laal"], "length_ratio": "length ratio", **lags}
        if not self.talks:
            names["degeneracy"] = "degeneracy"
        if self.computation_aware:
            names |= {WITH_COMPUTATION + key: f"{name} (CA)" for key, name in lags.items()}
        return names | self.further


@dataclass(frozen=True)
class ScoredRun:
    """The scores of a `curve`, which is a policy's name, at one `setting`. Its log is in `folder`.

    Each array in `resampled` holds a score on the test set, and then that on each resample. NaN stands for a score
    that is undefined, as YAAL is for a system that never writes before a sentence has ended.
    """

    curve: str
    setting: str
    folder: Path
    resampled: Mapping[str, np.ndarray]

    @property
    def name(self) -> str:
        """Name the run for a reader, as in `ICLP --min-chunk 5`."""
        return f"{self.curve} {self.setting}".strip()

    @property
    def degenerate(self) -> bool:
        """Tell whether OmniSTEval's test finds that YAAL misstates how much is written before the sentences end."""
        return "degeneracy" in self.resampled and abs(self.value("degeneracy")) > _MOST_DEGENERACY

    def value(self, key: str) -> float:
        """Return a score on the test set itself."""
        return float(self.resampled[key][0])

    def interval(self, key: str) -> Interval | None:
        """Return a score with its 95% interval, or None if it is undefined."""
        values = self.resampled[key]
        return None if np.isnan(values[0]) else Interval.of(values[~np.isnan(values)])

    def record(self) -> dict[str, Any]:
        """Return the run's row of `results.tsv`, which is also its JSON. An undefined score is None."""
        record: dict[str, Any] = {"policy": self.curve}
        record["setting"] = self.setting.removeprefix("--")  # a spreadsheet would take the dashes for a formula
        for key in self.resampled:
            interval = self.interval(key)
            for part, suffix in (("value", ""), ("low", "_ci_low"), ("high", "_ci_high")):
                record[key + suffix] = interval and round(getattr(interval, part), 4)
        verdict = {"degenerate": self.degenerate} if "degeneracy" in record else {}
        return record | verdict | {"folder": str(self.folder)}

    def less(self, baseline: "ScoredRun") -> dict[str, tuple[Interval, float] | None]:
        """Return each score's difference from the `baseline`'s with its p-value, or None where either is undefined."""
        found: dict[str, tuple[Interval, float] | None] = {}
        for key, values in self.resampled.items():
            differences = values - baseline.resampled[key]
            defined = differences[~np.isnan(differences)]
            found[key] = None if np.isnan(differences[0]) else (Interval.of(defined), paired_p_value(defined))
        return found


def best_within(runs: Sequence[ScoredRun], limits: Mapping[str, float], quality: str = "bleu") -> ScoredRun | None:
    """Return the run with the best `quality`, and of equals the lowest LAAL, that keeps to all the `limits`.

    A run whose YAAL misstates its lag keeps to no limit on YAAL.
    """
    within = [run for run in runs if all(run.value(key) <= most for key, most in limits.items())]
    within = [run for run in within if not (run.degenerate and any(key.endswith("yaal") for key in limits))]
    sign = -1 if quality == "wer" else 1
    return max(within, key=lambda run: (sign * run.value(quality), -run.value("laal")), default=None)


class Scorer:
    """Scores any number of systems in one `form` of text and on the same resamples, so that they can be compared."""

    def __init__(self, measures: Measures, form: TextForm = TextForm.AS_WRITTEN) -> None:
        self._measures, self._form, self._form_matters = measures, form, False
        self._tokeniser, self._chrf_row = BLEU(tokenize=measures.tokeniser).tokenizer, cache(chrf_counts)
        self._words = cache(lambda text: self._tokeniser(text.rstrip()).split())

    @property
    def signature(self) -> str:
        """Name all that the scores so far depend on, besides the texts and their delays."""
        measures = self._measures
        fields = {
            "tok": self._tokeniser.signature(),
            "case": _CASES[self._form] if self._form_matters else None,
            "order": measures.bleu_order if measures.bleu_order < bleu.ORDER else None,
            "unit": measures.latency_unit,
            "length": "reference" if measures.use_reference_length else "output",
            "bs": RESAMPLES,
            "seed": SEED,
        }
        return "|".join(f"{name}:{value}" for name, value in fields.items() if value)

    def __call__(self, records: Sequence[dict[str, Any]]) -> dict[str, np.ndarray]:
        """Score one system's sentences. As in SimulEval, one with no output is left out of the latency."""
        measures = self._measures
        sentences = [Sentence.from_dict(record, measures.latency_unit) for record in records]
        texts = [(self._in_form(sentence.prediction), self._in_form(sentence.reference)) for sentence in sentences]
        matched = bleu.statistics(([self._words(output)], [self._words(reference)]) for output, reference in texts)
        tables = {"bleu": np.array([counts.multi[0] for counts in matched])}
        tables["chrf"] = np.array([self._chrf_row(*pair) for pair in texts])
        for sentence, (_, reference) in zip(sentences, texts, strict=True):
            sentence.reference = reference if measures.use_reference_length else None
        prefixes = ("", WITH_COMPUTATION) if measures.computation_aware else ("",)
        for prefix in prefixes:
            lags = np.array([_lags(sentence, bool(prefix), measures.talks) for sentence in sentences], float)
            tables |= {f"{prefix}lags": np.nan_to_num(lags), f"{prefix}defined": ~np.isnan(lags)}
        if not measures.talks:
            tables["degeneracy"] = np.array(list(map(_degeneracy_row, sentences)))
        sums = _resampled_sums(tables)

        found = {
            "bleu": np.array([bleu.corpus_bleu(row, measures.bleu_order) for row in sums["bleu"].tolist()]),
            "chrf": np.array([corpus_chrf(row) for row in sums["chrf"].tolist()]),
            "length_ratio": sums["bleu"][:, 0] / sums["bleu"][:, 1].clip(min=1),
        }
        per_unit = 1000 if measures.unit == SECONDS else 1  # the logs hold milliseconds
        for prefix in prefixes:
            means = _ratio(sums[f"{prefix}lags"], sums[f"{prefix}defined"]) / per_unit
            found |= {prefix + key: column for key, column in zip(_LATENCIES, means.T, strict=True)}
        if not measures.talks:
            early, written, after_lag, length = sums["degeneracy"].T
            found["degeneracy"] = 100 * (_ratio(after_lag, length) - _ratio(early, written))
        return {key: found[key] for key in measures.names if key in found}

    def _in_form(self, text: str) -> str:
        formed = self._form.apply(text, spaced=self._measures.latency_unit == "word")
        self._form_matters |= formed.split() != text.split()
        return formed


def _lags(sentence: Sentence, computation_aware: bool, of_a_talk: bool) -> list[float | None]:
    """Return a sentence's latencies in the order of `_LATENCIES`, with None for one that is undefined."""
    delays = sentence.emission_ca if computation_aware else sentence.emission_cu
    if not delays or not sentence.source_length:
        return [None] * len(_LATENCIES)
    al, laal = ALScorer(computation_aware).compute(sentence), LAALScorer(computation_aware).compute(sentence)
    yaal = YAALScorer(computation_aware, of_a_talk).compute(sentence)
    return [al, laal, yaal, DALScorer(computation_aware)([sentence]), delays[0]]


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


def resampled_ratio(rows: np.ndarray) -> np.ndarray:
    """Return the sum of the first column over that of the second, on the test set and then on each resample."""
    return _ratio(*_resampled_sums({"": rows})[""].T)


def _ratio(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0)
