"""`divslt human`, and those of its commands that work on a running campaign."""

import argparse
import json
import logging
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_divslt.cli import human_create, human_score
from fairseq_divslt.cli.common import Commands, add_command, check_url, format_table
from fairseq_divslt.errors import UserError, import_extra

if TYPE_CHECKING:
    from fairseq_divslt.human_eval.campaign import Campaign

logger = logging.getLogger(__name__)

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
    actions = commands.add_parser("human", help=summary, description=summary).add_subparsers(
        required=True, metavar="ACTION"
    )
    human_create.add_parser(actions)

    words = _campaign_parser(actions, "words", "give the rating page's words in the raters' language", _words)
    table = words.add_mutually_exclusive_group()
    table.add_argument(
        "--out", type=Path, metavar="TABLE", help="write the words for a translator (default: CSV on standard output)"
    )
    table.add_argument("--set", type=Path, metavar="TABLE", help="store that table, once its `text` is filled in")
    words.add_argument("--direction", default="", help="only for the raters of this direction (default: for all)")

    serve = _campaign_parser(actions, "serve", "serve the rating page, and print each rater's private link", _serve)
    serve.add_argument("--host", default="127.0.0.1", help="address to listen on (default: this machine only)")
    serve.add_argument("--port", type=int, default=8000, help="0 takes any free one (default: 8000)")
    serve.add_argument("--url", help="where raters reach the server, if through a proxy: the links start with it")
    serve.add_argument(
        "--abandon-after",
        type=float,
        default=30,
        metavar="MINUTES",
        help="an item left unrated for this long may go to another rater (default: 30)",
    )

    raters = _campaign_parser(actions, "raters", "list, add or retire raters, also while the server runs", _raters)
    for flag, what in (
        ("--add", "add raters, by name or as a number, and print their links"),
        ("--retire", "close these raters' links; their ratings still count"),
        ("--restore", "undo --retire and --discard"),
    ):
        help_text = f"{what}. Join names by commas; DIRECTION=NAME is for one direction"
        raters.add_argument(flag, action="append", default=[], metavar="NAME", help=help_text)
    raters.add_argument(
        "--discard",
        action="store_true",
        help="with --retire: their ratings stop counting but stay in the export, and their items are handed out again",
    )
    raters.add_argument("--url", help="what the links start with (default: as when the campaign was last served)")
    raters.add_argument("--json", action="store_true")

    items = _campaign_parser(actions, "items", "drop or mend a broken item, also while the server runs", _items)
    change = items.add_mutually_exclusive_group(required=True)
    change.add_argument("--drop", nargs="+", metavar="ITEM", help="ID, in all systems, or SYSTEM=ID; no rating counts")
    change.add_argument("--restore", nargs="+", metavar="ITEM", help="undo --drop")
    change.add_argument("--mend", metavar="ITEM", help="replace what raters see of it, and have it rated afresh")
    items.add_argument("--direction", help="of the item, if several have its id")
    sides = items.add_argument_group("with --mend", "Each is a text, or a recording's path.")
    for role in ("source", "reference", "target"):
        sides.add_argument(f"--{role}", nargs="+" if role == "target" else 1, metavar="NEW")

    status = _campaign_parser(actions, "status", "show the progress, the raters' care, and what is awaited", _status)
    status.add_argument("--json", action="store_true")

    export = _campaign_parser(actions, "export", "write all raw ratings", _export)
    export.add_argument(
        "--out", type=Path, metavar="FILE", help=".csv, .tsv, .xlsx or .jsonl (default: CSV on standard output)"
    )

    human_score.add_parser(actions)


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
    from fairseq_divslt.storage.table_writer import write_csv, write_table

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
    check_url(args.url)
    with hosting.listen(args.host, args.port) as listener:
        with campaign.transaction(write=True) as db:
            raters.remember_address(db, args.url or hosting.own_address(listener))
            links = raters.list_links(db)
        _print_links([link for link in links if link["link"]])
        logger.info(
            "Serving on %s, port %d. Send each rater their own link. Ctrl-C stops.", *listener.getsockname()[:2]
        )
        server.serve(campaign, listener, 60 * args.abandon_after)


def _raters(args: argparse.Namespace, campaign: "Campaign") -> None:
    from fairseq_divslt.human_eval import raters

    if args.discard and not args.retire:
        raise UserError("--discard needs --retire NAME, to say whose ratings to set aside.")
    check_url(args.url)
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
    from fairseq_divslt.human_eval.export import export_ratings

    logger.info("wrote %d ratings", export_ratings(campaign, args.out or sys.stdout))
