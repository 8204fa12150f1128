"""Spells the output tokens of a transformers model, and finds where its words end.

A tokenizer's own `decode` tidies spaces, and shows half a character as U+FFFD, so more tokens can change text that has
been written. Here each token stands for fixed bytes, and text only grows.

A *closing mark*, such as a comma, has no space before it but is no part of the word, so it may follow a committed
word. In a script without spaces, every character may begin a word.
"""

import json
import re
import unicodedata
from collections.abc import Collection
from typing import Any

from fairseq_divslt.backends.base import Tokens
from fairseq_divslt.text.subwords import WORD_START
from fairseq_divslt.text.tokenisers import is_unspaced_character

STOPS = ".!?。！？．"
_JOINING = "/\\@#&*¿¡"  # punctuation that stands inside or before a word, as hyphens and opening brackets do
_OPENING = "\"'¿¡"
_UNSPACED_LEADS = re.compile(rb"[\xe3-\xe9]|\xef[\xbc\xbd]|\xe0[\xb8-\xbb]")  # CJK, full-width forms, Thai and Lao
_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")


class TokenSpelling:
    """The first `size` tokens of a `tokenizer`. Special tokens spell nothing, and `ends` may follow any word."""

    def __init__(self, tokenizer: Any, size: int, ends: Collection[int]) -> None:
        self.spellings = _spellings(tokenizer, size)
        self._closing = [_is_closing(spelling) for spelling in self.spellings]
        self.inside_word = [
            not (closing or token in ends or _begins_word(spelling))
            for token, (spelling, closing) in enumerate(zip(self.spellings, self._closing, strict=True))
        ]

    def text(self, tokens: Tokens) -> str:
        """Return the text with single spaces. Bytes that are not yet a whole character are left out."""
        return " ".join(self._bytes(tokens).decode(errors="ignore").split())

    def is_stop(self, token: int) -> bool:
        """Tell whether `token` spells nothing but marks that end a sentence, and white space."""
        return not self.spellings[token].decode(errors="replace").strip().strip(STOPS)

    def ends_unspaced(self, tokens: Tokens) -> bool:
        """Tell whether the last character is of a script without spaces, so that any token may begin the next word."""
        last = self._bytes(tokens[-4:]).decode(errors="ignore")[-1:]
        return bool(last) and is_unspaced_character(last)

    def is_word_end(self, tokens: Tokens, end: int) -> bool:
        """Tell whether the first `end` of `tokens` finish with a whole word, given the tokens after them."""
        spelled = self._bytes(tokens[:end])
        if not spelled or spelled[-1:].isspace() or spelled[-4:].decode(errors="replace")[-1] == "\ufffd":
            return False
        word = spelled.rsplit(None, 1)[-1].decode(errors="ignore")
        if unicodedata.category(word[-1]) == "Ps" or all(map(_may_open, word)):
            return False
        if is_unspaced_character(word[-1]):
            return True
        following = next((token for token in tokens[end:] if not self._closing[token]), None)  # "3,5" is one word
        return following is None or not self.inside_word[following]

    def _bytes(self, tokens: Tokens) -> bytes:
        return b"".join(self.spellings[token] for token in tokens)


def piece_bytes(piece: str, byte_level: bool) -> bytes:
    """Return what a piece of a byte-level BPE, or else of SentencePiece, stands for."""
    if byte_level and all(character in _BYTE_OF for character in piece):
        return bytes(map(_BYTE_OF.__getitem__, piece))
    if match := _BYTE_PIECE.fullmatch(piece):
        return bytes.fromhex(match[1])
    return piece.replace(WORD_START, " ").encode()


def is_byte_level(tokenizer: Any) -> bool:
    """Tell whether the `tokenizer` writes each byte as a printable character, as GPT-2's does."""
    decoder = getattr(getattr(tokenizer, "backend_tokenizer", None), "decoder", None)
    described = json.loads(decoder.__getstate__()) if decoder is not None else {}
    return any(step.get("type") == "ByteLevel" for step in described.get("decoders", [described]))


def special_ids(tokenizer: Any) -> set[int]:
    """Return the ids of the tokens that stand for no text: ends, padding, language tags, a template's markers."""
    added = {token for token, entry in tokenizer.added_tokens_decoder.items() if entry.special}
    return {*tokenizer.all_special_ids, *added, *getattr(tokenizer, "lang_code_to_id", {}).values()}


def _byte_alphabet() -> dict[str, int]:
    """In byte-level BPE a printable byte stands for itself, and the others take the code points from 256 on."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = sorted(set(range(256)) - set(printable))
    return {chr(byte): byte for byte in printable} | {chr(256 + place): byte for place, byte in enumerate(others)}


_BYTE_OF = _byte_alphabet()


def _spellings(tokenizer: Any, size: int) -> list[bytes]:
    vocabulary = getattr(tokenizer, "target_encoder", None) or tokenizer.get_vocab()  # Marian may have one a side
    silent, byte_level, spellings = special_ids(tokenizer), is_byte_level(tokenizer), [b""] * size
    for piece, token in vocabulary.items():
        if token < size and token not in silent:
            spellings[token] = piece_bytes(piece, byte_level)
    return spellings


def _begins_word(spelling: bytes) -> bool:
    if spelling[:1].isspace() or _UNSPACED_LEADS.match(spelling):
        return True
    first = spelling.decode(errors="replace")[:1]
    return bool(first) and (first.isspace() or is_unspaced_character(first))


def _is_closing(spelling: bytes) -> bool:
    marks = spelling.rstrip().decode(errors="replace")
    return bool(marks) and all(
        unicodedata.category(mark) in ("Po", "Pe", "Pf", "Pi") and mark not in _JOINING for mark in marks
    )


def _may_open(mark: str) -> bool:
    return mark in _OPENING or unicodedata.category(mark) in ("Ps", "Pi", "Pf")
