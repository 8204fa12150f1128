"""How a part is declared: a class, which may lie in a researcher's own file, whose fields are options.

An option's flag and its Python keyword both follow from that one declaration.
"""

import argparse
import hashlib
import importlib.util
import math
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from functools import cache
from pathlib import Path
from types import ModuleType, NoneType
from typing import Any, TypeVar, get_args, get_type_hints

from fairseq_divslt.errors import UserError

_Base = TypeVar("_Base")
_TYPES = (int, float, str, bool, Path)


def option(
    default: Any,
    help: str = "",
    *,
    metavar: str | None = None,
    choices: Collection[str] | None = None,
    least: float | None = None,
    most: float | None = None,
    latency: bool = False,
) -> Any:
    """Declare a dataclass field as an option. Its annotation gives its type: int, float, str, bool or Path.

    `least` and `most` bound a number. `latency` marks a number that trades quality for latency, so that a sweep
    takes ranges of it and names its points by it.
    """
    described = {"help": help, "metavar": metavar, "choices": choices, "least": least, "most": most, "latency": latency}
    return field(default=default, metadata={"option": described})


def flag_of(name: str) -> str:
    """Return the flag for a Python keyword: `chunk_size` gives `--chunk-size`."""
    return f"--{name.replace('_', '-')}"


@dataclass(frozen=True)
class Option:
    """One declared option. `name` is its Python keyword, which may be the `attribute` with a prefix."""

    name: str
    attribute: str
    kind: type
    default: Any
    help: str = ""
    metavar: str | None = None
    choices: Collection[str] | None = None
    least: float | None = None
    most: float | None = None
    latency: bool = False

    def add_flag(self, group: "argparse._ActionsContainer", numbers: Callable[[type], Any] | None = None) -> None:
        """Add a flag whose value is None unless it is given. `numbers` makes a latency option's argument type."""
        shown = "" if self.default is None or self.kind is bool else f" ({self.default})"
        help = f"{self.help}{shown}".replace("%", "%%")
        if self.kind is bool:
            action: Any = argparse.BooleanOptionalAction if self.default else "store_true"
            group.add_argument(flag_of(self.name), action=action, default=None, help=help)
        else:
            kind = numbers(self.kind) if numbers and self.latency else self.kind
            group.add_argument(flag_of(self.name), type=kind, choices=self.choices, metavar=self.metavar, help=help)

    def checked(self, given: Any) -> Any:
        """Return a flag's or keyword's value in the option's type, or raise a UserError that says what it takes."""
        flag = flag_of(self.name)
        try:
            if isinstance(given, bool) != (self.kind is bool):
                raise ValueError
            value = given if self.kind is bool else self.kind(str(given))
        except ValueError:
            raise UserError(f"{flag} takes a value of type {self.kind.__name__}, not {given!r}.") from None
        if self.choices and value not in self.choices:
            raise UserError(f"{flag} {value}: choose among {', '.join(self.choices)}.")
        if self.kind is float and not math.isfinite(value):
            raise UserError(f"{flag} must be a finite number, not {value}.")
        if self.least is not None and value < self.least:
            raise UserError(f"{flag} must be at least {self.least}, not {value}.")
        if self.most is not None and value > self.most:
            raise UserError(f"{flag} must be at most {self.most}, not {value}.")
        return value


def declared_options(owner: type, prefix: str = "") -> tuple[Option, ...]:
    """Return the options that the fields of `owner` declare. A class that is no dataclass has none."""
    declared = [entry for entry in fields(owner) if "option" in entry.metadata] if is_dataclass(owner) else []
    hints, options = get_type_hints(owner) if declared else {}, []
    for entry in declared:
        kinds = [kind for kind in get_args(hints[entry.name]) or [hints[entry.name]] if kind is not NoneType]
        if len(kinds) != 1 or kinds[0] not in _TYPES or entry.default is MISSING:
            raise UserError(f"{owner.__name__}.{entry.name} must be annotated as an int, float, str, bool or Path.")
        options.append(Option(prefix + entry.name, entry.name, kinds[0], entry.default, **entry.metadata["option"]))
    return tuple(options)


def given_values(owner: type, values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the checked arguments for `owner` that are among `values`. None stands for an option that is not given."""
    given = [declared for declared in declared_options(owner, prefix) if values.get(declared.name) is not None]
    return {declared.attribute: declared.checked(values[declared.name]) for declared in given}


def import_class(path: str, base: type[_Base]) -> type[_Base]:
    """Import the subclass of `base` that `path` names, as `FILE.py:CLASS` or `MODULE:CLASS`."""
    place, _, name = path.rpartition(":")
    found = getattr(_import_file(Path(place).resolve()) if place.endswith(".py") else _import_module(place), name, None)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{place} has no class {name} that derives from {base.__name__}.")
    if unread := [key for key, value in vars(found).items() if "option" in getattr(value, "metadata", ())]:
        raise UserError(f"{path} declares the option {unread[0]}, and so must be decorated with @dataclass.")
    return found


def _import_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except (ModuleNotFoundError, ValueError) as error:
        if name and not f"{name}.".startswith(f"{getattr(error, 'name', '')}."):
            raise  # the researcher's own import fails, and its traceback shows where
        raise UserError(f"there is no module {name}. Add it to PYTHONPATH, or give FILE.py:CLASS.") from None


@cache
def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UserError(f"there is no file {path}.")
    name = f"divslt_own_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"  # two files may have the same stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)  # dataclasses look their module up there
    sys.path.append(str(path.parent))  # so that it can import the files beside it
    spec.loader.exec_module(module)
    return module
