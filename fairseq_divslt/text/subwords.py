"""Subword models: each splits a line of words into pieces, and joins pieces again."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

import sentencepiece

from fairseq_divslt.errors import UserError, import_extra
from fairseq_divslt.storage.files import read_lines
from fairseq_divslt.text.normalise import normalise

WORD_START = "\u2581"
JOINER = "\uffed"  # stands on the side of a mark where its word is
_BYTE_PIECES = re.compile(r"(?:<0x[0-9A-F]{2}>)+")
_REMEMBERED_WORDS = 50_000


class Subwords(Protocol):
    """Splits text into the pieces that a model's vocabulary lists, and joins them again."""

    def split(self, line: str) -> list[str]:
        """Return the pieces of `line`."""

    def join(self, pieces: Sequence[str]) -> str:
        """Return the line that the `pieces` spell, with single spaces between its words."""


class WholeWords:
    """Takes each word as one piece."""

    def split(self, line: str) -> list[str]:
        return line.split()

    def join(self, pieces: Sequence[str]) -> str:
        return " ".join(pieces)


class WordsAndMarks:
    """Takes each word as one piece, and each punctuation mark before or after it as another, which has a `JOINER`."""

    def split(self, line: str) -> list[str]:
        pieces = []
        for word in line.split():
            inner = [place for place, character in enumerate(word) if normalise(character)] or [0, len(word)]
            before, after = word[: inner[0]], word[inner[-1] + 1 :]
            pieces += [*(m + JOINER for m in before), word[inner[0] : inner[-1] + 1], *(JOINER + m for m in after)]
        return pieces

    def join(self, pieces: Sequence[str]) -> str:
        return re.sub(f" ?{JOINER} ?", "", " ".join(pieces))


class Characters:
    """Takes each character as one piece. Spaces are pieces too if `spaced`; otherwise they are dropped."""

    def __init__(self, spaced: bool) -> None:
        self._space = WORD_START if spaced else ""

    def split(self, line: str) -> list[str]:
        return list(self._space.join(line.split()))

    def join(self, pieces: Sequence[str]) -> str:
        return join_marked(pieces)


class SentencePieces:
    """A SentencePiece `model`, given as the bytes of its file. `WORD_START` begins a piece that follows a space."""

    def __init__(self, model: bytes) -> None:
        self.model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)

    @classmethod
    def load(cls, path: Path) -> "SentencePieces":
        """Read the model in the file `path`."""
        try:
            return cls(path.read_bytes())
        except (OSError, RuntimeError) as error:
            raise UserError(f"{path}: cannot be read as a SentencePiece model ({error})") from None

    @classmethod
    def train(cls, lines: Iterable[str], size: int) -> "SentencePieces":
        """Learn at most `size` BPE pieces. The same lines give the same model, and no character is rewritten."""
        model, interruptions = io.BytesIO(), []

        def watched() -> Iterator[str]:
            try:
                yield from lines
            except (Exception, KeyboardInterrupt) as error:  # SentencePiece would report it as a RuntimeError
                interruptions.append(error)
                raise

        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=watched(),
                model_writer=model,
                model_type="bpe",
                vocab_size=size,
                hard_vocab_limit=False,
                character_coverage=1.0,
                normalization_rule_name="identity",
                max_sentence_length=1 << 20,
                num_threads=1,
                minloglevel=2,
            )
        except RuntimeError as error:
            if interruptions:
                raise interruptions[0] from None
            if "KeyboardInterrupt" in str(error):  # it came between two lines
                raise KeyboardInterrupt from None
            raise UserError(
                f"cannot learn {size} pieces ({str(error).split('] ')[-1].split('. ')[0]}). "
                "--vocab-size must be above the number of different characters in the text."
            ) from None
        return cls(model.getvalue())

    def pieces(self) -> list[str]:
        """Return the pieces that stand for text, in the order of their ids."""
        model = self._processor
        return [model.id_to_piece(i) for i in range(len(model)) if not (model.is_control(i) or model.is_unknown(i))]

    def split(self, line: str) -> list[str]:
        return list(self._processor.encode(" ".join(line.split()), out_type=str))

    def join(self, pieces: Sequence[str]) -> str:
        line = join_marked(pieces)
        return join_bytes(line) if any(piece.startswith("<0x") for piece in pieces) else line


class SubwordNmt:
    """BPE with the `codes` of subword-nmt or fastBPE: `@@` ends every piece but a word's last."""

    def __init__(self, codes: Path) -> None:
        apply_bpe = import_extra("subword_nmt.apply_bpe", "bpe")
        self._bpe = apply_bpe.BPE(io.StringIO(_read_codes(codes)))

    def split(self, line: str) -> list[str]:
        if len(self._bpe.cache) > _REMEMBERED_WORDS:  # it would keep every word of an endless stream
            self._bpe.cache = {}
        return list(self._bpe.segment_tokens(line.split()))

    def join(self, pieces: Sequence[str]) -> str:
        return (" ".join(pieces) + " ").replace("@@ ", "").rstrip()


def _read_codes(path: Path) -> str:
    """Return BPE codes as subword-nmt reads them. fastBPE's have a count on each line, and act as version 0.2."""
    rows = [(number, line.strip(" ").split(" ")) for number, line in enumerate(read_lines(path), 1) if line.strip(" ")]
    version = [" ".join(rows.pop(0)[1])] if rows and rows[0][1][0] == "#version:" else []
    if not rows:
        raise UserError(f"{path} holds no BPE codes.")
    counted = len(rows[0][1]) == 3
    for number, row in rows:
        if len(row) != 2 + counted or (counted and not row[2].isdigit()):
            raise UserError(f"{path}, line {number}: not a pair of pieces. Give the codes of subword-nmt or fastBPE.")
    return "\n".join([*(["#version: 0.2"] if counted else version), *(" ".join(row[:2]) for _, row in rows)])


def join_marked(pieces: Sequence[str]) -> str:
    """Join pieces in which `WORD_START` stands for a space."""
    return " ".join("".join(pieces).replace(WORD_START, " ").split())


def join_bytes(line: str) -> str:
    """Turn pieces such as `<0xE7>`, which spell a character by its bytes, into text. Half a character gives none."""
    return _BYTE_PIECES.sub(lambda run: bytes.fromhex(re.sub("<0x|>", "", run[0])).decode(errors="ignore"), line)
