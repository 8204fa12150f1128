"""The accuracy and diversity metrics of DivSLT, over ranked hypotheses and several references."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import permutations
from statistics import fmean

from fairseq_divslt.metrics import bleu
from fairseq_divslt.metrics.rouge import rouge_l
from fairseq_divslt.text.normalise import is_unspaced, scoring_tokens


@dataclass(frozen=True)
class RankScores:
    rank: int
    bleu_bm: float
    bleu_mr: float
    rouge_bm: float
    rouge_mr: float


@dataclass(frozen=True)
class Scores:
    """From 0 to 100. The first four are the top hypothesis's; docs/metrics.md has the definitions."""

    bleu_bm: float
    bleu_mr: float
    rouge_bm: float
    rouge_mr: float
    rfb_bm: float
    mrfb: float
    pwb: float | None  # needs two ranks
    clips: int
    ranks: list[RankScores]
    signature: str


def sentences(texts: Iterable[str], lang: str, normalise: bool = True) -> list[bleu.Sentence]:
    return [bleu.Sentence(scoring_tokens(text, lang, normalise)) for text in texts]


def pairwise_bleu(clips: Iterable[Sequence[str]], lang: str, normalise: bool = True) -> float | None:
    """Corpus BLEU of rank i against rank j, averaged over ordered pairs. A clip counts for the ranks that it has."""
    sums: dict[tuple[int, int], list[int]] = {}
    for texts in clips:
        ranked = sentences(texts, lang, normalise)
        for i, j in permutations(range(len(ranked)), 2):
            row = bleu.statistics(ranked[i], [ranked[j]])
            sums[i, j] = bleu.summed([sums[i, j], row]) if (i, j) in sums else row
    return fmean(bleu.corpus_bleu([row]) for row in sums.values()) if sums else None


def score(
    hypotheses: Sequence[Sequence[str]], references: Sequence[Sequence[str]], lang: str, normalise: bool = True
) -> Scores:
    """Score each clip's ranked `hypotheses` (equally many for all clips) against its `references` (one or more)."""
    if not hypotheses or len(hypotheses) != len(references) or not all(references):
        raise ValueError("give one or more clips, each with its hypotheses and at least one reference")
    top = len(hypotheses[0])
    if not top or any(len(ranked) != top for ranked in hypotheses):
        raise ValueError("every clip needs the same number of hypotheses, at least one")

    by_rank: list[list[tuple[list[int], list[int], float, float]]] = [[] for _ in range(top)]
    for ranked, texts in zip(hypotheses, references, strict=True):
        answers = sentences(texts, lang, normalise)
        for rows, hypothesis in zip(by_rank, sentences(ranked, lang, normalise), strict=True):
            rouge = rouge_l(hypothesis.tokens, [answer.tokens for answer in answers])
            rows.append((bleu.best_match(hypothesis, answers), bleu.statistics(hypothesis, answers), *rouge))
    ranks = []
    for rank, rows in enumerate(by_rank, 1):
        best, multi, rouge_bm, rouge_mr = zip(*rows, strict=True)
        ranks.append(
            RankScores(rank, bleu.corpus_bleu(best), bleu.corpus_bleu(multi), fmean(rouge_bm), fmean(rouge_mr))
        )

    first = ranks[0]
    return Scores(
        bleu_bm=first.bleu_bm,
        bleu_mr=first.bleu_mr,
        rouge_bm=first.rouge_bm,
        rouge_mr=first.rouge_mr,
        rfb_bm=fmean(rank.bleu_bm for rank in ranks),
        mrfb=fmean(rank.bleu_mr for rank in ranks),
        pwb=pairwise_bleu(hypotheses, lang, normalise),
        clips=len(hypotheses),
        ranks=ranks,
        signature=_signature(top, {len(texts) for texts in references}, lang, normalise),
    )


def _signature(top: int, reference_counts: set[int], lang: str, normalise: bool) -> str:
    fields = {
        "top": top,
        "nrefs": "-".join(map(str, sorted({min(reference_counts), max(reference_counts)}))),
        "lang": lang,
        "norm": "lower+nopunct" if normalise else "none",
        "unit": "char" if is_unspaced(lang) else "word",
        "smooth": "exp",
        "sacrebleu": version("sacrebleu"),
        "divslt": version("fairseq-divslt"),
    }
    return "|".join(f"{name}:{value}" for name, value in fields.items())
