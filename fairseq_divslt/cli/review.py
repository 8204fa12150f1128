"""The command `divslt review`, which exports added references for native speakers and imports their verdicts."""

import argparse
import json
from pathlib import Path

from fairseq_divslt.cli.common import Commands, add_command, format_table, positive_int


def share(text: str) -> float:
    """Parse a share, above 0 and up to 1, for argparse."""
    if not 0 < float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share above 0 and up to 1, such as 0.25")
    return float(text)


def add_parser(commands: Commands) -> None:
    """Add `divslt review`, with its actions `export` and `import`, to `commands`."""
    summary = "have native speakers review the references that a language model wrote"
    parser = commands.add_parser("review", help=summary, description=summary)
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    summary = "write a sheet in which reviewers edit each reference, or mark it ok or drop"
    parser = add_command(actions, "export", summary, _export)
    parser.add_argument("table", type=Path, metavar="TABLE", help="from divslt paraphrase, or an earlier import")
    parser.add_argument("--parts", type=positive_int, default=1, metavar="N", help="share it among N reviewers")
    parser.add_argument(
        "--cross-check", type=share, metavar="SHARE", help="export a random share of those already reviewed instead"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="SHEET", help=".xlsx, .csv or .tsv")

    summary = "apply reviewers' sheets, and report the share that they changed"
    parser = add_command(actions, "import", summary, _import)
    parser.add_argument("table", type=Path, metavar="TABLE", help="the one that the sheets were exported from")
    parser.add_argument("sheets", type=Path, nargs="+", metavar="SHEET")
    parser.add_argument("--out", type=Path, required=True, metavar="TABLE", help="for divslt prepare --references")
    parser.add_argument("--json", action="store_true")


def _export(args: argparse.Namespace) -> None:
    from fairseq_divslt.references.review import export_sheets

    written = export_sheets(args.table, args.out, args.parts, args.cross_check)
    print(format_table(["sheet", "references"], list(written.items())))


def _import(args: argparse.Namespace) -> None:
    from fairseq_divslt.references.review import import_sheets

    outcome = import_sheets(args.table, args.sheets, args.out)
    cells = {**outcome, "share_changed": f"{outcome['share_changed']:.1%}"}
    table = format_table([name.replace("_", " ") for name in cells], [list(cells.values())])
    print(json.dumps(outcome, indent=2) if args.json else table)
