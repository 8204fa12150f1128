"""The models that the page offers, each with the policies that suit it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from fairseq_divslt.backends.options import Option, flag_of
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.outputs.voice import Speaker
from fairseq_divslt.simul.policies.policy import Policy, part_options
from fairseq_divslt.simul.policies.registry import POLICIES
from fairseq_divslt.simul.sources.kinds import source_kind
from fairseq_divslt.web.limits import MOST_LATENCY, MOST_PICTURE_RATE

_OPTION_LABELS = {"chunk_size": "Chunk", "chunk_ms": "Chunk", "min_chunk": "Shortest chunk", "wait_k": "Lead"}


@dataclass(frozen=True)
class Choice:
    """The policy `name` with a `value` of its latency `option`, if it has one."""

    name: str
    option: Option | None = None
    value: float | None = None

    @property
    def description(self) -> str:
        """The policy and its value, as the other commands take them."""
        return f"{self.name} {flag_of(self.option.name)} {self.value:g}" if self.option else self.name


class ServedModel:
    """A model under the `name` that the page shows. The options' `values` hold for all its streams."""

    def __init__(self, name: str, loader: ModelLoader, values: Mapping[str, Any]) -> None:
        self.name, self._loader, self._values = name, loader, values
        self.backend = loader.backend(values)
        self.kind = source_kind(self.backend)
        self.speaker = Speaker(values["tts_voice"], self.backend) if values.get("tts_voice") else None  # to be copied
        self.choices: dict[str, Choice] = {}  # by policy; the page starts with the first
        self._policies = [self.policy(Choice("none"))]  # so that the models which they consult stay loaded
        options = {option.name: option for option in part_options({})}
        for policy, declaration in POLICIES.items():
            # Frames and sound are best counted in milliseconds, and text in words.
            names = sorted(declaration.suggested, key=lambda name: name.endswith("_ms") != self.backend.is_continuous)
            usual = {**declaration.suggested}
            usual["chunk_ms"] = max(usual.get("chunk_ms", 0), self.backend.usual_chunk_ms or 0)
            usual["chunk_size"] = max(usual.get("chunk_size", 0), self.backend.usual_agreement)
            choice = Choice(policy, options[names[0]], usual[names[0]]) if names else Choice(policy)
            with suppress(UserError):
                self._policies.append(self.policy(choice))
                self.choices[policy] = choice

    def policy(self, choice: Choice) -> Policy:
        """Return the policy that `choice` stands for. What is not typed may go on without end."""
        chosen = {"segmenter": choice.name, **({choice.option.name: choice.value} if choice.option else {})}
        values = {**self._values, **chosen, "long_form": self.kind.is_continuous or None}
        return self._loader.policy(values, self.backend, shared=self._values)

    def describe(self) -> dict[str, Any]:
        """Return what the page needs to offer this model."""
        rate = min(self.kind.picture_rate or 0, MOST_PICTURE_RATE)
        policies = list(map(self._describe, self.choices.values()))
        parts = {"hasVoice": bool(self.speaker), "hasRecogniser": bool(self.backend.recogniser)}
        return {"name": self.name, "reads": self.kind.name, "pictureRate": rate, "policies": policies, **parts}

    def choose(self, policy: str, value: float | None) -> Choice:
        """Check a page's choice. Only a policy on offer passes, as another name could be that of a file to import."""
        if not (choice := self.choices.get(policy)):
            raise UserError(f"{self.name} has no such policy. Choose among {', '.join(self.choices)}.")
        if choice.option is None:
            return choice
        offer = self._describe(choice)
        if value is None or not offer["least"] <= value <= offer["most"] or (offer["whole"] and value % 1):
            kind = "whole number" if offer["whole"] else "number"
            raise UserError(f"The policy {policy} takes a {kind} from {offer['least']:g} to {offer['most']:g}.")
        return replace(choice, value=int(value) if offer["whole"] else value)

    def _describe(self, choice: Choice) -> dict[str, Any]:
        described = {"name": choice.name, "summary": POLICIES[choice.name].summary, "value": choice.value}
        if not (option := choice.option):
            return described | {"label": None, "least": 0, "most": MOST_LATENCY, "whole": False}
        label = _OPTION_LABELS.get(option.name, option.name.partition("_")[0].capitalize())
        unit = "ms" if option.name.endswith("_ms") else self.backend.unit_text if option.kind is int else None
        bounds = {"least": option.least or 0, "most": option.most or MOST_LATENCY, "whole": option.kind is int}
        return described | bounds | {"label": f"{label}, in {unit}" if unit else label}


def load_models(checkpoints: Sequence[str], device: str, values: Mapping[str, Any]) -> list[ServedModel]:
    """Load each of the `checkpoints` once. `values` holds their options, any voice, and any model of cuts."""
    models, loader = [], ModelLoader(device)
    predictor = (path := values.get("segmenter_checkpoint")) and loader.predictor(path)  # a bad one is refused here
    for checkpoint, name in short_names(checkpoints).items():
        logger.info("Loading %s", checkpoint)
        models.append(model := ServedModel(name, loader, {**values, "mt_checkpoint": checkpoint}))
        if model.backend.is_continuous and not (model.kind.picture_rate or model.kind.sample_rate):
            raise UserError(
                f"{checkpoint} cannot make its input ({model.backend.input}) from video, which is all that a page has. "
                "Give it files with `divslt translate`."
            )
    del predictor
    return models


def start_with(models: Sequence[ServedModel], wishes: Mapping[str, Any]) -> None:
    """Set the `segmenter` and the latency options with which the page starts. Each must suit one of the `models`."""
    granted = set()
    for model in models:
        for name, choice in model.choices.items():
            if choice.option and choice.option.name in wishes:
                model.choices[name] = model.choose(name, wishes[choice.option.name])
                granted.add(choice.option.name)
        if first := model.choices.get(wishes.get("segmenter", "")):
            model.choices = {first.name: first} | model.choices
            granted.add("segmenter")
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
