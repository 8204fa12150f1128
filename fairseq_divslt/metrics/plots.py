"""Plots accuracy against diversity, accuracy by rank, and which signs are confused."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from fairseq_divslt.metrics.comparison import TOP_1, TOP_K, ScoredSystem, measured
from fairseq_divslt.storage.figures import add_legend, plot_style

_MARKERS = "osD^vPX"  # so that a plot can be read in grey
_MOST_SIGNS = 50


@plot_style()
def tradeoff_figure(systems: Sequence[ScoredSystem]) -> Figure:
    """Plot accuracy against pairwise BLEU, with a point and its intervals for each system.

    Systems named `curve:setting` that share a `curve` are joined by a line.
    """
    curves: dict[str, list[tuple[str, ScoredSystem]]] = {}
    for system in systems:
        curve, _, setting = system.name.partition(":")
        curves.setdefault(curve.strip(), []).append((setting.strip(), system))
    labels = measured({key: TOP_K[key] for key in ("rfb_bm", "rfbrt_bm", "rfsim_bm")}, systems[0])
    figure, panels = _panels(len(labels))
    for axes, (key, label) in zip(panels, labels.items(), strict=True):
        lines = []
        for points, marker in zip(curves.values(), cycle(_MARKERS)):
            places = [(system.scores["pwb"], system.scores[key]) for _, system in points]
            lines += axes.plot(*zip(*places, strict=True), marker=marker)
            for (setting, system), (x, y) in zip(points, places, strict=True):
                axes.annotate(setting, (x, y), (5, 5), textcoords="offset points", fontsize=8)
                if system.intervals:
                    across, up = system.intervals["pwb"], system.intervals[key]
                    axes.hlines(y, across.low, across.high, lines[-1].get_color(), alpha=0.3)
                    axes.vlines(x, up.low, up.high, lines[-1].get_color(), alpha=0.3)
        axes.set(xlabel="pwb (lower is more diverse)", ylabel=f"{label}, top {len(systems[0].ranks)}")
    add_legend(panels[0], lines, list(curves))
    return figure


@plot_style()
def ranks_figure(systems: Sequence[ScoredSystem]) -> Figure:
    """Plot the accuracy of the k-th hypothesis alone against k, as in Figures 4 and 5 of the DivSLT paper."""
    labels = measured({key: TOP_1[key] for key in ("bleu_bm", "bleurt_bm", "sim_bm")}, systems[0])
    ranks = list(range(1, len(systems[0].ranks) + 1))
    figure, panels = _panels(len(labels))
    for axes, (key, label) in zip(panels, labels.items(), strict=True):
        for system, marker in zip(systems, cycle(_MARKERS)):
            axes.plot(ranks, [row[key] for row in system.ranks], marker=marker)
        axes.set(xlabel="Rank", ylabel=label, xticks=ranks)
    add_legend(panels[0], list(panels[0].lines), [system.name for system in systems])
    return figure


@plot_style()
def confusion_figure(models: Mapping[str, Sequence[tuple[str, str]]]) -> Figure:
    """Plot each model's pairs of a right sign and a given one. Of many signs, show those in the most errors."""
    pooled = [pair for pairs in models.values() for pair in pairs]
    errors = Counter(sign for pair in pooled if pair[0] != pair[1] for sign in pair)
    signs = sorted(sorted({right for right, _ in pooled}, key=lambda sign: (-errors[sign], sign))[:_MOST_SIGNS])
    side = 2.5 + len(signs) / 6
    figure = Figure(figsize=(side * len(models) + 1, side), layout="constrained")
    for axes, (name, pairs) in zip(figure.subplots(1, len(models), squeeze=False)[0], models.items(), strict=True):
        counts = Counter((right, given if given in signs else None) for right, given in pairs)
        clips = Counter(right for right, _ in pairs)
        shares = [[100 * counts[right, given] / max(clips[right], 1) for given in [*signs, None]] for right in signs]
        image = axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 100))  # so that rare errors show
        axes.set_xticks(range(len(signs) + 1), [*signs, "(other)"], rotation=90, fontsize=8)
        axes.set_yticks(range(len(signs)), signs, fontsize=8)
        axes.set(xlabel="First translation", ylabel="Sign", title=name)
    figure.colorbar(image, label="% of the sign's clips")
    return figure


def _panels(count: int) -> tuple[Figure, list[Any]]:
    figure = Figure(figsize=(1.5 + 4.5 * count, 4), layout="constrained")
    panels = list(figure.subplots(1, count, squeeze=False)[0])
    for axes in panels:
        axes.margins(0.1)
        axes.grid(alpha=0.3)
    return figure, panels
