"""`divslt human`, whose actions create a campaign, run it, and score its ratings."""

import argparse
import json
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_divslt.cli import common
from fairseq_divslt.cli.common import REPEATED, SEVERAL, Commands, add_command, format_table, positive_int
from fairseq_divslt.errors import UserError, import_extra, logger
from fairseq_divslt.human_eval.protocols import PROTOCOLS

if TYPE_CHECKING:
    from fairseq_divslt.human_eval.campaign import Campaign


_TABLES = ("results", "calibration", "comparisons", "agreement", "raters", "rater_checks", "unfinished", "items")
_ROWS_SHOWN = 20  # of each table of `score` but the results, unless it is asked for
# The heading of each table that `status` prints, and its number of decimals.
_STATUS_TABLES = {
    "directions": ("Items", 1),
    "raters": ("Raters", 1),
    "checks": ("Checks of the raters, worst first", 2),
    "reports": ("Items reported as broken", 1),
}


def add_parser(commands: Commands) -> None:
    """Add `human` and its actions to the commands of `divslt`."""
    summary = "collect and score human ratings: XSTS, MOS, or accuracy and diversity"
    actions = common.add_actions(commands, "human", summary)
    _add_create(actions)

    words = _campaign_parser(actions, "words", "give the rating page's words in the raters' language", _words)
    add = words.add_mutually_exclusive_group().add_argument
    add("--out", type=Path, metavar="TABLE", help="write the words for a translator (default: CSV on standard output)")
    add("--set", type=Path, metavar="TABLE", help="store that table, once its `text` is filled in")
    words.add_argument("--direction", default="", help="only for the raters of this direction (default: for all)")

    summary = "serve the rating page, and print each rater's private link"
    add = _campaign_parser(actions, "serve", summary, _serve).add_argument
    add("--host", default="127.0.0.1", help="address to listen on (default: this machine only)")
    add("--port", type=int, default=8000, help="0 takes any free one (default: 8000)")
    add("--url", help="where raters reach the server, if through a proxy: the links start with it")
    abandon = "an item left unrated for this long may go to another rater (default: 30)"
    add("--abandon-after", type=float, default=30, metavar="MINUTES", help=abandon)

    summary = "list, add or retire raters, also while the server runs"
    add = _campaign_parser(actions, "raters", summary, _raters).add_argument
    how = "Join names by commas; DIRECTION=NAME is for one direction"
    add("--add", **REPEATED, metavar="NAME", help=f"add raters, by name or as a number, and print their links. {how}")
    add("--retire", **REPEATED, metavar="NAME", help=f"close these raters' links; their ratings still count. {how}")
    add("--restore", **REPEATED, metavar="NAME", help=f"undo --retire and --discard. {how}")
    discard = "with --retire: their ratings stop counting but stay in the export, and their items are handed out again"
    add("--discard", action="store_true", help=discard)
    add("--url", help="what the links start with (default: as when the campaign was last served)")
    add("--json", action="store_true")

    items = _campaign_parser(actions, "items", "drop or mend a broken item, also while the server runs", _items)
    add = items.add_mutually_exclusive_group(required=True).add_argument
    add("--drop", nargs="+", metavar="ITEM", help="ID, in all systems, or SYSTEM=ID; no rating counts")
    add("--restore", nargs="+", metavar="ITEM", help="undo --drop")
    add("--mend", metavar="ITEM", help="replace what raters see of it, and have it rated afresh")
    items.add_argument("--direction", help="of the item, if several have its id")
    add = items.add_argument_group("with --mend", "Each is a text, or a recording's path.").add_argument
    for role in ("source", "reference", "target"):
        add(f"--{role}", nargs="+" if role == "target" else 1, metavar="NEW")

    status = _campaign_parser(actions, "status", "show the progress, the raters' care, and what is awaited", _status)
    status.add_argument("--json", action="store_true")

    add = _campaign_parser(actions, "export", "write all raw ratings", _export).add_argument
    add("--out", type=Path, metavar="FILE", help=".csv, .tsv, .xlsx or .jsonl (default: CSV on standard output)")

    _add_score(actions)


def _campaign_parser(
    actions: Commands, name: str, summary: str, run: Callable[[argparse.Namespace, "Campaign"], None]
) -> argparse.ArgumentParser:
    def run_on_campaign(args: argparse.Namespace) -> None:
        from fairseq_divslt.human_eval.campaign import Campaign

        with Campaign(args.campaign) as campaign:
            run(args, campaign)

    parser = add_command(actions, name, summary, run_on_campaign)
    parser.add_argument("campaign", type=Path, metavar="CAMPAIGN", help="the file that `divslt human create` wrote")
    return parser


def _words(args: argparse.Namespace, campaign: "Campaign") -> None:
    from fairseq_divslt.human_eval import words
    from fairseq_divslt.storage.tables import write_csv, write_table

    if args.set:
        translation = words.read_words(args.set, campaign.protocol)
        with campaign.transaction(write=True) as db:
            words.store_words(db, args.direction, translation)
        logger.info("stored the words for %s. A page that is open shows them after a reload.", translation["language"])
        return
    with campaign.transaction() as db:
        rows = words.word_rows(db, campaign.protocol, args.direction)
    if args.out:
        write_table(args.out, words.COLUMNS, rows)
    else:
        write_csv(sys.stdout, [words.COLUMNS, *rows])


def _serve(args: argparse.Namespace, campaign: "Campaign") -> None:
    from fairseq_divslt.human_eval import raters

    server = import_extra("fairseq_divslt.human_eval.server", "human")
    hosting = import_extra("fairseq_divslt.serving.hosting", "human")
    if not 0 < args.abandon_after < math.inf:
        raise UserError("--abandon-after must be a number of minutes above 0.")
    common.check_url(args.url)
    with hosting.listen(args.host, args.port) as listener:
        with campaign.transaction(write=True) as db:
            raters.remember_address(db, args.url or hosting.own_address(listener))
            links = raters.list_links(db)
        _print_links([link for link in links if link["link"]])
        host, port = listener.getsockname()[:2]
        logger.info("Serving on %s, port %d. Send each rater their own link. Ctrl-C stops.", host, port)
        server.serve(campaign, listener, 60 * args.abandon_after)


def _raters(args: argparse.Namespace, campaign: "Campaign") -> None:
    from fairseq_divslt.human_eval import raters

    if args.discard and not args.retire:
        raise UserError("--discard needs --retire NAME, to say whose ratings to set aside.")
    common.check_url(args.url)
    changing = bool(args.add or args.retire or args.restore)
    with campaign.transaction(write=changing) as db:
        if changing:
            added = raters.change_raters(db, campaign.protocol, args.add, args.retire, args.discard, args.restore)
        links = raters.list_links(db, args.url)
    links = [link for link in links if not changing or (link["direction"], link["rater"]) in added]
    if any(str(link["link"]).startswith("/") for link in links):
        logger.warning("The links lack their start, as the server's address is not known yet. Give it as --url.")
    if args.json:
        print(json.dumps({"raters": _rows(links)}, indent=2))
    else:
        _print_links(links)


def _items(args: argparse.Namespace, campaign: "Campaign") -> None:
    from fairseq_divslt.human_eval import mending

    sides = {role: cells for role in ("source", "reference", "target") if (cells := getattr(args, role))}
    if bool(sides) != bool(args.mend):
        raise UserError("--mend goes with --source, --reference or --target, which give what raters are to see.")
    with campaign.transaction(write=True) as db:
        if args.mend:
            mending.mend(db, campaign.protocol, args.mend, args.direction, sides)
        else:
            mending.set_dropped(db, campaign.protocol, args.drop or args.restore, args.direction, bool(args.drop))


def _print_links(links: Sequence[Any]) -> None:
    """Print each rater's name, their direction if they have one, and their link, or why they have none."""
    for link in links:
        print("\t".join(filter(None, (link["rater"], link["direction"], link["link"] or link["status"]))), flush=True)


def _status(args: argparse.Namespace, campaign: "Campaign") -> None:
    from fairseq_divslt.human_eval.agreement import check_raters_of
    from fairseq_divslt.human_eval.progress import campaign_status
    from fairseq_divslt.human_eval.ratings import read_ratings

    found, holdups = campaign_status(campaign)
    has_ratings = any(row["ratings"] for row in found["raters"])
    found["checks"] = list(map(asdict, check_raters_of(read_ratings(args.campaign).frame))) if has_ratings else []
    tables = {name: _rows(found[name]) for name in _STATUS_TABLES}
    if args.json:
        print(json.dumps({"protocol": campaign.protocol.name, **tables, "holdups": holdups}, indent=2))
        return
    texts = [
        f"{heading}\n{format_table(list(rows[0]), [[*row.values()] for row in rows], decimals)}"
        for name, (heading, decimals) in _STATUS_TABLES.items()
        if (rows := tables[name])
    ]
    print(*texts, "\n".join(holdups) or "Every item is finished.", sep="\n\n")


def _rows(records: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Give a table's rows, in which a campaign without directions has None as its direction."""
    return [record | {"direction": record["direction"] or None} for record in records]


def _export(args: argparse.Namespace, campaign: "Campaign") -> None:
    from fairseq_divslt.human_eval.ratings import export_ratings

    logger.info("wrote %d ratings", export_ratings(campaign, args.out or sys.stdout))


def _add_create(actions: Commands) -> None:
    parser = add_command(actions, "create", "make a campaign from systems' outputs", _create)
    add = parser.add_argument
    add("--protocol", required=True, type=str.lower, choices=list(PROTOCOLS))
    pool = "a number, or names joined by commas; DIRECTION=POOL is for one direction, and may be repeated"
    add("--raters", required=True, action="append", metavar="POOL", help=pool)
    add("--out", type=Path, required=True, metavar="CAMPAIGN", help="a new file, such as study.db")

    mixing = "Repeat and mix these. A line or cell is text, or a recording's path."
    add = parser.add_argument_group("systems", mixing).add_argument
    add("--hyp", type=_system, **SEVERAL, metavar="NAME=PATH", help="line-aligned output; repeat NAME for more ranks")
    add("--generated", type=_system, **SEVERAL, metavar="NAME=PATH", help="output of fairseq-generate")
    add("--simuleval", type=_system, **SEVERAL, metavar="NAME=PATH", help="SimulEval's output folder or instances.log")
    columns = "columns system, source, target (optional: id, direction, reference, consensus)"
    add("--pairs", type=Path, **SEVERAL, metavar="TABLE", help=columns)
    add("--rate-reference", action="store_true", help="rate the references too, as one more system")

    group = parser.add_argument_group("test set")
    add, either = group.add_argument, group.add_mutually_exclusive_group().add_argument
    add("--source", type=Path, metavar="FILE", help="line-aligned sources")
    add("--references", "--ref", dest="reference", type=Path, metavar="FILE", help="line-aligned too")
    either("--data", type=Path, help="a prepared sign corpus, for its clips and references")
    either("--fleurs", type=Path, nargs=2, default=[], metavar=("SOURCE", "TARGET"), help="two FLEURS language folders")
    add("--split", default="test", help="of --data or --fleurs (default: test)")
    add("--direction", default="", help="the two languages, such as de-en")
    for side in ("source", "target"):
        add(f"--{side}-lang", default="", metavar="CODE", help=f"the {side} language, if --direction does not say")
    add("--sample", type=positive_int, metavar="N", help="rate N random sentences a direction")
    add("--seed", type=int, default=1, help="of the sample and the shuffle (default: 1)")
    add("--no-source", action="store_true", help="show the reference in place of the source")

    group = parser.add_argument_group("items with known scores")
    add, either = group.add_argument, group.add_mutually_exclusive_group().add_argument
    add("--calibration-items", dest="calibration", type=Path, metavar="TABLE", help="columns source, target, consensus")
    columns = "columns source, target, score, reason (default: our own, which are model-labelled and in English)"
    either("--practice", type=Path, metavar="TABLE", help=columns)
    either("--no-practice", action="store_true")


def _system(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not name.strip() or not path:
        raise argparse.ArgumentTypeError(f"{text!r} needs the system's name and a path, as in baseline=out.txt")
    return name.strip(), Path(path).expanduser()


def _create(args: argparse.Namespace) -> None:
    from fairseq_divslt.human_eval.create import create_campaign

    create_campaign(args)


def _add_score(actions: Commands) -> None:
    parser = add_command(actions, "score", "score a campaign, or a table of ratings from any tool", _score)
    add, either = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    columns = "a campaign, or a table of system, item, rater, score (optional: direction, question, consensus)"
    add("ratings", type=Path, metavar="RATINGS", help=columns)
    add("--protocol", type=str.lower, choices=list(PROTOCOLS), help="a campaign knows its own")
    methods = "of XSTS (default: shift); ordinal is more exact near the ends of the scale"
    add("--calibration", choices=["shift", "moderated", "ordinal", "none"], default="shift", help=methods)
    either("--json", action="store_true", help="print all tables as JSON")
    either("--csv", action="store_true", help="print one table as CSV")
    either("--latex", action="store_true", help="print one table for booktabs")
    table = "the one table to print (for CSV and LaTeX, default: results); items has each item's median"
    add("--table", choices=_TABLES, help=table)
    add("--plot", type=common.plot_path, metavar="FILE", help="also draw the scores, as .png, .pdf or .svg")

    add = parser.add_argument_group("columns and rows", "Both flags may be repeated.").add_argument
    add("--column", type=_renaming, **REPEATED, metavar="OURS=YOURS", help="your column's name, as in rater=listener")
    add("--where", **REPEATED, metavar="COLUMN=VALUE", help="keep only these rows, or with != only the others")

    add = parser.add_argument_group("intervals").add_argument
    add("--resamples", type=positive_int, default=2000, metavar="N", help="(default: 2000)")
    add("--seed", type=int, default=1, help="of the resampling (default: 1)")


def _renaming(text: str) -> tuple[str, str]:
    ours, _, theirs = text.partition("=")
    if not theirs.strip():
        raise argparse.ArgumentTypeError(f"{text!r} needs our name and yours, as in rater=listener")
    return ours.strip().lower(), theirs.strip()


def _score(args: argparse.Namespace) -> None:
    from fairseq_divslt.human_eval.ratings import read_ratings
    from fairseq_divslt.human_eval.report import report_table, to_json, to_latex
    from fairseq_divslt.human_eval.scoring import score_ratings
    from fairseq_divslt.storage.tables import write_csv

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
