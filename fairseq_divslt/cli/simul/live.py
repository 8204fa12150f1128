"""`divslt simul live`, `translate` and `show`: one stream, outside any evaluation."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from io import BufferedIOBase
from pathlib import Path
from typing import TYPE_CHECKING, cast

from fairseq_divslt.backends.options import flag_of
from fairseq_divslt.cli.common import Commands, add_command, add_device, format_table, top_count
from fairseq_divslt.errors import UserError, logger, raise_problems
from fairseq_divslt.media.subtitles import format_cues
from fairseq_divslt.simul.flags import add_stream_flags
from fairseq_divslt.simul.outputs.events import Captions, Event, written
from fairseq_divslt.simul.outputs.formats import Printer, live_cues
from fairseq_divslt.simul.sentences.finder import Ending
from fairseq_divslt.storage.outputs import atomic_file

if TYPE_CHECKING:
    from fairseq_divslt.simul.outputs.voice import Speaker
    from fairseq_divslt.simul.stream import Stream

_PIPE_FLAGS = ("arrays", "microphone")  # each of which only some kinds of source take


def add_parsers(actions: Commands) -> None:
    """Add the three actions to `divslt simul`."""
    live = add_command(actions, "live", "translate standard input as it arrives: text, video or sound", _live)
    live.add_argument("--arrays", action="store_true", help="a line is a frame of keypoints or features, as JSON")
    live.add_argument("--microphone", action="store_true", help="listen until Ctrl-C, in place of reading samples")
    translate = add_command(actions, "translate", "translate a file as if it arrived word by word", _translate)
    translate.add_argument("source", type=Path, metavar="FILE", help="text, a transcript, subtitles, or recordings")
    translate.add_argument("--subtitles", type=Path, metavar="OUT", help="save a timed source's as .srt or .vtt")
    translate.add_argument("--speech-out", type=Path, metavar="OUT", help="save it as a .wav, spoken when written")
    translate.add_argument("--tts-voice", metavar="VOICE", help="a Piper voice's name or file, for --speech-out")
    translate.add_argument("--computation-aware", action="store_true", help="let compute time delay both of them too")
    show = add_command(actions, "show", "show what is read, predicted and written at each word of a sentence", _show)
    show.add_argument("sentence", nargs="+", metavar="WORD", help="or, for a sign model, a clip or timed glosses")
    for parser in (live, translate):
        parser.add_argument("--top", type=top_count, metavar="K", help="list K translations after each sentence")
    for parser in (live, translate, show):
        add_device(parser)
        add_stream_flags(parser)


def _open_stream(args: argparse.Namespace, in_real_time: bool = False) -> "Stream":
    from fairseq_divslt.simul.loader import ModelLoader
    from fairseq_divslt.simul.stream import Stream

    return Stream(*ModelLoader(args.device).open(vars(args)), in_real_time)


def _live(args: argparse.Namespace) -> None:
    """A source that fails still gets its line of output, and the later ones go on."""
    stream, failures, skipping = _open_stream(args, in_real_time=True), [], False
    if unused := [name for name in _PIPE_FLAGS if getattr(args, name) and name not in stream.kind.pipe_flags]:
        raise UserError(f"leave out {flag_of(unused[0])}: {args.mt_checkpoint} reads {stream.backend.input}.")
    printer = Printer(stream.backend, args.top, by_sentence=stream.kind.is_continuous)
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
    from fairseq_divslt.simul.outputs.voice import Speaker

    for name, suffixes in (("subtitles", [".srt", ".vtt"]), ("speech_out", [".wav"])):
        if (path := getattr(args, name)) and path.suffix.lower() not in suffixes:
            raise UserError(f"{flag_of(name)} {path} must end in {' or '.join(suffixes)}.")
    if bool(args.speech_out) != bool(args.tts_voice):
        raise UserError("--speech-out and --tts-voice go together, as in --tts-voice en_US-ljspeech-medium.")
    saves = args.subtitles or args.speech_out
    if args.computation_aware and not saves:
        raise UserError("--computation-aware delays subtitles. Give --subtitles too, or leave it out.")
    stream = _open_stream(args, args.computation_aware)
    speaker = args.tts_voice and Speaker(args.tts_voice, stream.backend)
    sources, printer = stream.kind.read_file(args.source, args.read_unit), Printer(stream.backend, args.top)
    if saves and not any(source.is_timed for source in sources):
        raise UserError(f"{args.source} has no times. {saves} needs a transcript, subtitles or a recording.")
    if saves and len(sources) > 1:
        raise UserError(f"{args.source} holds {len(sources)} recordings, and {saves} is for one. Give them one by one.")
    stream.kind.check(sources, args.source, stream.policy)
    cut_by_length = 0
    for source in sources:
        events = []
        for event in stream.run(source, pipelined=not args.computation_aware):
            printer.print([event])
            unsure = bool(args.subtitles and event.ending) and stream.backend.is_unsure(event.source, event.tokens)
            events.append(replace(event, source=None, unsure=unsure))  # or all of a recording would stay in memory
            cut_by_length += event.ending is Ending.LENGTH
        printer.end_source()
        if saves:
            _save(events, stream, speaker, args)
    if cut_by_length:
        logger.info("%d sentences were cut by their length, since no stop or pause came in time", cut_by_length)
    raise_problems([f"{source.damage} What came before is translated." for source in sources if source.damage])


def _save(events: Sequence[Event], stream: "Stream", speaker: "Speaker", args: argparse.Namespace) -> None:
    from fairseq_divslt.simul.outputs.voice import write_speech

    if not (cues := live_cues(Captions(stream.backend.writes_spaces, events).finished, args.computation_aware)):
        raise UserError(f"nothing to translate is found in {args.source}, so no subtitles or speech are written.")
    if args.subtitles:
        with atomic_file(args.subtitles) as scratch:
            scratch.write_text(format_cues(cues, args.subtitles.suffix.lower()[1:]), encoding="utf-8")
    if args.speech_out:
        with atomic_file(args.speech_out) as scratch:
            sounds = (speaker.add(event, args.computation_aware) for event in events)
            write_speech(filter(None, sounds), speaker.rate, scratch)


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
