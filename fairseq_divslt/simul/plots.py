"""Draws quality against latency, and the lengths of chunks."""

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
    """One point of a curve, labelled with its `setting`. A score that is undefined is NaN, and is not drawn."""

    setting: str
    values: Mapping[str, float]  # by the score's name


@plot_style()
def plot_curves(
    curves: Mapping[str, Sequence[CurvePoint]],
    metric: str,
    latencies: Sequence[str],
    path: Path,
    title: str = "",
    unit: str = "source words",
) -> None:
    """Draw `metric` against each of the `latencies`, which are counted in `unit`, in a panel of its own.

    A point without a setting, such as the full sentence's, is also drawn as a dotted level.
    """
    figure = Figure(figsize=(2.8 + 4.5 * len(latencies), 4.5), layout="constrained")
    for axes, latency in zip(figure.subplots(1, len(latencies), squeeze=False)[0], latencies, strict=True):
        lines = []
        for points, colour, marker in zip(curves.values(), cycle(_COLOURS), cycle("os^vDPX<>")):
            drawn = [point for point in points if not math.isnan(point.values[latency])]
            settings = {(point.values[latency], point.values[metric]): point.setting for point in reversed(drawn)}
            lags, scores = ([place[axis] for place in sorted(settings)] for axis in (0, 1))
            lines += axes.plot(lags, scores, color=colour, marker=marker, markersize=4)
            if not points[0].setting:
                axes.axhline(points[0].values[metric], color=colour, linestyle=":", linewidth=1)
            if len(curves) <= _MOST_LABELLED:
                for place, setting in settings.items():
                    axes.annotate(setting, place, (4, -9), textcoords="offset points", fontsize=7, color=colour)
        axes.set(xlabel=f"{latency[0].upper()}{latency[1:]}, in {unit}", ylabel=metric)
        axes.grid(alpha=0.3)
    add_legend(figure, lines, list(curves), loc="outside right center", fontsize=8)
    if title:
        figure.suptitle(title)
    save_plot(figure, path)


@plot_style()
def plot_chunk_lengths(lengths: Mapping[str, Sequence[int]], path: Path) -> None:
    """Draw a histogram of each named list of chunk lengths."""
    columns = min(4, len(lengths))
    rows = math.ceil(len(lengths) / columns)
    figure = Figure(figsize=(max(4, 2.8 * columns), 0.5 + 2.2 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).flatten()
    for axes, (name, sizes) in zip(panels, lengths.items(), strict=False):
        counts = Counter(sizes)
        axes.bar(list(counts), [count / len(sizes) for count in counts.values()])
        axes.set_title(name, fontsize=9)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    for axes in panels[len(lengths) :]:
        axes.set_visible(False)
    figure.supxlabel("Source tokens, or frames, in a chunk", fontsize=10)
    figure.supylabel("Share of chunks", fontsize=10)
    save_plot(figure, path)
