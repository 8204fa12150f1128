"""A sweep's table and plots, and its best setting under a latency."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_divslt.metrics.bootstrap import Interval
from fairseq_divslt.simul.plots import CurvePoint, plot_chunk_lengths, plot_curves
from fairseq_divslt.simul.sweep.scores import METRICS
from fairseq_divslt.simul.sweep.store import PointStore
from fairseq_divslt.storage.table_writer import write_table


@dataclass(frozen=True)
class Result:
    curve: str
    setting: str
    scores: Mapping[str, Interval]
    store: PointStore

    def value(self, metric: str) -> float:
        return self.scores[metric].value

    def record(self) -> dict[str, Any]:
        figures = {
            f"{metric}{suffix}": round(getattr(interval, part), 4)
            for metric, interval in self.scores.items()
            for part, suffix in (("value", ""), ("low", "_ci_low"), ("high", "_ci_high"))
        }
        setting = self.setting.removeprefix("--")  # a spreadsheet would take the dashes for a formula
        return {"policy": self.curve, "setting": setting, **figures, "folder": str(self.store.folder)}


def best_under(results: Sequence[Result], limits: Mapping[str, float]) -> Result | None:
    """The highest BLEU, and of equals the lowest LAAL, among the results within all the `limits`, by metric."""
    within = [result for result in results if all(result.value(name) <= most for name, most in limits.items())]
    return max(within, key=lambda result: (result.value("bleu"), -result.value("laal")), default=None)


def write_report(results: Sequence[Result], limits: Mapping[str, float], out: Path) -> None:
    """Chunk lengths are shown for each curve's setting nearest to the first limit, or to half the highest AL."""
    records = [result.record() for result in results]
    write_table(out / "results.tsv", list(records[0]), [list(record.values()) for record in records])

    curves: dict[str, list[Result]] = {}
    for result in results:
        curves.setdefault(result.curve, []).append(result)
    points = {
        curve: [CurvePoint(r.setting.partition(" ")[2], {METRICS[m]: r.value(m) for m in METRICS}) for r in own]
        for curve, own in curves.items()
    }
    plot_curves(points, "BLEU", ["AL", "LAAL"], out / "quality-latency.png")
    plot_curves(points, "length ratio", ["AL"], out / "length-ratios.png")

    metric, aim = next(iter(limits.items()), ("al", max(result.value("al") for result in results) / 2))
    nearest = [min(own, key=lambda result: abs(result.value(metric) - aim)) for own in curves.values()]
    lengths = {
        f"{r.curve}\n{r.setting.removeprefix('--')} (AL {r.value('al'):.1f})": r.store.chunk_lengths() for r in nearest
    }
    plot_chunk_lengths(lengths, out / "chunk-lengths.png")
