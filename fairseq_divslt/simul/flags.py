"""The policies' flags, which follow from their declarations."""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from fairseq_divslt.backends.declarations import flag_of
from fairseq_divslt.backends.options import add_translator_arguments
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.policy import policy_options
from fairseq_divslt.simul.registry import declared_policies


def add_policy_arguments(parser: argparse.ArgumentParser, numbers: Callable[[type], Any] | None = None) -> None:
    """Add a flag for each option of each policy. `numbers` makes the argument type of a latency option.

    A researcher's own part brings flags that are known only once the command line has named it. So the parser is
    made to look for such a part first, each time that it parses.
    """
    group = parser.add_argument_group("policy", f"The policies are {', '.join(declared_policies())}.")
    added: set[str] = set()

    def add_flags(named_parts: dict[str, Any]) -> None:
        for declared in policy_options(named_parts):
            if declared.name not in added:
                if flag_of(declared.name) in parser._option_string_actions:
                    raise UserError(f"a policy's option cannot be called {declared.name}: this command has that flag.")
                declared.add_flag(group, numbers)
                added.add(declared.name)

    parse = parser.parse_known_args

    def parse_with_imported_parts(args: Sequence[str] | None = None, namespace: Any = None) -> Any:
        add_flags(_named_parts(sys.argv[1:] if args is None else args, namespace))
        return parse(args, namespace)

    add_flags({})
    parser.parse_known_args = parse_with_imported_parts  # type: ignore[method-assign, assignment]


def _named_parts(arguments: Sequence[str], earlier: argparse.Namespace | None) -> dict[str, Any]:
    """Return the values of --segmenter and --commit-rule, from `arguments` or else from `earlier` ones."""
    scout = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("segmenter", "commit_rule"):
        scout.add_argument(flag_of(name), nargs="?", default=getattr(earlier, name, None))
    return vars(scout.parse_known_args(arguments)[0])


class FlagParser(argparse.ArgumentParser):
    """Parses the flags of the translator and the policy alone, and raises a UserError where argparse would exit."""

    def __init__(self, numbers: Callable[[type], Any] | None = None) -> None:
        super().__init__(add_help=False, allow_abbrev=False)
        add_translator_arguments(self)
        add_policy_arguments(self, numbers)

    def error(self, message: str) -> NoReturn:
        """Raise argparse's `message` as a UserError."""
        raise UserError(message)
