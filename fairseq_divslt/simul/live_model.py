"""A model that is loaded once for live use, with the policies that suit it. Any number of captioners may share it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from fairseq_divslt.backends.declarations import flag_of
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.captioner import Captioner
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.policy import Policy, policy_options
from fairseq_divslt.simul.registry import Declaration, declared_policies

if TYPE_CHECKING:
    from fairseq_divslt.backends.sign_backend import SignBackend

loader_for = cache(ModelLoader)  # by device
_RECOMMENDED, _LAST = "local-agreement", "none"  # the first suits any model, even one trained on whole sentences


@dataclass(frozen=True)
class PolicyChoice:
    """A policy in a menu. `option` is the keyword that sets its lag, counted in `unit`, and `value` a good one."""

    name: str
    summary: str
    option: str | None = None
    value: float | None = None
    least: float | None = None
    most: float | None = None
    unit: str = ""


class LiveModel:
    """A model of text or of signing. The `options` are the agent's flags, with underscores, for all its captioners."""

    def __init__(self, checkpoint: str | PathLike[str], device: str = "cpu", **options: Any) -> None:
        self._loader, self._values = loader_for(device), keyword_values(options) | {"mt_checkpoint": checkpoint}
        self._backend = backend = self._loader.backend(self._values)
        boundaries = self._values.get("segmenter_checkpoint")
        self._predictor = boundaries and self._loader.predictor(Path(boundaries))  # which thereby stays loaded
        self.input, self.writes_spaces = backend.input, backend.writes_spaces
        signing = cast("SignBackend", backend) if backend.reads_frames else None
        self.takes_pictures = bool(signing and signing.takes_pictures)
        self.frame_rate = signing.checkpoint.rate if signing else None
        glosses = cast("SignBackend", backend).checkpoint.spec.glosses if backend.input == "gloss" else None
        self.glosses: list[str] = glosses.stored["symbols"] if glosses else []  # those that a model of glosses reads

    def open(self, *, top: int = 3, **options: Any) -> Captioner:
        """Return a new stream under the policy that the `options` describe. A sentence ends with `top` alternatives."""
        return Captioner(self._backend, self.policy(**options), top)

    def policy(self, **options: Any) -> Policy:
        """Return the policy that the `options` describe, as `Captioner.set_policy` takes it."""
        if model_options := [name for name in options if name.startswith("mt_") and name != "mt_hold_stop"]:
            raise UserError(f"{model_options[0]} is an option of the model. Give it to LiveModel.")
        return self._loader.policy(self._values | keyword_values(options), self._backend)

    def policies(self) -> list[PolicyChoice]:
        """Return the policies that this model can run, the recommended one first."""
        suitable = []
        for choice in map(self._choice, declared_policies().values()):
            setting = {choice.option: choice.value} if choice.option else {}
            try:
                self.policy(segmenter=choice.name, **setting)
            except UserError:
                continue
            suitable.append(choice)
        return sorted(suitable, key=lambda choice: (choice.name != _RECOMMENDED, choice.name == _LAST))

    def _choice(self, declaration: Declaration) -> PolicyChoice:
        """Frames are best counted in milliseconds, and what is typed in words."""
        names = sorted(declaration.suggested, key=lambda name: name.endswith("_ms") != self._backend.reads_frames)
        if not names:
            return PolicyChoice(declaration.name, declaration.summary)
        declared = next(declared for declared in policy_options({}) if declared.name == names[0])
        counted = "words" if self.input == "text" else "signs"
        unit = "ms" if declared.name.endswith("_ms") else counted if declared.kind is int else ""
        value = declaration.suggested[declared.name]
        return PolicyChoice(
            declaration.name, declaration.summary, declared.name, value, declared.least, declared.most, unit
        )


def keyword_values(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return Python keywords as the values of the agent's flags, or raise a UserError for one that is no flag."""
    values = {name: value for name, value in options.items() if value is not None and value is not False}
    known = {declared.name: declared for declared in (*TranslatorOptions.declared(), *policy_options(values))}
    values |= {name: False for name in known if known[name].default is True and options.get(name) is False}
    if unknown := sorted(values.keys() - known.keys()):
        raise UserError(f"there is no option {unknown[0]}, as the agent has no flag {flag_of(unknown[0])}.")
    return values
