"""The command `divslt prepare`, which checks a sign corpus and writes the folder that fairseq-train reads."""

import argparse
import re
from dataclasses import fields
from pathlib import Path

from fairseq_divslt.cli.common import REPEATED, Commands, add_command, given_splits, positive_int
from fairseq_divslt.errors import UserError

_FORMATS = {
    "table": "CSV, TSV or xlsx with columns id, clip, text (optional: gloss, signer, start, end, author, split, "
    "recording)",
    "recordings": "folders of videos or poses beside .eaf, .srt or .vtt files",
    "phoenix": "PHOENIX-2014-T.*.corpus.csv",
    "csl-daily": "split_1.txt, for every split",
    "how2sign": "how2sign_realigned_*.csv",
    "gfslt": "the labels.* files of GFSLT-VLP and Uni-Sign",
    "signjoey": "the pickles of SignJoey and SLRT",
}


def add_parser(commands: Commands) -> None:
    """Add the command and its arguments."""
    parser = add_command(commands, "prepare", "check a sign corpus and prepare it for fairseq-train", _run)
    parser.usage = "%(prog)s FORMAT --train FILE [--valid FILE] [--test FILE] --lang CODE --input KIND --out DATA ..."
    add, described = parser.add_argument, "; ".join(f"{name}: {files}" for name, files in _FORMATS.items())
    add("format", nargs="?", choices=_FORMATS, metavar="FORMAT", help=described)  # see `_run` for why it is optional
    add("--train", type=Path, nargs="+", required=True, metavar="FILE", help="the clips to train on")
    add("--valid", type=Path, nargs="+", metavar="FILE", help="those that choose the best checkpoint")
    add("--test", type=Path, nargs="+", metavar="FILE", help="those that are scored")
    add("--lang", required=True, metavar="CODE", help="the spoken language, such as de or zh")
    kinds = "video: files or frame folders (the default for recordings); features: .npy files; pose: see --skeleton"
    add("--input", choices=["video", "features", "pose", "gloss"], help=kinds)
    add("--out", type=Path, required=True, metavar="DATA", help="the folder to write")

    add_recording_flags(parser)

    add = parser.add_argument_group("text").add_argument
    sheet = "added references: a DivSLT sheet, or a table with columns id, text (optional: author)"
    add("--references", dest="reference_sheet", type=Path, metavar="SHEET", help=sheet)
    units = (
        "the units that the model writes (default: words; characters for Chinese and Japanese); "
        "mbart: those of mBART's pieces that the training text uses, as --mbart-init needs; "
        "pretrained: likewise those of the model --pretrained-text, which training then starts from"
    )
    vocabularies = ["words", "characters", "sentencepiece", "mbart", "pretrained"]
    add("--vocab", dest="vocabulary", choices=vocabularies, help=units)
    add("--vocab-size", type=positive_int, metavar="N", help="keep at most N (default: all; 2000 for sentencepiece)")
    add("--pretrained-text", metavar="NAME", help="Hugging Face name or folder of a T5, mT5, ByT5, BART or mBART")
    mbart = "likewise, for --vocab mbart (default: facebook/mbart-large-cc25)"
    add("--pretrained-mbart", dest="mbart", metavar="NAME", help=mbart)
    add("--unlabelled", action="store_true", help="a table without text, for --criterion masked_poses")
    plain = "train on lower-case text without punctuation (default: yes, but not for recordings)"
    add("--normalise", "--normalize", action=argparse.BooleanOptionalAction, help=plain)


def add_recording_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how clips and recordings are read, and drawn into splits."""
    add = parser.add_argument_group("clips").add_argument
    root = "where clip paths start (default: at each FILE, or its frames)"
    add("--clips", dest="clip_root", type=Path, metavar="ROOT", help=root)
    rate = "read videos and poses at this rate (default: that of the training clips); for features, state theirs"
    add("--frame-rate", type=_frame_rate, metavar="FPS", help=rate)
    skip = "name and leave out clips that are missing, unreadable, without text, or in a held-out split too"
    add("--skip-bad-clips", action="store_true", help=skip)

    tiers = "A tier is chosen by its name or type, where * stands for any text. The flags may be repeated."
    add = parser.add_argument_group("recordings", tiers).add_argument
    add("--text-tier", **REPEATED, metavar="NAME", help="the translations (default: if evident)")
    add("--gloss-tier", **REPEATED, metavar="NAME", help="the glosses")
    table = "says who signs a tier, and where: columns tier, file, signer, video, crop (left, right or WxH+X+Y)"
    add("--tier-table", type=Path, metavar="TABLE", help=table)
    add("--tier-pattern", **REPEATED, metavar="ROW", help="a row of that table, such as 'tier=*_{x},video=*_cam{x}'")
    add("--allow-overlaps", action="store_true", help="keep sentences that overlap, of one signer or in one picture")

    add = parser.add_argument_group("splits that are drawn from --train").add_argument
    add("--split-by", choices=["signer", "recording"], help="hold whole ones out, for validation and test")
    add("--folds", type=positive_int, metavar="N", help="deal them into N folds (default: up to 10)")
    add("--fold", type=positive_int, metavar="K", help="test on fold K, and validate on the next (default: 1)")
    add("--split-seed", type=positive_int, metavar="N", help="another seed deals other folds (default: 1)")

    add = parser.add_argument_group("poses").add_argument
    points = "the points of files other than .pose: mediapipe, coco-wholebody, openpose, or a JSON file of your own"
    add("--skeleton", metavar="NAME", help=points)
    depth = "whether the points' z is read (default: yes, unless it is MediaPipe's guess)"
    add("--depth", action=argparse.BooleanOptionalAction, help=depth)
    add("--picture-size", type=_picture_size, metavar="WxH", help="the video's, for keypoints that are fractions of it")


def _frame_rate(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 1 <= float(text) <= 240:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to 240")
    return float(text)


def _picture_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d*) ?[xX×] ?([1-9]\d*)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a width and a height, such as 1280x720")
    return int(match[1]), int(match[2])


def _run(args: argparse.Namespace) -> None:
    from fairseq_divslt.corpora.sign.prepare import PrepareOptions, prepare_corpus
    from fairseq_divslt.text.normalise import language_code

    for paths in given_splits(args).values():  # in `--train a.csv table`, the format was taken for one more file
        if not args.format and len(paths) > 1 and str(paths[-1]) in _FORMATS:
            args.format = str(paths.pop())
    if not args.format:
        raise UserError(f"name the corpus's format: {', '.join(_FORMATS)}.")
    if args.format != "recordings" and not args.input:
        raise UserError("say what a clip is: give --input video, features, pose or gloss.")
    args.lang, args.input = language_code(args.lang), args.input or "video"
    options = PrepareOptions(**{field.name: getattr(args, field.name) for field in fields(PrepareOptions)})
    prepare_corpus(given_splits(args), options, args.out)
