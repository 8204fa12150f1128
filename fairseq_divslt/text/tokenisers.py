"""Word tokenisers for machine translation. Detokenising changes white space and nothing else."""

import re
from typing import Protocol

from fairseq_divslt.text.normalise import is_unspaced

# `none` is for text that is split into words already; `unspaced` for text that has no word boundaries to find.
TOKENISERS = ("moses", "moses-escaped", "mecab", "none", "unspaced")
_UNSPACED_SCRIPTS = re.compile("[\u0e00-\u0eff\u3001-\u9fff\uf900-\ufaff\uff00-\uff9f\U00020000-\U0003ffff]")


class Tokeniser(Protocol):
    def tokenise(self, text: str) -> str: ...

    def detokenise(self, tokens: str) -> str: ...


class Pretokenised:
    def tokenise(self, text: str) -> str:
        return " ".join(text.split())

    def detokenise(self, tokens: str) -> str:
        return tokens


class Moses:
    """With `escape`, tokens are spelled as tokenizer.perl spells them by default (`&apos;s`)."""

    def __init__(self, lang: str, escape: bool) -> None:
        import sacremoses

        self._tokeniser = sacremoses.MosesTokenizer(lang)
        self._detokeniser = sacremoses.MosesDetokenizer(lang)
        self._escape = escape

    def tokenise(self, text: str) -> str:
        return str(self._tokeniser.tokenize(text, return_str=True, escape=self._escape))

    def detokenise(self, tokens: str) -> str:
        return str(self._detokeniser.detokenize(tokens.split(), unescape=self._escape))


class MeCab:
    def __init__(self) -> None:
        import ipadic
        import MeCab

        self._tagger = MeCab.Tagger(f"{ipadic.MECAB_ARGS} -Owakati")

    def tokenise(self, text: str) -> str:
        return " ".join(self._tagger.parse(text).split())

    def detokenise(self, tokens: str) -> str:
        return "".join(tokens.split())


def is_unspaced_character(character: str) -> bool:
    """Tell whether `character` is of a script without spaces between words: Chinese, Japanese, Thai or Lao."""
    return bool(_UNSPACED_SCRIPTS.match(character))


def default_tokeniser(lang: str) -> str:
    return "mecab" if lang == "ja" else "unspaced" if is_unspaced(lang) else "moses"


def build_tokeniser(name: str, lang: str) -> Tokeniser:
    if name in ("none", "unspaced"):
        return Pretokenised()
    return MeCab() if name == "mecab" else Moses(lang, escape=name == "moses-escaped")
