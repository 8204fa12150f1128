"""The command `divslt human create`, which makes a campaign from systems' outputs."""

import argparse
from pathlib import Path

from fairseq_divslt.cli.common import Commands, add_command, positive_int
from fairseq_divslt.human_eval.protocols import PROTOCOLS


def add_parser(actions: Commands) -> None:
    """Add `create` to the actions of `divslt human`."""
    summary = "make a campaign from systems' outputs"
    parser = add_command(actions, "create", summary, _run)
    parser.add_argument("--protocol", required=True, type=str.lower, choices=list(PROTOCOLS))
    parser.add_argument(
        "--raters",
        required=True,
        action="append",
        metavar="POOL",
        help="a number, or names joined by commas; DIRECTION=POOL is for one direction, and may be repeated",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="CAMPAIGN", help="a new file, such as study.db")

    systems = parser.add_argument_group(
        "systems", "Repeat and mix these. A line or cell is text, or a recording's path."
    )
    for flag, what in (
        ("--hyp", "line-aligned output; repeat NAME for further ranks"),
        ("--generated", "output of fairseq-generate"),
        ("--simuleval", "SimulEval's output folder, or its instances.log"),
    ):
        systems.add_argument(flag, type=_system, action="extend", nargs="+", default=[], metavar="NAME=PATH", help=what)
    systems.add_argument(
        "--pairs",
        type=Path,
        action="extend",
        nargs="+",
        default=[],
        metavar="TABLE",
        help="columns system, source, target (optional: id, direction, reference, consensus)",
    )
    systems.add_argument("--rate-reference", action="store_true", help="rate the references too, as one more system")

    test_set = parser.add_argument_group("test set")
    test_set.add_argument("--source", type=Path, metavar="FILE", help="line-aligned sources")
    test_set.add_argument("--references", "--ref", dest="reference", type=Path, metavar="FILE", help="line-aligned too")
    corpus = test_set.add_mutually_exclusive_group()
    corpus.add_argument("--data", type=Path, help="a prepared sign corpus, for its clips and references")
    corpus.add_argument(
        "--fleurs", type=Path, nargs=2, default=[], metavar=("SOURCE", "TARGET"), help="two FLEURS language folders"
    )
    test_set.add_argument("--split", default="test", help="of --data or --fleurs (default: test)")
    test_set.add_argument("--direction", default="", help="the two languages, such as de-en")
    for side in ("source", "target"):
        test_set.add_argument(
            f"--{side}-lang", default="", metavar="CODE", help=f"the {side} language, if --direction does not say"
        )
    test_set.add_argument("--sample", type=positive_int, metavar="N", help="rate N random sentences a direction")
    test_set.add_argument("--seed", type=int, default=1, help="of the sample and the shuffle (default: 1)")
    test_set.add_argument("--no-source", action="store_true", help="show the reference in place of the source")

    known = parser.add_argument_group("items with known scores")
    known.add_argument(
        "--calibration-items", dest="calibration", type=Path, metavar="TABLE", help="columns source, target, consensus"
    )
    practice = known.add_mutually_exclusive_group()
    practice.add_argument(
        "--practice",
        type=Path,
        metavar="TABLE",
        help="columns source, target, score, reason (default: our own, which are model-labelled and in English)",
    )
    practice.add_argument("--no-practice", action="store_true")


def _system(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not name.strip() or not path:
        raise argparse.ArgumentTypeError(f"{text!r} needs the system's name and a path, as in baseline=out.txt")
    return name.strip(), Path(path).expanduser()


def _run(args: argparse.Namespace) -> None:
    from fairseq_divslt.human_eval.create import create_campaign

    create_campaign(args)
