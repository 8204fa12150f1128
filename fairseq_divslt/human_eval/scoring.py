"""From ratings to systems' scores, their intervals and their comparisons."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations, pairwise

import numpy as np
import pandas as pd

from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval.agreement import Agreement, RaterBias, measure_agreement
from fairseq_divslt.human_eval.calibration import CALIBRATIONS
from fairseq_divslt.human_eval.progress import Unfinished
from fairseq_divslt.human_eval.protocols import DISAGREEMENT, Protocol
from fairseq_divslt.human_eval.ratings import Ratings
from fairseq_divslt.human_eval.resampling import MAX_RESAMPLES, Resampler, interval

_FEW_ITEMS = 20  # below this, a percentile bootstrap is clearly too narrow
_NEAR_END = 0.5  # points
_ALL_PAIRS_UP_TO = 100  # systems

_Group = tuple[str, str]  # a direction and a question


@dataclass(frozen=True)
class Result:
    direction: str
    question: str
    system: str
    items: int
    raw: float
    calibrated: float | None
    ci_low: float | None  # of `calibrated` where there is one, else of `raw`
    ci_high: float | None
    shift: float | None
    moderated: float | None
    at_least_3: float  # share of the raw item scores, from 0 to 1
    at_least_4: float

    @property
    def score(self) -> float:
        return self.raw if self.calibrated is None else self.calibrated


@dataclass(frozen=True)
class PoolBias:
    direction: str
    question: str
    items: int
    bias: float  # above 0, the pool is lenient
    ci_low: float | None
    ci_high: float | None


@dataclass(frozen=True)
class Comparison:
    direction: str
    question: str
    system: str
    other: str
    items: int  # that both systems have
    difference: float  # in raw score
    ci_low: float
    ci_high: float
    p_value: float


@dataclass
class Report:
    protocol: Protocol
    method: str  # the calibration that was applied, or "none"
    signature: str = ""
    results: list[Result] = field(default_factory=list)
    calibration: list[PoolBias] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    agreement: list[Agreement] = field(default_factory=list)
    raters: list[RaterBias] = field(default_factory=list)
    unfinished: list[Unfinished] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def score_ratings(ratings: Ratings, calibration: str = "shift", resamples: int = 2000, seed: int = 1) -> Report:
    if not 100 <= resamples <= MAX_RESAMPLES:
        raise UserError(f"--resamples must be from 100 to {MAX_RESAMPLES}.")
    protocol, frame = ratings.protocol, ratings.frame
    if frame["consensus"].notna().all():
        raise UserError("Only calibration items have ratings: a row with a consensus counts toward no system.")
    report = Report(protocol, calibration if protocol.calibrates else "none")
    if seed < 0:
        raise UserError("--seed must not be negative.")
    resampler = Resampler(resamples, seed)
    for group, rows in frame.groupby(["direction", "question"], observed=True):
        items = _item_scores(rows, protocol)
        _score_group(report, group, items, resampler)
        agreement, biases = measure_agreement(group, rows)
        report.agreement.append(agreement)
        report.raters += biases
        if ratings.unfinished is None:
            report.unfinished += _unfinished(group[0], items, protocol, pool=agreement.raters)
    report.unfinished = ratings.unfinished or _once_per_item(report.unfinished)
    report.notes = [*_notes(report, frame, calibration)]
    if all(result.calibrated is None for result in report.results):
        report.method = "none"
    report.signature = (
        f"protocol:{protocol.name}|item:{protocol.average}|calibration:{report.method}"
        f"|resamples:{resamples}|seed:{seed}"
    )
    return report


def _item_scores(rows: pd.DataFrame, protocol: Protocol) -> pd.DataFrame:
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


def _score_group(report: Report, group: _Group, items: pd.DataFrame, resampler: Resampler) -> None:
    errors = (items["score"] - items["consensus"]).dropna().to_numpy()
    bias = bias_draws = None
    if report.protocol.calibrates and len(errors):
        bias, bias_draws = float(errors.mean()), resampler.means(errors, group)
        report.calibration.append(PoolBias(*group, len(errors), bias, *_interval(bias_draws, len(errors))))
    systems = dict(iter(items[items["consensus"].isna()].groupby("system", observed=True)))
    results = []
    for system, rows in systems.items():
        scores = rows["score"].to_numpy()
        raw, draws = float(scores.mean()), resampler.means(scores, (*group, system))
        calibrated: dict[str, float] = {}
        if bias is not None and bias_draws is not None and report.method != "none":
            calibrated = {name: float(calibrate(raw, bias)) for name, calibrate in CALIBRATIONS.items()}
            draws = CALIBRATIONS[report.method](draws, bias_draws)
        results.append(
            Result(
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
    report.results += results
    report.comparisons += _comparisons(group, {result.system: systems[result.system] for result in results}, resampler)


def _interval(draws: np.ndarray, items: int) -> tuple[float | None, float | None]:
    return interval(draws) if items > 1 else (None, None)


def _comparisons(group: _Group, systems: dict[str, pd.DataFrame], resampler: Resampler) -> Iterator[Comparison]:
    """Every two systems, on the items that both have. The pool's bias falls on both, so raw scores serve."""
    ids = {system: rows["item"].cat.codes.to_numpy() for system, rows in systems.items()}
    scores = {system: rows["score"].to_numpy() for system, rows in systems.items()}
    for system, other in combinations(systems, 2) if len(systems) <= _ALL_PAIRS_UP_TO else pairwise(systems):
        shared, ours, theirs = np.intersect1d(ids[system], ids[other], assume_unique=True, return_indices=True)
        if len(shared) > 1:
            differences = scores[system][ours] - scores[other][theirs]
            key = (*group, system, other)
            yield Comparison(
                *key,
                len(shared),
                float(differences.mean()),
                *interval(resampler.means(differences, key)),
                resampler.sign_flip_p(differences, key),
            )


def _unfinished(direction: str, items: pd.DataFrame, protocol: Protocol, pool: int) -> Iterator[Unfinished]:
    wanted = (protocol.raters or pool) + protocol.extra_raters * (items["spread"] >= DISAGREEMENT)
    short = items.assign(needed=wanted - items["raters"])[wanted > items["raters"]]
    for system, item, raters, needed in short[["system", "item", "raters", "needed"]].itertuples(index=False):
        yield Unfinished(direction, system, item, raters, needed)


def _once_per_item(unfinished: list[Unfinished]) -> list[Unfinished]:
    """An item is listed by the question that lacks the most raters."""
    neediest = {(u.direction, u.system, u.item): u for u in sorted(unfinished, key=lambda u: u.needed)}
    return [neediest[key] for key in sorted(neediest)]


def _notes(report: Report, frame: pd.DataFrame, calibration: str) -> Iterator[str]:
    """What a reader must know before quoting the figures."""
    uncalibrated = sorted({result.direction for result in report.results if result.calibrated is None})
    if not report.protocol.calibrates:
        yield f"Scores are uncalibrated: {report.protocol.name.upper()} ratings are never calibrated."
        if count := frame["consensus"].count():
            yield f"Ratings with a consensus, which count toward no system: {count}."
    elif calibration == "none":
        yield "Scores are uncalibrated, as asked."
    elif uncalibrated:
        where = f" in {', '.join(uncalibrated)}" if any(uncalibrated) else ""
        yield f"Scores{where} are uncalibrated: no calibration item has been rated. Compare them within one pool only."
    low, high = report.protocol.scale[0] + _NEAR_END, report.protocol.scale[-1] - _NEAR_END
    if any(not low <= score <= high for r in report.results if r.calibrated is not None for score in (r.raw, r.score)):
        yield (
            f"A score lies outside {low} to {high}. So near the scale's end, the pool's bias acts otherwise than on "
            "the calibration items, and the interval does not allow for that."
        )
    if repeats := int((frame.groupby(["unit", "rater"], observed=True).size() > 1).sum()):
        yield f"Cases of a rater scoring one item more than once: {repeats}. Every rating counts in the scores."
    if report.unfinished:
        yield f"Items that still need raters: {len(report.unfinished)}. Each counts with the ratings that it has."
    sizes = [result.items for result in report.results]
    if report.method != "none":
        sizes += [pool.items for pool in report.calibration]
    if min(sizes) < _FEW_ITEMS:
        yield f"Intervals that rest on under {_FEW_ITEMS} test or calibration items are too narrow."
    systems = max(Counter((result.direction, result.question) for result in report.results).values())
    if systems > 1 and not report.comparisons:
        yield "No systems are compared: that takes two or more item ids that both systems have ratings for."
    elif systems > _ALL_PAIRS_UP_TO:
        yield f"With over {_ALL_PAIRS_UP_TO} systems, each is compared only with the next in rank."
