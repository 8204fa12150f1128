"""Word tokenisers for machine translation, and the pipeline that leads from text through one to subwords.

Detokenising undoes escapes, and otherwise changes only white space.
"""

import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_divslt.text.normalise import is_unspaced
from fairseq_divslt.text.subwords import Subwords

# `none` is for text that is split into words already; `unspaced` for text that has no word boundaries to find.
TOKENISERS = ("moses", "moses-escaped", "moses-hyphens", "mecab", "none", "unspaced")
SPLIT_HYPHEN = "@-@"
_UNSPACED_SCRIPTS = re.compile("[\u0e00-\u0eff\u3001-\u9fff\uf900-\ufaff\uff00-\uff9f\U00020000-\U0003ffff]")


class Tokeniser:
    """Splits text into words and punctuation marks, and puts it together again. This one goes by white space alone."""

    def tokenise(self, text: str) -> str:
        """Return the tokens of `text`, with one space between them."""
        return " ".join(text.split())

    def detokenise(self, tokens: str) -> str:
        """Return the text as it is written, given its `tokens` with spaces between them."""
        return tokens


class Moses(Tokeniser):
    """Moses's rules for the language `lang`.

    With `escape`, tokens are spelled as tokenizer.perl spells them by default (`&apos;s`). With `split_hyphens`, a
    hyphen within a word is a token of its own, as under its option -a (`well @-@ known`).
    """

    def __init__(self, lang: str, escape: bool, split_hyphens: bool = False) -> None:
        import sacremoses

        self._tokeniser = sacremoses.MosesTokenizer(lang)
        self._detokeniser = sacremoses.MosesDetokenizer(lang)
        self._escape, self._split_hyphens = escape, split_hyphens

    def tokenise(self, text: str) -> str:
        rules = {"escape": self._escape, "aggressive_dash_splits": self._split_hyphens}
        return str(self._tokeniser.tokenize(text, return_str=True, **rules))

    def detokenise(self, tokens: str) -> str:
        return str(self._detokeniser.detokenize(tokens.split(), unescape=self._escape))


class MeCab(Tokeniser):
    """Splits Japanese into the words of the IPA dictionary."""

    def __init__(self) -> None:
        import ipadic
        import MeCab

        self._tagger = MeCab.Tagger(f"{ipadic.MECAB_ARGS} -Owakati")
        self._lock = threading.Lock()  # a tagger works in one buffer

    def tokenise(self, text: str) -> str:
        with self._lock:
            return " ".join(self._tagger.parse(text).split())

    def detokenise(self, tokens: str) -> str:
        return "".join(tokens.split())


def is_unspaced_character(character: str) -> bool:
    """Tell whether `character` is of a script without spaces between words: Chinese, Japanese, Thai or Lao."""
    return bool(_UNSPACED_SCRIPTS.match(character))


def default_tokeniser(lang: str) -> str:
    """Return the name of the tokeniser that suits the language `lang`."""
    return "mecab" if lang == "ja" else "unspaced" if is_unspaced(lang) else "moses"


def build_tokeniser(name: str, lang: str) -> Tokeniser:
    """Return the tokeniser `name`, one of `TOKENISERS`, for the language `lang`."""
    if name in ("none", "unspaced"):
        return Tokeniser()
    return MeCab() if name == "mecab" else Moses(lang, escape=name != "moses", split_hyphens=name == "moses-hyphens")


@dataclass(frozen=True)
class TextPipeline:
    """Turns text into the pieces of a model's vocabulary, and back."""

    tokeniser: Tokeniser
    subwords: Subwords
    lowercase: bool = False

    def words(self, text: str) -> str:
        """Return `text` split into words, with spaces between them, before any subwords."""
        tokens = self.tokeniser.tokenise(text)
        return tokens.lower() if self.lowercase else tokens

    def encode(self, text: str) -> list[str]:
        """Return the pieces of `text`."""
        return self.subwords.split(self.words(text))

    def decode(self, pieces: Sequence[str]) -> str:
        """Return the text that the `pieces` spell."""
        return self.tokeniser.detokenise(self.subwords.join(pieces))
