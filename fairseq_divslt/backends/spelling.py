"""Spells the output tokens of any model, and finds where its words end.

A tokenizer's own `decode` tidies spaces, and shows half a character as U+FFFD, so more tokens can change text that has
been written. Here each token stands for fixed bytes, and text only grows.

A *respelled* token is one of the model's that stands for other text, such as its unknown token in place of "Ł". Its
number lies beyond the vocabulary, and holds both the model's token and that text.
"""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from enum import Enum, auto
from functools import cached_property, lru_cache

from fairseq_divslt.text.normalise import STOPS
from fairseq_divslt.text.subwords import WORD_START
from fairseq_divslt.text.tokenisers import SPLIT_HYPHEN, is_unspaced_character

UNKNOWN_MARK = "\ufffd"  # what the unknown token spells
REMEMBERED_TEXTS = 1 << 11  # are cached, as Moses is slow and the policies of a sweep ask for the same texts
_JOINING = "/\\@#&*¿¡"  # punctuation that stands inside or before a word, as hyphens and opening brackets do
_OPENING = "\"'¿¡"
_UNSPACED_LEADS = re.compile(rb"[\xe3-\xe9]|\xef[\xbc\xbd]|\xe0[\xb8-\xbb]")  # CJK, full-width forms, Thai and Lao
_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
# In byte-level BPE a printable byte stands for itself, and the others take the code points from 256 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE}
_BYTE_OF |= {chr(place): byte for place, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)), 256)}


class Spacing(Enum):
    """Where the spaces stand in what a model writes."""

    # As people write. A closing mark, such as a comma, has no space before it but is no part of the word, so it may
    # follow a committed word. In a script without spaces, every character may begin a word.
    RAW = auto()
    BEFORE = auto()  # The text was split into words and marks, and each one's first token begins with a space.
    AFTER = auto()  # Likewise, but each one's last token ends with a space, as with `@@` or whole words.


class Spelling:
    """A vocabulary whose tokens spell these `pieces`. A token in `ends` ends the output, and may follow any word.

    `unknown` is the token for what the vocabulary lacks. `detokenise` puts split words and marks together again.
    """

    def __init__(
        self,
        pieces: Sequence[bytes],
        ends: Collection[int],
        unknown: int | None = None,
        spacing: Spacing = Spacing.RAW,
        detokenise: Callable[[str], str] = str,
    ) -> None:
        self._pieces, self.unknown, self.spacing = list(pieces), unknown, spacing
        self._detokenise = lru_cache(REMEMBERED_TEXTS)(detokenise)
        if unknown is not None:
            self._pieces[unknown] = UNKNOWN_MARK.encode() + b" " * (spacing is Spacing.AFTER)
        self._closing = [spacing is Spacing.RAW and _is_closing(piece) for piece in self._pieces]
        # For each token, whether it is joined to the word before it.
        self.inside_word = [
            not (self._closing[token] or token in ends or self._begins_word(piece))
            for token, piece in enumerate(self._pieces)
        ]

    def __len__(self) -> int:
        return len(self._pieces)

    def piece(self, token: int) -> bytes:
        """Return what `token` spells."""
        if not (text := token // len(self)):
            return self._pieces[token]
        return text.to_bytes((text.bit_length() + 7) // 8, "big")[1:]

    def respelled(self, token: int, piece: bytes) -> int:
        """Return a token that the model reads as `token`, and that spells `piece`."""
        return token % len(self) + len(self) * int.from_bytes(b"\x01" + piece, "big")

    def for_model(self, tokens: Sequence[int]) -> tuple[int, ...]:
        """Return the `tokens` as the model reads them, with none respelled."""
        return tuple(token % len(self) for token in tokens)

    def text(self, tokens: Sequence[int]) -> str:
        """Return the text with single spaces. Bytes that are not yet a whole character are left out."""
        return self._detokenise(" ".join(self._bytes(tokens).decode(errors="ignore").split()))

    def tokens(self, text: str) -> list[int]:
        """Spell `text` with the longest pieces, from the left, as far as the vocabulary allows."""
        rest, tokens = text.encode(), []
        while length := next((n for n in range(len(rest), 0, -1) if rest[:n] in self._token_of), 0):
            tokens.append(self._token_of[rest[:length]])
            rest = rest[length:]
        return tokens

    @cached_property
    def alphabet(self) -> frozenset[str]:
        """The characters that occur in the pieces."""
        return frozenset(b" ".join(self._pieces).decode(errors="ignore"))

    def continues_word(self, token: int) -> bool:
        """Tell whether `token` is joined to the word before it."""
        return self.inside_word[token % len(self)]

    def is_stop(self, token: int) -> bool:
        """Tell whether `token` spells nothing but marks that end a sentence, and white space."""
        return token < len(self) and not self._pieces[token].decode(errors="replace").strip().strip(STOPS)

    def is_word_open(self, tokens: Sequence[int]) -> bool:
        """Tell whether a token from inside a word would lengthen the last word of `tokens`."""
        last = self._bytes(tokens[-4:]).decode(errors="ignore")[-1:]
        return bool(tokens) and not (self.spacing is Spacing.RAW and is_unspaced_character(last))

    def is_word_end(self, tokens: Sequence[int], end: int) -> bool:
        """Tell whether the first `end` of `tokens` finish with a whole word, given the tokens after them."""
        spelled = self._bytes(tokens[:end])
        last = spelled[-4:].decode(errors="surrogateescape")[-1:]
        if not last or unicodedata.category(last) == "Cs" or last.isspace() != (self.spacing is Spacing.AFTER):
            return False  # it ends in half a character, a bare space or an unfinished word
        stands_alone = self.spacing is Spacing.RAW and self._bytes(tokens[end : end + 1]).startswith(b" ")
        if not stands_alone and self._awaits_word(spelled.decode(errors="ignore").strip()):
            return False
        following = next((token for token in tokens[end:] if not self._closing[token % len(self)]), None)  # as in 3,5
        return following is None or not (self.continues_word(following) and self.is_word_open(tokens[:end]))

    @cached_property
    def _token_of(self) -> dict[bytes, int]:
        return {piece: token for token, piece in enumerate(self._pieces)}

    def _bytes(self, tokens: Sequence[int]) -> bytes:
        return b"".join(map(self.piece, tokens))

    def _begins_word(self, piece: bytes) -> bool:
        if self.spacing is not Spacing.RAW:
            is_hyphen = piece.strip() == SPLIT_HYPHEN.encode() and self._detokenise(f"x {SPLIT_HYPHEN} x") == "x-x"
            return not is_hyphen and (self.spacing is Spacing.AFTER or piece.startswith(b" "))
        first = piece.decode(errors="replace")[:1]
        return first.isspace() or is_unspaced_character(first) or bool(_UNSPACED_LEADS.match(piece))

    def _awaits_word(self, text: str) -> bool:
        """Tell whether `text` ends in a mark that belongs to the next word, such as an opening bracket."""
        if self.spacing is not Spacing.RAW:
            return self._detokenise("x x") == "x x" and not self._detokenise(f"{text} x").endswith(" x")
        word = text.split()[-1]
        return all(map(_may_open, word)) or unicodedata.category(word[-1]) == "Ps"


def piece_bytes(piece: str, byte_level: bool = False) -> bytes:
    """Return what a piece of a byte-level BPE, or else of SentencePiece, stands for."""
    if byte_level and all(character in _BYTE_OF for character in piece):
        return bytes(map(_BYTE_OF.__getitem__, piece))
    if match := _BYTE_PIECE.fullmatch(piece):
        return bytes.fromhex(match[1])
    return piece.replace(WORD_START, " ").encode()


def _is_closing(piece: bytes) -> bool:
    marks = piece.rstrip().decode(errors="replace")
    closing = ("Po", "Pe", "Pf", "Pi")
    return bool(marks) and all(unicodedata.category(mark) in closing and mark not in _JOINING for mark in marks)


def _may_open(mark: str) -> bool:
    return mark in _OPENING or unicodedata.category(mark) in ("Ps", "Pi", "Pf")
