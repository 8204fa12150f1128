"""Turns ratings into systems' scores, their intervals and their comparisons.

Each group, which is one question in one direction, is scored by itself.

XSTS scores are corrected for the bias that a pool of raters shows on the calibration items. `shift`, which subtracts
the bias and can leave the scale, and `moderated` are the paper's. They take one bias to hold all along the scale, but
a lenient rater cannot score a perfect item above 5. `OrdinalCalibration` allows for that.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations, islice, pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

from fairseq_divslt.errors import UserError, first_few
from fairseq_divslt.human_eval.agreement import check_raters_of, measure_agreement, none_if_nan
from fairseq_divslt.human_eval.items import lookalikes
from fairseq_divslt.human_eval.progress import Unfinished
from fairseq_divslt.human_eval.protocols import DISAGREEMENT, XSTS, Protocol
from fairseq_divslt.human_eval.ratings import Ratings
from fairseq_divslt.human_eval.report import ALL_PAIRS_UP_TO, ItemScore, PairedDifference, PoolBias, Report, SystemScore
from fairseq_divslt.metrics.bootstrap import MAX_RESAMPLES, MIN_RESAMPLES, Resampler, central_interval

_LEVELS = np.array(XSTS.scale, dtype=float)

# What is assumed where the ratings say little.
_PRIOR_ITEMS = 0.2  # the weight, in items at each level, of the guess that the pool shifts all scores alike
_PRIOR_RATINGS = 4  # the weight, in ratings, of the guess that a rater is like the pool
_MIX_COVARIANCE = 0.3**2 * (np.eye(len(_LEVELS)) - 1 / len(_LEVELS))  # of a system's mix around that guess

_Group = tuple[str, str]  # a direction and a question
FEW_ITEMS = 20  # below this, a plain percentile bootstrap is clearly too narrow

_NEAR_END = 1  # point
_RATERS_NAMED = 5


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


def score_ratings(
    ratings: Ratings, calibration: str = "shift", resamples: int = 2000, seed: int = 1, list_items: bool = False
) -> Report:
    """Score `ratings`. `calibration` is shift, moderated, ordinal or none; `resamples` and `seed` set the bootstrap."""
    if not MIN_RESAMPLES <= resamples <= MAX_RESAMPLES:
        raise UserError(f"--resamples must be from {MIN_RESAMPLES} to {MAX_RESAMPLES}.")
    protocol, frame = ratings.protocol, ratings.frame
    if frame.empty:
        raise UserError("Every rating has been discarded, so there is nothing to score yet.")
    if frame["consensus"].notna().all():
        raise UserError("Only calibration items have ratings: a row with a consensus counts toward no system.")
    report = Report(protocol, calibration if protocol.calibrates else "none")
    if seed < 0:
        raise UserError("--seed must not be negative.")
    resampler = Resampler(resamples, seed)
    for group, rows in frame.groupby(["direction", "question"], observed=True):
        items, known, ordinal = _item_scores(rows, protocol), rows["consensus"].notna(), None
        agreement, biases = measure_agreement(group, rows)
        if report.method != "none" and known.any():
            ordinal = OrdinalCalibration(rows[known])
            if report.method == "ordinal":
                biases = [replace(bias, offset=ordinal.offsets[bias.rater]) for bias in biases]
        by_system = rows[~known].groupby("system", observed=True)
        for result in _score_group(report, group, items, resampler):
            if ordinal and (report.method == "ordinal" or _is_near_end(result, protocol)):
                result = _with_ordinal(result, report.method, *ordinal.score(by_system.get_group(result.system)))
            report.results.append(result)
        if list_items:
            report.items += _listed(group, items)
        report.agreement.append(agreement)
        report.raters += biases
        if ratings.unfinished is None:
            report.unfinished += _unfinished(group[0], items, protocol, pool=agreement.raters)
    # An item is listed once, for the question that lacks the most raters.
    neediest = {(u.direction, u.system, u.item): u for u in sorted(report.unfinished, key=lambda u: u.needed)}
    report.unfinished = ratings.unfinished or [neediest[key] for key in sorted(neediest)]
    report.rater_checks = check_raters_of(frame)
    report.notes = list(_notes(report, ratings, calibration))
    if all(result.calibrated is None for result in report.results):
        report.method = "none"
    settings = f"calibration:{report.method}|resamples:{resamples}|seed:{seed}"
    report.signature = f"protocol:{protocol.name}|item:{protocol.average}|{settings}"
    return report


def _item_scores(rows: pd.DataFrame, protocol: Protocol) -> pd.DataFrame:
    """Give a row for each item, with its score, the spread of its ratings and its number of raters."""
    by_item = rows.groupby("unit")
    scores, items = by_item["score"], rows.drop_duplicates("unit").set_index("unit")[["system", "item", "consensus"]]
    score, spread = scores.agg(protocol.average).astype(float), scores.max() - scores.min()
    return items.sort_index().assign(score=score, spread=spread, raters=by_item["rater"].nunique())


def _listed(group: _Group, items: pd.DataFrame) -> Iterator[ItemScore]:
    direction, question = group
    for row in items.itertuples():
        consensus = none_if_nan(row.consensus)
        yield ItemScore(direction, question, row.system, row.item, row.raters, row.score, row.spread, consensus)


def _score_group(report: Report, group: _Group, items: pd.DataFrame, resampler: Resampler) -> list[SystemScore]:
    """Give the group's results, best first, and add its pool's bias and its comparisons to `report`."""
    errors = (items["score"] - items["consensus"]).dropna().to_numpy()
    scale, bias, bias_draws = report.protocol.scale, None, None
    if report.protocol.calibrates and len(errors):
        bias, bias_draws = float(errors.mean()), _draw_means(resampler, errors, group)
        report.calibration.append(PoolBias(*group, len(errors), bias, *_interval(bias_draws, len(errors))))
    systems = dict(iter(items[items["consensus"].isna()].groupby("system", observed=True)))
    results = []
    for system, rows in systems.items():
        scores = rows["score"].to_numpy()
        raw = float(scores.mean())
        draws = _draw_means(resampler, scores, (*group, system)).clip(scale[0], scale[-1])
        calibrated: dict[str, float] = {}
        if bias is not None and bias_draws is not None and report.method != "none":
            calibrated = {name: float(calibrate(raw, bias)) for name, calibrate in CALIBRATIONS.items()}
            if report.method in CALIBRATIONS:
                draws = CALIBRATIONS[report.method](draws, bias_draws)
        chosen, shift, moderated = map(calibrated.get, (report.method, "shift", "moderated"))
        interval, shares = _interval(draws, len(scores)), (float((scores >= 3).mean()), float((scores >= 4).mean()))
        results.append(SystemScore(*group, system, len(scores), raw, chosen, *interval, shift, moderated, *shares))
    results.sort(key=lambda result: -result.raw)
    report.comparisons += _comparisons(group, {result.system: systems[result.system] for result in results}, resampler)
    return results


def _with_ordinal(result: SystemScore, method: str, score: float, low: float, high: float) -> SystemScore:
    """Put the ordinal calibration's figures into `result`. Under another `method`, they only widen its interval."""
    if method == "ordinal":
        result = replace(result, calibrated=score)
    if result.ci_low is None or result.ci_high is None:
        return result
    if method != "ordinal":
        low, high = min(low, result.ci_low), max(high, result.ci_high)
    return replace(result, ci_low=low, ci_high=high)


def _draw_means(resampler: Resampler, values: np.ndarray, key: tuple[str, ...]) -> np.ndarray:
    """Resample the mean of `values`. A bootstrap of few is too narrow, so it is then spread to Student's t."""
    draws, count = resampler.means(values, key), len(values)
    if not 1 < count < FEW_ITEMS:
        return draws
    spread = stdtrit(count - 1, 0.975) / ndtri(0.975) * np.sqrt(count / (count - 1))
    return values.mean() + spread * (draws - values.mean())


def _interval(draws: np.ndarray, items: int) -> tuple[float | None, float | None]:
    return central_interval(draws, interpolate=True) if items > 1 else (None, None)


def _comparisons(group: _Group, systems: dict[str, pd.DataFrame], resampler: Resampler) -> Iterator[PairedDifference]:
    """Compare every two systems on the items that both have. The pool's bias falls on both, so raw scores serve."""
    ids = {system: rows["item"].cat.codes.to_numpy() for system, rows in systems.items()}
    scores = {system: rows["score"].to_numpy() for system, rows in systems.items()}
    for system, other in combinations(systems, 2) if len(systems) <= ALL_PAIRS_UP_TO else pairwise(systems):
        shared, ours, theirs = np.intersect1d(ids[system], ids[other], assume_unique=True, return_indices=True)
        if len(shared) > 1:
            differences, key = scores[system][ours] - scores[other][theirs], (*group, system, other)
            interval = central_interval(_draw_means(resampler, differences, key), interpolate=True)
            p_value = resampler.sign_flip_p(differences, key)
            yield PairedDifference(*key, len(shared), float(differences.mean()), *interval, p_value)


def _unfinished(direction: str, items: pd.DataFrame, protocol: Protocol, pool: int) -> Iterator[Unfinished]:
    """Work out from a table's ratings alone which items need more raters. `pool` is its number of raters."""
    wanted = (protocol.raters or pool) + protocol.extra_raters * (items["spread"] >= DISAGREEMENT)
    short = items.assign(needed=wanted - items["raters"])[wanted > items["raters"]]
    for system, item, raters, needed in short[["system", "item", "raters", "needed"]].itertuples(index=False):
        yield Unfinished(direction, system, item, raters, needed)


def _is_near_end(result: SystemScore, protocol: Protocol) -> bool:
    """Tell whether a score lies where the pool's bias acts otherwise than on the calibration items as a whole."""
    low, high = protocol.scale[0] + _NEAR_END, protocol.scale[-1] - _NEAR_END
    return not (low <= result.raw <= high and low <= result.score <= high)


def _notes(report: Report, ratings: Ratings, calibration: str) -> Iterator[str]:
    """Say what a reader must know before quoting the `report`. `calibration` is the method that was asked for."""
    uncalibrated = sorted({result.direction for result in report.results if result.calibrated is None})
    if not report.protocol.calibrates:
        yield f"Scores are uncalibrated: {report.protocol.name.upper()} ratings are never calibrated."
        if count := ratings.frame["consensus"].count():
            yield f"Ratings with a consensus, which count toward no system: {count}."
    elif calibration == "none":
        yield "Scores are uncalibrated, as asked."
    elif uncalibrated:
        where = f" in {', '.join(uncalibrated)}" if any(uncalibrated) else ""
        why = "no calibration item has been rated"
        why = "--where keeps no calibration rating" if ratings.lost_calibration else why
        yield f"Scores{where} are uncalibrated: {why}. Compare them within one pool only."
    near_end = any(r.calibrated is not None and _is_near_end(r, report.protocol) for r in report.results)
    if near_end and calibration != "ordinal":
        yield (
            "A score lies within a point of the scale's end, where the pool's bias acts otherwise. Its interval is "
            "widened to hold that of --calibration ordinal, which is more exact there."
        )

    frame = ratings.frame
    yield from islice(lookalikes("rater", (("Two raters may be one", name) for name in frame["rater"].unique())), 1)
    if report.protocol.raters and report.protocol.extra_raters and not ratings.from_campaign:  # it has late ratings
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

    if ratings.discarded:
        yield f"Ratings that the organiser discarded, which count nowhere: {ratings.discarded}."
    if flagged := [f"{check.rater} ({check.flag})" for check in report.rater_checks if check.flag]:
        named = first_few(flagged, _RATERS_NAMED)
        yield f"Raters who stand out: {named}. Their ratings count. See --table rater_checks."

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
