"""`divslt simul live`, `translate` and `show`: one stream, outside any evaluation."""

import argparse
import logging
import sys
from collections.abc import Iterable
from io import BufferedIOBase
from pathlib import Path
from typing import TYPE_CHECKING, cast

from fairseq_divslt.backends.options import add_translator_arguments
from fairseq_divslt.cli.common import Commands, add_command, add_device, format_table
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.flags import add_policy_arguments

if TYPE_CHECKING:
    from fairseq_divslt.backends.base import Backend
    from fairseq_divslt.simul.policy import Policy

logger = logging.getLogger(__name__)


def add_parsers(actions: Commands) -> None:
    """Add the three actions to `divslt simul`."""
    live = add_command(actions, "live", "translate standard input as its words arrive; a line is a sentence", _live)
    translate = add_command(actions, "translate", "translate a file as if it arrived word by word", _translate)
    translate.add_argument("source", type=Path, metavar="FILE", help="text, Whisper's JSON, CTM, SRT or VTT")
    translate.add_argument("--subtitles", type=Path, metavar="OUT", help="save a timed source's as .srt or .vtt")
    translate.add_argument("--computation-aware", action="store_true", help="let compute time delay the subtitles too")
    show = add_command(actions, "show", "show what is read, predicted and written at each word of a sentence", _show)
    show.add_argument("sentence", nargs="+", metavar="WORD")
    for parser in (live, translate, show):
        add_translator_arguments(parser)
        add_policy_arguments(parser)
        add_device(parser)


def _open(args: argparse.Namespace) -> tuple["Backend", "Policy"]:
    from fairseq_divslt.simul.loader import ModelLoader

    return ModelLoader(args.device).open(vars(args))


def _print_as_written(texts: Iterable[str]) -> None:
    for text in filter(None, texts):
        print(text, end="", flush=True)


def _live(args: argparse.Namespace) -> None:
    """A source is a line or, with --long-form, all up to an empty line. One that fails still gets its output line."""
    from fairseq_divslt.simul.sources.typed import arriving_sources
    from fairseq_divslt.simul.typed_stream import TypedStream

    typed = TypedStream(*_open(args))
    failures: list[int] = []
    skipping = False
    for arrival in arriving_sources(cast(BufferedIOBase, sys.stdin.buffer), typed.stream.policy.long_form):
        try:
            if not skipping:
                text = arrival.text
                _print_as_written(typed.finish(text) if arrival.ends_source else typed.read(text, arrival.ends_line))
        except UserError as error:
            failures.append(arrival.line)
            skipping = True
            typed.reset()
            print(f"line {arrival.line}: {error}", file=sys.stderr)
        if arrival.ends_source:
            print(flush=True)
            skipping = False
    if failures:
        raise UserError(f"{len(failures)} of the lines were not translated to their end, first line {failures[0]}.")


def _translate(args: argparse.Namespace) -> None:
    from fairseq_divslt.simul.captions import check_subtitles, write_subtitles
    from fairseq_divslt.simul.source_checks import check_sources
    from fairseq_divslt.simul.sources.files import read_sources
    from fairseq_divslt.simul.stream import Stream, written

    sources = read_sources(args.source, args.read_unit)
    if args.subtitles:
        check_subtitles(args.subtitles, sources, args.source)
    stream = Stream(*_open(args))
    for warning in check_sources(sources, args.source, stream.backend, stream.policy):
        logger.warning("warning: %s", warning)
    for units in sources:
        steps = stream.read_all(units)
        if args.subtitles:
            write_subtitles(units, steps, args.computation_aware, args.subtitles)
        print(written(steps), flush=True)


def _show(args: argparse.Namespace) -> None:
    from fairseq_divslt.simul.source_checks import check_sources
    from fairseq_divslt.simul.sources.files import text_sources
    from fairseq_divslt.simul.stream import Stream, written

    (units,), rows, text = text_sources([" ".join(args.sentence)], args.read_unit, "the sentence"), [], ""
    if not units:
        raise UserError("the sentence is empty.")
    stream = Stream(*_open(args))
    for warning in check_sources([units], Path("the sentence"), stream.backend, stream.policy):
        logger.warning("warning: %s", warning)
    for number, unit in enumerate(units, 1):
        last = number == len(units)
        steps = stream.read(unit, last)
        note, translated = "" if last else stream.sentence.segmenter.note, f"1-{steps[-1].translated}" if steps else ""
        rows.append([str(number), unit.text, note, translated, written(steps).strip()])
        text += written(steps)
    print(format_table(["", "read", "predicted", "translated", "written"], rows, left=5))
    print(f"\n{text}")
