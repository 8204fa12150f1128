"""Runs many streams side by side, so that their chunks are translated in batches, and equal chunks only once."""

import copy
import gc
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fairseq_divslt.backends.base import Backend, Continuation, Request
from fairseq_divslt.simul.outputs.events import Event
from fairseq_divslt.simul.policies.parts import Predictor
from fairseq_divslt.simul.policies.policy import Policy
from fairseq_divslt.simul.policies.predicted import PredictingSegmenter
from fairseq_divslt.simul.sources.base import Source
from fairseq_divslt.simul.stream import Exchange, Stream


def run_together(backend: Backend, policies: Sequence[Policy], sources: Sequence[Source]) -> list[list[list[Event]]]:
    """Return, for each policy and each source, the events that a stream of its own would give."""
    events: list[list[list[Event]]] = [[[] for _ in sources] for _ in policies]
    exchanges = [
        _translate(Stream(backend, policy), source, found)
        for policy, by_source in zip(_sharing_predictions(policies, sources), events, strict=True)
        for source, found in zip(sources, by_source, strict=True)
    ]
    gc.freeze()  # or Python would search all that has been imported for cycles, again and again
    try:
        _answer_in_rounds(backend, exchanges)
    finally:
        gc.unfreeze()
    return events


def _sharing_predictions(policies: Sequence[Policy], sources: Sequence[Source]) -> list[Policy]:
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


def _translate(stream: Stream, source: Source, events: list[Event]) -> Exchange:
    stream.start(source)
    for item, last in source.arriving():
        events += yield from stream.take(item, last)
    return events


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
