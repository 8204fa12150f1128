"""Lets a sign model start from the weights of one that was trained on another corpus.

Some axes of a weight run over words, glosses or points. Each place along such an axis gets a *label* that says what it
stands for, and keeps the weights that had the same label. All other places stay as the new model drew them.
"""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from fairseq_divslt.corpora.sign.corpus import CorpusSpec, check_same_input
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.text.vocabulary import SPECIALS, Vocabulary

_OF_A_CORPUS = re.compile(r"(vocabulary_checksum|front_end\.parts\.\w+\.(points|parents))$")  # and not learned
_PART = re.compile(r"encoder\.front_end\.parts\.\w+\.")
_CHOSEN = "encoder.front_end.chosen"
_Labels = Sequence[Hashable]


@dataclass(frozen=True)
class Trained:
    """Holds a model's weights, with the corpus and the recognised glosses that they were learned for."""

    spec: CorpusSpec
    recognised: Vocabulary | None
    weights: Mapping[str, Tensor]

    def labels(self, key: str) -> tuple[str, dict[int, _Labels]]:
        """Say whether the weight `key` runs over words, glosses or points, and give the labels of each such axis."""
        for kind, vocabulary, pattern in (
            ("words", self.spec.vocabulary, r"\.(embed_tokens|output_projection)\."),
            ("glosses", self.spec.glosses, r"(front_end\.|gloss_)embedding\."),
            ("glosses", self.recognised, r"^ctc\.output\.|\.pyramids\..*\.output\."),
        ):
            if vocabulary and re.search(pattern, key):  # a whole word is the piece that starts a word
                start = "▁" * (vocabulary.stored["kind"] == "words")
                return kind, {0: [*SPECIALS, *(start + symbol for symbol in vocabulary.stored["symbols"])]}
        if not (skeleton := self.spec.skeleton):
            return "", {}
        if part := _PART.match(key):
            points = [skeleton.meanings[point] for point in self.weights[f"{part[0]}points"]]
            width, inputs = self.weights[f"{part[0]}layers.0.of_point.weight"].shape
            measures = list(product(range(inputs // skeleton.axes), range(skeleton.axes)))
            patterns: dict[str, dict[int, _Labels]] = {
                r"standardise\.norm\.(weight|bias|running)": {0: list(product(points, measures))},
                r"\.adjacency": {0: points, 1: points},
                r"layers\.\d+\.bias": {0: points},
                r"layers\.0\.of_": {1: [*measures, "seen"]},
                r"\.output\.": {1: list(product(points, range(width)))},
            }
        elif re.match(r"encoder\.(front_end|temporal)\.", key) and "encoder.front_end.norm.bias" in self.weights:
            values = list(product(skeleton.meanings, [*range(skeleton.axes), "seen"]))
            values = [values[one] for one in self.weights.get(_CHOSEN, range(len(values)))]
            first = "convolutions.0" if "encoder.temporal.convolutions.0.0.weight" in self.weights else "output"
            frames = self.weights[f"encoder.temporal.{first}.0.weight"].size(1) // len(values)
            patterns = {
                r"front_end\.norm\.(weight|bias|running)": {0: values},
                rf"temporal\.{first}\.0\.": {1: list(product(range(frames), values))},
            }
        else:
            return "", {}
        return "points", next((axes for pattern, axes in patterns.items() if re.search(pattern, key)), {})


def check_transferable(path: Path, trained: CorpusSpec, model: Any) -> None:
    """Refuse the checkpoint at `path` if what it learned on the corpus `trained` can mean nothing to `model`."""
    spec = model.spec
    if trained.vocabulary.symbols != spec.vocabulary.symbols:  # another corpus, to whose speed the model will adapt
        trained = replace(trained, frame_rate=None)
    if trained.skeleton and spec.skeleton and hasattr(model.encoder, "front_end"):
        if set(trained.skeleton.meanings).isdisjoint(spec.skeleton.meanings):
            raise UserError(f"{path} knows none of the data's points by name. Name them alike, or start afresh.")
        trained = replace(trained, skeleton=spec.skeleton)
    check_same_input(path, trained, spec)


def transfer(old: Trained, new: Trained) -> dict[str, Tensor]:
    """Return the `old` weights, rearranged for the `new` model. One that cannot fit is left for loading to refuse."""
    parts = [{part[0] for key in one.weights if (part := _PART.match(key))} for one in (old, new)]
    unshared = (_CHOSEN, *(parts[0] ^ parts[1] if all(parts) else ()))  # such as hands that only one model reads
    weights = {key: weight for key, weight in old.weights.items() if not key.startswith(unshared)}
    for key, fresh in new.weights.items():
        if key.startswith(unshared) or (_OF_A_CORPUS.search(key) and key in weights):
            weights[key] = fresh
        elif key in weights and (axes := new.labels(key)[1]):
            known, places = weights[key], [np.arange(size) for size in fresh.shape]
            if all(known.size(axis) == size for axis, size in enumerate(fresh.shape) if axis not in axes):
                sources = list(places)
                for axis, labels in old.labels(key)[1].items():
                    places[axis], sources[axis] = _matches(axes[axis], labels)
                weights[key] = fresh.cpu().clone()
                weights[key][np.ix_(*places)] = known[np.ix_(*sources)].to(weights[key])
    logger.info("from the checkpoint, the model takes its layers, and what was learned of %s", _describe(old, new))
    return weights


def _matches(ours: _Labels, theirs: _Labels) -> tuple[Any, Any]:
    """Return the places of the labels that both have, in each. Failing an equal word, one in another case serves."""
    places = {label.casefold(): place for place, label in reversed(list(enumerate(theirs))) if isinstance(label, str)}
    known = {label: place for place, label in enumerate(theirs)}
    found = (known.get(label, places.get(label.casefold()) if isinstance(label, str) else None) for label in ours)
    pairs = [(place, source) for place, source in enumerate(found) if source is not None]
    return tuple(np.array(pairs, dtype=int).reshape(-1, 2).T)


def _describe(old: Trained, new: Trained) -> str:
    counts = {}
    for key in new.weights:
        kind, axes = new.labels(key)
        if kind in ("words", "glosses") and key in old.weights:
            ours, theirs = (labels[0][len(SPECIALS) :] for labels in (axes, old.labels(key)[1]))
            counts[kind] = len(_matches(ours, theirs)[0]), len(ours)
    if old.spec.skeleton and new.spec.skeleton:
        ours, theirs = new.spec.skeleton.meanings, old.spec.skeleton.meanings
        counts["points"] = len(_matches(ours, theirs)[0]), len(ours)
    return ", ".join(f"{shared} of its {total} {kind}" for kind, (shared, total) in counts.items())
