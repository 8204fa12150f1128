"""Makes a user's text stay text in a LaTeX table."""

import re

_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[*"},  # first in a row, these would be options of \\
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def latex_text(text: str) -> str:
    return re.sub(r"-(?=-)", "-{}", " ".join(text.split()).translate(_ESCAPES))
