"""Writes a sweep's table and plots, and finds its best setting within a latency."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_divslt.simul.plots import CurvePoint, plot_chunk_lengths, plot_curves
from fairseq_divslt.simul.sweep.measures import WITH_COMPUTATION, Measures
from fairseq_divslt.simul.sweep.scores import Scores
from fairseq_divslt.storage.table_writer import write_table

MAIN_SCORES = ("bleu", "chrf", "al", "laal", "length_ratio")
_PLOTS = {  # a file's name: the score on its vertical axis, and the latency of each of its panels
    "quality-latency.png": ("bleu", ["al", "laal"]),
    "quality-waiting.png": ("bleu", ["yaal", "dal", "first_word"]),
    "quality-computation.png": ("bleu", [WITH_COMPUTATION + key for key in ("laal", "yaal", "dal")]),
    "length-ratios.png": ("length_ratio", ["al"]),
}


@dataclass(frozen=True)
class Result:
    """The scores of one point: a `curve`, which is a policy's name, at one `setting`. Its log is in `folder`."""

    curve: str
    setting: str
    scores: Scores
    folder: Path

    @property
    def name(self) -> str:
        """Name the point for a reader, as in `ICLP --min-chunk 5`."""
        return f"{self.curve} {self.setting}".strip()

    def record(self) -> dict[str, Any]:
        """Return the point's row of `results.tsv`, which is also its JSON. An undefined score is None."""
        setting = self.setting.removeprefix("--")  # a spreadsheet would take the dashes for a formula
        others = [key for key in self.scores.resampled if key not in MAIN_SCORES]
        record = {"policy": self.curve, "setting": setting, **self._figures(MAIN_SCORES), "folder": str(self.folder)}
        record |= self._figures(others)  # after the folder, for programs that count the columns before it
        return record | ({"degenerate": self.scores.degenerate} if "degeneracy" in others else {})

    def _figures(self, keys: Sequence[str]) -> dict[str, float | None]:
        return {
            f"{key}{suffix}": round(getattr(interval, part), 4) if interval else None
            for key in keys
            for interval in [self.scores.interval(key)]
            for part, suffix in (("value", ""), ("low", "_ci_low"), ("high", "_ci_high"))
        }


def best_within(results: Sequence[Result], limits: Mapping[str, float]) -> Result | None:
    """Return the result with the highest BLEU, and of equals the lowest LAAL, that keeps to all the `limits`."""
    within = [result for result in results if all(result.scores.value(key) <= most for key, most in limits.items())]
    return max(within, key=lambda result: (result.scores.value("bleu"), -result.scores.value("laal")), default=None)


def write_report(
    results: Sequence[Result],
    chunk_lengths: Mapping[Path, Sequence[int]],
    measures: Measures,
    out: Path,
) -> None:
    """Write the table and the plots into `out`. `chunk_lengths` holds those of the points to show, by folder."""
    records = [result.record() for result in results]
    write_table(out / "results.tsv", list(records[0]), [list(record.values()) for record in records])

    names = measures.names
    curves: dict[str, list[CurvePoint]] = {}
    for result in results:
        values = {name: result.scores.value(key) for key, name in names.items()}
        curves.setdefault(result.curve, []).append(CurvePoint(result.setting.partition(" ")[2], values))
    for file, (score, latencies) in _PLOTS.items():
        if latencies[0] in names:
            plot_curves(curves, names[score], [names[key] for key in latencies], out / file, unit=measures.unit)

    panels = {
        f"{result.curve}\n{result.setting.removeprefix('--')} ({names['al']} {result.scores.value('al'):.1f})": lengths
        for result in results
        if (lengths := chunk_lengths.get(result.folder)) is not None
    }
    plot_chunk_lengths(panels, out / "chunk-lengths.png")


def representatives(results: Sequence[Result], limits: Mapping[str, float]) -> list[Result]:
    """Pick each curve's result that is nearest to the first of the `limits`, or else to half the highest AL."""
    lags = [lag for result in results if not math.isnan(lag := result.scores.value("al"))]
    key, aim = next(iter(limits.items()), ("al", max(lags, default=0) / 2))

    def distance(result: Result) -> float:
        return math.inf if math.isnan(lag := result.scores.value(key)) else abs(lag - aim)

    curves = dict.fromkeys(result.curve for result in results)
    return [min((result for result in results if result.curve == curve), key=distance) for curve in curves]
