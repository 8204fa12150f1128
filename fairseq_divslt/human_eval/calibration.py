"""Corrects XSTS scores for the bias that a pool of raters shows on the calibration items.

`shift`, which subtracts the bias and can leave the scale, and `moderated` are the paper's. They take one bias to hold
all along the scale, but a lenient rater cannot score a perfect item above 5. `OrdinalCalibration` allows for that.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from fairseq_divslt.human_eval.protocols import XSTS

_LEVELS = np.array(XSTS.scale, dtype=float)

# What is assumed where the ratings say little.
_PRIOR_ITEMS = 0.2  # the weight, in items at each level, of the guess that the pool shifts all scores alike
_PRIOR_RATINGS = 4  # the weight, in ratings, of the guess that a rater is like the pool
_MIX_COVARIANCE = 0.3**2 * (np.eye(len(_LEVELS)) - 1 / len(_LEVELS))  # of a system's mix around that guess


def moderated(raw: ArrayLike, bias: ArrayLike) -> np.ndarray:
    """Shift `raw` against `bias` by under one point, and by less near the end of the scale that it moves toward."""
    raw, bias = np.asarray(raw), np.asarray(bias)
    room = np.where(bias <= 0, XSTS.scale[-1] - raw, raw - XSTS.scale[0])
    return raw + np.tanh(room) * np.tanh(-bias)


CALIBRATIONS: dict[str, Callable[..., Any]] = {"shift": np.subtract, "moderated": moderated}


def _on_levels(scores: np.ndarray) -> np.ndarray:
    """Give (scores, levels): each score as a mix of the two nearest levels, as 4.25 is 75% of 4 and 25% of 5."""
    return np.clip(1 - np.abs(scores.clip(_LEVELS[0], _LEVELS[-1])[:, None] - _LEVELS), 0, 1)


class _Profiles:
    """Rows of `Ratings.frame` as arrays. An item's *profile* is the share of its ratings at each level."""

    def __init__(self, ratings: pd.DataFrame) -> None:
        self.item = pd.factorize(ratings["unit"], sort=True)[0]  # these four have a row for each rating
        self.rater = ratings["rater"].cat.codes.to_numpy()
        self.chosen = _on_levels(ratings["score"].to_numpy())
        self.item_size = np.bincount(self.item)[self.item]
        self.raters = len(ratings["rater"].cat.categories)
        self.by_item = np.stack([np.bincount(self.item, level / self.item_size) for level in self.chosen.T], axis=1)

    def by_rater(self, values: np.ndarray) -> np.ndarray:
        """Add up `values`, of which there is one for each rating."""
        return np.bincount(self.rater, values, self.raters)

    def pulls(self, item_weights: np.ndarray, worth: np.ndarray) -> np.ndarray:
        """Give how far each rating moves a weighted score, by differing from the item's other ratings."""
        differences = (self.chosen - self.by_item[self.item]) @ worth
        return differences * item_weights[self.item] / np.maximum(self.item_size - 1, 1)


class OrdinalCalibration:
    """Learns from one pool's calibration `ratings` how the pool scores an item at each *level*, or whole true score.

    The pool's *response* to a level is the profile that such an item gets on average. A system's *mix* is the share of
    its items at each level, so its mean profile is its mix times the responses. `score` solves that for the mix.
    """

    def __init__(self, ratings: pd.DataFrame) -> None:
        known = self._known = _Profiles(ratings)
        consensus = np.bincount(known.item, ratings["consensus"].to_numpy() / known.item_size)
        self._bias = (known.by_item @ _LEVELS - consensus).mean()
        # A ridge regression of profiles on levels, which leans toward a plain shift at a level that has no items.
        levels, shifted = _on_levels(consensus), _on_levels(_LEVELS + self._bias)
        self._doubt = np.linalg.inv(levels.T @ levels + _PRIOR_ITEMS * np.eye(len(_LEVELS)))
        self._regression = levels @ self._doubt
        self._responses = shifted + self._regression.T @ (known.by_item - levels @ shifted)
        expected = levels @ self._responses
        misses, rating_misses = known.by_item - expected, known.chosen - expected[known.item]
        self._item_noise = misses.T @ misses / (len(levels) - (self._regression * levels).sum())
        self._rating_noise = rating_misses.T @ rating_misses / len(rating_misses)
        # (raters, levels): how much more often than the pool each rater chooses each score.
        self._evidence = known.by_rater(np.ones(len(known.item))) + _PRIOR_RATINGS
        self._habits = np.stack([known.by_rater(level) / self._evidence for level in rating_misses.T], axis=1)
        offsets = (self._bias + self._habits @ _LEVELS).tolist()
        self.offsets = dict(zip(ratings["rater"].cat.categories, offsets, strict=True))  # above 0 is lenient

    def score(self, ratings: pd.DataFrame) -> tuple[float, float, float]:
        """Estimate the mean true score of the items in one system's `ratings`, and the ends of its 95% interval."""
        rated, known, responses = _Profiles(ratings), self._known, self._responses
        items, profile = len(rated.by_item), rated.by_item.mean(axis=0)
        guess = _on_levels(rated.by_item @ _LEVELS - self._bias).mean(axis=0)  # the mix, if a plain shift were right
        weights = self._regression @ guess  # of the calibration items: those at the system's levels matter
        # A rater who has a larger part in the system's items than in those brings in their habits.
        surplus = rated.by_rater(1 / items / rated.item_size) - known.by_rater(weights[known.item] / known.item_size)
        surprise = profile - surplus @ self._habits - guess @ responses
        noise = (
            (rated.by_item - profile).T @ (rated.by_item - profile) / items / max(items - 1, 1)
            + self._item_noise * (guess @ self._doubt @ guess)
            + self._rating_noise * (surplus**2 / self._evidence).sum()
        )
        # The update of a normal prior. Where the pool scores two levels alike, the doubt between them remains.
        covariance = responses.T @ _MIX_COVARIANCE @ _LEVELS  # of the profile with the true score
        worth = np.linalg.pinv(responses.T @ _MIX_COVARIANCE @ responses + noise, 1e-9, hermitian=True) @ covariance
        score = guess @ _LEVELS + worth @ surprise
        variance = max(_LEVELS @ _MIX_COVARIANCE @ _LEVELS - worth @ covariance, 0)
        # Where raters differ in taste, each one's pulls add up to more than chance allows.
        ours, theirs = rated.pulls(np.full(items, 1 / items), worth), known.pulls(weights, worth)
        variance += max(((rated.by_rater(ours) - known.by_rater(theirs)) ** 2).sum() - ours @ ours - theirs @ theirs, 0)
        reach = stdtrit(max(min(items, len(weights)) - 1, 1), 0.975) * np.sqrt(variance)
        return tuple(np.clip([score, score - reach, score + reach], _LEVELS[0], _LEVELS[-1]).tolist())
