"""`divslt prepare`."""

import argparse
import re
from pathlib import Path

from fairseq_divslt.cli.common import SPLITS, Commands, add_command, given_splits, positive_int
from fairseq_divslt.errors import UserError

_FORMATS = ("table", "recordings", "phoenix", "csl-daily", "how2sign", "gfslt", "signjoey")


def add_parser(commands: Commands) -> None:
    """Add the command and its arguments."""
    summary = "check a sign corpus and prepare it for fairseq-train"
    parser = add_command(commands, "prepare", summary, _run)
    parser.add_argument(
        "format",
        nargs="?",  # see _format
        choices=_FORMATS,
        help="table: CSV, TSV or xlsx with columns id, clip, text (optional: gloss, signer, start, end, author, "
        "split, recording); recordings: folders of videos or poses beside .eaf, .srt or .vtt files; "
        "phoenix: PHOENIX-2014-T.*.corpus.csv; csl-daily: split_1.txt, for every split; "
        "how2sign: how2sign_realigned_*.csv; gfslt: the labels.* files of GFSLT-VLP and Uni-Sign; "
        "signjoey: the pickles of SignJoey and SLRT",
    )
    for split in SPLITS:
        parser.add_argument(f"--{split}", type=Path, nargs="+", required=split == "train", metavar="FILE")
    parser.add_argument("--lang", required=True, help="code of the spoken language, such as de or zh")
    parser.add_argument(
        "--input",
        choices=["video", "features", "pose", "gloss"],
        help="video: files or frame folders; features: a .npy file a clip; pose: .pose files, or see --skeleton "
        "(default for recordings: video)",
    )
    parser.add_argument(
        "--text-tier",
        action="append",
        metavar="NAME",
        help="recordings: the tier of translations, by name or type; * stands for any text; may be repeated",
    )
    parser.add_argument("--gloss-tier", action="append", metavar="NAME", help="recordings: likewise, of glosses")
    parser.add_argument("--tier-table", type=Path)
    parser.add_argument("--allow-overlaps", action="store_true", help="recordings: keep a signer's overlapping cues")
    parser.add_argument(
        "--split-by",
        choices=["signer", "recording"],
        help="hold whole signers or recordings of --train out, for validation and test",
    )
    parser.add_argument("--folds", type=positive_int, metavar="N", help="deal them into N folds (default: up to 10)")
    parser.add_argument("--fold", type=positive_int, metavar="K", help="test on fold K, and validate on the next (1)")
    parser.add_argument("--split-seed", type=positive_int, metavar="N", help="another seed deals other folds (1)")
    parser.add_argument(
        "--skeleton",
        metavar="NAME",
        help="the points of keypoints in .npy, .pkl, .json or .txt files: mediapipe, coco-wholebody, openpose, "
        "or a JSON file that describes them",
    )
    parser.add_argument(
        "--depth",
        action=argparse.BooleanOptionalAction,
        help="whether the points' z is read (default: yes, unless it is MediaPipe's guess)",
    )
    parser.add_argument(
        "--picture-size",
        type=_picture_size,
        metavar="WxH",
        help="the video's size, for keypoints that are fractions of it",
    )
    parser.add_argument(
        "--clips",
        type=Path,
        metavar="ROOT",
        help="where clip paths start (default: at each FILE, or at a release's frames)",
    )
    parser.add_argument(
        "--frame-rate",
        type=_frame_rate,
        metavar="FPS",
        help="read videos and poses at this rate (default: that of the training clips); for features, state theirs",
    )
    parser.add_argument(
        "--skip-bad-clips",
        action="store_true",
        help="name and leave out clips that are missing, unreadable or without text",
    )
    parser.add_argument(
        "--references",
        type=Path,
        metavar="SHEET",
        help="added references: a DivSLT sheet, or a table with columns id, text (optional: author)",
    )
    parser.add_argument(
        "--vocab",
        choices=["words", "characters", "sentencepiece", "mbart", "pretrained"],
        help="the units that the model writes (default: words; characters for Chinese and Japanese); "
        "mbart: those of mBART's pieces that the training text uses, as --mbart-init needs; "
        "pretrained: likewise those of the model --pretrained-text, which training then starts from",
    )
    parser.add_argument(
        "--pretrained-text",
        metavar="NAME",
        help="Hugging Face name or folder of the T5, mT5, ByT5, BART or mBART for --vocab pretrained",
    )
    parser.add_argument(
        "--pretrained-mbart",
        metavar="NAME",
        help="Hugging Face name or folder of the mBART for --vocab mbart (default: facebook/mbart-large-cc25)",
    )
    parser.add_argument(
        "--vocab-size",
        type=positive_int,
        metavar="N",
        help="keep at most N units (default: all; 2000 for sentencepiece)",
    )
    parser.add_argument(
        "--no-normalise", "--no-normalize", action="store_true", help="train on text with its case and punctuation"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DATA")


def _frame_rate(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 1 <= float(text) <= 240:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to 240")
    return float(text)


def _picture_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d*) ?[xX×] ?([1-9]\d*)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a width and a height, such as 1280x720")
    return int(match[1]), int(match[2])


def _format(args: argparse.Namespace) -> str:
    """Return the format. Where it follows a split's files, as in `--train a.csv table`, it was taken for one more."""
    for paths in given_splits(args).values():
        if not args.format and len(paths) > 1 and str(paths[-1]) in _FORMATS:
            args.format = str(paths.pop())
    if not args.format:
        raise UserError(f"name the corpus's format: {', '.join(_FORMATS)}.")
    return str(args.format)


def _run(args: argparse.Namespace) -> None:
    from fairseq_divslt.corpora.sign.pose_inputs import PoseOptions
    from fairseq_divslt.corpora.sign.prepare import PrepareOptions, prepare_corpus
    from fairseq_divslt.corpora.sign.readers.annotations import TierChoice
    from fairseq_divslt.corpora.sign.splits import SplitOptions
    from fairseq_divslt.text.normalise import language_code

    if _format(args) != "recordings" and not args.input:
        raise UserError("say what a clip is: give --input video, features, pose or gloss.")
    options = PrepareOptions(
        format=args.format,
        lang=language_code(args.lang),
        input=args.input or "video",
        clip_root=args.clips,
        reference_sheet=args.references,
        vocabulary=args.vocab,
        vocab_size=args.vocab_size,
        mbart=args.pretrained_mbart,
        pretrained_text=args.pretrained_text,
        normalise=not args.no_normalise,
        frame_rate=args.frame_rate,
        skip_bad_clips=args.skip_bad_clips,
        poses=PoseOptions(args.skeleton, args.depth, args.picture_size),
        tiers=TierChoice(
            tuple(args.text_tier or ()), tuple(args.gloss_tier or ()), args.allow_overlaps, args.tier_table
        ),
        splitting=SplitOptions(args.split_by, args.folds, args.fold, args.split_seed),
    )
    prepare_corpus(given_splits(args), options, args.out)
