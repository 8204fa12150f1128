"""The likelihood of one pool's ratings under an ordinal model with an offset for each rater.

Each item has a true score, one of the `levels` at half-point steps along the scale. A rater's impression of it is the
true score, plus that rater's offset, plus normal noise. The pool's cut points divide impressions into the scores that
can be given. With some chance, their lapse rate, a rater clicks at random instead. Offset, noise and lapse rate are
the rater's three traits.

A calibration item's true score is its consensus. The true scores of a system's items are unknown, and so are the
system's shares: how many of its items lie at each level.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag
from scipy.special import expit, log_softmax, logit, ndtr

# The priors are normal, and matter only where ratings are few. Traits are in points, log points and logits.
_USUAL_TRAITS = np.array([0, np.log(0.6), logit(0.01)])
_POOL_TRAIT_SDS = np.array([1.0, 0.5, 1.0])  # by which a whole pool may differ from the usual
_RATER_TRAIT_SDS = np.array([0.5, 0.2, 1.0])  # by which a rater may differ from their pool
_STRETCH_SD, _GAP_SD = 0.1, 0.1  # of the logarithms of the gaps between cut points: all together, and each alone
# The logits of a system's shares lie near a parabola, but for the two ends of the scale, where items pile up.
_SLOPE_SD, _CURVE_SD, _END_SD, _LEVEL_SD = 1.0, 0.5, 1.5, 0.3

_STEP = 0.5  # between levels
TRAITS = len(_USUAL_TRAITS)


@dataclass(frozen=True)
class Evaluation:
    """What the model says at one vector of parameters."""

    log_posterior: float  # up to a constant
    chances: np.ndarray  # (raters, scores, levels): of each score from each rater, given the true score
    shares: np.ndarray  # (systems, levels)
    beliefs: np.ndarray  # (items, levels): the chance of each true score, given the item's ratings


class OrdinalModel:
    """One pool's ratings, and the functions of the parameters that fitting them needs.

    `item`, `rater` and `score` have an entry for each rating; items and raters are numbered from 0. `system` and
    `consensus` have one for each item: a system's number and NaN, or -1 and the consensus of a calibration item.

    The parameters are one vector of unbounded numbers: the logarithms of the gaps between cut points, then each
    rater's traits, and from `first_share` on the logits of each system's shares. A rating depends on the gaps and on
    its rater's traits, which together are its local parameters.
    """

    def __init__(
        self,
        scale: range,
        item: np.ndarray,
        rater: np.ndarray,
        score: np.ndarray,
        system: np.ndarray,
        consensus: np.ndarray,
    ) -> None:
        self.scale, self.item, self.rater, self.system = scale, item, rater, system
        self.levels = np.arange(scale[0], scale[-1] + _STEP, _STEP)
        self.raters, self.systems, self.gaps = int(rater.max()) + 1, int(system.max()) + 1, len(scale) - 2
        self.first_share = self.gaps + TRAITS * self.raters
        self.is_test = system >= 0
        self._answer = rater * len(scale) + score - scale[0]  # numbers each pair of a rater and a score
        self._answers_by_item = sparse.csr_matrix(
            (np.ones(len(item)), (item, self._answer)), (len(system), self.raters * len(scale))
        )
        # A consensus between two levels is the mixture of them that has the same mean.
        self._known = np.clip(1 - np.abs(consensus[~self.is_test, None] - self.levels) / _STEP, 1e-300, 1)
        # (raters, local parameters): the place of each in the vector.
        self._places = np.hstack(
            [
                np.tile(np.arange(self.gaps), (self.raters, 1)),
                np.arange(self.gaps, self.first_share).reshape(-1, TRAITS),
            ]
        )
        below = np.tri(self.gaps + 1, self.gaps, -1)
        self._cuts_from_gaps = below - below.mean(axis=0)  # as distances from the middle of the scale

        self.prior_mean = np.concatenate(
            [np.zeros(self.gaps), np.tile(_USUAL_TRAITS, self.raters), np.zeros(self.systems * len(self.levels))]
        )
        self.prior_precision = block_diag(*map(np.linalg.inv, self._prior_covariances()))

    def _prior_covariances(self) -> list[np.ndarray]:
        """Give one for the gaps, one for all raters' traits, and one for each system's shares."""
        gaps = _STRETCH_SD**2 + _GAP_SD**2 * np.eye(self.gaps)
        traits = np.kron(np.ones((self.raters, self.raters)), np.diag(_POOL_TRAIT_SDS**2))
        traits += np.kron(np.eye(self.raters), np.diag(_RATER_TRAIT_SDS**2))
        centred, each = self.levels - self.levels.mean(), np.eye(len(self.levels))
        shapes = np.vstack([_SLOPE_SD * centred, _CURVE_SD * centred**2, _END_SD * each[[0, -1]], _LEVEL_SD * each])
        return [gaps, traits, *[1 + shapes.T @ shapes] * self.systems]  # adding to all logits changes no share

    def traits(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give the raters' offsets, noise and lapse rates, each as (raters, 1, 1)."""
        offset, log_noise, logit_lapse = parameters[self.gaps : self.first_share].reshape(-1, TRAITS).T[..., None, None]
        return offset, np.exp(log_noise), expit(logit_lapse)

    def _margins(self, parameters: np.ndarray) -> np.ndarray:
        """Give (raters, cut points, levels): by how many times the noise a cut point is above the mean impression."""
        offset, noise, _ = self.traits(parameters)
        cuts = self.levels.mean() + self._cuts_from_gaps @ np.exp(parameters[: self.gaps])
        return (cuts[:, None] - self.levels - offset) / noise

    def evaluate(self, parameters: np.ndarray) -> Evaluation:
        """Work out the posterior density at `parameters`, and what each item's true score is then likely to be."""
        lapse_rate = self.traits(parameters)[2]
        attentive = np.diff(ndtr(self._margins(parameters)), axis=1, prepend=0, append=1)
        chances = (1 - lapse_rate) * attentive + lapse_rate / len(self.scale)
        log_shares = log_softmax(parameters[self.first_share :].reshape(self.systems, -1), axis=1)
        joint = self._answers_by_item @ np.log(chances).reshape(-1, len(self.levels))
        joint[self.is_test] += log_shares[self.system[self.is_test]]
        joint[~self.is_test] += np.log(self._known)
        peak = joint.max(axis=1, keepdims=True)
        beliefs = np.exp(joint - peak)
        total = beliefs.sum(axis=1, keepdims=True)
        stray = parameters - self.prior_mean
        log_prior = -stray @ self.prior_precision @ stray / 2
        return Evaluation(float((peak + np.log(total)).sum() + log_prior), chances, np.exp(log_shares), beliefs / total)

    def slopes(self, parameters: np.ndarray, state: Evaluation) -> np.ndarray:
        """Give (raters, scores, levels, local parameters): the derivatives of the logarithms of `state.chances`."""
        margins, (_, noise, lapse_rate) = self._margins(parameters), self.traits(parameters)
        margin_slopes = np.empty((*margins.shape, self.gaps + 2))
        margin_slopes[..., :-2] = (self._cuts_from_gaps * np.exp(parameters[: self.gaps]))[:, None] / noise[..., None]
        margin_slopes[..., -2], margin_slopes[..., -1] = -1 / noise, -margins
        density = (1 - lapse_rate) * np.exp(-(margins**2) / 2) / np.sqrt(2 * np.pi)
        attentive = np.diff(density[..., None] * margin_slopes, axis=1, prepend=0, append=0)
        by_lapse = lapse_rate * (1 / len(self.scale) - state.chances)
        return np.concatenate([attentive, by_lapse[..., None]], axis=-1) / state.chances[..., None]

    def rating_gradients(self, state: Evaluation, slopes: np.ndarray) -> np.ndarray:
        """Give (ratings, local parameters): each rating's part in the gradient of the log-likelihood."""
        return np.einsum("nl,nlp->np", state.beliefs[self.item], slopes.reshape(-1, *slopes.shape[2:])[self._answer])

    def item_gradients(self, state: Evaluation, rating_gradients: np.ndarray) -> sparse.csr_matrix:
        """Give (items, parameters): the gradient of each item's log-likelihood."""
        tests, width = np.flatnonzero(self.is_test), len(self.levels)
        share_places = self.first_share + width * self.system[tests, None] + np.arange(width)
        by_share = state.beliefs[tests] - state.shares[self.system[tests]]
        rows = np.concatenate([self.item.repeat(rating_gradients.shape[1]), tests.repeat(width)])
        columns = np.concatenate([self._places[self.rater].ravel(), share_places.ravel()])
        values = np.concatenate([rating_gradients.ravel(), by_share.ravel()])
        return sparse.csr_matrix((values, (rows, columns)), (len(self.system), self.first_share + state.shares.size))

    def calibration_information(self, state: Evaluation, slopes: np.ndarray) -> np.ndarray:
        """Give (parameters, parameters): the information that the model expects of the calibration ratings."""
        seen = (self._answers_by_item[~self.is_test].T @ self._known).reshape(state.chances.shape)
        by_rater = np.einsum("rkl,rklp,rklq->rpq", seen.sum(axis=1, keepdims=True) * state.chances, slopes, slopes)
        information = np.zeros((self.first_share + state.shares.size,) * 2)
        np.add.at(information, (self._places[:, :, None], self._places[:, None]), by_rater)
        return information
