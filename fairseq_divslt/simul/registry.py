"""The policies by name, and researchers' own segmenters and commit rules by import path."""

import hashlib
import importlib
import importlib.util
import inspect
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from fairseq_divslt.errors import UserError
from fairseq_divslt.simul import policies
from fairseq_divslt.simul.parts import CommitRule, Part, Segmenter

_Part = TypeVar("_Part", bound=Part)


@dataclass(frozen=True)
class Declaration:
    """A policy's name, which `--segmenter` takes, and the classes of its two parts.

    An option in `implied_by` chooses the policy where none is named. `defaults` holds options' values that apply
    unless one of the segmenter's latency options is given; for a source of frames, `frame_defaults` replaces it.
    `summary` and `suggested` are for a menu of policies: one sentence, and a good value of each latency option.
    """

    name: str
    segmenter: type[Segmenter]
    commit_rule: type[CommitRule] = CommitRule
    implied_by: Sequence[str] = ()
    defaults: Mapping[str, Any] = field(default_factory=dict)
    frame_defaults: Mapping[str, Any] = field(default_factory=dict)
    summary: str = ""
    suggested: Mapping[str, float] = field(default_factory=dict)


_DECLARED: dict[str, Declaration] = {}


def declare_policy(name: str, *parts: Any, **details: Any) -> None:
    """Offer a policy to every command. The arguments are those of `Declaration`."""
    _DECLARED[name] = Declaration(name, *parts, **details)


@cache
def declared_policies() -> Mapping[str, Declaration]:
    """Return our own policies, by name."""
    for module in pkgutil.iter_modules(policies.__path__):
        importlib.import_module(f"{policies.__name__}.{module.name}")
    return dict(sorted(_DECLARED.items()))


def find_policy(name: str) -> Declaration:
    """Return the policy that `--segmenter` names: one of ours, or a segmenter's import path."""
    if ":" in name:
        return Declaration(name, import_part(name, Segmenter))
    if name not in declared_policies():
        raise UserError(f"--segmenter {name}: choose among {', '.join(declared_policies())}, or give FILE.py:CLASS.")
    return declared_policies()[name]


def import_part(path: str, base: type[_Part]) -> type[_Part]:
    """Import the subclass of `base` that `path` names, as `FILE.py:CLASS` or `MODULE:CLASS`."""
    place, _, name = path.rpartition(":")
    if not place:
        raise UserError(f"{path} is no import path. Give FILE.py:CLASS or MODULE:CLASS.")
    found = getattr(_import_file(Path(place).resolve()) if place.endswith(".py") else _import_module(place), name, None)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{place} has no class {name} that derives from fairseq_divslt.simul.{base.__name__}.")
    if unread := [key for key, value in vars(found).items() if "option" in getattr(value, "metadata", ())]:
        raise UserError(f"{path} declares the option {unread[0]}, and so must be decorated with @dataclass.")
    return found


def source_file(part: type[Part]) -> Path:
    """Return the file that defines a researcher's part, on which a sweep's results then depend."""
    return Path(inspect.getfile(part))


def _import_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # the researcher's own import fails, and its traceback shows where
        raise UserError(f"there is no module {name}. Add it to PYTHONPATH, or give FILE.py:CLASS.") from None


@cache
def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UserError(f"there is no file {path}.")
    name = f"divslt_policy_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"  # two files may have the same stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)  # dataclasses look their module up there
    spec.loader.exec_module(module)
    return module
