"""The models that the page offers, each with the policies that suit it."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fairseq_divslt.backends.declarations import flag_of
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.frames import USUAL_RATE
from fairseq_divslt.simul.captioner import Captioner
from fairseq_divslt.simul.live_model import LiveModel, PolicyChoice
from fairseq_divslt.web.limits import MOST_LATENCY, MOST_PICTURE_RATE

logger = logging.getLogger(__name__)

_ALTERNATIVES = 3
_OPTION_LABELS = {"chunk_size": "Chunk", "chunk_ms": "Chunk", "min_chunk": "Shortest chunk", "wait_k": "Lead"}


@dataclass(frozen=True)
class Setting:
    """A policy that a model offers, with the `value` of its latency option if it has one."""

    choice: PolicyChoice
    value: float | None

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that build the policy."""
        return {"segmenter": self.choice.name, **({self.choice.option: self.value} if self.choice.option else {})}

    @property
    def description(self) -> str:
        """The policy and its value, as the other commands take them."""
        name, option = self.choice.name, self.choice.option
        return f"{name} {flag_of(option)} {self.value:g}" if option else name


class ServedModel:
    """A loaded `model` under the `name` that the page shows. It `reads` text, glosses or signing."""

    def __init__(self, name: str, model: LiveModel) -> None:
        self.name, self._model, self.writes_spaces = name, model, model.writes_spaces
        self.reads = {"text": "text", "gloss": "glosses"}.get(model.input, "signing")
        self.glosses = model.glosses
        self._choices = {choice.name: choice for choice in model.policies()}

    def start_with(self, wishes: Mapping[str, Any]) -> set[str]:
        """Offer the policy `wishes["segmenter"]` first, and the latency options at their values in `wishes`.

        Return the names of the wishes that suit this model.
        """
        granted = set()
        for name, choice in self._choices.items():
            if choice.option and choice.option in wishes:
                self._choices[name] = replace(choice, value=self.setting(name, wishes[choice.option]).value)
                granted.add(choice.option)
        if first := self._choices.get(wishes.get("segmenter", "")):
            self._choices = {first.name: first} | self._choices
            granted.add("segmenter")
        return granted

    def describe(self) -> dict[str, Any]:
        """Return what the page needs to offer this model."""
        rate = min(self._model.frame_rate or USUAL_RATE, MOST_PICTURE_RATE)
        policies = [_describe(choice) for choice in self._choices.values()]
        return {"name": self.name, "reads": self.reads, "pictureRate": rate, "policies": policies}

    def setting(self, policy: str, value: float | None) -> Setting:
        """Check a page's choice. Only a policy on offer passes, as another name could be that of a file to import."""
        if not (choice := self._choices.get(policy)):
            raise UserError(f"{self.name} has no such policy. Choose among {', '.join(self._choices)}.")
        if choice.option is None:
            return Setting(choice, None)
        offer = _describe(choice)
        if value is None or not offer["least"] <= value <= offer["most"] or (offer["whole"] and value % 1):
            kind = "whole number" if offer["whole"] else "number"
            raise UserError(f"The policy {policy} takes a {kind} from {offer['least']:g} to {offer['most']:g}.")
        return Setting(choice, int(value) if offer["whole"] else value)

    def open(self, setting: Setting, long_form: bool) -> Captioner:
        """Start a source. If it is `long_form`, its sentences are found as it arrives."""
        return self._model.open(long_form=long_form, top=_ALTERNATIVES, **setting.options)

    def change_policy(self, captioner: Captioner, setting: Setting) -> None:
        """Make the `captioner` of a long-form source follow `setting` from its next sentence on."""
        captioner.set_policy(self._model.policy(long_form=True, **setting.options))


def _describe(choice: PolicyChoice) -> dict[str, Any]:
    label = choice.option and _OPTION_LABELS.get(choice.option, choice.option.partition("_")[0].capitalize())
    return {
        "name": choice.name,
        "summary": choice.summary,
        "label": f"{label}, in {choice.unit}" if label and choice.unit else label,
        "value": choice.value,
        "least": choice.least or 0,
        "most": choice.most or MOST_LATENCY,
        "whole": isinstance(choice.value, int),
    }


def load_models(
    checkpoints: Sequence[str], device: str, segmenter: Path | None, options: Mapping[str, Any]
) -> list[ServedModel]:
    """Load each of the `checkpoints` once, with the translator's `options`.

    `segmenter` is a model that predicts cuts. Its policy is offered with those that it suits.
    """
    models = []
    for checkpoint, name in short_names(checkpoints).items():
        logger.info("Loading %s", checkpoint)
        model = LiveModel(checkpoint, device=device, segmenter_checkpoint=segmenter, **options)
        models.append(served := ServedModel(name, model))
        if served.reads == "signing" and not model.takes_pictures:
            raise UserError(
                f"{checkpoint} cannot make its input ({model.input}) from video, which is all that a page has. "
                "Give it files with `divslt translate`."
            )
    return models


def start_with(models: Sequence[ServedModel], wishes: Mapping[str, Any]) -> None:
    """Set the policy and the latency options with which the page starts. Each must suit one of the `models`."""
    granted = {name for model in models for name in model.start_with(wishes)}
    if unmet := [name for name in wishes if name not in granted]:
        raise UserError(f"{flag_of(unmet[0])} {wishes[unmet[0]]} suits none of these models. Leave it out.")


def short_names(checkpoints: Sequence[str]) -> dict[str, str]:
    """Name each checkpoint by the last two parts of its path, or by as many more as tell it from the others."""
    parts = {checkpoint: checkpoint.rstrip("/").split("/") for checkpoint in checkpoints}
    names = {}
    for checkpoint, own in parts.items():
        count = 2
        while count < len(own) and sum(other[-count:] == own[-count:] for other in parts.values()) > 1:
            count += 1
        names[checkpoint] = "/".join(own[-count:])
    return names
