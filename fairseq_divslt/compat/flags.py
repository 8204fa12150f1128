"""Declares the flags of our models, tasks and criterions in fairseq's dataclasses, with the values that they allow.

A flag that may be None has the type `Optional[...]`, since fairseq cannot read `|`.
"""

from dataclasses import field, fields
from math import inf
from typing import Any

from fairseq_divslt.errors import UserError


def flag(default: Any, help: str, least: float | None = None, most: float = inf, below: float = inf) -> Any:
    """Make a field, which fairseq turns into a flag. A number runs from `least`, if given, to `most` or `below`."""
    return field(default=default, metadata={"help": help, "range": (least, most, below)})


def choice(default: str, choices: tuple[str, ...], help: str) -> Any:
    """Make a field whose flag takes one of the `choices`."""
    return field(default=default, metadata={"help": f"{help} ({' | '.join(choices)})", "choices": choices})


def flag_name(attribute: str) -> str:
    """Return the flag that sets `attribute`, as users type it."""
    return f"--{attribute.replace('_', '-')}"


def check_flags(cfg: Any, declaration: Any) -> None:
    """Refuse a value in `cfg` that its field of the dataclass `declaration` does not allow. fairseq checks none."""
    for declared in fields(declaration):
        name, (least, most, below) = flag_name(declared.name), declared.metadata.get("range", (None, inf, inf))
        if (choices := declared.metadata.get("choices")) and (value := getattr(cfg, declared.name)) not in choices:
            raise UserError(f"{name} takes {', '.join(choices[:-1])} or {choices[-1]}, not {value!r}.")
        if least is None or (value := getattr(cfg, declared.name)) is None:
            continue
        if not (least <= value <= most and value < below):
            top = f"{most}" if most < inf else f"below {below}" if below < inf else ""
            raise UserError(f"{name} must be {f'from {least} to {top}' if top else f'at least {least}'}, not {value}.")
