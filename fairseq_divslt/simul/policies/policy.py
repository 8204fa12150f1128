"""Builds a policy from options' values, whether they come from flags, Python keywords or a sweep."""

import copy
import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from fairseq_divslt.backends.base import Backend
from fairseq_divslt.backends.options import Option, declared_options, flag_of, given_values, option
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.policies.parts import CommitRule, PolicyPart, Resources, Segmenter
from fairseq_divslt.simul.policies.registry import COMMIT_RULES, POLICIES, USUAL_POLICY, find_commit_rule, find_policy
from fairseq_divslt.simul.sentences.finder import load_sentence_model

_Part = TypeVar("_Part", bound=PolicyPart)


@dataclass(frozen=True)
class StreamOptions:
    """The options that hold for every policy."""

    segmenter: str | None = option(
        None,
        f"the policy: {', '.join(POLICIES)}, or a segmenter of your own as FILE.py:CLASS (default: what the other "
        f"flags imply, or else {USUAL_POLICY})",
        metavar="NAME",
    )
    commit_rule: str | None = option(
        None, f"in place of the policy's own: {', '.join(COMMIT_RULES)}, or yours as FILE.py:CLASS", metavar="NAME"
    )
    one_sentence: bool = option(False, "a line or clip is one sentence, whatever it holds; by default they are found")
    long_form: bool = option(False, "a source is a talk or recording, however short; live, an empty line ends it")
    sentence_checkpoint: Path | None = option(None, "a trained model that finds where sentences end", metavar="CKPT")
    read_unit: str | None = option(
        None, "default: char for Japanese and Chinese without spaces, else word", choices=("word", "char")
    )
    mt_hold_stop: bool = option(False, "do not commit the full stop that ends a prefix's translation")

    def __post_init__(self) -> None:
        if self.one_sentence and (self.long_form or self.sentence_checkpoint):
            other = "--long-form" if self.long_form else "cut by --sentence-checkpoint"
            raise UserError(f"a source cannot be both --one-sentence and {other}. Leave one out.")


@dataclass(frozen=True)
class Policy:
    """A segmenter and a commit rule with their options set. It holds no sentence's state, so streams can share it.

    `setting` names the point on the policy's curve, as in `--min-chunk 5`. `identity` holds all else that its
    results depend on, by option name, with a Path standing for that file's contents.
    """

    name: str
    segmenter: Segmenter
    commit_rule: CommitRule
    options: StreamOptions
    setting: str
    identity: Mapping[str, Any]
    sentence_model: Any = None

    @property
    def uses(self) -> set[str]:
        """The names of the options that its two parts take."""
        return _option_names(type(self.segmenter), type(self.commit_rule))

    def check_times(self, timed: bool) -> None:
        """Refuse a source that is not `timed`, if the policy counts milliseconds."""
        if not timed and (self.segmenter.needs_times or self.commit_rule.needs_times):
            raise UserError(
                f"{self.setting or self.name} needs a source with times, such as a transcript or subtitles. "
                "For plain text, count words."
            )


def for_sentence(part: _Part) -> _Part:
    """Return a copy of a policy's segmenter or commit rule that is ready for a new sentence."""
    fresh = copy.copy(part)
    fresh.reset()
    return fresh


def part_options(values: Mapping[str, Any]) -> list[Option]:
    """Return the options of all our segmenters and commit rules, and of the researcher's own that `values` names."""
    parts: list[type] = [*(declaration.segmenter for declaration in POLICIES.values()), *COMMIT_RULES.values()]
    if ":" in str(values.get("segmenter")):
        parts.append(find_policy(str(values["segmenter"])).segmenter)
    if ":" in str(values.get("commit_rule")):
        parts.append(find_commit_rule(str(values["commit_rule"])))
    options: dict[str, Option] = {}
    for owner in parts:
        for declared in declared_options(owner):
            if options.setdefault(declared.name, declared).kind is not declared.kind:
                raise UserError(f"{owner.__name__} declares {flag_of(declared.name)}, which has another type already.")
    return list(options.values())


def build_policy(values: Mapping[str, Any], resources: Resources, shared: Collection[str] = ()) -> Policy:
    """Build the policy that `values` describe. They may hold other options too, and None for one that is not given.

    Another policy's option is refused, unless it is among the `shared` ones, which were given for several policies.
    """
    options, model = StreamOptions(**given_values(StreamOptions, values)), resources.model
    given = {name: value for name, value in values.items() if value is not None}
    chosen_rule = find_commit_rule(options.commit_rule) if options.commit_rule else None
    name = options.segmenter or _implied_policy(given, chosen_rule, resources)
    declaration = find_policy(name)
    rule_class = chosen_rule or declaration.commit_rule
    usable = _option_names(declaration.segmenter, rule_class).union(shared)
    if unused := [one.name for one in part_options(given) if one.name in given and one.name not in usable]:
        chosen = f"--segmenter {name}" + (f" with --commit-rule {options.commit_rule}" if chosen_rule else "")
        raise UserError(f"{chosen} does not use {flag_of(unused[0])}. Leave it out, or choose a policy that does.")

    arguments = dict(given)
    if declaration.chunk_ms and not given.keys() & {"chunk_size", "chunk_ms"}:
        chunk_ms = model and model.is_continuous and (model.usual_chunk_ms or declaration.chunk_ms)
        size = model.usual_agreement if model and name == "local-agreement" else 1
        arguments |= {"chunk_ms": chunk_ms} if chunk_ms else {"chunk_size": size}
    segmenter = declaration.segmenter(**given_values(declaration.segmenter, arguments))
    commit_rule = rule_class(**given_values(rule_class, arguments))
    segmenter.set_up(resources)
    commit_rule.set_up(resources)
    if model:
        _check_needs(segmenter, commit_rule, options, model)

    setting, identity = _describe([commit_rule, segmenter], given)
    identity |= {
        "segmenter": name,
        "mt_hold_stop": options.mt_hold_stop,
        "commit_rule": options.commit_rule,
        # A sweep notices when the file of a researcher's own part changes.
        "segmenter file": Path(inspect.getfile(declaration.segmenter)) if ":" in name else None,
        "commit_rule file": Path(inspect.getfile(rule_class)) if ":" in str(options.commit_rule) else None,
        # A stored sweep has no entry for what is None.
        "long_form": options.long_form or None,
        "one_sentence": options.one_sentence or None,
        "read_unit": options.read_unit,
        "sentence_checkpoint": options.sentence_checkpoint,
    }
    if options.commit_rule in COMMIT_RULES and rule_class is not declaration.commit_rule:
        name = f"{name} + {options.commit_rule}"
    sentence_model = options.sentence_checkpoint and load_sentence_model(options.sentence_checkpoint, model)
    return Policy(name, segmenter, commit_rule, options, setting, identity, sentence_model)


def _option_names(*parts: type) -> set[str]:
    return {declared.name for part in parts for declared in declared_options(part)}


def _implied_policy(given: Mapping[str, Any], rule: type[CommitRule] | None, resources: Resources) -> str:
    """The options of a commit `rule` that is named say nothing of the segmenter, unless no other option does."""
    hints = given.keys() - _option_names(*filter(None, [rule]))
    implied = [name for name, declaration in POLICIES.items() if hints.intersection(declaration.implied_by)]
    if "segmenter_checkpoint" in given and not implied:
        return resources.load_predictor(Path(given["segmenter_checkpoint"])).policy
    if len(implied) + ("segmenter_checkpoint" in given) > 1:
        raise UserError(f"these flags belong to several policies, so choose a --segmenter: {', '.join(POLICIES)}.")
    with_that_rule = (name for name, declaration in POLICIES.items() if declaration.commit_rule is rule)
    return implied[0] if implied else USUAL_POLICY if rule is CommitRule else next(with_that_rule, USUAL_POLICY)


def _check_needs(segmenter: Segmenter, commit_rule: CommitRule, options: StreamOptions, model: Backend) -> None:
    name = model.options.checkpoint
    if options.read_unit and model.unit_text != "words":
        raise UserError(f"leave out --read-unit: {name} reads {model.input}.")
    if commit_rule.needs_attention and not model.has_attention:
        raise UserError(f"this policy follows the model's cross-attention, and {name} shows none. Try local-agreement.")
    if (segmenter.needs_signs or commit_rule.needs_signs) and not model.unit_text:
        raise UserError(
            f"this policy counts words or recognised signs, and {name} recognises none. Train it with --ctc-weight if "
            "it is a sign model, or try --segmenter local-agreement."
        )


def _describe(parts: list[PolicyPart], given: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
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
