"""Measures the size and diversity of a corpus's references, as in Table 2 of the DivSLT paper."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import permutations
from statistics import fmean

import numpy as np

from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.metrics import bleu
from fairseq_divslt.text.normalise import is_unspaced, scoring_tokens


@dataclass(frozen=True)
class SplitStatistics:
    """The counts of one split."""

    clips: int
    references: int
    model_written: int  # references that no person has reviewed
    vocabulary: int
    words: int
    oov: int  # different words that the training references lack
    singletons: int
    pwb: float | None  # over the added references, where there are two or more


def corpus_statistics(splits: Mapping[str, Sequence[Clip]], lang: str) -> dict[str, SplitStatistics]:
    """Describe each of `splits`, in the tokens that BLEU counts."""
    unspaced = is_unspaced(lang, (clip.references[0] for clip in splits["train"]))
    tokens = partial(scoring_tokens, lang=lang, unspaced=unspaced)
    counts = {
        split: Counter(word for clip in clips for text in clip.references for word in tokens(text))
        for split, clips in splits.items()
    }
    return {
        split: SplitStatistics(
            clips=len(clips),
            references=sum(len(clip.references) for clip in clips),
            model_written=sum(clip.authors.count("model") for clip in clips),
            vocabulary=len(counts[split]),
            words=counts[split].total(),
            oov=len(counts[split].keys() - counts["train"].keys()),
            singletons=sum(count == 1 for count in counts[split].values()),
            pwb=pairwise_bleu(list(map(tokens, clip.references[1:])) for clip in clips),
        )
        for split, clips in splits.items()
    }


def pairwise_bleu(clips: Iterable[Sequence[bleu.Sentence]]) -> float | None:
    """Average the corpus BLEU of rank i against rank j over ordered pairs. A clip counts for the ranks that it has."""
    sums: dict[tuple[int, int], np.ndarray] = {}
    for counts in bleu.statistics((ranked, ranked) for ranked in clips if len(ranked) > 1):
        for pair in permutations(range(len(counts.single)), 2):
            sums[pair] = sums.get(pair, 0) + counts.single[pair]
    return fmean(bleu.corpus_bleu(row.tolist()) for row in sums.values()) if sums else None
