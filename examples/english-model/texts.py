"""Writes the punctuated text that the English model learns from, a sentence a line.

python texts.py OUT ADDRESSES SQLITE_DOC TREE_FILE...
"""

import re
import sys
from pathlib import Path

import lxml.html
from nltk.tree import Tree
from sacremoses import MosesDetokenizer

from fairseq_divslt.text.label_tokens import respell

FIRST_YEAR = 1946  # older addresses were mostly written, in much longer sentences


def sentences(paragraph):
    return re.split(r"(?<=[a-z]{3}[.?!]) (?=[A-Z])", " ".join(paragraph.split()))


def addresses(folder):
    for file in sorted(folder.glob("*.txt")):
        text = file.read_text()
        if int(file.name[:4]) >= FIRST_YEAR and len(text) < 70_000:  # a longer one was not delivered aloud
            yield from sentences(re.sub(r"[\[(][^\])]*[\])]", "", text))


def manual(folder):
    """Yield the paragraphs of plain prose, leaving out those that are mostly about names in code."""
    paragraphs = (p.text_content() for file in sorted(folder.glob("*.html")) for p in lxml.html.parse(file).iter("p"))
    for text in dict.fromkeys(" ".join(paragraph.split()) for paragraph in paragraphs):
        words = text.split()
        if len(words) > 15 and text.endswith(".") and not re.search(r"[_=<>{}/*]|\(\)|[A-Z]{4,} [A-Z]{2}", text):
            yield from sentences(text)


def treebank(files):
    """A heading has no stop, and would teach that sentences need none."""
    detokenizer = MosesDetokenizer("en")
    for file in files:
        for tree in file.read_text().strip().split("\n\n"):
            line = detokenizer.detokenize([respell(word) for word in Tree.fromstring(tree).leaves()])
            line = re.sub(r" ?\[[^\]]*\]", "", line).replace(" n't", "n't").replace(" - ", "-").strip()
            if line.rstrip("\"')").endswith((".", "?", "!")):
                yield line


if __name__ == "__main__":
    out, speeches, sqlite, *trees = map(Path, sys.argv[1:])
    for name, lines in {"addresses": addresses(speeches), "manual": manual(sqlite), "gum": treebank(trees)}.items():
        (out / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines if line))
