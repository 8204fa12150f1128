"""Subword models: each splits a line of words into pieces, and joins pieces again."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

import sentencepiece

from fairseq_divslt.errors import UserError, import_extra
from fairseq_divslt.storage.files import read_lines

WORD_START = "\u2581"


class Subwords(Protocol):
    def split(self, line: str) -> list[str]: ...

    def join(self, pieces: Sequence[str]) -> str: ...


class WholeWords:
    def split(self, line: str) -> list[str]:
        return line.split()

    def join(self, pieces: Sequence[str]) -> str:
        return " ".join(pieces)


class Characters:
    """Spaces are pieces too if `spaced`; otherwise they are dropped."""

    def __init__(self, spaced: bool) -> None:
        self._space = WORD_START if spaced else ""

    def split(self, line: str) -> list[str]:
        return list(self._space.join(line.split()))

    def join(self, pieces: Sequence[str]) -> str:
        return join_marked(pieces)


class SentencePieces:
    def __init__(self, model: bytes) -> None:
        self.model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)

    @classmethod
    def load(cls, path: Path) -> "SentencePieces":
        try:
            return cls(path.read_bytes())
        except (OSError, RuntimeError) as error:
            raise UserError(f"{path}: cannot be read as a SentencePiece model ({error})") from None

    @classmethod
    def train(cls, lines: Iterable[str], size: int) -> "SentencePieces":
        """Learn at most `size` BPE pieces. The same lines give the same model, and no character is rewritten."""
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(lines),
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
            raise UserError(
                f"cannot learn {size} pieces ({str(error).split('] ')[-1].split('. ')[0]}). "
                "--vocab-size must be above the number of different characters in the text."
            ) from None
        return cls(model.getvalue())

    def pieces(self) -> list[str]:
        model = self._processor
        return [model.id_to_piece(i) for i in range(len(model)) if not (model.is_control(i) or model.is_unknown(i))]

    def split(self, line: str) -> list[str]:
        return list(self._processor.encode(" ".join(line.split()), out_type=str))

    def join(self, pieces: Sequence[str]) -> str:
        return join_marked(pieces)


class SubwordNmt:
    """BPE as subword-nmt writes it: `@@` ends every piece but a word's last."""

    def __init__(self, codes: Path) -> None:
        apply_bpe = import_extra("subword_nmt.apply_bpe", "bpe")
        self._bpe = apply_bpe.BPE(io.StringIO("\n".join(read_lines(codes))))

    def split(self, line: str) -> list[str]:
        return list(self._bpe.segment_tokens(line.split()))

    def join(self, pieces: Sequence[str]) -> str:
        return (" ".join(pieces) + " ").replace("@@ ", "").rstrip()


def join_marked(pieces: Sequence[str]) -> str:
    return " ".join("".join(pieces).replace(WORD_START, " ").split())
