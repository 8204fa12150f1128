"""Measures the size and diversity of a corpus's references, as in Table 2 of the DivSLT paper."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import permutations
from statistics import fmean

import numpy as np

from fairseq_divslt.corpora.sign.corpus import Clip, Corpus
from fairseq_divslt.metrics import bleu
from fairseq_divslt.text.normalise import is_unspaced, scoring_tokens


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
