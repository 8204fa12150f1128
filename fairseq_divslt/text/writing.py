"""Judges from sentences themselves how they are written, since a language code may be wrong or unknown to us."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice

_SAMPLE, _SAMPLE_CHARACTERS = 2000, 2000  # the sentences that are looked at, and how far into each
_SYLLABLES = re.compile("[\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]")  # kana and Chinese characters
_LETTERS = re.compile("[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff]")  # Thai, Lao, Tibetan, Burmese and Khmer
_LETTERS_A_SYLLABLE = 3
_SYLLABLES_A_WORD = 2.5  # text that a segmenter has split into words has about 1.6
_CASED_SHARE = 0.2  # of references with a capital; lower-cased corpora keep a few, in tags and abbreviations


def looks_unspaced(texts: Iterable[str]) -> bool:
    """Whether `texts` are mostly in a script that puts no spaces between words, and have not been split into words.

    Counting such text by words makes each sentence one word, which gives it a BLEU of 0 even against itself.
    """
    sample = [text[:_SAMPLE_CHARACTERS].split() for text in islice(texts, _SAMPLE)]
    words = [word for sentence in sample for word in sentence]
    syllables = [len(_SYLLABLES.findall(word)) + len(_LETTERS.findall(word)) / _LETTERS_A_SYLLABLE for word in words]
    other_words = sum(not count and any(map(str.isalpha, word)) for count, word in zip(syllables, words, strict=True))
    if sum(syllables) <= 2 * other_words:
        return False
    has_no_spaces = all(len(sentence) <= 1 for sentence in sample)
    return has_no_spaces or sum(syllables) >= _SYLLABLES_A_WORD * sum(map(bool, syllables))


def lacks_case(outputs: Sequence[str], references: Sequence[str]) -> bool:
    """Whether a system writes in lower case only, while its `references` have capitals that it can never match."""
    if any(text != text.lower() for text in outputs) or all(text == text.upper() for text in outputs):
        return False
    return sum(text != text.lower() for text in references) > _CASED_SHARE * len(references)
