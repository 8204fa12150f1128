"""Measures how far raters agree, and which of them are harsh or lenient."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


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
    observed = (counts / (counts.sum(axis=1, keepdims=True) - 1)).T @ counts  # its diagonal meets distance 0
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
