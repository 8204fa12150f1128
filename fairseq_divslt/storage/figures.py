"""What all plots share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib import rc_context

from fairseq_divslt.storage.outputs import atomic_file


@contextmanager
def plot_style() -> Iterator[None]:
    """A `$` in a user's name is text, and a PDF has no Type 3 fonts, which publishers refuse."""
    with rc_context({"text.parse_math": False, "pdf.fonttype": 42}):
        yield


def add_legend(owner: Any, lines: Sequence[Any], names: Sequence[str], **options: Any) -> None:
    """Names are set afterwards: matplotlib would hide one that starts with `_`."""
    for text, name in zip(owner.legend(lines, ["-"] * len(names), **options).get_texts(), names, strict=True):
        text.set_text(name)


@plot_style()
def save_plot(figure: Any, path: Path) -> None:
    with atomic_file(path) as scratch:
        figure.savefig(scratch, dpi=150)
