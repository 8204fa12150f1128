"""Splits words into the tokens that label and boundary models read, alike in training and at run time.

A word is split on its own, so no token depends on a word that has not been read. Raw text, Moses output and treebank
leaves all come out alike, so a model meets at run time the spelling that it was trained on.
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, chain
from typing import Any

from tokenizers import Tokenizer

from fairseq_divslt.text.normalise import unescape

_RESPELLINGS = {
    **{"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}", "\\/": "/", "\\*": "*"},
    **{"``": '"', "''": '"', "“": '"', "”": '"', "`": "'", "‘": "'", "’": "'", "…": "...", "@-@": "-"},
}
_RESPELLED = re.compile("|".join(map(re.escape, _RESPELLINGS)))
_TOKEN = re.compile(r"'(?:s|t|m|d|re|ve|ll)\b|\w+(?:[.,:]\w+)*|\.{2,}|-{2,}|\S", re.IGNORECASE)
MARKS = ("[CLS]", "[SEP]", "[UNK]")  # the special tokens that BERT's input needs
_MOST_PIECES = 8  # of one word

Pieces = tuple[int, ...]  # ids of BERT's word pieces


def respell(word: str) -> str:
    """Undo the escapes of treebanks and Moses, and straighten quotes."""
    word = unescape(unicodedata.normalize("NFC", word))
    return _RESPELLED.sub(lambda match: _RESPELLINGS[match[0]], word)


def label_tokens(word: str, lowercase: bool) -> list[str]:
    """Split `word` into one or more tokens: `Don’t,` gives `Don`, `'t` and `,`."""
    tokens = _TOKEN.findall(respell(word)) or [word]
    return [token.lower() for token in tokens] if lowercase else tokens


class BertInputs:
    """Builds BERT's input ids. `stored` holds BERT's configuration and tokenizer, as a checkpoint carries them."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        self._stored = stored
        self._tokenizer = Tokenizer.from_str(stored["tokenizer"])
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        marks: list[Any] = [self._tokenizer.token_to_id(mark) for mark in MARKS]
        self.start, self.separator, self._unknown = marks
        self.positions: int = stored["config"]["max_position_embeddings"]
        self._token_pieces = lru_cache(1 << 16)(self._split)

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave the cache out of a pickle, which spawned workers need."""
        return type(self), (self._stored,)

    def _split(self, token: str) -> Pieces:
        return tuple(self._tokenizer.encode(token, add_special_tokens=False).ids) or (self._unknown,)

    def pieces(self, tokens: Sequence[str]) -> Pieces:
        """Split `tokens` into the ids of BERT's word pieces, at least one for each token."""
        return tuple(piece for token in tokens for piece in self._token_pieces(token))

    def build(self, prefix: Pieces, ahead: Pieces = ()) -> Pieces:
        """Return `[CLS] prefix [SEP]`, then `ahead [SEP]` if there is any. Too long a prefix loses its start."""
        second = (*ahead[: self.positions // 2], self.separator) if ahead else ()
        return (self.start, *prefix[len(second) + 2 - self.positions :], self.separator, *second)

    def of_words(self, words: Sequence[str]) -> tuple[Pieces, list[int]]:
        """Return the input for a few dozen `words`, and the place of each one's last piece. Long words are cut."""
        spelled = [self.pieces(label_tokens(word, lowercase=True))[:_MOST_PIECES] for word in words]
        return self.build(tuple(chain(*spelled))), list(accumulate(map(len, spelled)))
