"""Computes the accuracy and diversity metrics of DivSLT, and the usual ones, as docs/metrics.md defines them.

The usual metrics compare the top hypothesis with the original reference alone. Each clip's counts are gathered once.
A score, and each resample of the bootstrap, is a function of their sums. `corpus_statistics` measures the size and
diversity of the references themselves, as in Table 2 of the paper.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from itertools import permutations, product
from statistics import fmean

import numpy as np
from sacrebleu.metrics import CHRF

from fairseq_divslt.corpora.sign.corpus import Clip, Corpus
from fairseq_divslt.errors import logger
from fairseq_divslt.metrics import bleu
from fairseq_divslt.metrics.edits import edit_distance, rouge_l
from fairseq_divslt.text.normalise import is_unspaced, scoring_tokens

Texts = Sequence[Sequence[str]]  # by clip
_Tokenised = Sequence[Sequence[bleu.Sentence]]

# A metric over the top k, and the metric of one rank that it averages.
_TOP_K = {"rfb_bm": "bleu_bm", "mrfb": "bleu_mr"}
_TOP_K |= {"rfbrt_bm": "bleurt_bm", "mrfbrt": "bleurt_mr", "rfsim_bm": "sim_bm", "mrfsim": "sim_mr"}
_CHRF = CHRF()


@dataclass(frozen=True)
class SemanticMetric:
    """A model that rates (reference, hypothesis) pairs, from about 0 to 1."""

    key: str  # bleurt or sim
    model: str  # for the signature
    rate: Callable[[Sequence[tuple[str, str]]], Sequence[float]]


class ClipCounts:
    """Holds one system's counts for each clip, from its `ranked` hypotheses and its references, the `answers`.

    The paper's BLEU scores use n-grams up to `order`. `weights`, of shape (clips,), says how often each clip counts.
    """

    def __init__(self, ranked: _Tokenised, answers: _Tokenised, order: int, signature: str) -> None:
        self.signature, self.order = signature, order
        clips, other_ranks = list(zip(ranked, answers, strict=True)), ~np.eye(len(ranked[0]), dtype=bool)
        counts, among_ranks = list(bleu.statistics(clips)), bleu.statistics(zip(ranked, ranked, strict=True))
        # These three have the shape (clips, ranks or ordered pairs of ranks, bleu.STATISTICS).
        self._ngrams = {"bleu_bm": np.array([c.best for c in counts]), "bleu_mr": np.array([c.multi for c in counts])}
        self._pair_ngrams = np.array([clip.single[other_ranks] for clip in among_ranks])
        rouge = np.array([[rouge_l(text, references) for text in hypotheses] for hypotheses, references in clips])
        self.values = {"rouge_bm": rouge[..., 0], "rouge_mr": rouge[..., 1]}  # (clips, ranks), to be averaged

        usual = [(hypotheses[0], references[0]) for hypotheses, references in clips]
        self._usual_ngrams = np.array([clip.single[0, 0] for clip in counts])
        self._character_ngrams = np.array([chrf_counts(" ".join(top), " ".join(original)) for top, original in usual])
        self._usual_rouge = np.array([rouge_l(top, [original])[0] for top, original in usual])
        self._errors = np.array([edit_distance(*pair) for pair in usual])
        self.lengths = np.array([len(original) for _, original in usual])
        # For each clip, the right sign and the first one given, and whether a right one is among the first 1, 2, ...
        self.signs = [(" ".join(one if one in right else right[0]), " ".join(one)) for (one, *_), right in clips]
        self._found = np.array([[one in right for one in ranked] for ranked, right in clips]).cumsum(1) > 0

    def by_rank(self, weights: np.ndarray) -> dict[str, list[float]]:
        """Return each accuracy metric's value at each rank."""
        bleus = {key: self._corpus_bleus(counts, weights) for key, counts in self._ngrams.items()}
        return bleus | {key: (weights @ values / weights.sum()).tolist() for key, values in self.values.items()}

    def metrics(self, weights: np.ndarray) -> dict[str, float]:
        """Return every score by its JSON key. `pwb` needs two ranks."""
        by_rank, pairs = self.by_rank(weights), self._corpus_bleus(self._pair_ngrams, weights)
        totals, clips = (weights @ self._usual_ngrams).tolist(), weights.sum()
        found = enumerate((100 * weights @ self._found / clips).tolist(), 1)
        written, matched = weights @ self._ngrams["bleu_bm"][:, 0, :2]
        return {
            **{f"top_{k}": share for k, share in found if k in (1, 3, 5) and self.order < bleu.ORDER},
            **{key: ranks[0] for key, ranks in by_rank.items()},
            **{key: fmean(by_rank[source]) for key, source in _TOP_K.items() if source in by_rank},
            **({"pwb": fmean(pairs)} if pairs else {}),
            **{f"bleu_{order}": bleu.corpus_bleu(totals, order) for order in range(1, bleu.ORDER + 1)},
            "length_ratio": float(written / max(1, matched)),
            "rouge_l": float(weights @ self._usual_rouge / clips),
            "chrf": corpus_chrf((weights @ self._character_ngrams).tolist()),
            "exact_match": float(100 * (weights @ (self._errors == 0)) / clips),
            "wer": float(100 * (weights @ self._errors) / max(1, weights @ self.lengths)),
        }

    def _corpus_bleus(self, counts: np.ndarray, weights: np.ndarray) -> list[float]:
        return [bleu.corpus_bleu(row, self.order) for row in np.einsum("c,crs->rs", weights, counts).tolist()]


def chrf_counts(hypothesis: str, reference: str) -> list[int]:
    """Return one sentence's character n-gram counts, from which sacreBLEU's own bootstrap computes chrF."""
    return list(_CHRF._extract_corpus_statistics([hypothesis], [[reference]])[0])


def corpus_chrf(totals: Sequence[int]) -> float:
    """Return chrF, from 0 to 100, from the sums of the sentences' `chrf_counts`."""
    return float(_CHRF._compute_f_score(list(totals)))


def sentences(texts: Iterable[str], lang: str, normalise: bool = True, unspaced: bool = False) -> list[bleu.Sentence]:
    """Split each of `texts` into the tokens that BLEU counts. See `scoring_tokens` for the arguments."""
    return [scoring_tokens(text, lang, normalise, unspaced) for text in texts]


def gather(
    systems: Sequence[Texts],
    references: Texts,
    lang: str,
    normalise: bool = True,
    semantic: Sequence[SemanticMetric] = (),
) -> list[ClipCounts]:
    """Count for each system's ranked hypotheses, equally many for all clips, against each clip's `references`.

    A semantic model is called once, on the different pairs of all systems.
    """
    unspaced = is_unspaced(lang, (texts[0] for texts in references))
    if unspaced and not is_unspaced(lang):
        logger.info("the references have no spaces between their words, so they are scored by characters")
    split = partial(sentences, lang=lang, normalise=normalise, unspaced=unspaced)
    answers, *outputs = ([split(texts) for texts in clips] for clips in (references, *systems))
    if 1 < (order := bleu.usable_order(texts[0] for texts in answers)) < bleu.ORDER:
        logger.warning(
            "few references or none have 4 tokens, so BLEU-BM, BLEU-MR and all that rests on them count n-grams up to "
            "%d. Report top-1, WER or BLEU-%d, and no longer n-grams",
            *(order, order),
        )
    reference_counts = [len(texts) for texts in references]
    fields = {
        "top": len(systems[0][0]),
        "nrefs": "-".join(map(str, sorted({min(reference_counts), max(reference_counts)}))),
        "lang": lang,
        "norm": "lower+nopunct" if normalise else "none",
        "unit": "char" if unspaced else "word",
        "smooth": "exp",
        **({"order": order} if order < bleu.ORDER else {}),
        **{metric.key: metric.model for metric in semantic},
        "sacrebleu": version("sacrebleu"),
        "divslt": version("fairseq-divslt"),
    }
    signature = "|".join(f"{name}:{value}" for name, value in fields.items())
    gathered = [ClipCounts(ranked, answers, order, signature) for ranked in outputs]
    for metric in semantic:  # it gets the text that BLEU counts, so it cannot favour a system for case or punctuation
        join = ("" if unspaced else " ").join
        wanted, *written = ([list(map(join, texts)) for texts in clips] for clips in (answers, *outputs))
        for counts, values in zip(gathered, _semantic_values(metric, written, wanted), strict=True):
            counts.values |= {f"{metric.key}_bm": values[..., 0], f"{metric.key}_mr": values[..., 1]}
    return gathered


def _semantic_values(metric: SemanticMetric, systems: Sequence[Texts], references: Texts) -> np.ndarray:
    """Return the best and the mean rating over each clip's references, with shape (systems, clips, ranks, 2)."""
    clips = [list(zip(system, references, strict=True)) for system in systems]
    pairs = sorted({pair for system in clips for ranked, answers in system for pair in product(answers, ranked)})
    rating = dict(zip(pairs, metric.rate(pairs), strict=True))

    def best_and_mean(hypothesis: str, answers: Sequence[str]) -> tuple[float, float]:
        ratings = [100 * rating[answer, hypothesis] for answer in answers]
        return max(ratings), fmean(ratings)

    scores = [[[best_and_mean(text, answers) for text in ranked] for ranked, answers in system] for system in clips]
    return np.array(scores)


def corpus_statistics(corpus: Corpus) -> dict[str, dict[str, float | None]]:
    """Describe each split of `corpus`, in the tokens that BLEU counts."""
    splits, lang = {split: corpus.clips(split) for split in corpus.splits}, corpus.spec.lang
    unspaced = is_unspaced(lang, (clip.references[0] for clip in splits["train"]))
    tokens = partial(scoring_tokens, lang=lang, unspaced=unspaced)

    def count_words(clips: Sequence[Clip]) -> Counter[str]:
        return Counter(word for clip in clips for text in clip.references for word in tokens(text))

    def describe(clips: Sequence[Clip], words: Counter[str]) -> dict[str, float | None]:
        return {
            "clips": len(clips),
            "references": sum(len(clip.references) for clip in clips),
            "model_written": sum(clip.authors.count("model") for clip in clips),  # and reviewed by no person
            "vocabulary": len(words),
            "words": words.total(),
            "oov": len(words.keys() - known),  # different words that the training references lack
            "singletons": sum(count == 1 for count in words.values()),
            "pwb": pairwise_bleu(list(map(tokens, clip.references[1:])) for clip in clips),  # of the added references
        }

    known = count_words(splits["train"]).keys()
    return {split: describe(clips, count_words(clips)) for split, clips in splits.items()}


def pairwise_bleu(clips: Iterable[Sequence[bleu.Sentence]]) -> float | None:
    """Average the corpus BLEU of rank i against rank j over ordered pairs. A clip counts for the ranks that it has."""
    sums: dict[tuple[int, int], np.ndarray] = {}
    for counts in bleu.statistics((ranked, ranked) for ranked in clips if len(ranked) > 1):
        for pair in permutations(range(len(counts.single)), 2):
            sums[pair] = sums.get(pair, 0) + counts.single[pair]
    return fmean(bleu.corpus_bleu(row.tolist()) for row in sums.values()) if sums else None
