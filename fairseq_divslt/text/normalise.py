"""Language codes, the stops, and the normalisation that sign translation is trained and scored under."""

import html
import re
import unicodedata
from collections.abc import Iterable

from fairseq_divslt.errors import UserError
from fairseq_divslt.text.writing import looks_unspaced

STOPS = ".!?…。！？．｡؟۔।॥։።။។"  # the marks that end a sentence, in the scripts that have their own too
_UNSPACED = {"zh", "ja"}
_ALIASES = {"zho": "zh", "chi": "zh", "cmn": "zh", "cn": "zh", "jpn": "ja", "jp": "ja", "deu": "de", "eng": "en"}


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
