"""Reads bracketed constituency trees, and gives each word the label of the highest node that starts at it."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.files import iter_lines, visible_files

logger = logging.getLogger(__name__)

MAX_DEPTH = 200
_SUFFIXES = (".ptb", ".mrg", ".tree", ".trees", ".parse", ".penn")
_WRAPPERS = ("", "ROOT", "TOP")
_NOT_SPOKEN = ("-NONE-", "-DFL-", "CODE")  # empty elements, and Switchboard's marks of disfluencies and speakers
_COMMENTS = ("#", "*x*")  # the Penn Treebank's files open with a *x* banner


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
