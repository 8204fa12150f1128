"""`divslt simul live`, `translate` and `show`: one stream, outside any evaluation."""

import argparse
import logging
import sys
from io import BufferedIOBase
from pathlib import Path
from typing import TYPE_CHECKING, cast

from fairseq_divslt.backends.declarations import flag_of
from fairseq_divslt.cli.common import Commands, add_command, add_device, format_table, top_count
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.flags import add_stream_flags
from fairseq_divslt.simul.outputs.events import Captions, written
from fairseq_divslt.simul.outputs.printer import Printer
from fairseq_divslt.simul.sentences.finder import Ending
from fairseq_divslt.storage.outputs import atomic_file

if TYPE_CHECKING:
    from fairseq_divslt.simul.stream import Stream

logger = logging.getLogger(__name__)

_PIPE_FLAGS = ("arrays",)  # each of which only some kinds of source take


def add_parsers(actions: Commands) -> None:
    """Add the three actions to `divslt simul`."""
    live = add_command(actions, "live", "translate standard input as it arrives: lines of text, or video", _live)
    live.add_argument("--arrays", action="store_true", help="a line is a frame of keypoints or features, as JSON")
    translate = add_command(actions, "translate", "translate a file as if it arrived word by word", _translate)
    translate.add_argument("source", type=Path, metavar="FILE", help="text, a transcript, subtitles, or clips")
    translate.add_argument("--subtitles", type=Path, metavar="OUT", help="save a timed source's as .srt or .vtt")
    translate.add_argument("--computation-aware", action="store_true", help="let compute time delay the subtitles too")
    show = add_command(actions, "show", "show what is read, predicted and written at each word of a sentence", _show)
    show.add_argument("sentence", nargs="+", metavar="WORD", help="or, for a sign model, a clip or timed glosses")
    for parser in (live, translate):
        parser.add_argument("--top", type=top_count, metavar="K", help="list K translations after each sentence")
    for parser in (live, translate, show):
        add_device(parser)
        add_stream_flags(parser)


def _open_stream(args: argparse.Namespace) -> "Stream":
    from fairseq_divslt.simul.loader import ModelLoader
    from fairseq_divslt.simul.stream import Stream

    return Stream(*ModelLoader(args.device).open(vars(args)))


def _live(args: argparse.Namespace) -> None:
    """A source that fails still gets its line of output, and the later ones go on."""
    stream, failures, skipping = _open_stream(args), [], False
    if unused := [name for name in _PIPE_FLAGS if getattr(args, name) and name not in stream.kind.pipe_flags]:
        raise UserError(f"leave out {flag_of(unused[0])}: {args.mt_checkpoint} reads {stream.backend.input}.")
    printer = Printer(stream.backend, args.top, by_sentence=stream.backend.is_continuous)
    for sent in stream.kind.piped(cast(BufferedIOBase, sys.stdin.buffer), stream.policy, vars(args)):
        try:
            printer.print(() if skipping else stream.push(sent.given, sent.time, sent.complete, sent.last))
        except UserError as error:
            if sent.line is None:
                raise
            failures.append(sent.line)
            skipping = True
            stream.start()
            print(f"line {sent.line}: {error}", file=sys.stderr)
        if sent.last:
            printer.end_source()
            skipping = False
    if failures:
        raise UserError(f"{len(failures)} of the lines were not translated to their end, first line {failures[0]}.")


def _translate(args: argparse.Namespace) -> None:
    from fairseq_divslt.media.subtitle_writing import format_cues
    from fairseq_divslt.simul.outputs.subtitles import live_cues

    if args.subtitles and args.subtitles.suffix.lower() not in (".srt", ".vtt"):
        raise UserError(f"--subtitles {args.subtitles} must end in .srt or .vtt.")
    if args.computation_aware and not args.subtitles:
        raise UserError("--computation-aware delays subtitles. Give --subtitles too, or leave it out.")
    stream = _open_stream(args)
    sources, printer = stream.kind.read_file(args.source, args.read_unit), Printer(stream.backend, args.top)
    if args.subtitles and not any(source.is_timed for source in sources):
        raise UserError(
            f"{args.source} has no times. Subtitles need a transcript, subtitles or a clip as their source."
        )
    if args.subtitles and len(sources) > 1:
        raise UserError(
            f"{args.source} holds {len(sources)} recordings, and subtitles are for one. Give them one by one."
        )
    stream.kind.check(sources, args.source, stream.policy)
    cut_by_length = 0
    for source in sources:
        captions = Captions(stream.backend.writes_spaces)
        for event in stream.run(source):
            printer.print([event])
            captions.add(event)
            cut_by_length += event.ending is Ending.LENGTH
        printer.end_source()
        if args.subtitles:
            if not (cues := live_cues(captions.finished, args.computation_aware)):
                raise UserError(f"nothing to translate is found in {args.source}, so no subtitles are written.")
            with atomic_file(args.subtitles) as scratch:
                scratch.write_text(format_cues(cues, args.subtitles.suffix.lower()[1:]), encoding="utf-8")
    if cut_by_length:
        logger.info("%d sentences were cut by their length, since no stop or pause came in time", cut_by_length)


def _show(args: argparse.Namespace) -> None:
    if not (text := " ".join(args.sentence)).strip():
        raise UserError("the sentence is empty.")
    stream, rows, whole = _open_stream(args), [], ""
    sources = stream.kind.read_argument(text, args.read_unit)
    if len(sources) != 1:
        raise UserError(f"{text} holds {len(sources)} sources, and this shows one.")
    stream.kind.check(sources, Path("the source"), stream.policy)
    stream.start(sources[0])
    for number, (item, last) in enumerate(sources[0].arriving(), 1):
        before, known = stream.sentence, len(stream.sentence.units) if stream.sentence else 0
        events, sentence = stream.read(item, last), stream.sentence
        new_units = sentence.units[known if sentence is before else 0 :] if sentence else []
        read = getattr(item, "text", "") or " ".join(unit.text for unit in new_units if unit.text)
        note, translated = sentence.segmenter.note if sentence else "", f"1-{events[-1].translated}" if events else ""
        if read or events:  # at most frames, nothing happens
            place = f"{number if item.time is None else item.time:.0f}"
            rows.append([place, read, note, translated, written(events).strip(), stream.tentative.strip()])
        whole += written(events)
    header = ["ms" if sources[0].is_timed else "", "read", "predicted", "translated", "written", "tentative"]
    print(format_table(header, rows, left=len(header)))
    print(f"\n{whole}")
