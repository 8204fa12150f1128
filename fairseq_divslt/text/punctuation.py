"""Describes how a word is written, so that a model can learn to restore it from the *bare* word that was spoken.

A bare word is in lower case, without the marks around it. Its *tag* says which mark follows it, and its capitals.
"""

import re
from pathlib import Path

ENGLISH = Path(__file__).parents[1] / "models" / "english" / "english.npz"  # the model that comes with the package
CONTEXT = 24  # the latest words, which a model reads for each decision

# What may follow a word: nothing, a comma, and three ends of a sentence, the last for text that marks none.
MARKS = ("", ",", ".", "?", "")
NO_MARK, COMMA, STOP, QUESTION, UNMARKED_END = range(len(MARKS))
CASES = (str.lower, str.capitalize, str.upper)
TAGS = [f"{mark}/{case}" for mark in ("none", "comma", "stop", "question", "end") for case in ("a", "Aa", "AA")]

_AROUND = re.compile(r"""^[\s"'“”‘’„«»()\[\]¿¡.…–—-]+|[\s"'“”‘’«»()\[\].,;:!?…–—।؟،-]+$""")


def unmarked(word: str) -> str:
    """Return `word` without the punctuation around it. That of `U.S.-made` or `don't` is inside, and stays."""
    return _AROUND.sub("", word)


def tag_of(word: str, mark: int) -> int:
    """Return the place in TAGS of an `unmarked` word that `mark` follows."""
    return len(CASES) * mark + (2 if word.isupper() and len(word) > 1 else word[0].isupper())
