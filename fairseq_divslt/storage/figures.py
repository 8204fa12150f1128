"""Styles and saves matplotlib figures, for all of the package's plots."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib import rc_context

from fairseq_divslt.storage.outputs import atomic_file


@contextmanager
def plot_style() -> Iterator[None]:
    """Draw with `$` as plain text, since names may hold one, and without Type 3 fonts, which publishers refuse."""
    with rc_context({"text.parse_math": False, "pdf.fonttype": 42}):
        yield


def add_legend(owner: Any, lines: Sequence[Any], names: Sequence[str], **options: Any) -> None:
    """Give `owner`, a figure or its axes, a legend that calls `lines` by `names`.

    The names are set after the legend is made, because matplotlib would hide one that starts with `_`.
    """
    for text, name in zip(owner.legend(lines, ["-"] * len(names), **options).get_texts(), names, strict=True):
        text.set_text(name)


@plot_style()
def save_plot(figure: Any, path: Path) -> None:
    """Save `figure` in the format that the suffix of `path` names, never leaving a half-written file."""
    with atomic_file(path) as scratch:
        figure.savefig(scratch, dpi=150)
