"""Calibrates systems' scores by fitting `ordinal_model`, and gives them intervals.

A system's score is the mean true score of its items. Its interval counts four kinds of luck: which test items were
drawn, which calibration items, how each rater's offset happened to be estimated, and which raters were in the pool.
The last matters where raters differ in taste, so that one favours a system which another dislikes.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval.ordinal_model import Evaluation, OrdinalModel

MAX_RATERS, MAX_SYSTEMS = 500, 200  # in one pool: fitting solves equations in all their parameters at once

_MAX_STEPS = 200
_CLOSE_ENOUGH = 1e-3  # the squared length, in standard errors, of a step that is not worth taking


@dataclass(frozen=True)
class OrdinalFit:
    """The calibrated scores of one pool."""

    scores: dict[str, tuple[float, float, float]]  # by system: the score, and the two ends of its 95% interval
    offsets: dict[str, float]  # by rater, in points, with the pool's bias in it; above 0 is lenient


def fit_ordinal(ratings: pd.DataFrame, scale: range) -> OrdinalFit:
    """Fit the rows of `Ratings.frame` for one direction and question. They must hold test and calibration items."""
    item, _ = pd.factorize(ratings["unit"], sort=True)
    rater, raters = pd.factorize(ratings["rater"], sort=True)
    items = ratings.iloc[np.unique(item, return_index=True)[1]]
    system, systems = pd.factorize(items["system"].where(items["consensus"].isna()), sort=True)
    if len(raters) > MAX_RATERS or len(systems) > MAX_SYSTEMS:
        raise UserError(
            f"--calibration ordinal takes up to {MAX_RATERS} raters and {MAX_SYSTEMS} systems in a direction, and one "
            f"has {len(raters)} and {len(systems)}. Pick some with --where, or use --calibration shift."
        )
    model = OrdinalModel(scale, item, rater, ratings["score"].to_numpy(), system, items["consensus"].to_numpy())
    parameters, state = maximise(model)
    scores = state.shares @ model.levels
    freedom = np.maximum(np.bincount(system[model.is_test]) - 1, 1)
    reach = stdtrit(freedom, 0.975) * np.sqrt(_variances(model, parameters, state))
    figures = np.stack([scores, scores - reach, scores + reach], axis=1).clip(scale[0], scale[-1]).tolist()
    return OrdinalFit(
        {name: (score, low, high) for name, (score, low, high) in zip(systems, figures, strict=True)},
        dict(zip(raters, model.traits(parameters)[0].ravel().tolist(), strict=True)),
    )


def maximise(model: OrdinalModel) -> tuple[np.ndarray, Evaluation]:
    """Find the most probable parameters by Newton's method, with the items' squared gradients as the curvature."""
    parameters = model.prior_mean
    state = model.evaluate(parameters)
    for _ in range(_MAX_STEPS):
        slopes = model.slopes(parameters, state)
        by_item = model.item_gradients(state, model.rating_gradients(state, slopes))
        gradient = np.asarray(by_item.sum(axis=0)).ravel() - model.prior_precision @ (parameters - model.prior_mean)
        step = np.linalg.solve(model.prior_precision + (by_item.T @ by_item).toarray(), gradient)
        if step @ gradient < _CLOSE_ENOUGH:
            return parameters, state
        step /= max(1, np.abs(step).max() / 2)
        while (tried := model.evaluate(parameters + step)).log_posterior < state.log_posterior + step @ gradient / 4:
            step /= 2
        parameters, state = parameters + step, tried
    raise UserError("The ordinal model does not settle on these ratings. Use --calibration shift.")


def _variances(model: OrdinalModel, parameters: np.ndarray, state: Evaluation) -> np.ndarray:
    """Give the variance of each system's score, by the delta method."""
    slopes = model.slopes(parameters, state)
    by_rating = model.rating_gradients(state, slopes)
    by_item = model.item_gradients(state, by_rating)
    tests, calibration = by_item[model.is_test], by_item[~model.is_test]
    expected = model.calibration_information(state, slopes)
    information = model.prior_precision + (tests.T @ tests).toarray() + expected

    score_gradients = np.zeros((len(parameters), model.systems))
    by_logit = state.shares * (model.levels - (state.shares @ model.levels)[:, None])
    places = model.first_share + np.arange(by_logit.size).reshape(by_logit.shape)
    score_gradients[places, np.arange(model.systems)[:, None]] = by_logit
    influence = np.linalg.solve(information, score_gradients)
    # Calibration items stray further than the model expects if, say, their consensus is itself unsure.
    strayed = ((calibration @ influence) ** 2).sum(axis=0) - (influence * (expected @ influence)).sum(axis=0)
    tastes = _taste_variances(model, by_rating[:, model.gaps])
    return (influence * score_gradients).sum(axis=0) + strayed.clip(min=0) + tastes


def _taste_variances(model: OrdinalModel, surprises: np.ndarray) -> np.ndarray:
    """Give what each score's variance gains from raters whose offset differs from one system to the next.

    A rating's surprise is its pull on its rater's offset. Without tastes, one rater's surprises on one system add up
    to no more than chance allows; the excess gives the variance of a taste. Calibration items count as one more system.
    """
    shape = (model.systems + 1, model.raters)
    cell = np.ravel_multi_index((model.system[model.item] % shape[0], model.rater), shape)
    counts, sums, squares = (
        np.bincount(cell, weights, shape[0] * shape[1]).reshape(shape) for weights in (None, surprises, surprises**2)
    )
    # Fitting has already taken up a part of each sum: in the rater's offset, and in the system's shares.
    free = (1 - counts / counts.sum(axis=0)) * (1 - counts / counts.sum(axis=1, keepdims=True))
    taste = max(0, (sums**2 - free * squares).sum()) / max((free * squares**2).sum(), 1)
    concentration = ((counts / counts.sum(axis=1, keepdims=True)) ** 2).sum(axis=1)  # 1 / the number of raters, if even
    return taste * (concentration[:-1] + concentration[-1])
