"""Writes LaTeX tables, in which a user's text stays text."""

import re
from collections.abc import Iterable, Sequence

_NAMED = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[*"}  # first in a row, these would be options of \\
    | {character: rf"\text{name}{{}}" for character, name in _NAMED.items()}
)


def latex_text(text: str) -> str:
    """Escape `text`, so that LaTeX prints it as it is."""
    return re.sub(r"-(?=-)", "-{}", " ".join(text.split()).translate(_ESCAPES))


def latex_table(
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    alignment: str,
    groups: Sequence[tuple[str, int]] = (),
    comments: Sequence[str] = (),
    caption: str | None = None,
) -> str:
    """Lay out a `tabular` for the booktabs package. Cells are LaTeX already: pass a user's text through `latex_text`.

    `alignment` has a letter for each column, such as "lrr". `groups` adds a line above the header, with a title and
    a number of columns for each group of them; the first column belongs to none. `comments` go above the table.
    A `caption`, which is plain text, puts the table into a float.
    """

    def line(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    titles, rules, column = [""], "", 2
    for title, span in groups:
        titles.append(rf"\multicolumn{{{span}}}{{c}}{{{title}}}")
        rules += rf"\cmidrule(lr){{{column}-{column + span - 1}}}"
        column += span
    head = [line(titles), rules, line(header)] if groups else [line(header)]
    ruled = [r"\toprule", *head, r"\midrule", *map(line, rows), r"\bottomrule"]
    lines = [rf"\begin{{tabular}}{{{alignment}}}", *ruled, r"\end{tabular}"]
    if caption is not None:
        lines = [r"\begin{table}", r"\centering", *lines, rf"\caption{{{latex_text(caption)}}}", r"\end{table}"]
    return "\n".join([*(f"% {' '.join(comment.splitlines())}" for comment in comments), *lines])
