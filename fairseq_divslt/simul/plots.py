"""The quality-latency plot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from fairseq_divslt.data.tables import read_table
from fairseq_divslt.files import atomic_file


@dataclass(frozen=True)
class Point:
    setting: str
    bleu: float
    al: float
    laal: float

    @classmethod
    def from_simuleval(cls, setting: str, output: Path) -> "Point":
        """`output` is the --output folder of a finished run."""
        columns = read_table(output / "scores.tsv", ["BLEU", "AL", "LAAL"]).columns
        return cls(setting, *(float(cells[0]) for cells in columns.values()))


def plot_quality_latency(curves: Mapping[str, Sequence[Point]], title: str, path: Path) -> None:
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for name, points in curves.items():
        axes.plot([point.laal for point in points], [point.bleu for point in points], marker="o", label=name)
        for point in points:
            axes.annotate(point.setting, (point.laal, point.bleu), (6, -10), textcoords="offset points", fontsize=8)
    axes.set(title=title, xlabel="Latency: LAAL, in source words", ylabel="BLEU")
    axes.margins(0.1)
    axes.grid(alpha=0.3)
    axes.legend()
    with atomic_file(path) as scratch:
        figure.savefig(scratch, dpi=150)
