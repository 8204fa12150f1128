"""Measures how far raters agree, and which of them are harsh, lenient or careless.

A rater who clicks at random is too high as often as too low, so their signed bias is near 0. The *checks* go by the
size of each miss, by whether a rater's scores rise and fall with the others', and by the time that they took.
"""

from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

ENOUGH_RATINGS = 10  # with fewer, a figure is mostly chance: it raises no flag, and does not rank the rater

_WORSE_BY = 1.5  # times the pool's median error
_STANDARD_ERRORS = 3  # by which an error must also exceed that median
_LOW_CORRELATION = 1 / 3  # of the pool's median
_FAST = 1 / 3  # of the pool's median time


@dataclass(frozen=True)
class Agreement:
    """Krippendorff's alpha for one question in one direction: 1 is full agreement, and 0 is that of chance."""

    direction: str
    question: str
    items: int  # that two or more raters scored
    raters: int
    alpha_ordinal: float | None
    alpha_interval: float | None


@dataclass(frozen=True)
class RaterBias:
    """By how many points one rater scores higher than others do. Above 0 is lenient, and below 0 is harsh."""

    direction: str
    question: str
    rater: str
    ratings: int
    mean: float
    bias: float | None  # against the other raters of the same items
    calibration_bias: float | None  # against the consensus
    offset: float | None = None  # in the ordinal model, if that was fitted


def measure_agreement(group: tuple[str, str], ratings: pd.DataFrame) -> tuple[Agreement, list[RaterBias]]:
    """Give the agreement and each rater's bias in `ratings`, which are those of `group`: a direction and a question.

    Only a rater's first score of what a page showed is taken: to agree with oneself is not agreement.
    """
    direction, question = group
    ratings = ratings.drop_duplicates(["shown", "rater"])
    unit, units = pd.factorize(ratings["shown"])
    scores = ratings["score"].to_numpy()
    width = scores.max() + 1
    counts = np.bincount(unit * width + scores, minlength=len(units) * width).reshape(-1, width)
    sizes = counts.sum(axis=1)
    raters = (
        ratings[["rater", "score"]]
        .assign(bias=scores - mean_of_others(unit, scores), miss=scores - ratings["consensus"])
        .groupby("rater", observed=True)
        .agg(ratings=("score", "size"), mean=("score", "mean"), bias=("bias", "mean"), miss=("miss", "mean"))
    )
    biases = [
        RaterBias(direction, question, rater, count, mean, none_if_nan(bias), none_if_nan(miss))
        for rater, count, mean, bias, miss in raters.itertuples()
    ]
    return Agreement(direction, question, int((sizes > 1).sum()), len(raters), *krippendorff_alpha(counts)), biases


def krippendorff_alpha(counts: np.ndarray) -> tuple[float | None, float | None]:
    """Give the ordinal and the interval alpha. `counts` is (items, scores): how many raters gave the item that score.

    Alpha is undefined if no item has two raters, or if all scores are the same.
    """
    counts = counts[counts.sum(axis=1) > 1]
    totals = counts.sum(axis=0).astype(float)
    if np.count_nonzero(totals) < 2:
        return None, None
    observed = (counts / (counts.sum(axis=1, keepdims=True) - 1)).T @ counts  # the diagonal counts for nothing
    expected = np.outer(totals, totals) / (totals.sum() - 1)

    def alpha(positions: np.ndarray) -> float:
        distances = np.subtract.outer(positions, positions) ** 2
        return float(1 - (observed * distances).sum() / (expected * distances).sum())

    return alpha(totals.cumsum() - totals / 2), alpha(np.arange(len(totals)))


def mean_of_others(items: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Give for each of `scores` the mean of the others with the same number in `items`, or NaN if it is alone."""
    sizes, sums = np.bincount(items), np.bincount(items, scores)
    return (sums[items] - scores) / np.where(sizes > 1, sizes - 1, np.nan)[items]


def none_if_nan(value: float) -> float | None:
    """Turn pandas' mark of a missing figure into the one that reports use."""
    return None if np.isnan(value) else float(value)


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
    rows = table.iloc[order][[field.name for field in fields(RaterCheck)]].astype(object)
    return [RaterCheck(*row) for row in rows.where(rows.notna(), None).itertuples(index=False)]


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
    figures = {"ratings": ("new_item", "sum"), "median_seconds": ("seconds", "median"), "timed": ("seconds", "count")}
    for error, column, count in (("calibration_error", "miss", "misses"), ("disagreement", "gap", "gaps")):
        figures |= {error: (column, "mean"), f"{error}_sem": (column, "sem"), count: (column, "count")}
    table = by_rater.agg(**figures).reset_index()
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
