"""Reads the sources that are to be translated, and the references against which they are scored."""

import argparse
import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from sacrebleu.metrics import BLEU

from fairseq_divslt.backends.base import Backend
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.metrics.bleu import usable_order
from fairseq_divslt.metrics.text_forms import SUBWORD_MARKS, TextForm
from fairseq_divslt.simul.evaluation_checks import are_talks, check_alignment, check_references, check_scoring
from fairseq_divslt.simul.outputs.events import Event
from fairseq_divslt.simul.outputs.formats import instance_record, output_units, source_text
from fairseq_divslt.simul.sources.base import Source, are_timed
from fairseq_divslt.simul.sources.files import names_recordings, read_sources
from fairseq_divslt.simul.sources.kinds import source_kind
from fairseq_divslt.simul.sources.speech import read_sounds
from fairseq_divslt.simul.sweep.scores import CHARACTERS, SECONDS, SUBWORDS, WORDS, Measures
from fairseq_divslt.simul.sweep.talks import MAX_TALK, Talk, cut_talks, join_documents, pair_sentences, subtitled_talks
from fairseq_divslt.storage.files import file_checksum, read_lines


@dataclass(frozen=True)
class EvaluationSet:
    """A validation or test set. A source is what one stream reads, a sentence or a talk, and has one reference."""

    sources: Sequence[Source]
    names: Sequence[str]  # what stands for each source in a log
    references: Sequence[str]
    talks: Sequence[Talk]  # the sentences of each source, into which its output is resegmented; empty for sentences
    paired: bool  # the talks' sentences were found here, as no file gave them
    measures: Measures

    def logged(self, index: int, events: Sequence[Event], form: TextForm) -> dict[str, Any]:
        """Return the line of SimulEval's log for the source at `index`, under a model that writes in `form`."""
        unit = self.measures.latency_unit
        reference = form.apply(self.references[index], spaced=unit == "word")
        return instance_record(index, self.sources[index], reference, events, unit) | {"source": self.names[index]}


def read_evaluation_set(args: argparse.Namespace, backend: Backend | None = None) -> EvaluationSet:
    """Read and check the files that a command's `--source`, `--references`, `--documents` and `--cuts` name.

    Clips need the `backend` that reads them.
    """
    check_scoring(args, None)
    read = source_kind(backend).read_file if backend else _read_without_model
    sources, latency_unit = read(args.source, args.read_unit), args.eval_latency_unit
    if not any(sources):
        raise UserError(f"{args.source} holds no sentences.")
    timed, spaced, names = are_timed(sources), all(u.spaced for u in chain(*sources)), list(map(source_text, sources))
    unit = SECONDS if timed else CHARACTERS if not spaced else SUBWORDS if SUBWORD_MARKS.found_in(names) else WORDS
    if timed and args.documents:
        raise UserError(f"--documents joins lines of text, and {args.source} is timed. Give --cuts instead.")
    for flag, given in (("--cuts", args.cuts), ("--computation-aware", args.computation_aware)):
        if given and not timed:
            raise UserError(f"{flag} needs a source with times, and {args.source} is plain text. Leave it out.")

    talks = subtitled_talks(args.references) if timed and not args.cuts else None
    if args.cuts:
        by_name = cut_talks(args.cuts, args.references, names)
        names, talks = list(by_name), list(by_name.values())
    if talks is None:
        references = read_lines(args.references)
        check_alignment(sources, args.source, references, args.references)
    elif len(talks) != len(sources):
        raise UserError(
            f"{args.source} has {len(sources)} recordings, and {args.cuts or args.references} is for {len(talks)}. "
            "Give references for each recording, in the same order."
        )
    if args.documents:
        sources, talks = join_documents(args.documents, sources, references, spaced)
        names = list(map(source_text, sources))
    if talks:
        references = [(" " * (latency_unit == "word")).join(segment.reference for segment in talk) for talk in talks]
    sentences = [segment.reference for segment in chain(*talks)] if talks else references
    check_references(sentences, args.references, latency_unit)
    _check_sizes(references, args)
    if paired := not talks and are_talks(references, latency_unit):
        talks = _paired_talks(sources, references, args, timed)

    tokenise = BLEU(tokenize=args.sacrebleu_tokenizer).tokenizer
    measures = Measures(
        unit=unit,
        talks=bool(talks),
        computation_aware=args.computation_aware,
        bleu_order=usable_order(tokenise(text).split() for text in sentences),
        tokeniser=args.sacrebleu_tokenizer,
        latency_unit=latency_unit,
        use_reference_length=not args.no_use_ref_len,
        transcribes=args.wer or (backend.transcribes if backend else None),
        speaks=bool(getattr(args, "tts_voice", None)),
    )
    if measures.speaks and not sources[0].recording:
        raise UserError(f"--tts-voice is for a source of speech, and {args.source} is none. Leave it out.")
    for name, _ in args.metric:
        if name in {*measures.names, "wer", "policy", "setting", "folder"}:
            raise UserError(f"--metric {name}: the table has such a column. Choose another name.")
        measures = replace(measures, metrics=args.metric[: len(measures.metrics) + 1])
    return EvaluationSet(sources, names, references, talks or [], paired, measures)


def _read_without_model(path: Path, read_unit: str | None) -> list[Source]:
    if names_recordings(path):
        with suppress(UserError):  # they may be signing, of which the next reader tells
            return read_sounds(path)
    return read_sources(path, read_unit)


def _check_sizes(references: Sequence[str], args: argparse.Namespace) -> None:
    counted = "words" if args.eval_latency_unit == "word" else "characters"
    for number, reference in enumerate(references, 1):
        if (size := len(output_units(reference, args.eval_latency_unit))) > MAX_TALK:
            raise UserError(
                f"{args.references}: talk {number} has {size:,} {counted}, "
                f"and at most {MAX_TALK:,} can be resegmented at once. Split it into shorter talks."
            )


def _paired_talks(
    sources: Sequence[Source], references: Sequence[str], args: argparse.Namespace, timed: bool
) -> list[Talk]:
    """Find the sentences of talks whose references stand each on one line."""
    talks, unit = [], args.eval_latency_unit
    cure = "a sentence a line, with " + ("--cuts, or subtitles" if timed else "--documents")
    for number, (units, reference) in enumerate(zip(sources, references, strict=True), 1):
        talk = pair_sentences(units, reference, unit)
        if talk is None or are_talks([segment.reference for segment in talk], unit):
            raise UserError(
                f"{args.references}, line {number} is a whole talk, and its punctuation does not show which sentences "
                f"of the source it translates. Give the references as {cure}."
            )
        talks.append(talk)
    logger.info("each line is a talk, so its sentences are paired by their lengths. For exact pairs, give %s", cure)
    return talks


def stored_identity(evaluation_set: EvaluationSet, args: argparse.Namespace) -> dict[str, Any]:
    """Return what a point's log depends on in the test set, by the name under which the point stores it.

    Plain sentences are named by their files' checksums. Anything else is named by all that was read, since a list of
    files does not change when they do.
    """
    if evaluation_set.measures.unit in (WORDS, SUBWORDS) and not (args.long_form or evaluation_set.talks):
        source, target = file_checksum(args.source), file_checksum(args.references)
    else:
        given = [] if evaluation_set.paired else [list(map(astuple, talk)) for talk in evaluation_set.talks]
        source = _digest([one.fingerprint() for one in evaluation_set.sources])
        target = _digest([evaluation_set.references, given])
    return {
        "documents": args.documents and _digest(read_lines(args.documents)),
        "segments": args.cuts and file_checksum(args.cuts),
        "source": source,
        "target": target,
        "eval_latency_unit": args.eval_latency_unit,
        "computation_aware": args.computation_aware or None,
        "device": args.device if args.computation_aware else None,
    }


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
