"""The scores that sign translation papers usually give: those of the top hypothesis, on the original reference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sacrebleu.metrics import CHRF

from fairseq_divslt.metrics import bleu
from fairseq_divslt.metrics.edits import edit_distance
from fairseq_divslt.metrics.rouge import rouge_l

_CHRF = CHRF()
_CHRF_AT_ONCE = 1000  # clips; sacreBLEU keeps the n-grams of all the references that it is given


@dataclass(frozen=True)
class UsualStatistics:
    """Holds, for each clip, the counts that these scores are sums of."""

    ngrams: np.ndarray  # (clips, bleu.STATISTICS)
    character_ngrams: np.ndarray  # (clips, 18), as sacreBLEU counts them for chrF
    rouge: np.ndarray  # (clips,)
    errors: np.ndarray  # (clips,): the edit distance
    lengths: np.ndarray  # (clips,): the reference's tokens

    @classmethod
    def of(cls, hypotheses: Sequence[bleu.Sentence], references: Sequence[bleu.Sentence]) -> "UsualStatistics":
        """Compare each clip's one hypothesis with its one reference."""
        pairs = list(zip(hypotheses, references, strict=True))
        return cls(
            np.array([counts.multi[0] for counts in bleu.statistics(([one], [other]) for one, other in pairs)]),
            _character_ngrams(hypotheses, references),
            np.array([rouge_l(hypothesis, [reference])[0] for hypothesis, reference in pairs]),
            np.array([edit_distance(*pair) for pair in pairs]),
            np.array([len(reference) for reference in references]),
        )

    def metrics(self, weights: np.ndarray) -> dict[str, float]:
        """Return each score by its JSON key, with each clip counted as many times as `weights` says."""
        totals, clips = (weights @ self.ngrams).tolist(), weights.sum()
        return {
            **{f"bleu_{order}": bleu.corpus_bleu(totals, order) for order in range(1, bleu.ORDER + 1)},
            "rouge_l": float(weights @ self.rouge / clips),
            "chrf": float(_CHRF._compute_score_from_stats((weights @ self.character_ngrams).tolist()).score),
            "exact_match": float(100 * (weights @ (self.errors == 0)) / clips),
            "wer": float(100 * (weights @ self.errors) / max(1, weights @ self.lengths)),
        }


def sentence_chrf(hypothesis: bleu.Sentence, reference: bleu.Sentence) -> float:
    """Return one sentence's chrF, from 0 to 100. Unlike its BLEU, this tells near misses apart in short sentences."""
    return float(_CHRF.sentence_score(" ".join(hypothesis), [" ".join(reference)]).score)


def _character_ngrams(hypotheses: Sequence[bleu.Sentence], references: Sequence[bleu.Sentence]) -> np.ndarray:
    """Return each sentence's chrF counts, by the method that sacreBLEU's own bootstrap gets them from."""
    rows = []
    for start in range(0, len(hypotheses), _CHRF_AT_ONCE):
        texts, answers = (list(map(" ".join, side[start : start + _CHRF_AT_ONCE])) for side in (hypotheses, references))
        rows += _CHRF._extract_corpus_statistics(texts, [answers])
    return np.array(rows)
