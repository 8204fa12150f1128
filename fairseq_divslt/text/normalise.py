"""Language codes, the stops, how a text is written, and the normalisation that signing is trained and scored under.

How a text is written is also judged from its sentences themselves, since a language code may be wrong or unknown to us.
"""

import html
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import islice

from fairseq_divslt.errors import UserError

STOPS = ".!?…。！？．｡؟۔।॥։።။។"  # the marks that end a sentence, in the scripts that have their own too
_UNSPACED = {"zh", "ja"}
_ALIASES = {"zho": "zh", "chi": "zh", "cmn": "zh", "cn": "zh", "jpn": "ja", "jp": "ja", "deu": "de", "eng": "en"}
_SAMPLE, _SAMPLE_CHARACTERS = 2000, 2000  # the sentences that are looked at, and how far into each
_SYLLABLES = re.compile("[\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]")  # kana and Chinese characters
_LETTERS = re.compile("[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff]")  # Thai, Lao, Tibetan, Burmese and Khmer
_LETTERS_A_SYLLABLE = 3
_SYLLABLES_A_WORD = 2.5  # text that a segmenter has split into words has about 1.6
_CASED_SHARE = 0.2  # of references with a capital; lower-cased corpora keep a few, in tags and abbreviations


def language_code(text: str) -> str:
    """Return a language's short code: `ZH-cn` and `zho` give `zh`.

    A language's name is refused, because `chinese` would be scored by words and not by characters.
    """
    code = re.split(r"[-_]", text.strip().lower())[0]
    if not re.fullmatch(r"[a-z]{2,3}", code):
        raise UserError(f"{text!r} is not a language code. Give one such as de, zh, en or ja.")
    return _ALIASES.get(code, code)


def is_unspaced(lang: str, texts: Iterable[str] = ()) -> bool:
    """Whether there are no spaces between words: `lang` is Chinese or Japanese, or the `texts` look unspaced."""
    return lang in _UNSPACED or looks_unspaced(texts)


class _PunctuationToSpace(dict[int, int]):
    """A table for `str.translate`, filled as characters are met."""

    def __missing__(self, code: int) -> int:
        self[code] = ord(" ") if unicodedata.category(chr(code)).startswith("P") else code
        return self[code]


_TABLE = _PunctuationToSpace()


def normalise(text: str) -> str:
    """Lower-case the text and turn punctuation into single spaces."""
    return " ".join(text.lower().translate(_TABLE).split())


def scoring_tokens(text: str, lang: str, normalised: bool = True, unspaced: bool = False) -> list[str]:
    """Split `text` into the units that BLEU and ROUGE count: words, or characters in Chinese and Japanese.

    `unspaced` asks for characters in any language. Judge it once for a whole test set, with `is_unspaced`.
    """
    words = (normalise(text) if normalised else text).split()
    return list("".join(words)) if unspaced or lang in _UNSPACED else words


def unescape(text: str) -> str:
    """Decode the whole HTML entities in `text`. `html.unescape` alone would also take the start of `&notes` for one."""
    return re.sub(r"&#?\w+;", lambda match: html.unescape(match[0]), text)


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
