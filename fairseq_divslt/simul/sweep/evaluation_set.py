"""Reads the sources that are to be translated, and the references against which they are scored."""

import argparse
import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from fairseq_divslt.backends.base import Backend
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.evaluation_checks import check_alignment, check_references, check_scoring
from fairseq_divslt.simul.sources.clips import ClipUnits
from fairseq_divslt.simul.sources.files import is_timed, read_sources
from fairseq_divslt.simul.sources.units import Unit
from fairseq_divslt.simul.sweep.measures import CHARACTERS, SECONDS, WORDS, Measures
from fairseq_divslt.simul.sweep.sentences import MAX_TALK, Segment, output_units
from fairseq_divslt.simul.sweep.timed_references import listed_segments, subtitle_segments
from fairseq_divslt.storage.files import file_checksum, read_lines

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvaluationSet:
    """A validation or test set. A source is what one stream reads, a sentence or a talk, and has one reference.

    Where the sentences of the talks are known, `talks` holds those of each source, and the output is resegmented.
    """

    sources: Sequence[Sequence[Unit]]
    references: Sequence[str]
    talks: Sequence[Sequence[Segment]] | None
    latency_unit: str  # of the output: "word" or "char"
    measures: Measures

    @property
    def timed(self) -> bool:
        """Tell whether the sources have times, so that delays are in milliseconds."""
        return self.measures.unit == SECONDS


def read_evaluation_set(args: argparse.Namespace, backend: Backend | None = None) -> EvaluationSet:
    """Read and check the files that a command's `--source`, `--target`, `--documents` and `--segments` name.

    Clips need the `backend` that reads them.
    """
    check_scoring(args, None)
    sources = read_sources(args.source, args.read_unit, backend)
    if not any(sources):
        raise UserError(f"{args.source} holds no sentences.")
    unit = SECONDS if is_timed(sources) else WORDS if all(piece.spaced for piece in chain(*sources)) else CHARACTERS
    _check_flags(args, timed=unit == SECONDS)

    talks = _timed_talks(args, sources) if unit == SECONDS else None
    if talks is None:
        references = read_lines(args.target)
        check_alignment(sources, args.source, references, args.target)
        if args.documents:
            sources, talks = _documents(args.documents, sources, references, spaced=unit == WORDS)
    if talks:
        _check_sizes(talks, args)
        space = " " if args.eval_latency_unit == "word" else ""
        references = [space.join(segment.reference for segment in talk) for talk in talks]
    elif args.long_form:
        logger.warning(
            "each talk is scored as one sentence, as if spoken at an even pace. For figures to publish, give %s.",
            "--segments, or subtitles as --target" if unit == SECONDS else "a sentence a line, and --documents",
        )
    measures = Measures(unit, bool(talks), args.computation_aware)
    return EvaluationSet(sources, references, talks, args.eval_latency_unit, measures)


def check_all_references(evaluation_set: EvaluationSet, args: argparse.Namespace, backend: Backend | None) -> None:
    """Check the reference of each sentence against the scoring flags, and against `backend` unless that is None."""
    sentences = [segment.reference for talk in evaluation_set.talks or () for segment in talk]
    check_references(sentences or evaluation_set.references, args, backend)


def stored_identity(evaluation_set: EvaluationSet, args: argparse.Namespace) -> dict[str, Any]:
    """Return what a point's log depends on in the test set, by option name.

    Plain sentences are named by their files' checksums. Anything else is named by all that was read, since a list of
    files does not change with them, and since a release that knows only sentences must not take the point for its own.
    """
    if evaluation_set.measures.unit == WORDS and not (args.long_form or evaluation_set.talks):
        source, target = file_checksum(args.source), file_checksum(args.target)
    else:
        source = _digest(list(map(_content, evaluation_set.sources)))
        target = _digest([evaluation_set.references, [list(map(astuple, talk)) for talk in evaluation_set.talks or ()]])
    return {
        "documents": args.documents and _digest(read_lines(args.documents)),
        "segments": args.segments and file_checksum(args.segments),
        "source": source,
        "target": target,
        "eval_latency_unit": evaluation_set.latency_unit,
        "computation_aware": args.computation_aware or None,
        "device": args.device if args.computation_aware else None,
    }


def _content(units: Sequence[Unit]) -> list[Any]:
    content: list[Any] = [astuple(unit) for unit in units]
    if isinstance(units, ClipUnits):
        files = sorted(filter(Path.is_file, units.path.iterdir())) if units.path.is_dir() else [units.path]
        content += [units.name, *map(file_checksum, files)]
    return content


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def _check_flags(args: argparse.Namespace, timed: bool) -> None:
    if timed and args.documents:
        raise UserError(f"--documents joins lines of text, and {args.source} is timed. Give --segments instead.")
    for flag, given in (("--segments", args.segments), ("--computation-aware", args.computation_aware)):
        if given and not timed:
            raise UserError(f"{flag} needs a source with times, and {args.source} is plain text. Leave it out.")


def _timed_talks(args: argparse.Namespace, sources: Sequence[Sequence[Unit]]) -> list[list[Segment]] | None:
    count, clips = len(sources), [units.name for units in sources if isinstance(units, ClipUnits)]
    if args.segments:
        talks: list[list[Segment]] | None = listed_segments(args.segments, args.target, args.source, clips)
    else:
        talks = subtitle_segments(args.target)
    if talks is not None and len(talks) != count:
        raise UserError(
            f"{args.source} has {count} recordings, and {args.segments or args.target} is for {len(talks)}. "
            "Give references for each recording, in the same order."
        )
    return talks


def _documents(
    path: Path, sentences: Sequence[Sequence[Unit]], references: Sequence[str], spaced: bool
) -> tuple[list[list[Unit]], list[list[Segment]]]:
    """Join the sentences that have the same id in the file `path` into talks. Empty pairs of lines are passed over."""
    names = [line.strip() for line in read_lines(path)]
    while len(names) > len(sentences) and not names[-1]:
        names.pop()
    if len(names) != len(sentences):
        raise UserError(f"{path} has {len(names)} lines, and --source has {len(sentences)}. Give an id for each line.")
    lines = [line for line, units in enumerate(sentences) if units or references[line].strip()]
    talks: dict[str, tuple[list[Unit], list[Segment]]] = {}
    for name, (first, *others) in groupby(lines, names.__getitem__):
        if not name:
            raise UserError(f"{path}, line {first + 1}: the id is empty. Name the document of that line.")
        if name in talks:
            raise UserError(
                f"{path}, line {first + 1}: document {name} comes again after another. Keep a document's lines "
                "together, or give this one another id."
            )
        units, segments = talks[name] = [], []
        for line in (first, *others):
            segments.append(Segment(references[line].strip(), len(units), len(sentences[line])))
            units += [replace(unit, spaced=spaced or not units) for unit in sentences[line][:1]]
            units += sentences[line][1:]
    return [units for units, _ in talks.values()], [segments for _, segments in talks.values()]


def _check_sizes(talks: Sequence[Sequence[Segment]], args: argparse.Namespace) -> None:
    counted = "words" if args.eval_latency_unit == "word" else "characters"
    for number, talk in enumerate(talks, 1):
        size = sum(len(output_units(segment.reference, args.eval_latency_unit)) for segment in talk)
        if size > MAX_TALK:
            raise UserError(
                f"{args.target}: talk {number} has {size:,} {counted}, "
                f"and at most {MAX_TALK:,} can be resegmented at once. Split it into shorter talks."
            )
