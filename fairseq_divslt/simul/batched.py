"""Runs many streams in step, so that their chunks are translated in batches, and equal chunks only once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fairseq_divslt.backends.fairseq_backend import Request, Translator
from fairseq_divslt.backends.fairseq_model import Tokens
from fairseq_divslt.simul.policies import Policy
from fairseq_divslt.simul.segmenters import Recorded
from fairseq_divslt.simul.stream import ChunkStream, Step, clean_word


def run_together(
    jobs: Sequence[tuple[Translator, Policy]], sentences: Sequence[Sequence[str]]
) -> list[list[list[Step]]]:
    """For each job and each sentence, the steps that a stream of its own would take."""
    predictors = dict.fromkeys(policy.predictor for _, policy in jobs if policy.predictor)
    seen = [[clean_word(word) for word in words[:-1]] for words in sentences]  # no cut is sought at the last word
    recorded = {predictor: predictor.record(seen) for predictor in predictors}

    def stream(translator: Translator, policy: Policy, index: int) -> ChunkStream:
        if policy.predictor:
            replay: Any = Recorded(recorded[policy.predictor][index], policy.predictor.look_ahead)
            policy = replace(policy, predictor=replay)
        return ChunkStream(translator, policy)

    streams = [[stream(*job, index) for index in range(len(sentences))] for job in jobs]
    for translator in dict.fromkeys(translator for translator, _ in jobs):
        own = [row for row, job in zip(streams, jobs, strict=True) if job[0] is translator]
        _translate(translator, [pair for row in own for pair in zip(row, sentences, strict=True)])
    return [[stream.steps for stream in row] for row in streams]


def _translate(translator: Translator, streams: Sequence[tuple[ChunkStream, Sequence[str]]]) -> None:
    """In each round, every stream reads up to its next chunk that has not been translated."""
    known: dict[Request, Tokens] = {}

    def next_request(stream: ChunkStream, words: Sequence[str]) -> Request | None:
        while (read := len(stream.words)) < len(words):
            request = stream.ask(words[read], last=read + 1 == len(words))
            if request in known:
                stream.answer(request, known[request])
            elif request:
                return request
        return None

    while asked := [(stream, words, r) for stream, words in streams if (r := next_request(stream, words))]:
        requests = [request for _, _, request in asked]
        known.update(zip(requests, translator.extend(requests), strict=True))
        for stream, _, request in asked:
            stream.answer(request, known[request])
        streams = [(stream, words) for stream, words, _ in asked]
