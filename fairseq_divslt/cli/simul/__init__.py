"""The command `divslt simul`, whose actions are defined in the modules of this package."""

from fairseq_divslt.cli.common import Commands
from fairseq_divslt.cli.simul import derive, live, prepare, sweep, use
from fairseq_divslt.simul.flags import PolicyParser


def add_parser(commands: Commands) -> None:
    """Add `divslt simul`, with all of its actions, to `commands`."""
    summary = "simultaneous translation: translate live, compare policies, and prepare data"
    parser = commands.add_parser("simul", help=summary, description=summary)
    actions = parser.add_subparsers(required=True, metavar="ACTION", parser_class=PolicyParser)
    for module in (live, sweep, use, prepare, derive):
        module.add_parsers(actions)
