"""`divslt join`."""

import argparse
from pathlib import Path

from fairseq_divslt.cli.common import Commands, add_command


def add_parser(commands: Commands) -> None:
    """Add the command and its arguments."""
    summary = "join a prepared corpus of video or features with one of the same clips' poses, as two_stream needs"
    parser = add_command(commands, "join", summary, _run)
    parser.add_argument("data", type=Path, metavar="DATA", help="a corpus of video or features; its texts are kept")
    parser.add_argument("poses", type=Path, metavar="POSES", help="from `divslt cache poses` or `prepare --input pose`")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--clips", type=Path, metavar="ROOT", help="where the clips of DATA are now, if they have moved"
    )
    parser.add_argument(
        "--skip-bad-clips",
        action="store_true",
        help="name and leave out clips that lack an input, or whose inputs differ in length",
    )


def _run(args: argparse.Namespace) -> None:
    from fairseq_divslt.corpora.sign.corpus import Corpus
    from fairseq_divslt.corpora.sign.join import join_corpora

    join_corpora(Corpus(args.data, args.clips), Corpus(args.poses), args.out, args.skip_bad_clips)
