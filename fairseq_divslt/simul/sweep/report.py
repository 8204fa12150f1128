"""Writes a sweep's table, and draws quality against latency and the lengths of chunks."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fairseq_divslt.simul.sweep.scores import WITH_COMPUTATION, WORDS, Measures, ScoredRun
from fairseq_divslt.simul.sweep.store import chunk_lengths
from fairseq_divslt.storage.figures import add_legend, plot_style, save_plot
from fairseq_divslt.storage.tables import write_table

_PLOTS = {  # a file's name: the score on its vertical axis, and the latency of each of its panels
    "quality-latency.png": ("bleu", ["al", "laal"]),
    "quality-waiting.png": ("bleu", ["yaal", "dal", "first_word"]),
    "quality-computation.png": ("bleu", [WITH_COMPUTATION + key for key in ("laal", "yaal", "dal")]),
    "length-ratios.png": ("length_ratio", ["al"]),
}
_MOST_LABELLED = 5  # curves; with more, the settings would hide them
_COLOURS = [colormaps["tab20"](index) for index in (*range(0, 20, 2), *range(1, 20, 2))]


def write_report(runs: Sequence[ScoredRun], measures: Measures, limits: Mapping[str, float], out: Path) -> None:
    """Write the table and the plots into `out`.

    The chunks shown are those of each curve's run that is nearest to the first of the `limits` on the latency, or
    else to half the highest AL.
    """
    records = [run.record() for run in runs]
    write_table(out / "results.tsv", list(records[0]), [list(record.values()) for record in records])

    names = measures.names
    curves: dict[str, list[CurvePoint]] = {}
    for run in runs:
        values = {name: run.value(key) for key, name in names.items()}
        curves.setdefault(run.curve, []).append(CurvePoint(run.setting.partition(" ")[2], values))
    for file, (score, latencies) in _PLOTS.items():
        if latencies[0] in names:
            quality = names[measures.quality if score == "bleu" else score]
            plot_curves(curves, quality, [names[key] for key in latencies], out / file, unit=measures.unit)

    lags = [lag for run in runs if not math.isnan(lag := run.value("al"))]
    key, aim = next(iter(limits.items()), ("al", max(lags, default=0) / 2))
    nearest_first = sorted(runs, key=lambda run: math.inf if math.isnan(run.value(key)) else abs(run.value(key) - aim))
    shown = [next(run for run in nearest_first if run.curve == curve) for curve in curves]
    titles = [f"{run.curve}\n{run.setting.removeprefix('--')} ({names['al']} {run.value('al'):.1f})" for run in shown]
    lengths = {title: chunk_lengths(run.folder) for title, run in zip(titles, shown, strict=True)}
    plot_chunk_lengths(lengths, out / "chunk-lengths.png")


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
    unit: str = WORDS,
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
