"""Builds a policy from options' values, whether they come from flags, Python keywords or a sweep."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from fairseq_divslt.backends.base import Backend
from fairseq_divslt.backends.declarations import Option, declared_options, flag_of, given_values, option
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.parts import CommitRule, Part, Resources, Segmenter
from fairseq_divslt.simul.registry import Declaration, declared_policies, find_policy, import_part, source_file

_Part = TypeVar("_Part", bound=Part)


@dataclass(frozen=True)
class StreamOptions:
    """The options that hold for every policy."""

    segmenter: str | None = option(
        None, "the policy, or a segmenter of your own as FILE.py:CLASS (default: what the other flags imply)"
    )
    commit_rule: str | None = option(
        None, "a commit rule of your own, in place of the policy's", metavar="FILE.py:CLASS"
    )
    long_form: bool = option(False, "a source is a whole talk or recording, whose sentences are found as it arrives")
    read_unit: str | None = option(
        None, "default: char for Japanese and Chinese without spaces, else word", choices=("word", "char")
    )


@dataclass(frozen=True)
class Policy:
    """A segmenter and a commit rule with their options set. It holds no sentence's state, so streams can share it.

    `setting` names the point on the policy's curve, as in `--min-chunk 5`. `identity` holds all else that its
    results depend on, by option name, with a Path standing for that file's contents.
    """

    name: str
    segmenter: Segmenter
    commit_rule: CommitRule
    hold_stop: bool
    long_form: bool
    read_unit: str | None
    setting: str
    identity: Mapping[str, Any]


def for_sentence(part: _Part) -> _Part:
    """Return a copy of a policy's segmenter or commit rule that is ready for a new sentence."""
    fresh = copy.copy(part)
    fresh.reset()
    return fresh


def policy_options(values: Mapping[str, Any]) -> list[Option]:
    """Return the options of all our policies, and of the researcher's own parts that `values` names."""
    parts: list[type] = [
        part for found in declared_policies().values() for part in (found.segmenter, found.commit_rule)
    ]
    if ":" in str(values.get("segmenter")):
        parts.append(find_policy(str(values["segmenter"])).segmenter)
    if values.get("commit_rule"):
        parts.append(import_part(str(values["commit_rule"]), CommitRule))
    options: dict[str, Option] = {}
    for owner in (StreamOptions, *parts):
        for declared in declared_options(owner):
            if options.setdefault(declared.name, declared).kind is not declared.kind:
                raise UserError(f"{owner.__name__} declares {flag_of(declared.name)}, which has another type already.")
    return list(options.values())


def build_policy(values: Mapping[str, Any], resources: Resources) -> Policy:
    """Build the policy that `values` describe. They may hold other options too, and None for one that is not given."""
    options = StreamOptions(**given_values(StreamOptions, values))
    declaration = find_policy(options.segmenter or _implied_policy(values, resources))
    if options.commit_rule:
        declaration = replace(declaration, commit_rule=import_part(options.commit_rule, CommitRule))
    if resources.backend is None and declaration.name == "wait-k":
        raise UserError("wait-k cuts no chunks: it writes as it reads. See it at work with `divslt simul show`.")
    given = {name: value for name, value in values.items() if value is not None}
    paced = any(declared.latency and declared.name in given for declared in declared_options(declaration.segmenter))
    backend = resources.backend
    defaults = declaration.frame_defaults if backend and backend.reads_frames else declaration.defaults
    arguments = given if paced else {**defaults, **given}
    segmenter = declaration.segmenter(**given_values(declaration.segmenter, arguments))
    commit_rule = declaration.commit_rule(**given_values(declaration.commit_rule, arguments))
    segmenter._prepare(resources)
    commit_rule._prepare(resources)
    if backend and backend.input != "text" and options.read_unit:
        raise UserError(f"leave out --read-unit: {backend.options.checkpoint} is a sign model.")
    if backend:
        _check_needs(segmenter, commit_rule, backend)

    setting, identity = _describe([commit_rule, segmenter], given)
    hold_stop = bool(values.get("mt_hold_stop"))
    identity |= {"segmenter": declaration.name, "mt_hold_stop": hold_stop, **_imported_code(options, declaration)}
    identity |= {"long_form": options.long_form or None, "read_unit": options.read_unit}  # None matches older sweeps
    return Policy(
        declaration.name, segmenter, commit_rule, hold_stop, options.long_form, options.read_unit, setting, identity
    )


def _check_needs(segmenter: Segmenter, commit_rule: CommitRule, backend: Backend) -> None:
    name = backend.options.checkpoint
    if commit_rule.needs_attention and not backend.has_attention:
        shows = "has" if backend.input == "text" else "shows"
        raise UserError(
            f"this policy follows the model's cross-attention, and {name} {shows} none. Try local-agreement."
        )
    if (segmenter.needs_signs or commit_rule.needs_signs) and backend.reads_frames and not backend.recognises_signs:
        raise UserError(
            f"this policy counts recognised signs, and {name} recognises none. Train it with --ctc-weight, "
            "or try --segmenter local-agreement --chunk-ms 320."
        )


def _implied_policy(values: Mapping[str, Any], resources: Resources) -> str:
    implied = [
        name
        for name, declaration in declared_policies().items()
        if any(values.get(hint) is not None for hint in declaration.implied_by)
    ]
    checkpoint = values.get("segmenter_checkpoint")
    if len(implied) + (checkpoint is not None) != 1:
        raise UserError(f"choose a --segmenter: {', '.join(declared_policies())}.")
    return implied[0] if checkpoint is None else resources.load_predictor(Path(checkpoint)).policy


def _describe(parts: list[Part], given: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Split the parts' options into the setting and the rest.

    The setting holds the first latency option that has a value, and any other that was given.
    """
    setting: list[str] = []
    rest = {}
    for part in parts:
        for declared in declared_options(type(part)):
            value = getattr(part, declared.attribute)
            if declared.latency and value is not None and (not setting or declared.name in given):
                setting.append(f"{flag_of(declared.name)} {value}")
            else:
                rest[declared.name] = value
    return " ".join(setting), rest


def _imported_code(options: StreamOptions, declaration: Declaration) -> dict[str, Any]:
    """Name the researcher's own parts and their files, so that a sweep notices when either changes."""
    return {
        "commit_rule": options.commit_rule,
        "segmenter file": source_file(declaration.segmenter) if ":" in declaration.name else None,
        "commit_rule file": source_file(declaration.commit_rule) if options.commit_rule else None,
    }
