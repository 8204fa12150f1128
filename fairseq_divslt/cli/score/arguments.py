"""Declares the arguments of `divslt score`."""

import argparse
from pathlib import Path
from typing import NamedTuple

from fairseq_divslt.cli.common import add_device, plot_path, positive_int

_REPORT_FORMATS = (".html", ".tsv", ".csv", ".xlsx")


class Output(NamedTuple):
    """Names one system's files: an output of fairseq-generate, or else one file for each rank."""

    generated: bool
    paths: list[Path]


class _AddSystems(argparse.Action):
    """--generated and --hyp share one list, so that the systems keep the order in which they were typed."""

    def __call__(self, parser: object, args: argparse.Namespace, paths: object, flag: str | None = None) -> None:
        assert isinstance(paths, list)
        new = [Output(True, [path]) for path in paths] if self.const else [Output(False, paths)]
        args.systems = [*args.systems, *new]


def _whole_number(text: str) -> int:
    return 0 if text == "0" else positive_int(text)


def _report_path(text: str) -> Path:
    if Path(text).suffix.lower() not in _REPORT_FORMATS:
        raise argparse.ArgumentTypeError(f"{text!r} must end in {', '.join(_REPORT_FORMATS)}")
    return Path(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add all the command's arguments to `parser`."""
    group = parser.add_argument_group("systems (the first is the baseline)")
    for flag, text in (
        ("--generated", "output of fairseq-generate, one file a system; needs --data"),
        ("--hyp", "one system's line-aligned files, one a rank; repeat the flag for each system"),
    ):
        group.add_argument(
            flag,
            dest="systems",
            action=_AddSystems,
            const=flag == "--generated",
            default=[],
            type=Path,
            nargs="+",
            metavar="FILE",
            help=text,
        )
    group.add_argument("--name", nargs="+", action="extend", help="a name for each system (default: from its path)")
    group.add_argument("--top", type=positive_int, metavar="K", help="score the first K ranks (default: all)")
    group.add_argument("--fill", action="store_true", help="where a clip has too few hypotheses, repeat its last")

    group = parser.add_argument_group("references")
    group.add_argument("--data", type=Path, help="the prepared corpus that holds the references")
    group.add_argument("--split", help="the split that was translated (default: as the file is named, else test)")
    group.add_argument(
        "--ref", type=Path, nargs="+", action="extend", metavar="FILE", help="line-aligned files, one a reference"
    )
    group.add_argument("--lang", help="language code, needed with --ref; unspaced text is scored by characters")

    group = parser.add_argument_group("metrics")
    group.add_argument(
        "--glosses",
        action="store_true",
        help="score recognised glosses, by their word error rate against the true ones",
    )
    group.add_argument("--no-normalise", "--no-normalize", action="store_true", help="keep letter case and punctuation")
    group.add_argument("--bleurt", metavar="CKPT", help="add BLEURT, from a BLEURT-20 folder or Hugging Face name")
    group.add_argument(
        "--similarity",
        nargs="?",
        const="",
        metavar="MODEL",
        help="add sentence-embedding similarity (default: paraphrase-multilingual-MiniLM-L12-v2)",
    )
    group.add_argument(
        "--resamples",
        type=_whole_number,
        metavar="N",
        help="resamples for 95%% intervals (default: 1000 for several systems, 0 for one)",
    )
    group.add_argument("--seed", type=_whole_number, help="of the resamples (default: 12345)")
    add_device(parser)

    group = parser.add_argument_group("output")
    form = group.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true")
    form.add_argument(
        "--latex",
        nargs="?",
        const="diverse",
        choices=["diverse", "usual"],
        help="the DivSLT paper's table (the default), or BLEU-1 to 4 and the rest",
    )
    group.add_argument(
        "--by", nargs="+", action="extend", default=[], choices=["signer", "length"], help="add scores for each"
    )
    group.add_argument(
        "--seeds",
        action="store_true",
        help="add the mean and spread of the systems, as runs of one model or named MODEL:SEED",
    )
    group.add_argument("--plot", type=plot_path, metavar="FILE", help="draw accuracy against diversity")
    group.add_argument("--plot-ranks", type=plot_path, metavar="FILE", help="draw accuracy by rank")

    group = parser.add_argument_group("report on each clip")
    group.add_argument(
        "--report",
        type=_report_path,
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="write the clips, worst first, as a page (.html) or a table (.tsv, .csv, .xlsx)",
    )
    group.add_argument(
        "--report-videos",
        type=_whole_number,
        default=50,
        metavar="N",
        help="put the worst N clips' videos in the page (50)",
    )
    group.add_argument(
        "--videos", type=Path, metavar="DATA", help="take them from this corpus, where --data is a cache or poses"
    )
    group.add_argument("--clips", type=Path, metavar="ROOT", help="where the videos are now, if they have moved")
