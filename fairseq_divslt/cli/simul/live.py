"""`divslt simul live` and `translate`: one stream, outside any evaluation."""

import argparse
import logging
import sys
from collections.abc import Sequence
from io import BufferedIOBase
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, cast

from fairseq_divslt.backends.options import add_translator_arguments
from fairseq_divslt.cli.common import Commands, add_command, add_device, positive_int
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.flags import add_policy_arguments

if TYPE_CHECKING:
    from fairseq_divslt.backends.sign_backend import SignBackend
    from fairseq_divslt.simul.sources.units import Unit
    from fairseq_divslt.simul.stream import Step, Stream

logger = logging.getLogger(__name__)


def add_parsers(actions: Commands) -> None:
    """Add the two actions to `divslt simul`."""
    summary = "translate standard input as it arrives: a sentence a line or, for a sign model, video"
    live = add_command(actions, "live", summary, _live)
    live.add_argument("--arrays", action="store_true", help="a line is a frame of keypoints or features, as JSON")
    translate = add_command(actions, "translate", "translate a file as if it arrived word by word", _translate)
    translate.add_argument("source", type=Path, metavar="FILE", help="text, Whisper's JSON, CTM, SRT, VTT, or clips")
    translate.add_argument("--subtitles", type=Path, metavar="OUT", help="save a timed source's as .srt or .vtt")
    translate.add_argument("--computation-aware", action="store_true", help="let compute time delay the subtitles too")
    for parser in (live, translate):
        parser.add_argument("--top", type=positive_int, metavar="K", help="list K translations after each sentence")
        add_stream_arguments(parser)


def add_stream_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags of the model, the policy and the device."""
    add_translator_arguments(parser)
    add_policy_arguments(parser)
    add_device(parser)


def open_stream(args: argparse.Namespace) -> "Stream":
    """Return a stream with the model and the policy that `args` name."""
    from fairseq_divslt.simul.loader import ModelLoader
    from fairseq_divslt.simul.stream import Stream

    return Stream(*ModelLoader(args.device).open(vars(args)))


def warn_of_sources(sources: "Sequence[Sequence[Unit]]", origin: Path, stream: "Stream") -> None:
    """Refuse `sources` that the `stream` cannot take, and log what the user should know of the others."""
    from fairseq_divslt.simul.source_checks import check_sources

    for warning in check_sources(sources, origin, stream.backend, stream.policy):
        logger.warning("warning: %s", warning)


class _Printer:
    """Prints a stream's text as it is written, a line for each source, and each sentence's `top` alternatives."""

    def __init__(self, stream: "Stream", top: int | None, line_for_each_sentence: bool = False) -> None:
        self._stream, self._top, self._breaks = stream, top, line_for_each_sentence or bool(top)
        self._line_has_ended = False

    def print(self, steps: "Sequence[Step]") -> None:
        """Print the `steps` that the stream's latest unit led to."""
        ended = iter(self._stream.ended)
        for step in steps:
            if step.text:
                print(step.text.lstrip() if self._line_has_ended else step.text, end="", flush=True)
                self._line_has_ended = False
            if step.ends_sentence and self._breaks:
                print(flush=True)
                self._line_has_ended = True
                ranked = self._stream.backend.alternatives(next(ended).source, self._top) if self._top else []
                for rank, text in enumerate(ranked, 1):
                    print("", rank, text, sep="\t", flush=True)

    def end_source(self) -> None:
        """End the source's line."""
        if not self._line_has_ended:
            print(flush=True)
        self._line_has_ended = False


def _live(args: argparse.Namespace) -> None:
    stream = open_stream(args)
    if args.arrays and stream.backend.input not in ("pose", "features"):
        raise UserError(f"leave out --arrays: {args.mt_checkpoint} reads {stream.backend.input}.")
    (_live_frames if stream.backend.reads_frames else _live_text)(stream, args)


def _live_text(stream: "Stream", args: argparse.Namespace) -> None:
    """A source is a line or, with --long-form, all up to an empty line. One that fails still gets its output line."""
    from fairseq_divslt.simul.sources.typed import arriving_sources
    from fairseq_divslt.simul.typed_stream import TypedStream

    typed = TypedStream(stream.backend, stream.policy)
    printer, failures, skipping = _Printer(typed.stream, args.top), [], False
    for arrival in arriving_sources(cast(BufferedIOBase, sys.stdin.buffer), stream.policy.long_form):
        try:
            for steps in () if skipping else typed.steps(arrival.text, arrival.ends_line, arrival.ends_source):
                printer.print(steps)
        except UserError as error:
            failures.append(arrival.line)
            skipping = True
            print(f"line {arrival.line}: {error}", file=sys.stderr)
        if arrival.ends_source:
            printer.end_source()
            typed.reset()
            skipping = False
    if failures:
        raise UserError(f"{len(failures)} of the lines were not translated to their end, first line {failures[0]}.")


def _live_frames(stream: "Stream", args: argparse.Namespace) -> None:
    """A model that cannot start from pictures reads arrays, with or without --arrays."""
    from fairseq_divslt.simul.sources.piped import piped_arrays, piped_video

    backend, printer, has_read = cast("SignBackend", stream.backend), _Printer(stream, args.top, True), False
    reads_video = backend.takes_pictures and not args.arrays
    if reads_video and sys.stdin.isatty():
        raise UserError("this model reads video. Pipe it in, as with `ffmpeg -i INPUT -f nut - | divslt simul live`.")
    for unit in chain(
        piped_video() if reads_video else piped_arrays(sys.stdin.buffer, backend.checkpoint.rate), [None]
    ):
        if unit or has_read:
            printer.print(stream.read(unit, last=unit is None))
        if not (has_read := unit is not None):
            stream.reset()


def _translate(args: argparse.Namespace) -> None:
    from fairseq_divslt.simul.captions import check_subtitles, write_subtitles
    from fairseq_divslt.simul.sources.clips import arriving
    from fairseq_divslt.simul.sources.files import read_sources

    stream = open_stream(args)
    sources, printer = read_sources(args.source, args.read_unit, stream.backend), _Printer(stream, args.top)
    if args.subtitles:
        check_subtitles(args.subtitles, sources, args.source)
    warn_of_sources(sources, args.source, stream)
    for units in sources:
        stream.reset()
        steps = []
        for number, unit in enumerate(arriving(units), 1):
            steps += (new := stream.read(unit, number == len(units)))
            printer.print(new)
        printer.end_source()
        if args.subtitles:
            write_subtitles(units, steps, args.computation_aware, args.subtitles)
