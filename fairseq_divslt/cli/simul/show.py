"""`divslt simul show`, which prints what one stream reads, predicts and writes at each step."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_divslt.cli.common import Commands, add_command, format_table
from fairseq_divslt.cli.simul.live import add_stream_arguments, open_stream, warn_of_sources
from fairseq_divslt.errors import UserError

if TYPE_CHECKING:
    from fairseq_divslt.backends.base import Backend
    from fairseq_divslt.simul.sources.units import Unit


def add_parsers(actions: Commands) -> None:
    """Add the action to `divslt simul`."""
    parser = add_command(actions, "show", "show what is read, predicted and written at each word of a sentence", _show)
    parser.add_argument("sentence", nargs="+", metavar="WORD", help="or, for a sign model, a clip or timed glosses")
    add_stream_arguments(parser)


def _show(args: argparse.Namespace) -> None:
    from fairseq_divslt.simul.logs import delay_after
    from fairseq_divslt.simul.sources.clips import arriving
    from fairseq_divslt.simul.stream import written

    if not " ".join(args.sentence).strip():
        raise UserError("the sentence is empty.")
    stream, rows, text = open_stream(args), [], ""
    origin, units = _source(args, stream.backend)
    warn_of_sources([units], origin, stream)
    for number, unit in enumerate(arriving(units), 1):
        last, sentence, known = number == len(units), stream.sentence, len(stream.sentence.units)
        steps = stream.read(unit, last)
        read = unit.text or " ".join(frame.text for frame in sentence.units[known:] if frame.text)
        note, translated = "" if last else stream.sentence.segmenter.note, f"1-{steps[-1].translated}" if steps else ""
        if read or steps:  # at most frames, nothing happens
            place = f"{delay_after(units, number):.0f}"
            rows.append([place, read, note, translated, written(steps).strip(), stream.tentative.strip()])
        text += written(steps)
    header = ["" if units[0].time is None else "ms", "read", "predicted", "translated", "written"]
    header += ["tentative"] * (stream.backend.input != "text")
    print(format_table(header, [row[: len(header)] for row in rows], left=len(header)))
    print(f"\n{text}")


def _source(args: argparse.Namespace, backend: "Backend") -> "tuple[Path, Sequence[Unit]]":
    """Return where the source comes from, and its units."""
    from fairseq_divslt.media.transcripts import TRANSCRIPTS
    from fairseq_divslt.simul.sources.files import read_sources, text_sources

    text = " ".join(args.sentence)
    if not (backend.reads_frames or (backend.input == "gloss" and text.lower().endswith(TRANSCRIPTS))):
        read_unit = "word" if backend.input == "gloss" else args.read_unit
        return Path("the sentence"), text_sources([text], read_unit, "the sentence")[0]
    if not Path(text).exists():
        raise UserError(f"{args.mt_checkpoint} reads {backend.input}, and there is no file {text}.")
    sources = read_sources(Path(text), args.read_unit, backend)
    if len(sources) != 1:
        raise UserError(f"{text} holds {len(sources)} sources, and this shows one.")
    return Path(text), sources[0]
