"""Refuses the settings and files with which SimulEval 1.1.4 reports a wrong number, and says nothing."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sacrebleu.metrics import BLEU

from fairseq_divslt.backends.base import Backend
from fairseq_divslt.errors import UserError, raise_problems
from fairseq_divslt.metrics.text_forms import MOSES_ESCAPES, SUBWORD_MARKS, TextForm
from fairseq_divslt.simul.outputs.formats import output_units, source_text
from fairseq_divslt.simul.policies.policy import Policy
from fairseq_divslt.simul.sources.base import Source, are_timed
from fairseq_divslt.simul.sources.kinds import source_kind
from fairseq_divslt.storage.files import read_lines
from fairseq_divslt.text.normalise import looks_unspaced

_BY_SPACES = ("13a", "intl", "none")  # BLEU tokenisers that find no words in unspaced text
_LEAST_SPACES = 0.05  # as a share of the characters: German has over 0.1, and raw Japanese next to none
_LONGEST_PASSAGE = {"word": 100, "char": 200}  # in a reference, on average; longer ones are whole talks


def check_evaluation(args: argparse.Namespace, backend: Backend, policy: Policy, sources: Sequence[Source]) -> None:
    """Check a run of the agent on `sources`. `args` lacks SimulEval's options where the agent is built from Python."""
    options = vars(args)
    if options.get("system_dir"):
        raise UserError("with --system-dir, SimulEval drops the agent's flags. Give --agent, and the flags after it.")
    if options.get("computation_aware") and not are_timed(sources):
        raise UserError("for text without times, SimulEval's --computation-aware spoils even plain AL. Leave it out.")
    if "ATD" in options.get("latency_metrics", []) and are_timed(sources):
        raise UserError("SimulEval's ATD is not defined for timed words or frames. Leave it out.")
    if "ATD" in options.get("latency_metrics", []) and options.get("output"):
        raise UserError("for text, SimulEval's ATD is wrong whenever --output is set. Leave out one of the two.")
    check_scoring(args, backend)
    if not options.get("source"):
        return
    check_source_marks(sources, Path(args.source), backend)
    if options.get("target"):
        references, unit = read_lines(Path(args.target)), options.get("eval_latency_unit")
        check_alignment(sources, Path(args.source), references, Path(args.target))
        check_references(references, Path(args.target), unit)
        if are_talks(references, unit or "word") and not options.get("output"):
            raise UserError(
                "SimulEval scores a talk as one sentence. Add --output, and run `divslt simul score` on it."
            )
    source_kind(backend).check(sources, Path(args.source), policy)


def check_types(options: Mapping[str, Any], backend: Backend) -> None:
    """Refuse SimulEval's types of source and target, unless the agent has them with these `options`."""
    source, target = options.get("source_type") or "text", options.get("target_type") or "text"
    if source != "text" and not (source == "speech" and source_kind(backend).sample_rate):
        cure = "For speech, put a recogniser in front, as with --asr-checkpoint openai/whisper-base."
        raise UserError(f"leave out --source-type {source}: this model reads {backend.input}. {cure}")
    speaks = source == target == "speech" and options.get("tts_voice") and options.get("output")
    if not speaks and (target != "text" or options.get("tts_voice")):
        raise UserError("to speak, give all of --source-type speech, --target-type speech, --tts-voice and --output.")


def check_scoring(args: argparse.Namespace, backend: Backend | None) -> None:
    """Refuse a latency unit or a BLEU tokeniser that does not suit what the back end writes."""
    unit, tokeniser = vars(args).get("eval_latency_unit"), vars(args).get("sacrebleu_tokenizer")
    if unit == "spm":
        raise UserError("--eval-latency-unit spm is for agents that write subwords, and this one writes text.")
    if backend and not backend.writes_spaces and unit not in (None, "char"):
        cure = "Add --eval-latency-unit char, and --sacrebleu-tokenizer ja-mecab (or zh)."
        raise UserError(f"this model writes without spaces, so a whole chunk would count as one word. {cure}")
    if unit == "char" and tokeniser in _BY_SPACES:
        raise UserError(
            "--eval-latency-unit char leaves no spaces in the output, so BLEU would find no words. "
            "Add --sacrebleu-tokenizer ja-mecab (or zh, or char) or, for a language with spaces, leave that flag out."
        )
    if tokeniser and tokeniser not in BLEU.TOKENIZERS:
        raise UserError(f"--sacrebleu-tokenizer {tokeniser}: choose among {', '.join(BLEU.TOKENIZERS)}.")
    if tokeniser:
        try:
            BLEU(tokenize=tokeniser)
        except (RuntimeError, ImportError) as error:
            raise UserError(f"SimulEval would report BLEU 0: {' '.join(str(error).split())}") from None


def check_alignment(sources: Sequence[Source], source: Path, references: Sequence[str], target: Path) -> None:
    """Refuse `references` from the file `target` unless there is one for each of the `sources`."""
    if len(sources) != len(references):
        raise UserError(
            f"{source} has {len(sources)} {'recordings' if are_timed(sources) else 'lines'} and {target} has "
            f"{len(references)} lines, so line {min(len(sources), len(references)) + 1} has no partner. "
            "Each source needs one line of reference."
        )
    for number, (units, reference) in enumerate(zip(sources, references, strict=True), 1):
        if units and not reference.strip():
            raise UserError(f"{target}, line {number}: the reference is empty. Fill it in, or remove the pair.")


def check_source_marks(sources: Sequence[Source], source: Path, backend: Backend) -> None:
    """Refuse damaged sources, and text prepared for training, unless this model reads each marked word whole."""
    raise_problems([one.damage for one in sources if one.damage])
    for marks in (SUBWORD_MARKS, MOSES_ESCAPES):
        if backend.unit_text == "words" and backend.count_tokens(marks.example) > 1:
            marks.refuse(list(map(source_text, sources)), source)


def check_references(references: Sequence[str], target: Path, unit: str | None) -> None:
    """Refuse `references`, from the file `target`, that would be counted wrongly in the latency `unit`."""
    SUBWORD_MARKS.refuse(references, target)
    if unit == "char" and _is_spaced(references) and not looks_unspaced(references):
        raise UserError(
            f"{target} has spaces between its words, which --eval-latency-unit char counts there but takes out of the "
            "output. Remove them or, for a language with spaces, leave that flag out."
        )
    if unit == "word" and looks_unspaced(references):
        raise UserError(
            f"{target} has no spaces between its words, so BLEU would be 0 and a sentence would count as one word. "
            "Add --eval-latency-unit char, and --sacrebleu-tokenizer ja-mecab (or zh, or char)."
        )


def are_talks(references: Sequence[str], unit: str) -> bool:
    """Tell whether `references` are whole talks. Scored as one sentence, a talk gets too high a BLEU and any lag."""
    lengths = [len(output_units(reference, unit)) for reference in references]
    return sum(lengths) > _LONGEST_PASSAGE[unit] * sum(map(bool, lengths))


def written_form(backend: Backend) -> TextForm:
    """Return the form in which a model writes. A sign model that lacks capitals was trained without punctuation too."""
    if not backend.lowercases:
        return TextForm.AS_WRITTEN
    return TextForm.LOWER_CASE if backend.unit_text == "words" else TextForm.PLAIN


def _is_spaced(lines: Sequence[str]) -> bool:
    words = [line.split() for line in lines if line.strip()]
    return sum(len(line) - 1 for line in words) >= _LEAST_SPACES * sum(len(" ".join(line)) for line in words)
