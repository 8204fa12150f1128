"""The command `divslt human score`, which turns ratings into tables and plots."""

import argparse
import logging
import sys
from pathlib import Path

from fairseq_divslt.cli.common import Commands, add_command, format_table, plot_path, positive_int
from fairseq_divslt.human_eval.protocols import PROTOCOLS

logger = logging.getLogger(__name__)

_TABLES = ("results", "calibration", "comparisons", "agreement", "raters", "rater_checks", "unfinished", "items")
_ROWS_SHOWN = 20  # of each table but the results, unless it is asked for


def add_parser(actions: Commands) -> None:
    """Add `score` to the actions of `divslt human`."""
    summary = "score a campaign, or a table of ratings from any tool"
    parser = add_command(actions, "score", summary, _run)
    parser.add_argument(
        "ratings",
        type=Path,
        metavar="RATINGS",
        help="a campaign, or a table of system, item, rater, score (optional: direction, question, consensus)",
    )
    parser.add_argument("--protocol", type=str.lower, choices=list(PROTOCOLS), help="a campaign knows its own")
    parser.add_argument(
        "--calibration",
        choices=["shift", "moderated", "ordinal", "none"],
        default="shift",
        help="of XSTS (default: shift); ordinal is more exact near the ends of the scale",
    )
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print all tables as JSON")
    formats.add_argument("--csv", action="store_true", help="print one table as CSV")
    formats.add_argument("--latex", action="store_true", help="print one table for booktabs")
    parser.add_argument(
        "--table",
        choices=_TABLES,
        help="the one table to print (for CSV and LaTeX, default: results); items has each item's median",
    )
    parser.add_argument("--plot", type=plot_path, metavar="FILE", help="also draw the scores, as .png, .pdf or .svg")

    rows = parser.add_argument_group("columns and rows")
    rows.add_argument(
        "--column",
        type=_renaming,
        action="append",
        default=[],
        metavar="OURS=YOURS",
        help="a column that has another name, as in rater=listener; may be repeated",
    )
    rows.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="COLUMN=VALUE",
        help="keep only these rows, or with != only the others; may be repeated",
    )

    intervals = parser.add_argument_group("intervals")
    intervals.add_argument("--resamples", type=positive_int, default=2000, metavar="N", help="(default: 2000)")
    intervals.add_argument("--seed", type=int, default=1, help="of the resampling (default: 1)")


def _renaming(text: str) -> tuple[str, str]:
    ours, _, theirs = text.partition("=")
    if not theirs.strip():
        raise argparse.ArgumentTypeError(f"{text!r} needs our name and yours, as in rater=listener")
    return ours.strip().lower(), theirs.strip()


def _run(args: argparse.Namespace) -> None:
    from fairseq_divslt.human_eval.ratings import read_ratings
    from fairseq_divslt.human_eval.report import report_table, to_json, to_latex
    from fairseq_divslt.human_eval.scoring import score_ratings
    from fairseq_divslt.storage.table_writer import write_csv

    ratings = read_ratings(args.ratings, args.protocol, dict(args.column), args.where)
    report = score_ratings(ratings, args.calibration, args.resamples, args.seed, list_items=args.table == "items")
    if args.plot:
        from fairseq_divslt.human_eval.plot import plot_report

        plot_report(report, args.plot)
    if args.json:
        print(to_json(report))
    elif args.latex:
        print(to_latex(report, args.table or "results"))
    elif args.csv:
        _, header, rows = report_table(report, args.table or "results")
        write_csv(sys.stdout, [header, *([*row.values()] for row in rows)])
    else:
        for name in [args.table] if args.table else _TABLES:
            title, header, rows = report_table(report, name, compact=True)
            shown = [[*row.values()] for row in (rows if args.table or name == "results" else rows[:_ROWS_SHOWN])]
            more = [f"... and {len(rows) - len(shown)} more: see --table {name}"] * (len(shown) < len(rows))
            if rows or args.table:
                print(title, format_table(header, shown, decimals=3), *more, "", sep="\n")
        print(*report.notes, report.signature, sep="\n")
        return
    for note in report.notes:
        logger.warning("%s", note)
