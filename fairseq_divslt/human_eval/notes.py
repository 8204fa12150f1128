"""What a reader must know before quoting a report's figures."""

import unicodedata
from collections import Counter
from collections.abc import Iterator

import pandas as pd

from fairseq_divslt.human_eval.results import ALL_PAIRS_UP_TO, Report

_FEW_ITEMS = 20  # below this, a percentile bootstrap is clearly too narrow
_NEAR_END = 0.5  # points


def write_notes(report: Report, frame: pd.DataFrame, calibration: str) -> list[str]:
    """`calibration` is the one that was asked for."""
    return [*_on_calibration(report, frame, calibration), *_on_ratings(report, frame), *_on_statistics(report)]


def _on_calibration(report: Report, frame: pd.DataFrame, calibration: str) -> Iterator[str]:
    uncalibrated = sorted({result.direction for result in report.results if result.calibrated is None})
    if not report.protocol.calibrates:
        yield f"Scores are uncalibrated: {report.protocol.name.upper()} ratings are never calibrated."
        if count := frame["consensus"].count():
            yield f"Ratings with a consensus, which count toward no system: {count}."
    elif calibration == "none":
        yield "Scores are uncalibrated, as asked."
    elif uncalibrated:
        where = f" in {', '.join(uncalibrated)}" if any(uncalibrated) else ""
        yield f"Scores{where} are uncalibrated: no calibration item has been rated. Compare them within one pool only."
    low, high = report.protocol.scale[0] + _NEAR_END, report.protocol.scale[-1] - _NEAR_END
    if any(not low <= score <= high for r in report.results if r.calibrated is not None for score in (r.raw, r.score)):
        yield (
            f"A score lies outside {low} to {high}. So near the scale's end, the pool's bias acts otherwise than on "
            "the calibration items, and the interval does not allow for that."
        )


def _on_ratings(report: Report, frame: pd.DataFrame) -> Iterator[str]:
    for column in ("direction", "question", "system", "rater"):
        first: dict[str, str] = {}
        for name in frame[column].unique():
            if (other := first.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)) != name:
                yield f"The {column}s {other!r} and {name!r} count as two. If they are one, spell them alike."
                break
    if report.protocol.raters and report.protocol.extra_raters:
        most = report.protocol.raters + report.protocol.extra_raters
        if crowded := int((frame["unit"][frame["consensus"].isna()].value_counts() > most).sum()):
            yield (
                f"Items with over {most} ratings: {crowded}. If ids repeat between language pairs, "
                "name the column that tells them apart with --column direction=NAME."
            )
    if repeats := int((frame.groupby(["unit", "rater"], observed=True).size() > 1).sum()):
        yield f"Cases of a rater scoring one item more than once: {repeats}. Every rating counts in the scores."
    if report.unfinished:
        yield f"Items that still need raters: {len(report.unfinished)}. Each counts with the ratings that it has."


def _on_statistics(report: Report) -> Iterator[str]:
    sizes = [result.items for result in report.results]
    if report.method != "none":
        sizes += [pool.items for pool in report.calibration]
    if min(sizes) < _FEW_ITEMS:
        yield f"Intervals that rest on under {_FEW_ITEMS} test or calibration items are too narrow."
    systems = max(Counter((result.direction, result.question) for result in report.results).values())
    if systems > 1 and not report.comparisons:
        yield "No systems are compared: that takes two or more item ids that both systems have ratings for."
    elif systems > ALL_PAIRS_UP_TO:
        yield f"With over {ALL_PAIRS_UP_TO} systems, each is compared only with the next in rank."
