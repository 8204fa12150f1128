"""Writes and reads a prepared treebank, the folder that `divslt simul prepare-trees` makes.

It is the training data for incremental constituent label prediction (ICLP). A word's *label* is the highest constituent
that starts at it, and its *tag* is its part of speech.
"""

import json
import logging
import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fairseq_divslt.corpora.text.treebank import LabelledWord, read_trees, tree_files
from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.files import iter_records
from fairseq_divslt.storage.manifests import check_version, read_manifest, write_manifest
from fairseq_divslt.storage.outputs import atomic_folder
from fairseq_divslt.text.label_tokens import label_tokens, respell
from fairseq_divslt.text.vocabulary import UNK, Vocabulary, by_frequency

logger = logging.getLogger(__name__)

_FORMAT, _VERSION = "constituent-labels", 1
_SPLIT_WORDS = {("can", "not"), ("gon", "na"), ("wan", "na"), ("got", "ta"), ("lem", "me"), ("gim", "me")}

LabelledTokens = list[tuple[str, str]]


@dataclass(frozen=True)
class LabelSpec:
    """Holds what a label model must know of its treebank: the subwords, the labels, and whether text is lower-cased."""

    vocabulary: Vocabulary
    labels: Vocabulary
    lowercase: bool

    def pieces(self, token: str) -> list[int]:
        """Return the ids of the subwords of `token`, of which there is at least one."""
        return self.vocabulary.encode(token) or [UNK]

    def stored(self) -> dict[str, Any]:
        """Return the spec as plain data, for a manifest or a checkpoint."""
        vocabularies = {"vocabulary": self.vocabulary.stored, "labels": self.labels.stored}
        return {**vocabularies, "lowercase": self.lowercase, "version": _VERSION}

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> "LabelSpec":
        """Rebuild a spec from what `stored` returned."""
        check_version(stored["version"], _VERSION, "the checkpoint")
        return cls(Vocabulary(stored["vocabulary"]), Vocabulary(stored["labels"]), stored["lowercase"])


def as_typed(sentence: Sequence[LabelledWord], lowercase: bool) -> LabelledTokens:
    """Split a tree's words as typed text is split at run time, and return each token with its label.

    No phrase starts inside a word, so a word's tokens after the first are labelled with its part of speech.
    """
    words: list[LabelledWord] = []
    for word in sentence:
        spelling = respell(word.word)
        if words and spelling.lower() == "n't":  # `do n't` is typed `don't`, which splits into `don 't`
            words[-1] = replace(words[-1], word=words[-1].word + spelling[0])
            words.append(replace(word, word=spelling[1:]))
        elif words and (words[-1].word.lower(), spelling.lower()) in _SPLIT_WORDS:
            words[-1] = replace(words[-1], word=words[-1].word + spelling)
        else:
            words.append(word)
    return [
        (token, word.tag if index else word.label)
        for word in words
        for index, token in enumerate(label_tokens(word.word, lowercase))
    ]


def prepare_trees(
    paths: Mapping[str, Sequence[Path]], vocab_size: int, lowercase: bool, out: Path, hold_out: float | None = None
) -> None:
    """Read each split's trees from `paths`, learn subwords on the training split, and write the folder `out`.

    `hold_out` is the share of the training trees to validate on instead, drawn with a fixed seed.
    """
    splits = {}
    for split, members in paths.items():
        trees = [as_typed(tree, lowercase) for file in tree_files(members) for tree in read_trees(file)]
        splits[split] = [tree for tree in trees if len(tree) > 1]
        if not splits[split]:
            raise UserError(f"{members[0]}: no tree of the {split} split has two words, so it has no label to predict.")
        short = len(trees) - len(splits[split])
        logger.info("%s: %d trees, of which %d have one word and so no label to predict", split, len(trees), short)
    if hold_out:
        trees = splits["train"]
        held = set(random.Random(0).sample(range(len(trees)), math.ceil(hold_out * len(trees))))
        if len(held) == len(trees):
            raise UserError("--hold-out would leave no tree to train on.")
        splits["valid"] = [tree for index, tree in enumerate(trees) if index in held]
        splits["train"] = [tree for index, tree in enumerate(trees) if index not in held]
    lines = [" ".join(token for token, _ in tree) for tree in splits["train"]]
    vocabulary = Vocabulary.learn(lines, "sentencepiece", vocab_size)
    labels = by_frequency(Counter(label for tree in splits["train"] for _, label in tree[1:]))
    spec = LabelSpec(vocabulary, Vocabulary({"kind": "words", "symbols": labels}), lowercase)
    with atomic_folder(out, _FORMAT) as folder:
        for split, trees in splits.items():
            (folder / f"{split}.jsonl").write_text("".join(json.dumps(t) + "\n" for t in trees), encoding="utf-8")
        write_manifest(folder, _FORMAT, _VERSION, {"spec": spec.stored()})
    logger.info("wrote %s, with %d pieces and %d labels", out, len(vocabulary), len(labels))


def read_stored_spec(folder: Path) -> dict[str, Any]:
    """Return the `LabelSpec` of a prepared treebank, as the plain data that `LabelSpec.restore` takes."""
    return dict(read_manifest(folder, _FORMAT, _VERSION, "divslt simul prepare-trees")["spec"])


def read_split(folder: Path, split: str) -> list[LabelledTokens]:
    """Return the sentences of one split of a prepared treebank, each as a list of (token, label)."""
    read_stored_spec(folder)
    return list(iter_records(folder / f"{split}.jsonl", lambda row: [(token, label) for token, label in row]))
