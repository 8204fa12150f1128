"""Defines `divslt translate`, for ready-cut clips and for a long recording."""

import argparse
import json
from collections.abc import Callable
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_divslt.cli.common import Commands, add_command, add_device, top_count
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.storage.outputs import atomic_file, check_output_file

if TYPE_CHECKING:
    from fairseq_divslt.translation import Sentence, SignTranslator, Translation

_SUBTITLE_FORMATS = (".srt", ".vtt", ".eaf")
_RECORDING_FLAGS = ("cuts", "cuts_tier", "pause", "longest", "sensitivity", "frame_rate")


def add_parser(commands: Commands) -> None:
    """Add the command and its arguments."""
    summary = "translate your own clips, or subtitle a recording, with a trained sign model"
    parser = add_command(commands, "translate", summary, _run)
    add = parser.add_argument
    add("checkpoint", type=Path, metavar="CKPT")
    add("clips", nargs="+", metavar="CLIP", help="a video, a frame folder, features, poses, or glosses in quotes")
    add("--top", type=top_count, default=3, metavar="K", help="translations a clip (3)")
    add("--one-sentence", action="store_true", help="each clip is one sentence, however long or motionless it is")
    trim = "with poses, leave out the raising and lowering of the hands (unless the training clips have them)"
    add("--trim", action=argparse.BooleanOptionalAction, help=trim)
    consensus = "use diverse consensus search in place of diverse beam search (0 to about 0.5)"
    add("--consensus", type=float, metavar="DIVERSITY", help=consensus)
    add("--encoder", metavar="NAME", help="where the frozen encoder of the model's features is now, if it has moved")
    add("--glosses", action="store_true", help="give each clip's glosses, with their times, not its text")
    add_device(parser)
    add("--json", action="store_true")

    add = parser.add_argument_group("a long recording").add_argument
    subtitles = "translate each sentence of one recording, and write .srt, .vtt, or .eaf with a tier for each rank"
    add("--subtitles", type=Path, metavar="FILE", help=subtitles)
    add("--cuts", type=Path, metavar="FILE", help="the sentences' times: subtitles, ELAN, or a table of start and end")
    add("--cuts-tier", metavar="NAME", help="the tier of an ELAN file that has the cuts")
    add("--sentence-checkpoint", type=Path, metavar="CKPT", help="a trained model that finds where sentences end")
    add("--pause", type=float, metavar="SECONDS", help="the rest that ends a sentence (0.6)")
    add("--longest", type=float, metavar="SECONDS", help="the longest sentence (1.5 times the longest in training)")
    add("--sensitivity", type=float, metavar="X", help="above 1, smaller movements count as signing (1)")
    add("--frame-rate", type=float, metavar="FPS", help="of keypoints, features or images (the model's)")


def _run(args: argparse.Namespace) -> None:
    if args.glosses and (args.subtitles or (args.consensus, args.trim) != (None, None)):
        raise UserError("--glosses gives one result for each ready-cut clip. Omit --subtitles, --consensus and --trim.")
    if args.sentence_checkpoint and (args.glosses or args.one_sentence):
        raise UserError("--glosses and --one-sentence take each clip whole. Leave out --sentence-checkpoint.")
    if args.subtitles and args.one_sentence:
        raise UserError("--subtitles translates each sentence of a recording. Leave out --one-sentence.")
    if not args.subtitles and (given := [name for name in _RECORDING_FLAGS if getattr(args, name) is not None]):
        raise UserError(f"--{given[0].replace('_', '-')} is for a long recording. Give --subtitles too.")
    rows = (_subtitle if args.subtitles else _recognise_clips if args.glosses else _translate_clips)(args)
    if args.json:
        print(json.dumps(rows, indent=2, ensure_ascii=False))


def _translator(args: argparse.Namespace) -> "SignTranslator":
    from fairseq_divslt.translation import SignTranslator

    return SignTranslator(args.checkpoint, args.device, args.encoder, args.sentence_checkpoint)


def _recognise_clips(args: argparse.Namespace) -> list[dict[str, Any]]:
    rows = []
    for clip, glosses in zip(args.clips, _translator(args).recognise(args.clips), strict=True):
        rows.append({"clip": clip, "glosses": list(map(asdict, glosses))})
        if not glosses:
            logger.warning("%s: no gloss is recognised in it", clip)
        for one in [] if args.json else glosses:
            print(clip, f"{one.start:.3f}", f"{one.end:.3f}", f"{one.score:.3f}", one.gloss, sep="\t")
    return rows


def _translate_clips(args: argparse.Namespace) -> list[dict[str, Any]]:
    translator = _translator(args)
    found = translator.sentences(args.clips, args.top, args.consensus, args.one_sentence, args.trim)
    rows = []
    for clip, sentences in zip(args.clips, found, strict=True):
        rows.append({"clip": clip, "translations": list(map(asdict, translator.joined(sentences)))})
        if len(sentences) > 1:
            rows[-1]["sentences"] = list(map(asdict, sentences))
            _report(sentences, f"{clip} is far longer than the model's clips, and holds")
        for sentence in [] if args.json else sentences:
            _print(sentence, clip)
    return rows


def _print(sentence: "Sentence", *columns: str) -> None:
    for rank, translation in enumerate(sentence.translations, 1):
        print(*columns, rank, f"{translation.score:.3f}", translation.text, sep="\t", flush=True)
    if (best := sentence.translations[0]).unsure:
        logger.warning("%s: the model is unsure of %r (confidence %.2f)", columns[0], best.text, best.confidence)


def _report(sentences: list["Sentence"], subject: str) -> None:
    forced = sum(sentence.cut_by_length for sentence in sentences)
    remark = f", of which {forced} were cut by their length, as no pause came. Give --cuts or --sentence-checkpoint."
    logger.info("%s %d sentences%s", subject, len(sentences), remark if forced else "")


def _subtitle(args: argparse.Namespace) -> list[dict[str, Any]]:
    if args.subtitles.suffix.lower() not in _SUBTITLE_FORMATS:
        raise UserError(f"--subtitles {args.subtitles} must end in {', '.join(_SUBTITLE_FORMATS)}.")
    if len(args.clips) > 1:
        raise UserError(f"--subtitles is for one recording, and {len(args.clips)} are given. Give them one by one.")
    if args.cuts and (args.pause, args.longest, args.trim) != (None, None, None):
        raise UserError(
            "--pause, --longest and --trim find sentences, and --cuts gives them. Leave one or the other out."
        )
    recording = Path(args.clips[0])
    check_output_file(args.subtitles, [recording])
    from fairseq_divslt.translation import Pauses

    given = {field.name: value for field in fields(Pauses) if (value := getattr(args, field.name)) is not None}
    options = {"pauses": Pauses(**given), "cuts": args.cuts, "cuts_tier": args.cuts_tier, "frame_rate": args.frame_rate}
    translator, sentences = _translator(args), []
    for sentence in translator.translate_recording(recording, args.top, args.consensus, **options):
        sentences.append(sentence)
        if not args.json:
            _print(sentence, f"{sentence.start:.3f}", f"{sentence.end:.3f}")
    if not sentences:
        raise UserError(f"no signing is seen in {recording}, so nothing is written. If there is, raise --sensitivity.")
    _write(args.subtitles, sentences, args.top, recording)
    _report(sentences, f"{args.subtitles} holds")
    return list(map(asdict, sentences))


def _write(path: Path, sentences: list["Sentence"], top: int, recording: Path) -> None:
    from fairseq_divslt.media.elan import write_tiers
    from fairseq_divslt.media.subtitles import UNSURE, Cue, format_cues, readable
    from fairseq_divslt.media.video import VIDEO_SUFFIXES

    def cues(rank: int, write: Callable[["Translation"], str] = lambda one: one.text) -> list[Cue]:
        return [Cue(s.start, s.end, write(s.translations[rank])) for s in sentences if rank < len(s.translations)]

    if path.suffix.lower() == ".eaf":
        tiers = {f"Rank {rank + 1}" if rank else "Translation": cues(rank) for rank in range(top)}
        if sentences[0].translations[0].confidence is not None:
            tiers["Confidence"] = cues(0, lambda one: f"{one.confidence:.2f}" + " unsure" * one.unsure)
        if forced := [Cue(s.start, s.end, "no pause at its end") for s in sentences if s.cut_by_length]:
            tiers["Cut by length"] = forced
        write_tiers(path, tiers, recording if recording.suffix.lower() in VIDEO_SUFFIXES else None)
    else:
        marked = readable(cues(0, lambda one: one.text + UNSURE * one.unsure))
        with atomic_file(path) as scratch:
            scratch.write_text(format_cues(marked, path.suffix.lower()[1:]), encoding="utf-8")
