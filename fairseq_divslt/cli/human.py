"""`divslt human`, and those of its commands that work on a running campaign."""

import argparse
import json
import logging
import math
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from fairseq_divslt.cli import human_create, human_score
from fairseq_divslt.cli.common import Commands, add_command, format_table
from fairseq_divslt.errors import UserError, import_extra

logger = logging.getLogger(__name__)


def add_parser(commands: Commands) -> None:
    summary = "collect and score human ratings: XSTS, MOS, or accuracy and diversity"
    actions = commands.add_parser("human", help=summary, description=summary).add_subparsers(
        required=True, metavar="ACTION"
    )
    human_create.add_parser(actions)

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
    serve.add_argument(
        "--add-raters", action="append", default=[], metavar="POOL", help="grow a pool, written as for --raters"
    )

    status = _campaign_parser(actions, "status", "show the progress of each direction and each rater", _status)
    status.add_argument("--json", action="store_true")

    export = _campaign_parser(actions, "export", "write all raw ratings", _export)
    export.add_argument(
        "--out", type=Path, metavar="FILE", help=".csv, .tsv, .xlsx or .jsonl (default: CSV on standard output)"
    )

    human_score.add_parser(actions)


def _campaign_parser(
    actions: Commands, name: str, summary: str, run: Callable[[argparse.Namespace], None]
) -> argparse.ArgumentParser:
    parser = add_command(actions, name, summary, run)
    parser.add_argument("campaign", type=Path, metavar="CAMPAIGN", help="the file that `divslt human create` wrote")
    return parser


def _serve(args: argparse.Namespace) -> None:
    from fairseq_divslt.human_eval.campaign import Campaign
    from fairseq_divslt.human_eval.raters import add_raters

    server = import_extra("fairseq_divslt.human_eval.server", "human")
    if not 0 < args.abandon_after < math.inf:
        raise UserError("--abandon-after must be a number of minutes above 0.")
    if args.url and not args.url.startswith(("http://", "https://")):
        raise UserError(f"--url {args.url}: start it with https:// or http://.")
    with Campaign(args.campaign) as campaign, server.listen(args.host, args.port) as listener:
        with campaign.transaction(write=True) as db:
            add_raters(db, campaign.protocol, args.add_raters)
        for link in server.rater_links(campaign, listener, args.url):
            print("\t".join(filter(None, link)), flush=True)
        logger.info(
            "Serving on %s, port %d. Send each rater their own link. Ctrl-C stops.", *listener.getsockname()[:2]
        )
        server.serve(campaign, listener, 60 * args.abandon_after)


def _status(args: argparse.Namespace) -> None:
    from fairseq_divslt.human_eval.campaign import Campaign
    from fairseq_divslt.human_eval.progress import direction_progress, rater_progress

    with Campaign(args.campaign) as campaign:
        directions, raters = direction_progress(campaign), rater_progress(campaign)
    tables = {
        name: [{**asdict(row), "direction": row.direction or None} for row in rows]
        for name, rows in (("directions", directions), ("raters", raters))
    }
    if args.json:
        print(json.dumps({"protocol": campaign.protocol.name, **tables}, indent=2))
        return
    print("\n\n".join(format_table(list(rows[0]), [[*row.values()] for row in rows], 1) for rows in tables.values()))
    if any(direction.beyond_pool for direction in directions):
        logger.warning("Some items need more raters than their pool has. Run `divslt human serve --add-raters`.")


def _export(args: argparse.Namespace) -> None:
    from fairseq_divslt.human_eval.campaign import Campaign
    from fairseq_divslt.human_eval.export import export_ratings

    with Campaign(args.campaign) as campaign:
        logger.info("wrote %d ratings", export_ratings(campaign, args.out or sys.stdout))
