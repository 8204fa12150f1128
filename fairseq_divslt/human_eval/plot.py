"""Draws systems' scores with their intervals, one panel per direction and question."""

import math
from itertools import groupby
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval.report import Report, SystemScore
from fairseq_divslt.storage.figures import plot_style, save_plot

_MAX_INCHES = 100
_COLOUR = "#1f5fa8"


@plot_style()
def plot_report(report: Report, path: Path) -> None:
    """Draw the results of `report`, in the format that `path` ends in."""
    panels = {key: list(rows) for key, rows in groupby(report.results, lambda r: (r.direction, r.question))}
    columns = min(3, len(panels))
    rows = math.ceil(len(panels) / columns)
    height = rows * (1.3 + 0.26 * max(map(len, panels.values())))
    if height > _MAX_INCHES:
        raise UserError(f"{path}: too many systems and directions for one plot. Pick some with --where.")
    ends = [end for r in report.results for end in (r.ci_low, r.score, r.ci_high) if end is not None]
    limits = min(report.protocol.scale[0], *ends) - 0.1, max(report.protocol.scale[-1], *ends) + 0.1
    figure = Figure(figsize=(1 + 4 * columns, height), layout="constrained")
    for number, (key, results) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, number, xlim=limits, xticks=report.protocol.scale)
        axes.set_title(", ".join(filter(None, key)), fontsize="medium")
        _draw_panel(axes, results, report)
    save_plot(figure, path)


def _draw_panel(axes: Axes, results: list[SystemScore], report: Report) -> None:
    places = range(len(results))
    calibrated = results[0].calibrated is not None
    for place, result in enumerate(results):
        if result.ci_low is not None and result.ci_high is not None:
            axes.hlines(place, result.ci_low, result.ci_high, color=_COLOUR)
    if calibrated:
        axes.plot([result.raw for result in results], places, "o", color="grey", fillstyle="none")
    axes.plot([result.score for result in results], places, "o", color=_COLOUR)
    axes.set_yticks(places, [result.system for result in results])
    axes.set_ylim(len(results) - 0.5, -0.5)
    state = f"● {report.method} calibration, ○ raw" if calibrated else "uncalibrated"
    question = results[0].question.replace("_", " ").capitalize()
    measure = question if question and len(report.protocol.questions) > 1 else report.protocol.name.upper()
    axes.set_xlabel(f"{measure} with 95% interval\n{state}")
    axes.grid(axis="x", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
