"""Computes the accuracy and diversity metrics of DivSLT, over ranked hypotheses and several references.

Each clip's statistics are gathered once. A score, and each resample of the bootstrap, is a function of their sums.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from itertools import permutations, product
from statistics import fmean

import numpy as np

from fairseq_divslt.metrics import bleu
from fairseq_divslt.metrics.rouge import rouge_l
from fairseq_divslt.metrics.usual import UsualStatistics
from fairseq_divslt.text.normalise import is_unspaced, scoring_tokens

logger = logging.getLogger(__name__)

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
    """The scores of the hypotheses of one rank. A semantic metric is None unless it was asked for."""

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
    """The accuracy of the hypotheses that stand at `rank`, counted from 1."""

    rank: int


@dataclass(frozen=True, kw_only=True)
class Scores(_Accuracy):
    """All of one system's scores, as docs/metrics.md defines them. The inherited ones are the top hypothesis's."""

    rfb_bm: float
    mrfb: float
    pwb: float | None = None  # needs two ranks
    rfbrt_bm: float | None = None
    mrfbrt: float | None = None
    rfsim_bm: float | None = None
    mrfsim: float | None = None
    bleu_1: float  # this and the next seven are on the original reference alone
    bleu_2: float
    bleu_3: float
    bleu_4: float
    rouge_l: float
    chrf: float
    exact_match: float
    wer: float
    clips: int
    ranks: list[RankScores]
    signature: str


@dataclass(frozen=True)
class Statistics:
    """Holds one system's counts for each clip. `weights`, of shape (clips,), says how many times each clip counts."""

    counts: dict[str, np.ndarray]  # (clips, ranks, bleu.STATISTICS), for each kind of corpus BLEU
    pair_counts: np.ndarray  # (clips, ordered pairs of ranks, bleu.STATISTICS)
    values: dict[str, np.ndarray]  # (clips, ranks), for each metric that is a mean over clips
    usual: UsualStatistics
    signature: str

    def __len__(self) -> int:
        return len(self.pair_counts)

    def by_rank(self, weights: np.ndarray) -> dict[str, list[float]]:
        """Return each accuracy metric's value at each rank."""
        return {
            **{key: _corpus_bleus(counts, weights) for key, counts in self.counts.items()},
            **{key: (weights @ values / weights.sum()).tolist() for key, values in self.values.items()},
        }

    def metrics(self, weights: np.ndarray) -> dict[str, float]:
        """Return every score by its JSON key."""
        by_rank, pairs = self.by_rank(weights), _corpus_bleus(self.pair_counts, weights)
        return {
            **{key: ranks[0] for key, ranks in by_rank.items()},
            **{key: fmean(by_rank[source]) for key, source in _TOP_K.items() if source in by_rank},
            **({"pwb": fmean(pairs)} if pairs else {}),
            **self.usual.metrics(weights),
        }

    def scores(self) -> Scores:
        """Return the scores of the test set itself, in which each clip counts once."""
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


def pairwise_bleu(clips: Iterable[Sequence[str]], lang: str, unspaced: bool = False) -> float | None:
    """Average the corpus BLEU of rank i against rank j over ordered pairs. A clip counts for the ranks that it has."""
    sums: dict[tuple[int, int], np.ndarray] = {}
    ranked = (sentences(texts, lang, unspaced=unspaced) for texts in clips if len(texts) > 1)
    for counts in bleu.statistics((texts, texts) for texts in ranked):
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
    """Count what each system is scored by. A semantic model is called once, on the different pairs of all systems."""
    if not references or not all(references) or any(len(system) != len(references) for system in systems):
        raise ValueError("give one or more clips, each with its hypotheses and at least one reference")
    if any(isinstance(texts, str) for clips in (*systems, references) for texts in clips):
        raise ValueError("give each clip a list of sentences, not one string")
    tops = {len(ranked) for system in systems for ranked in system}
    if len(tops) != 1 or 0 in tops:
        raise ValueError("every clip needs the same number of hypotheses, at least one")

    unspaced = is_unspaced(lang, (texts[0] for texts in references))
    signature = _signature(tops.pop(), {len(texts) for texts in references}, lang, normalise, unspaced, semantic)
    split = partial(sentences, lang=lang, normalise=normalise, unspaced=unspaced)
    answers = [split(texts) for texts in references]
    if unspaced and not is_unspaced(lang):
        logger.warning("the references have no spaces between their words, so they are scored by characters")
    if (order := bleu.usable_order(texts[0] for texts in answers)) < bleu.ORDER:
        logger.warning(
            "few references or none have 4 tokens, so BLEU-4 and all that rests on it (BLEU-BM, BLEU-MR, pwb) is 0, or "
            "arbitrary, however good the output is. Report exact match, WER or BLEU-%d",
            order,
        )
    gathered = [_surface_statistics([split(texts) for texts in system], answers, signature) for system in systems]
    if semantic:  # it gets the text that BLEU counts, and so cannot favour a system for its case or punctuation
        join = ("" if unspaced else " ").join
        targets, *outputs = ([list(map(join, split(texts))) for texts in clips] for clips in (references, *systems))
        for metric in semantic:
            for statistics, values in zip(gathered, _semantic_values(metric, outputs, targets), strict=True):
                statistics.values.update({f"{metric.key}_bm": values[..., 0], f"{metric.key}_mr": values[..., 1]})
    return gathered


def _surface_statistics(
    ranked: Sequence[Sequence[bleu.Sentence]], answers: Sequence[Sequence[bleu.Sentence]], signature: str
) -> Statistics:
    """Count all that needs no model, from each clip's `ranked` hypotheses and its references, the `answers`."""
    clips, other_ranks = list(zip(ranked, answers, strict=True)), ~np.eye(len(ranked[0]), dtype=bool)
    counts, among_ranks = list(bleu.statistics(clips)), bleu.statistics(zip(ranked, ranked, strict=True))
    rouge = [[rouge_l(hypothesis, references) for hypothesis in hypotheses] for hypotheses, references in clips]
    rouge_bm, rouge_mr = np.moveaxis(np.array(rouge), 2, 0)
    return Statistics(
        counts={
            "bleu_bm": np.array([clip.best for clip in counts]),
            "bleu_mr": np.array([clip.multi for clip in counts]),
        },
        pair_counts=np.array([clip.single[other_ranks] for clip in among_ranks]),
        values={"rouge_bm": rouge_bm, "rouge_mr": rouge_mr},
        usual=UsualStatistics.of([texts[0] for texts in ranked], [texts[0] for texts in answers]),
        signature=signature,
    )


def _semantic_values(metric: SemanticMetric, systems: Sequence[Texts], references: Texts) -> np.ndarray:
    """Return the best and the mean rating over each clip's references, with shape (systems, clips, ranks, 2)."""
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
    top: int, reference_counts: set[int], lang: str, normalise: bool, unspaced: bool, semantic: Sequence[SemanticMetric]
) -> str:
    fields = {
        "top": top,
        "nrefs": "-".join(map(str, sorted({min(reference_counts), max(reference_counts)}))),
        "lang": lang,
        "norm": "lower+nopunct" if normalise else "none",
        "unit": "char" if unspaced else "word",
        "smooth": "exp",
        **{metric.key: metric.model for metric in semantic},
        "sacrebleu": version("sacrebleu"),
        "divslt": version("fairseq-divslt"),
    }
    return "|".join(f"{name}:{value}" for name, value in fields.items())
