"""The command `divslt simul`, whose actions are defined in the modules of this package."""

from fairseq_divslt.cli.common import Commands
from fairseq_divslt.cli.simul import derive, live, prepare, show, sweep, use


def add_parser(commands: Commands) -> None:
    """Add `divslt simul`, with all of its actions, to `commands`."""
    summary = "simultaneous translation: prepare data, compare policies, and translate live"
    parser = commands.add_parser("simul", help=summary, description=summary)
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    for module in (prepare, derive, sweep, live, show, use):
        module.add_parsers(actions)
