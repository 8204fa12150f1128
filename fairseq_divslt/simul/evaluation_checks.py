"""Refuses the settings and files with which SimulEval 1.1.4 reports a wrong number for text, and says nothing."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from sacrebleu.metrics import BLEU

from fairseq_divslt.backends.base import Backend
from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.files import read_lines

_BY_SPACES = ("13a", "intl", "none")  # BLEU tokenisers that find no words in unspaced text
_LEAST_SPACES = 0.05  # as a share of the characters: German has over 0.1, and raw Japanese next to none


def check_evaluation(args: argparse.Namespace, backend: Backend) -> None:
    """`args` lacks SimulEval's own options where the agent is built from Python."""
    options = vars(args)
    if options.get("computation_aware"):
        raise UserError("for text, SimulEval's --computation-aware spoils even plain AL. Leave it out.")
    if options.get("output") and "ATD" in options.get("latency_metrics", []):
        raise UserError("for text, SimulEval's ATD is wrong whenever --output is set. Leave out one of the two.")
    if options.get("system_dir"):
        raise UserError("with --system-dir, SimulEval drops the agent's flags. Give --agent, and the flags after it.")
    check_scoring(args, backend)
    for name in ("source", "target"):
        if options.get(name):
            _check_reading(Path(options[name]), is_reference=name == "target")


def check_scoring(args: argparse.Namespace, backend: Backend) -> None:
    """The checks that hold for a sweep too."""
    options = vars(args)
    unit, tokeniser = options.get("eval_latency_unit"), options.get("sacrebleu_tokenizer")
    if unit == "spm":
        raise UserError("--eval-latency-unit spm is for agents that write subwords, and this one writes text.")
    if not backend.writes_spaces and unit not in (None, "char"):
        raise UserError(
            "this model writes without spaces, so a whole chunk would count as one word. "
            "Add --eval-latency-unit char, and --sacrebleu-tokenizer ja-mecab (or zh)."
        )
    if options.get("source") and options.get("target"):
        _check_files(Path(args.source), Path(args.target), backend, by_characters=unit == "char")
    if unit == "char" and tokeniser in _BY_SPACES:
        raise UserError(
            "--eval-latency-unit char leaves no spaces in the output, so BLEU would find no words. "
            "Add --sacrebleu-tokenizer ja-mecab (or zh, or char)."
        )
    if tokeniser and tokeniser not in BLEU.TOKENIZERS:
        raise UserError(f"--sacrebleu-tokenizer {tokeniser}: choose among {', '.join(BLEU.TOKENIZERS)}.")
    if tokeniser:
        try:
            BLEU(tokenize=tokeniser)
        except (RuntimeError, ImportError) as error:
            raise UserError(f"SimulEval would report BLEU 0: {' '.join(str(error).split())}") from None


def _check_reading(path: Path, is_reference: bool) -> None:
    """SimulEval reads the files itself. The agent can mend a source word, but neither a reference nor a line's end."""
    ours = read_lines(path)
    if path.suffix == ".gz":
        raise UserError(f"{path}: SimulEval reads no gzipped files. Unpack it.")
    with path.open(encoding="utf-8") as stream:
        for number, (theirs, line) in enumerate(zip(stream, ours, strict=False), 1):
            if "\r" in line:
                raise UserError(f"{path}, line {number}: SimulEval would split it at its carriage return. Remove that.")
            if is_reference and theirs.rstrip("\n") != line:
                raise UserError(
                    f"{path}, line {number}: has a byte-order mark or decomposed accents, which SimulEval would score "
                    "as wrong words. `divslt simul gather --pair SOURCE TARGET` writes clean copies."
                )


def _check_files(source: Path, target: Path, backend: Backend, by_characters: bool) -> None:
    sources, targets = read_lines(source), read_lines(target)
    if len(sources) != len(targets):
        raise UserError(
            f"{source} has {len(sources)} lines and {target} has {len(targets)}, so line "
            f"{min(len(sources), len(targets)) + 1} has no partner. The two files must be aligned by line."
        )
    for number, (sentence, reference) in enumerate(zip(sources, targets, strict=True), 1):
        if sentence.strip() and not reference.strip():
            raise UserError(f"{target}, line {number}: the reference is empty. Fill it in, or remove the pair.")
    if backend.takes_raw_text and not _is_spaced(sources):
        raise UserError(
            f"{source} has hardly any spaces, so SimulEval would count each line as one word, and report next to no "
            "delay. Put spaces between its words."
        )
    if by_characters and _is_spaced(targets):
        raise UserError(
            f"{target} has spaces between its words, which --eval-latency-unit char counts there but takes out of the "
            "output. Remove them or, for a language with spaces, leave that flag out."
        )


def _is_spaced(lines: Sequence[str]) -> bool:
    words = [line.split() for line in lines if line.strip()]
    return sum(len(line) - 1 for line in words) >= _LEAST_SPACES * sum(len(" ".join(line)) for line in words)
