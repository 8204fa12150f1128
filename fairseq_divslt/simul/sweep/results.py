"""Scores the finished points of a sweep."""

import logging
from collections.abc import Sequence
from functools import partial

from fairseq_divslt.simul.sweep.evaluation_set import EvaluationSet
from fairseq_divslt.simul.sweep.points import Point
from fairseq_divslt.simul.sweep.report import Result
from fairseq_divslt.simul.sweep.scores import Scorer
from fairseq_divslt.simul.sweep.sentences import (
    logged_sentences,
    mostly_stops_early,
    resegmented,
    resegmented_sentences,
)

logger = logging.getLogger(__name__)


def score_points(points: Sequence[Point], evaluation_set: EvaluationSet, scorer: Scorer) -> list[Result]:
    """Return each point's result, and warn of the curves that `--mt-hold-stop` would change most."""
    talks, unit = evaluation_set.talks, evaluation_set.latency_unit
    results, stopping = [], []
    for point in points:
        if talks:
            records = point.store.resegmented(partial(resegmented, talks=talks, latency_unit=unit))
            sentences = resegmented_sentences(records, unit)
        else:
            sentences = logged_sentences(point.store.instances(), unit)
        results.append(Result(point.curve, point.policy.setting, scorer(sentences), point.store.folder))
        has_sentences = bool(talks) or not point.policy.long_form  # a whole talk is full of rightful stops
        if has_sentences and not point.policy.hold_stop and mostly_stops_early(sentences):
            stopping.append(point.curve)
    if stopping:
        logger.warning(
            "the model ends most unfinished sentences with a full stop, which is then written, under: %s. That can "
            "cost several BLEU. Try --mt-hold-stop on validation data, and give all policies the same choice.",
            "; ".join(dict.fromkeys(stopping)),
        )
    return results
