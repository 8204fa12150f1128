"""Holds what scoring finds, and gives it as plain data, as JSON and as LaTeX.

The rows of each of a `Report`'s tables are of one class, whose fields are the columns.
"""

import json
from dataclasses import dataclass, field, fields
from typing import Any

from fairseq_divslt.human_eval.agreement import Agreement, RaterBias, RaterCheck
from fairseq_divslt.human_eval.progress import Unfinished
from fairseq_divslt.human_eval.protocols import Protocol
from fairseq_divslt.storage.latex import latex_table, latex_text

ALL_PAIRS_UP_TO = 100  # systems; with more, each is compared with the next in rank


@dataclass(frozen=True)
class SystemScore:
    """One system's score for one question in one direction. `raw` is the mean of its items' scores."""

    direction: str
    question: str
    system: str
    items: int
    raw: float
    calibrated: float | None
    ci_low: float | None  # of `calibrated` where there is one, else of `raw`
    ci_high: float | None
    shift: float | None
    moderated: float | None
    at_least_3: float  # share of the raw item scores, from 0 to 1
    at_least_4: float

    @property
    def score(self) -> float:
        """The score to quote: the calibrated one, if there is one."""
        return self.raw if self.calibrated is None else self.calibrated


@dataclass(frozen=True)
class PoolBias:
    """By how many points a direction's raters score the calibration items above their consensus."""

    direction: str
    question: str
    items: int
    bias: float  # above 0, the pool is lenient
    ci_low: float | None
    ci_high: float | None


@dataclass(frozen=True)
class PairedDifference:
    """By how much `system` scores above `other`, with a paired interval and test."""

    direction: str
    question: str
    system: str
    other: str
    items: int  # that both systems have
    difference: float  # in raw score
    ci_low: float
    ci_high: float
    p_value: float


@dataclass(frozen=True)
class ItemScore:
    """One item's raw score: the median of its ratings, or their mean if the protocol says so."""

    direction: str
    question: str
    system: str
    item: str
    raters: int
    score: float
    spread: int  # from its lowest rating to its highest
    consensus: float | None


@dataclass
class Report:
    """All the tables of one scoring, with the notes and the signature to quote beside them."""

    protocol: Protocol
    method: str  # the calibration that was applied, or "none"
    signature: str = ""
    results: list[SystemScore] = field(default_factory=list)
    calibration: list[PoolBias] = field(default_factory=list)
    comparisons: list[PairedDifference] = field(default_factory=list)
    agreement: list[Agreement] = field(default_factory=list)
    raters: list[RaterBias] = field(default_factory=list)
    rater_checks: list[RaterCheck] = field(default_factory=list)
    unfinished: list[Unfinished] = field(default_factory=list)
    items: list[ItemScore] = field(default_factory=list)  # only if asked for, as they are many
    notes: list[str] = field(default_factory=list)


TABLES = {
    "results": (SystemScore, "Scores, with 95% intervals"),
    "calibration": (PoolBias, "Bias of the rater pool on the calibration items"),
    "comparisons": (PairedDifference, "Paired differences in raw score, with 95% intervals"),
    "agreement": (Agreement, "Agreement between raters (Krippendorff's alpha)"),
    "raters": (RaterBias, "Each rater's bias"),
    "rater_checks": (RaterCheck, "Checks of each rater, with those who disagree most first"),
    "unfinished": (Unfinished, "Items that still need raters"),
    "items": (ItemScore, "Each item's raw score"),
}

_LATEX_HEADINGS = {"at_least_3": r"$\geq 3$", "at_least_4": r"$\geq 4$", "p_value": "$p$", "ci_low": r"95\% CI"}


def report_table(report: Report, name: str, compact: bool = False) -> tuple[str, list[str], list[dict[str, Any]]]:
    """Give the title, the header and the rows of the table `name`. An absent direction, question or figure is None.

    A `compact` table lacks the columns that no row fills.
    """
    (row_type, title), rows = TABLES[name], [vars(row) for row in getattr(report, name)]
    header = [column.name for column in fields(row_type)]
    if compact and rows:
        header = [column for column in header if any(row[column] not in (None, "") for row in rows)]
    if name == "results":
        state = "uncalibrated" if report.method == "none" else f"{report.method} calibration"
        title = f"{report.protocol.name.upper()} {title.lower()} ({state})"
    return title, header, [{column: None if row[column] == "" else row[column] for column in header} for row in rows]


def to_json(report: Report) -> str:
    """Write the whole report as one JSON object, in which each table is a list of rows."""
    about = {"protocol": report.protocol.name, "method": report.method, "signature": report.signature}
    tables = {name: report_table(report, name)[2] for name in TABLES if name != "items" or report.items}
    return json.dumps({**about, "notes": report.notes, **tables}, ensure_ascii=False, allow_nan=False)


def to_latex(report: Report, name: str) -> str:
    """Write the table `name` for the booktabs package, with each interval in one column and one calibration."""
    title, header, rows = report_table(report, name, compact=True)
    columns = [column for column in header if column not in ("ci_high", "shift", "moderated")]
    alignment = "".join("l" if any(isinstance(row[column], str) for row in rows) else "r" for column in columns)
    headings = [_LATEX_HEADINGS.get(column, column.replace("_", " ").capitalize()) for column in columns]
    cells = ([_latex_cell(row, column) for column in columns] for row in rows)
    return latex_table(headings, cells, alignment, comments=[report.signature], caption=f"{title}.")


def _latex_cell(row: dict[str, object], column: str) -> str:
    value = row[column]
    if value is None:
        return "--"
    if not isinstance(value, float):
        return latex_text(str(value))
    if column == "ci_low":
        return f"$[{value:.2f}, {row['ci_high']:.2f}]$"
    if column == "p_value":
        return "$<0.001$" if value < 0.001 else f"${value:.3f}$"
    return rf"${100 * value:.1f}\%$" if column.startswith("at_least") else f"${value:.2f}$"
