"""Reads bracketed constituency trees, and keeps them as the folder that `divslt simul prepare-trees` makes.

It is the training data for incremental constituent label prediction (ICLP). A word's *label* is the highest constituent
that starts at it, and its *tag* is its part of speech.
"""

import json
import math
import random
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.storage.files import iter_lines, iter_records, visible_files
from fairseq_divslt.storage.manifests import check_version, read_manifest, write_manifest
from fairseq_divslt.storage.outputs import atomic_folder
from fairseq_divslt.text.label_tokens import label_tokens, respell
from fairseq_divslt.text.vocabulary import UNK, Vocabulary, by_frequency

MAX_DEPTH = 200
_SUFFIXES = (".ptb", ".mrg", ".tree", ".trees", ".parse", ".penn")
_WRAPPERS = ("", "ROOT", "TOP")
_NOT_SPOKEN = ("-NONE-", "-DFL-", "CODE")  # empty elements, and Switchboard's marks of disfluencies and speakers
_COMMENTS = ("#", "*x*")  # the Penn Treebank's files open with a *x* banner
_SPLIT_WORDS = {("can", "not"), ("gon", "na"), ("wan", "na"), ("got", "ta"), ("lem", "me"), ("gim", "me")}
_FORMAT, _VERSION = "constituent-labels", 1

LabelledTokens = list[tuple[str, str]]


@dataclass(frozen=True)
class LabelledWord:
    """A word of a tree. `label` names the highest node that starts at it, which may be its part of speech."""

    word: str
    tag: str  # its part of speech
    label: str


def tree_files(paths: Sequence[Path]) -> list[Path]:
    """Return `paths`, with each folder replaced by the tree files under it."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        inside = visible_files(path, recursive=True)
        trees = [file for file in inside if file.name.lower().removesuffix(".gz").endswith(_SUFFIXES)]
        if not trees:
            raise UserError(f"{path} holds no files ending in {', '.join(_SUFFIXES)}. Name the files themselves.")
        if others := sorted(set(inside) - set(trees)):
            logger.warning("%s: passed over %d files not named as trees, such as %s", path, len(others), others[0].name)
        files += trees
    return files


def read_trees(path: Path) -> list[list[LabelledWord]]:
    """Return the labelled words of each tree in a file of bracketed trees, leaving out empty elements."""
    from nltk.tree import Tree  # which is slow to import

    sentences = []
    for number, text in _bracketed(path):
        try:
            tree = Tree.fromstring(text)
            while tree.label() in _WRAPPERS and len(tree) == 1 and isinstance(tree[0], Tree):
                tree = tree[0]
            sentences.append(_labelled(tree, is_top=True))
        except ValueError as error:
            raise UserError(f"{path}, line {number}: in the tree that starts here, {error}") from None
    if not sentences:
        raise UserError(f"{path} holds no trees.")
    return sentences


def _bracketed(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number of each tree's first line, and the tree's text."""
    depth = first = 0
    parts: list[str] = []
    for number, line in enumerate(iter_lines(path), 1):
        if not depth and line.lstrip().startswith(_COMMENTS):
            continue
        for token in re.findall(r"[()]|[^\s()]+", line):
            if not depth and token != "(":
                raise UserError(
                    f"{path}, line {number}: {token!r} stands outside any tree. Check for a closing bracket too many."
                )
            if not depth:
                first, parts = number, []
            parts.append(token)
            depth += (token == "(") - (token == ")")
            if depth > MAX_DEPTH:
                raise UserError(
                    f"{path}, line {first}: the tree that starts here is over {MAX_DEPTH} deep. Check its brackets."
                )
            if not depth:
                yield first, " ".join(parts)
    if depth:
        raise UserError(f"{path}, line {first}: the tree that starts here is unbalanced. Add its closing bracket.")


def _labelled(node: Any, is_top: bool = False) -> list[LabelledWord]:
    name = node.label()
    label = name if name.startswith("-") else re.split(r"[-=|]", name)[0]  # NP-SBJ-1 is NP, but -LRB- is itself
    if label in _WRAPPERS and not is_top:
        raise ValueError("another tree starts before it ends. Add its closing bracket.")
    if label in _NOT_SPOKEN:
        return []
    if len(node) == 1 and isinstance(node[0], str):
        return [LabelledWord(node[0], label, label)]
    if not node or any(isinstance(child, str) for child in node):
        raise ValueError(f"({name} ...) holds neither one word nor only nodes. Write each word as (TAG word).")
    words = [word for child in node for word in _labelled(child)]
    return words and [replace(words[0], label=label), *words[1:]]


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
