"""Turns ratings into systems' scores, their intervals and their comparisons.

Each group, which is one question in one direction, is scored by itself.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval.agreement import measure_agreement, none_if_nan
from fairseq_divslt.human_eval.calibration import CALIBRATIONS, OrdinalCalibration
from fairseq_divslt.human_eval.notes import FEW_ITEMS, is_near_end, write_notes
from fairseq_divslt.human_eval.progress import Unfinished
from fairseq_divslt.human_eval.protocols import DISAGREEMENT, Protocol
from fairseq_divslt.human_eval.rater_checks import check_raters_of
from fairseq_divslt.human_eval.ratings import Ratings
from fairseq_divslt.human_eval.report import ALL_PAIRS_UP_TO, ItemScore, PairedDifference, PoolBias, Report, SystemScore
from fairseq_divslt.metrics.bootstrap import MAX_RESAMPLES, MIN_RESAMPLES, Resampler, central_interval

_Group = tuple[str, str]  # a direction and a question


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
            if ordinal and (report.method == "ordinal" or is_near_end(result, protocol)):
                result = _with_ordinal(result, report.method, *ordinal.score(by_system.get_group(result.system)))
            report.results.append(result)
        if list_items:
            report.items += _listed(group, items)
        report.agreement.append(agreement)
        report.raters += biases
        if ratings.unfinished is None:
            report.unfinished += _unfinished(group[0], items, protocol, pool=agreement.raters)
    report.unfinished = ratings.unfinished or _once_per_item(report.unfinished)
    report.rater_checks = check_raters_of(frame)
    report.notes = write_notes(report, ratings, calibration)
    if all(result.calibrated is None for result in report.results):
        report.method = "none"
    report.signature = (
        f"protocol:{protocol.name}|item:{protocol.average}|calibration:{report.method}"
        f"|resamples:{resamples}|seed:{seed}"
    )
    return report


def _item_scores(rows: pd.DataFrame, protocol: Protocol) -> pd.DataFrame:
    """Give a row for each item, with its score, the spread of its ratings and its number of raters."""
    by_item = rows.groupby("unit")
    scores = by_item["score"]
    return (
        rows.drop_duplicates("unit")
        .set_index("unit")[["system", "item", "consensus"]]
        .sort_index()
        .assign(
            score=scores.agg(protocol.average).astype(float),
            spread=scores.max() - scores.min(),
            raters=by_item["rater"].nunique(),
        )
    )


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
        results.append(
            SystemScore(
                *group,
                system,
                len(scores),
                raw,
                calibrated.get(report.method),
                *_interval(draws, len(scores)),
                shift=calibrated.get("shift"),
                moderated=calibrated.get("moderated"),
                at_least_3=float((scores >= 3).mean()),
                at_least_4=float((scores >= 4).mean()),
            )
        )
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
            differences = scores[system][ours] - scores[other][theirs]
            key = (*group, system, other)
            yield PairedDifference(
                *key,
                len(shared),
                float(differences.mean()),
                *central_interval(_draw_means(resampler, differences, key), interpolate=True),
                resampler.sign_flip_p(differences, key),
            )


def _unfinished(direction: str, items: pd.DataFrame, protocol: Protocol, pool: int) -> Iterator[Unfinished]:
    """Work out from a table's ratings alone which items need more raters. `pool` is its number of raters."""
    wanted = (protocol.raters or pool) + protocol.extra_raters * (items["spread"] >= DISAGREEMENT)
    short = items.assign(needed=wanted - items["raters"])[wanted > items["raters"]]
    for system, item, raters, needed in short[["system", "item", "raters", "needed"]].itertuples(index=False):
        yield Unfinished(direction, system, item, raters, needed)


def _once_per_item(unfinished: list[Unfinished]) -> list[Unfinished]:
    """List each item once, for the question that lacks the most raters."""
    neediest = {(u.direction, u.system, u.item): u for u in sorted(unfinished, key=lambda u: u.needed)}
    return [neediest[key] for key in sorted(neediest)]
