"""Writes the notes that a reader must know before quoting a report's figures."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from fairseq_divslt.human_eval.items import lookalikes
from fairseq_divslt.human_eval.protocols import Protocol
from fairseq_divslt.human_eval.ratings import Ratings
from fairseq_divslt.human_eval.report import ALL_PAIRS_UP_TO, Report, SystemScore

FEW_ITEMS = 20  # below this, a plain percentile bootstrap is clearly too narrow

_NEAR_END = 1  # point
_RATERS_NAMED = 5


def is_near_end(result: SystemScore, protocol: Protocol) -> bool:
    """Tell whether a score lies where the pool's bias acts otherwise than on the calibration items as a whole."""
    low, high = protocol.scale[0] + _NEAR_END, protocol.scale[-1] - _NEAR_END
    return not (low <= result.raw <= high and low <= result.score <= high)


def write_notes(report: Report, ratings: Ratings, calibration: str) -> list[str]:
    """Give the notes on a `report` of `ratings`. `calibration` is the method that was asked for."""
    return [
        *_on_calibration(report, ratings, calibration),
        *_on_ratings(report, ratings),
        *_on_raters(report, ratings),
        *_on_statistics(report),
    ]


def _on_calibration(report: Report, ratings: Ratings, calibration: str) -> Iterator[str]:
    uncalibrated = sorted({result.direction for result in report.results if result.calibrated is None})
    if not report.protocol.calibrates:
        yield f"Scores are uncalibrated: {report.protocol.name.upper()} ratings are never calibrated."
        if count := ratings.frame["consensus"].count():
            yield f"Ratings with a consensus, which count toward no system: {count}."
    elif calibration == "none":
        yield "Scores are uncalibrated, as asked."
    elif uncalibrated:
        where = f" in {', '.join(uncalibrated)}" if any(uncalibrated) else ""
        why = (
            "--where keeps no calibration rating" if ratings.lost_calibration else "no calibration item has been rated"
        )
        yield f"Scores{where} are uncalibrated: {why}. Compare them within one pool only."
    near_end = any(r.calibrated is not None and is_near_end(r, report.protocol) for r in report.results)
    if near_end and calibration != "ordinal":
        yield (
            "A score lies within a point of the scale's end, where the pool's bias acts otherwise. Its interval is "
            "widened to hold that of --calibration ordinal, which is more exact there."
        )


def _on_ratings(report: Report, ratings: Ratings) -> Iterator[str]:
    frame = ratings.frame
    yield from islice(lookalikes("rater", (("Two raters may be one", name) for name in frame["rater"].unique())), 1)
    if report.protocol.raters and report.protocol.extra_raters and not ratings.from_campaign:  # late ones add up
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
        if ratings.unfinished is None and ratings.from_campaign:
            yield "Items that nobody has rated are not among them. To list those too, score the whole campaign."


def _on_raters(report: Report, ratings: Ratings) -> Iterator[str]:
    if ratings.discarded:
        yield f"Ratings that the organiser discarded, which count nowhere: {ratings.discarded}."
    if flagged := [f"{check.rater} ({check.flag})" for check in report.rater_checks if check.flag]:
        more = f", and {len(flagged) - _RATERS_NAMED} more" * (len(flagged) > _RATERS_NAMED)
        yield (
            f"Raters who stand out: {', '.join(flagged[:_RATERS_NAMED])}{more}. Their ratings count. "
            "See --table rater_checks."
        )


def _on_statistics(report: Report) -> Iterator[str]:
    sizes = [result.items for result in report.results]
    if report.method != "none":
        sizes += [pool.items for pool in report.calibration]
    if min(sizes) < FEW_ITEMS:
        yield f"Intervals that rest on under {FEW_ITEMS} test or calibration items are widened for that, and are rough."
    systems = max(Counter((result.direction, result.question) for result in report.results).values())
    if systems > 1 and not report.comparisons:
        yield "No systems are compared: that takes two or more item ids that both systems have ratings for."
    elif systems > ALL_PAIRS_UP_TO:
        yield f"With over {ALL_PAIRS_UP_TO} systems, each is compared only with the next in rank."
