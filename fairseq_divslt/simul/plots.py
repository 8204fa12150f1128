"""Plots of quality against latency, and of the lengths of chunks."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fairseq_divslt.storage.figures import add_legend, plot_style, save_plot

_MOST_LABELLED = 5  # curves; with more, the settings would hide them
_COLOURS = [colormaps["tab20"](index) for index in (*range(0, 20, 2), *range(1, 20, 2))]


@dataclass(frozen=True)
class CurvePoint:
    setting: str
    values: Mapping[str, float]  # by metric


@plot_style()
def plot_curves(
    curves: Mapping[str, Sequence[CurvePoint]], metric: str, latencies: Sequence[str], path: Path, title: str = ""
) -> None:
    """A panel for each latency. A curve of one point without a setting, such as the full sentence, is also a level."""
    figure = Figure(figsize=(2.8 + 4.5 * len(latencies), 4.5), layout="constrained")
    for axes, latency in zip(figure.subplots(1, len(latencies), squeeze=False)[0], latencies, strict=True):
        lines = []
        for points, colour, marker in zip(curves.values(), cycle(_COLOURS), cycle("os^vDPX<>")):
            places = [(point.values[latency], point.values[metric]) for point in points]
            lines += axes.plot(*zip(*sorted(places), strict=True), color=colour, marker=marker, markersize=4)
            if not points[0].setting:
                axes.axhline(places[0][1], color=colour, linestyle=":", linewidth=1)
            for place, point in dict(zip(places[::-1], points[::-1], strict=True)).items():
                if len(curves) <= _MOST_LABELLED:
                    axes.annotate(point.setting, place, (4, -9), textcoords="offset points", fontsize=7, color=colour)
        axes.set(xlabel=f"{latency}, in source words", ylabel=metric)
        axes.grid(alpha=0.3)
    add_legend(figure, lines, list(curves), loc="outside right center", fontsize=8)
    if title:
        figure.suptitle(title)
    save_plot(figure, path)


@plot_style()
def plot_chunk_lengths(lengths: Mapping[str, Sequence[int]], path: Path) -> None:
    columns = min(4, len(lengths))
    rows = math.ceil(len(lengths) / columns)
    figure = Figure(figsize=(max(4, 2.8 * columns), 0.5 + 2.2 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).flatten()
    for axes, (name, own) in zip(panels, lengths.items(), strict=False):
        counts = Counter(own)
        axes.bar(list(counts), [count / len(own) for count in counts.values()])
        axes.set_title(name, fontsize=9)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    for axes in panels[len(lengths) :]:
        axes.set_visible(False)
    figure.supxlabel("Source tokens in a chunk", fontsize=10)
    figure.supylabel("Share of chunks", fontsize=10)
    save_plot(figure, path)
