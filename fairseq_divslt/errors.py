"""Defines the exception for mistakes that a user can mend, and two helpers that raise it."""

import importlib
from collections.abc import Sequence
from types import ModuleType

_PROBLEMS_SHOWN = 10


class UserError(Exception):
    """Reports bad input or a bad option. Its message names the file, the row and the cure.

    Commands print the message without a traceback.
    """


def raise_problems(problems: Sequence[str]) -> None:
    """Raise one error for all of `problems`, if there are any, so that they can be mended in one go."""
    if problems:
        more = [f"... and {len(problems) - _PROBLEMS_SHOWN} more"] if len(problems) > _PROBLEMS_SHOWN else []
        raise UserError("\n".join([*problems[:_PROBLEMS_SHOWN], *more]))


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f'this needs {error.name}: run pip install ".[{extra}]" in your clone of fairseq-divslt'
        ) from None
