"""Statistics that show which raters are careless, whether a campaign is running or over.

A rater who clicks at random is too high as often as too low, so their signed bias is near 0. These statistics go by
the size of each miss, by whether a rater's scores rise and fall with the others', and by the time that they took.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairseq_divslt.human_eval.agreement import mean_of_others, none_if_nan
from fairseq_divslt.human_eval.campaign import Campaign
from fairseq_divslt.human_eval.progress import rater_progress
from fairseq_divslt.human_eval.ratings import campaign_ratings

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


def check_campaign_raters(campaign: Campaign) -> list[RaterCheck]:
    """Check the raters of an open campaign, which may have no ratings yet."""
    if not any(rater.ratings for rater in rater_progress(campaign)):
        return []
    return check_raters_of(campaign_ratings(campaign).frame)


def check_raters_of(frame: pd.DataFrame) -> list[RaterCheck]:
    """Check everyone who has a rating in `frame`, which is `Ratings.frame`.

    In each direction the rater who disagrees most comes first, and those with too few ratings to tell come last.
    """
    columns = frame[["question", "shown", "rater", "score", "consensus", "seconds"]]
    return [
        RaterCheck(direction, rater, count, *map(none_if_nan, figures), flag)
        for direction, ratings in columns.groupby(frame["direction"], observed=True)
        for rater, count, *figures, flag in _check_pool(ratings).itertuples()
    ]


def _check_pool(ratings: pd.DataFrame) -> pd.DataFrame:
    """Give a row for each rater, with the columns of `RaterCheck` from `ratings` on."""
    ratings = ratings.drop_duplicates(["shown", "question", "rater"])
    rater, score = ratings["rater"], ratings["score"]
    others = pd.Series(
        mean_of_others(ratings.groupby(["shown", "question"], observed=True).ngroup().to_numpy(), score.to_numpy()),
        ratings.index,
    )
    misses = (score - ratings["consensus"]).abs().groupby(rater, observed=True).agg(["mean", "sem", "count"])
    gaps = (score - others).abs().groupby(rater, observed=True).agg(["mean", "sem", "count"])
    correlation = _correlation(score.where(others.notna()), others, rater)
    times = ratings.drop_duplicates(["shown", "rater"]).groupby("rater", observed=True)["seconds"]
    seconds, ranked = times.median(), gaps["count"] >= ENOUGH_RATINGS

    usual_correlation = correlation[ranked].median()
    timed = times.count() >= ENOUGH_RATINGS
    flags = pd.DataFrame(
        {
            "misses calibration": _stands_out(misses),
            "disagrees": _stands_out(gaps),
            # Someone who always gives the same score has no correlation, which counts as 0.
            "unrelated": ranked
            & (correlation.fillna(0) < _LOW_CORRELATION * usual_correlation)
            & ((usual_correlation - correlation.fillna(0)) * np.sqrt(gaps["count"]) > _STANDARD_ERRORS),
            "fast": timed & (seconds < _FAST * seconds[timed].median()),
        }
    )
    table = pd.DataFrame(
        {
            "ratings": times.size(),
            "calibration_error": misses["mean"],
            "disagreement": gaps["mean"],
            "correlation": correlation,
            "median_seconds": seconds,
            "flag": [", ".join(flags.columns[raised]) for raised in flags.to_numpy()],
        }
    )
    return table.iloc[np.lexsort((-gaps["mean"].fillna(-1).round(9), ~ranked))]


def _stands_out(errors: pd.DataFrame) -> pd.Series:
    """Tell for each rater whether their mean error is well above the pool's median, and not by chance."""
    enough = errors["count"] >= ENOUGH_RATINGS
    usual = errors["mean"][enough].median()
    return enough & (errors["mean"] > _WORSE_BY * usual) & (errors["mean"] - usual > _STANDARD_ERRORS * errors["sem"])


def _correlation(scores: pd.Series, others: pd.Series, rater: pd.Series) -> pd.Series:
    """Give each rater's correlation of `scores` with `others`, or NaN if either never varies."""

    def mean(values: pd.Series) -> pd.Series:
        return values.groupby(rater, observed=True).mean()

    variances = [mean(values**2) - mean(values) ** 2 for values in (scores, others)]
    spread = np.sqrt(variances[0].where(variances[0] > 1e-9) * variances[1].where(variances[1] > 1e-9))
    return ((mean(scores * others) - mean(scores) * mean(others)) / spread).clip(-1, 1)
