"""The accuracy and diversity metrics of DivSLT, over ranked hypotheses and several references.

Each clip's statistics are gathered once. A score, and each resample of the bootstrap, is a function of their sums.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import permutations, product
from statistics import fmean

import numpy as np

from fairseq_divslt.metrics import bleu
from fairseq_divslt.metrics.rouge import rouge_l
from fairseq_divslt.text.normalise import is_unspaced, scoring_tokens

Texts = Sequence[Sequence[str]]  # by clip

# A metric over the top k, and the metric of one rank that it averages.
_TOP_K = {
    "rfb_bm": "bleu_bm",
    "mrfb": "bleu_mr",
    "rfbrt_bm": "bleurt_bm",
    "mrfbrt": "bleurt_mr",
    "rfsim_bm": "sim_bm",
    "mrfsim": "sim_mr",
}


@dataclass(frozen=True)
class SemanticMetric:
    """A model that rates (reference, hypothesis) pairs, from about 0 to 1."""

    key: str  # bleurt or sim
    model: str  # for the signature
    rate: Callable[[Sequence[tuple[str, str]]], Sequence[float]]


@dataclass(frozen=True, kw_only=True)
class _Accuracy:
    """Of one rank. A semantic metric is None unless it was asked for."""

    bleu_bm: float
    bleu_mr: float
    rouge_bm: float
    rouge_mr: float
    bleurt_bm: float | None = None
    bleurt_mr: float | None = None
    sim_bm: float | None = None
    sim_mr: float | None = None


@dataclass(frozen=True, kw_only=True)
class RankScores(_Accuracy):
    rank: int


@dataclass(frozen=True, kw_only=True)
class Scores(_Accuracy):
    """From 0 to 100. The inherited ones are the top hypothesis's; docs/metrics.md has the definitions."""

    rfb_bm: float
    mrfb: float
    pwb: float | None = None  # needs two ranks
    rfbrt_bm: float | None = None
    mrfbrt: float | None = None
    rfsim_bm: float | None = None
    mrfsim: float | None = None
    clips: int
    ranks: list[RankScores]
    signature: str


@dataclass(frozen=True)
class Statistics:
    """One system's. `weights`, of shape (clips,), says how many times each clip counts."""

    counts: dict[str, np.ndarray]  # (clips, ranks, bleu.STATISTICS), for each kind of corpus BLEU
    pair_counts: np.ndarray  # (clips, ordered pairs of ranks, bleu.STATISTICS)
    values: dict[str, np.ndarray]  # (clips, ranks), for each metric that is a mean over clips
    signature: str

    def __len__(self) -> int:
        return len(self.pair_counts)

    def by_rank(self, weights: np.ndarray) -> dict[str, list[float]]:
        return {
            **{key: _corpus_bleus(counts, weights) for key, counts in self.counts.items()},
            **{key: (weights @ values / weights.sum()).tolist() for key, values in self.values.items()},
        }

    def metrics(self, weights: np.ndarray) -> dict[str, float]:
        by_rank, pairs = self.by_rank(weights), _corpus_bleus(self.pair_counts, weights)
        return {
            **{key: ranks[0] for key, ranks in by_rank.items()},
            **{key: fmean(by_rank[source]) for key, source in _TOP_K.items() if source in by_rank},
            **({"pwb": fmean(pairs)} if pairs else {}),
        }

    def scores(self) -> Scores:
        weights = np.ones(len(self), dtype=np.int64)
        by_rank = self.by_rank(weights)
        rows = (dict(zip(by_rank, row, strict=True)) for row in zip(*by_rank.values(), strict=True))
        ranks = [RankScores(rank=rank, **row) for rank, row in enumerate(rows, 1)]
        return Scores(**self.metrics(weights), clips=len(self), ranks=ranks, signature=self.signature)


def _corpus_bleus(counts: np.ndarray, weights: np.ndarray) -> list[float]:
    return [bleu.corpus_bleu(row) for row in np.einsum("c,crs->rs", weights, counts).tolist()]


def sentences(texts: Iterable[str], lang: str, normalise: bool = True, unspaced: bool = False) -> list[bleu.Sentence]:
    """Split each of `texts` into the tokens that BLEU counts. See `scoring_tokens` for the arguments."""
    return [scoring_tokens(text, lang, normalise, unspaced) for text in texts]


def pairwise_bleu(clips: Iterable[Sequence[str]], lang: str) -> float | None:
    """Corpus BLEU of rank i against rank j, averaged over ordered pairs. A clip counts for the ranks that it has."""
    sums: dict[tuple[int, int], np.ndarray] = {}
    ranked = (sentences(texts, lang) for texts in clips if len(texts) > 1)
    for counts in bleu.statistics((own, own) for own in ranked):
        for pair in permutations(range(len(counts.single)), 2):
            sums[pair] = sums.get(pair, 0) + counts.single[pair]
    return fmean(bleu.corpus_bleu(row.tolist()) for row in sums.values()) if sums else None


def score(
    hypotheses: Texts, references: Texts, lang: str, normalise: bool = True, semantic: Sequence[SemanticMetric] = ()
) -> Scores:
    """Score each clip's ranked `hypotheses` (equally many for all clips) against its `references` (one or more)."""
    return gather([hypotheses], references, lang, normalise, semantic)[0].scores()


def gather(
    systems: Sequence[Texts],
    references: Texts,
    lang: str,
    normalise: bool = True,
    semantic: Sequence[SemanticMetric] = (),
) -> list[Statistics]:
    """Each system's statistics. A semantic model is called once, on the different pairs among all the systems."""
    if not references or not all(references) or any(len(system) != len(references) for system in systems):
        raise ValueError("give one or more clips, each with its hypotheses and at least one reference")
    if any(isinstance(texts, str) for clips in (*systems, references) for texts in clips):
        raise ValueError("give each clip a list of sentences, not one string")
    tops = {len(ranked) for system in systems for ranked in system}
    if len(tops) != 1 or 0 in tops:
        raise ValueError("every clip needs the same number of hypotheses, at least one")

    signature = _signature(tops.pop(), {len(texts) for texts in references}, lang, normalise, semantic)
    gathered = [_surface_statistics(system, references, lang, normalise, signature) for system in systems]
    if semantic:
        targets, *outputs = (_as_scored(clips, lang, normalise) for clips in (references, *systems))
        for metric in semantic:
            for statistics, values in zip(gathered, _semantic_values(metric, outputs, targets), strict=True):
                statistics.values.update({f"{metric.key}_bm": values[..., 0], f"{metric.key}_mr": values[..., 1]})
    return gathered


def _surface_statistics(hypotheses: Texts, references: Texts, lang: str, normalise: bool, signature: str) -> Statistics:
    ranked, answers = ([sentences(texts, lang, normalise) for texts in clips] for clips in (hypotheses, references))
    counts, others = list(bleu.statistics(zip(ranked, answers, strict=True))), ~np.eye(len(ranked[0]), dtype=bool)
    rouge = [[rouge_l(one, own) for one in texts] for texts, own in zip(ranked, answers, strict=True)]
    rouge_bm, rouge_mr = np.moveaxis(np.array(rouge), 2, 0)
    return Statistics(
        counts={"bleu_bm": np.array([own.best for own in counts]), "bleu_mr": np.array([own.multi for own in counts])},
        pair_counts=np.array([own.single[others] for own in bleu.statistics(zip(ranked, ranked, strict=True))]),
        values={"rouge_bm": rouge_bm, "rouge_mr": rouge_mr},
        signature=signature,
    )


def _as_scored(clips: Texts, lang: str, normalise: bool) -> Texts:
    """The text that BLEU counts, so that a model cannot favour a system for its case, punctuation or spacing."""
    space = "" if is_unspaced(lang) else " "
    return [[space.join(scoring_tokens(text, lang, normalise)) for text in texts] for texts in clips]


def _semantic_values(metric: SemanticMetric, systems: Sequence[Texts], references: Texts) -> np.ndarray:
    """(systems, clips, ranks, 2): the best and the mean over a clip's references."""
    clips = [list(zip(system, references, strict=True)) for system in systems]
    pairs = sorted({pair for system in clips for ranked, answers in system for pair in product(answers, ranked)})
    rating = dict(zip(pairs, metric.rate(pairs), strict=True))

    def best_and_mean(hypothesis: str, answers: Sequence[str]) -> tuple[float, float]:
        ratings = [100 * rating[answer, hypothesis] for answer in answers]
        return max(ratings), fmean(ratings)

    return np.array(
        [[[best_and_mean(text, answers) for text in ranked] for ranked, answers in system] for system in clips]
    )


def _signature(
    top: int, reference_counts: set[int], lang: str, normalise: bool, semantic: Sequence[SemanticMetric]
) -> str:
    fields = {
        "top": top,
        "nrefs": "-".join(map(str, sorted({min(reference_counts), max(reference_counts)}))),
        "lang": lang,
        "norm": "lower+nopunct" if normalise else "none",
        "unit": "char" if is_unspaced(lang) else "word",
        "smooth": "exp",
        **{metric.key: metric.model for metric in semantic},
        "sacrebleu": version("sacrebleu"),
        "divslt": version("fairseq-divslt"),
    }
    return "|".join(f"{name}:{value}" for name, value in fields.items())
