"""The options of the translation model, and their flags."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_divslt.errors import UserError
from fairseq_divslt.text.tokenisers import TOKENISERS

PRECISIONS = ("float32", "bfloat16", "float16", "int8")
_ARGUMENTS = {
    "checkpoint": "mt_checkpoint",
    "data": "mt_data",
    "source_tokeniser": "mt_source_tokenizer",
    "target_tokeniser": "mt_target_tokenizer",
    "sentencepiece": "mt_sentencepiece",
    "bpe_codes": "mt_bpe_codes",
    "lowercase": "mt_lowercase",
    "beam": "mt_beam",
    "length_penalty": "mt_lenpen",
    "max_length_a": "mt_max_len_a",
    "max_length_b": "mt_max_len_b",
    "hold_stop": "mt_hold_stop",
    "precision": "mt_precision",
}


@dataclass(frozen=True)
class TranslatorOptions:
    """What is None comes from the checkpoint or its data folder."""

    checkpoint: Path
    data: Path | None = None
    source_tokeniser: str | None = None
    target_tokeniser: str | None = None
    sentencepiece: Path | None = None
    bpe_codes: Path | None = None
    lowercase: bool = False
    beam: int = 4
    length_penalty: float = 1.0
    max_length_a: float = 2.0  # the output for n source tokens has at most a * n + b
    max_length_b: int = 10
    hold_stop: bool = False
    precision: str = "float32"

    def __post_init__(self) -> None:
        if self.beam < 1:
            raise UserError(f"--mt-beam must be at least 1, not {self.beam}.")
        if not (0 <= self.max_length_a < 1e6 and self.max_length_b >= 0 and self.max_length_a + self.max_length_b >= 1):
            raise UserError("--mt-max-len-a and --mt-max-len-b cannot be negative, and must allow at least one token.")

    @classmethod
    def from_args(cls, args: argparse.Namespace) -> "TranslatorOptions":
        if args.mt_checkpoint is None:
            raise UserError("give the translation model as --mt-checkpoint.")
        return cls(**{field: getattr(args, name) for field, name in _ARGUMENTS.items()})

    def search_flags(self) -> list[str]:
        """Those that set the search otherwise than by default."""
        fields = ("beam", "length_penalty", "max_length_a", "max_length_b", "hold_stop", "precision")
        return [flag_of(_ARGUMENTS[field]) for field in fields if getattr(self, field) != getattr(type(self), field)]

    def as_args(self) -> dict[str, Any]:
        return {name: getattr(self, field) for field, name in _ARGUMENTS.items()}


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def add_translator_arguments(parser: argparse.ArgumentParser, required: bool = True) -> None:
    """Every name differs from SimulEval's own, which it would replace in silence."""
    defaults = TranslatorOptions
    add = parser.add_argument_group("translation model").add_argument
    add("--mt-checkpoint", type=Path, required=required, metavar="CKPT", help="any fairseq Transformer")
    add("--mt-data", type=Path, metavar="DATA_BIN", help="its data-bin (default: the one it was trained on)")
    add("--mt-source-tokenizer", choices=TOKENISERS, help="default: as the data-bin says, else none")
    add("--mt-target-tokenizer", choices=TOKENISERS, help="default: as the data-bin says, else none")
    add("--mt-sentencepiece", type=Path, metavar="MODEL", help="its SentencePiece model (default: the data-bin's)")
    add("--mt-bpe-codes", type=Path, metavar="CODES", help="its subword-nmt codes")
    add("--mt-lowercase", action="store_true", help="lower-case the source")
    add("--mt-beam", type=int, default=defaults.beam, help="beam size (%(default)s)")
    add("--mt-lenpen", type=float, default=defaults.length_penalty, help="length penalty (%(default)s)")
    add("--mt-max-len-a", type=float, default=defaults.max_length_a, metavar="A", help="see B (%(default)s)")
    add(
        "--mt-max-len-b",
        type=int,
        default=defaults.max_length_b,
        metavar="B",
        help="chunks of n source tokens in all yield at most A * n + B tokens (%(default)s)",
    )
    add("--mt-hold-stop", action="store_true", help="do not commit the full stop that ends a prefix's translation")
    add("--mt-precision", choices=PRECISIONS, default=defaults.precision, help="of its weights (%(default)s)")
