"""Statistics that show which raters are careless, whether a campaign is running or over.

A rater who clicks at random is too high as often as too low, so their signed bias is near 0. These statistics go by
the size of each miss, by whether a rater's scores rise and fall with the others', and by the time that they took.
"""

from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from fairseq_divslt.human_eval.agreement import mean_of_others, none_if_nan

ENOUGH_RATINGS = 10  # with fewer, a figure is mostly chance: it raises no flag, and does not rank the rater

_WORSE_BY = 1.5  # times the pool's median error
_STANDARD_ERRORS = 3  # by which an error must also exceed that median
_LOW_CORRELATION = 1 / 3  # of the pool's median
_FAST = 1 / 3  # of the pool's median time


@dataclass(frozen=True)
class RaterCheck:
    """How one rater compares with the rest of a direction's pool, over all questions. Errors are in points."""

    direction: str
    rater: str
    ratings: int  # items, not answers to single questions
    calibration_error: float | None  # mean absolute difference from the consensus
    disagreement: float | None  # mean absolute difference from the mean of the same item's other raters
    correlation: float | None  # Pearson's, with that mean
    median_seconds: float | None
    flag: str  # the ways in which the rater stands out, joined by commas; "" if there is none


def check_raters_of(frame: pd.DataFrame) -> list[RaterCheck]:
    """Check everyone who has a rating in `frame`, which is `Ratings.frame`.

    In each direction the rater who disagrees most comes first, and those with too few ratings to tell come last.
    """
    if frame.empty:
        return []
    table = _figures(frame)
    ranked = table["gaps"] >= ENOUGH_RATINGS
    order = np.lexsort((-table["disagreement"].fillna(-1).round(9), ~ranked, table["direction"].cat.codes))
    flags = _flags(table)
    table["flag"] = [", ".join(flags.columns[raised]) for raised in flags.to_numpy()]
    rows = table.iloc[order][[field.name for field in fields(RaterCheck)]].itertuples(index=False)
    return [
        RaterCheck(
            direction, rater, count, none_if_nan(miss), none_if_nan(gap), none_if_nan(r), none_if_nan(time), flag
        )
        for direction, rater, count, miss, gap, r, time, flag in rows
    ]


def _figures(frame: pd.DataFrame) -> pd.DataFrame:
    """Give a row for each direction and rater, with the figures of `RaterCheck` and the counts behind them.

    A miss is a score's distance from the consensus, and a gap is its distance from the other raters' mean.
    """
    ratings = frame.drop_duplicates(["shown", "question", "rater"])
    score, again = ratings["score"], ratings.duplicated(["shown", "rater"])  # an item's second and third question
    item = ratings.groupby(["shown", "question"], observed=True).ngroup().to_numpy()
    others = pd.Series(mean_of_others(item, score.to_numpy()), ratings.index)
    by_rater = (
        ratings[["direction", "rater"]]
        .assign(miss=(score - ratings["consensus"]).abs(), gap=(score - others).abs())
        .assign(seconds=ratings["seconds"].mask(again), new_item=~again)
        .groupby(["direction", "rater"], observed=True)
    )
    table = by_rater.agg(
        ratings=("new_item", "sum"),
        calibration_error=("miss", "mean"),
        calibration_error_sem=("miss", "sem"),
        misses=("miss", "count"),
        disagreement=("gap", "mean"),
        disagreement_sem=("gap", "sem"),
        gaps=("gap", "count"),
        median_seconds=("seconds", "median"),
        timed=("seconds", "count"),
    ).reset_index()
    correlations = pd.DataFrame({"own": score, "others": others}).groupby(by_rater.ngroup()).corr()
    return table.assign(correlation=correlations["others"].xs("own", level=1))


def _flags(table: pd.DataFrame) -> pd.DataFrame:
    """Give a column for each flag, which tells whether each rater in the `table` of `_figures` raises it."""

    def usual(figure: str, count: str) -> pd.Series:
        """Give each rater their pool's median of `figure`, or NaN if their own `count` is too low to compare."""
        enough = table[count] >= ENOUGH_RATINGS
        return table[figure].where(enough).groupby(table["direction"], observed=True).transform("median").where(enough)

    def far_above_usual(figure: str, count: str) -> pd.Series:
        error, median = table[figure], usual(figure, count)
        return (error > _WORSE_BY * median) & (error - median > _STANDARD_ERRORS * table[f"{figure}_sem"])

    correlation = table["correlation"].fillna(0)  # someone who always gives the same score has none
    usual_correlation = usual("correlation", "gaps")
    return pd.DataFrame(
        {
            "misses calibration": far_above_usual("calibration_error", "misses"),
            "disagrees": far_above_usual("disagreement", "gaps"),
            "unrelated": (correlation < _LOW_CORRELATION * usual_correlation)
            & ((usual_correlation - correlation) * np.sqrt(table["gaps"]) > _STANDARD_ERRORS),
            "fast": table["median_seconds"] < _FAST * usual("median_seconds", "timed"),
        }
    )
