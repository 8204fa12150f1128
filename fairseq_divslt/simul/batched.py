"""Runs many streams side by side, so that their chunks are translated in batches, and equal chunks only once."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fairseq_divslt.backends.base import Backend, Continuation, Request
from fairseq_divslt.simul.policies.predicted import PredictingSegmenter
from fairseq_divslt.simul.policy import Policy
from fairseq_divslt.simul.predictors import Predictor
from fairseq_divslt.simul.sources.units import Unit
from fairseq_divslt.simul.stream import Exchange, Step, Stream


def run_together(jobs: Sequence[tuple[Backend, Policy]], sources: Sequence[Sequence[Unit]]) -> list[list[list[Step]]]:
    """Return, for each job and each source, the steps that a stream of its own would take."""
    policies = _sharing_predictions([policy for _, policy in jobs], sources)
    steps: list[list[list[Step]]] = [[[] for _ in sources] for _ in jobs]
    by_backend: dict[Backend, list[Exchange]] = {}
    for (backend, _), policy, job_steps in zip(jobs, policies, steps, strict=True):
        for units, found in zip(sources, job_steps, strict=True):
            by_backend.setdefault(backend, []).append(_translate(Stream(backend, policy), units, found))
    for backend, exchanges in by_backend.items():
        _answer_in_rounds(backend, exchanges)
    return steps


def _sharing_predictions(policies: Sequence[Policy], sources: Sequence[Sequence[Unit]]) -> list[Policy]:
    """Return copies of the policies that make each prediction once between them."""
    sentences = [[unit.text for unit in units[:-1]] for units in sources]  # no cut is sought at the last unit
    shared: dict[Predictor[Any], Predictor[Any]] = {}

    def sharing(policy: Policy) -> Policy:
        segmenter = copy.copy(policy.segmenter)
        if isinstance(segmenter, PredictingSegmenter):
            if segmenter.predictor not in shared:
                shared[segmenter.predictor] = segmenter.predictor.for_batch(sentences)
            segmenter.predictor = shared[segmenter.predictor]
        return replace(policy, segmenter=segmenter)

    return list(map(sharing, policies))


def _translate(stream: Stream, units: Sequence[Unit], steps: list[Step]) -> Exchange:
    for number, unit in enumerate(units, 1):
        steps += yield from stream.take(unit, last=number == len(units))
    return steps


def _answer_in_rounds(backend: Backend, exchanges: Sequence[Exchange]) -> None:
    """In each round, every stream goes on until it makes a request that has not been answered before."""
    known: dict[Request, Continuation] = {}

    def next_unknown(exchange: Exchange, answered: Request | None) -> Request | None:
        try:
            request = exchange.send(known[answered]) if answered else next(exchange)
            while request in known:
                request = exchange.send(known[request])
        except StopIteration:
            return None
        return request

    waiting: list[tuple[Exchange, Any]] = [(exchange, None) for exchange in exchanges]
    while waiting := [(exchange, new) for exchange, old in waiting if (new := next_unknown(exchange, old))]:
        requests = list(dict.fromkeys(request for _, request in waiting))
        known.update(zip(requests, backend.extend(requests), strict=True))
