"""The agent's flags, for callers that are no command line."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

from fairseq_divslt.backends.options import add_translator_arguments
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.policies import add_policy_arguments


class FlagParser(argparse.ArgumentParser):
    """Raises a UserError where argparse would exit."""

    def __init__(self, numbers: Callable[[Any], Any] = lambda kind: kind) -> None:
        super().__init__(add_help=False, allow_abbrev=False)
        add_translator_arguments(self, required=False)
        add_policy_arguments(self, numbers)

    def error(self, message: str) -> NoReturn:
        raise UserError(message)
