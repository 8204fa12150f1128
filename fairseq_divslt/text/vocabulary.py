"""Defines a vocabulary together with its way of splitting text, storable as plain data in a folder or a checkpoint."""

import base64
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fairseq_divslt.text.pretrained_pieces import Bytes, MbartPieces, PretrainedPieces, spell_gloss
from fairseq_divslt.text.subwords import Characters, SentencePieces, Subwords, WholeWords, WordsAndMarks

SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")  # in the order of fairseq's Dictionary
BOS, PAD, EOS, UNK = range(len(SPECIALS))
USUAL_LIMIT = 200  # tokens of a translation, as in fairseq-generate
_LIMIT_IN_BYTES = 1000


def by_frequency(counts: Counter[str]) -> list[str]:
    """List the symbols of `counts`, commonest first, without `SPECIALS`.

    Ties are in alphabetical order, so the order of the text does not matter.
    """
    return sorted(counts.keys() - set(SPECIALS), key=lambda symbol: (-counts[symbol], symbol))


class Vocabulary:
    """Turns text into token ids and back.

    `stored` is the plain data that defines it: its `kind`, its `symbols` without `SPECIALS`, and what that kind needs
    to split text.
    """

    def __init__(self, stored: Mapping[str, Any]) -> None:
        self.stored = dict(stored)
        self.symbols: list[str] = [*SPECIALS, *stored["symbols"]]
        self._ids = {symbol: index for index, symbol in enumerate(stored["symbols"], len(SPECIALS))}
        self.subwords: Subwords
        if stored["kind"] == "sentencepiece":
            self.subwords = SentencePieces(base64.b64decode(stored["model"]))
        elif stored["kind"] == "mbart":
            self.subwords = MbartPieces(stored["tokenizer"])
        elif stored["kind"] == "pretrained":
            self.subwords = PretrainedPieces(stored["tokenizer"], stored["symbols"]) if stored["tokenizer"] else Bytes()
        elif stored["kind"] == "characters":
            self.subwords = Characters(stored["spaced"])
        else:
            self.subwords = WordsAndMarks() if "marks" in stored else WholeWords()

    @classmethod
    def learn(
        cls, lines: Sequence[str], kind: str, size: int | None = None, spaced: bool = True, marks: bool = False
    ) -> "Vocabulary":
        """Learn from `lines`, keeping at most `size` symbols.

        `spaced` says whether characters include the space, and `marks` whether words are split from their punctuation.
        """
        if kind == "sentencepiece":
            assert size is not None
            pieces = SentencePieces.train(sorted(lines), size)
            return cls({"kind": kind, "symbols": pieces.pieces(), "model": base64.b64encode(pieces.model).decode()})
        marks = marks and kind == "words" and any(WordsAndMarks().split(line) != line.split() for line in lines)
        empty = cls({"kind": kind, "symbols": [], "spaced": spaced} | ({"marks": True} if marks else {}))
        symbols = by_frequency(Counter(piece for line in lines for piece in empty.subwords.split(line)))
        return cls(empty.stored | {"symbols": symbols[:size]})

    @classmethod
    def cut_from_mbart(cls, lines: Sequence[str], whole: MbartPieces, size: int | None = None) -> "Vocabulary":
        """Build a vocabulary of the pieces, at most the `size` commonest, into which mBART (`whole`) splits `lines`."""
        symbols = by_frequency(Counter(piece for line in lines for piece in whole.split(line)))[:size]
        return cls({"kind": "mbart", "symbols": symbols, "tokenizer": whole.cut(symbols).description})

    def __len__(self) -> int:
        return len(self.symbols)

    @property
    def sentence_limit(self) -> int:
        """Give the tokens that a search should allow a sentence, which are more if they are bytes."""
        return _LIMIT_IN_BYTES if isinstance(self.subwords, Bytes) else USUAL_LIMIT

    def encode(self, line: str) -> list[int]:
        """Return the ids of the pieces of `line`, with UNK for an unknown piece and no end-of-sentence token."""
        return [self._ids.get(piece, UNK) for piece in self.subwords.split(line)]

    def spell(self, gloss: str) -> list[int]:
        """Return the ids of the pieces of `gloss`, as a lower-case word within a sentence."""
        return [self._ids.get(piece, UNK) for piece in spell_gloss(self.subwords, gloss)]

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text that `ids` spell, leaving out BOS, PAD and EOS."""
        return self.subwords.join([self.symbols[index] for index in ids if index >= UNK])
