"""Turns the lines of a SimulEval log into the sentences that are scored.

The output for a talk has no sentence boundaries. OmniSTEval *resegments* it: it aligns the output with the talk's
reference, gives each word to one reference sentence, and counts its delay from where that sentence's source starts.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from omnisteval import Instance as Sentence
from omnisteval import Word, resegment

from fairseq_divslt.simul.sweep.store import Instance

MAX_TALK = 10_000  # words, or characters, of a reference: the alignment's time and memory grow with the square of that
_STOPS = tuple(".!?。．！？")
_FEWEST_WRITES = 5  # from which to judge a model's habit


@dataclass(frozen=True)
class Segment:
    """One sentence of a talk: its reference, and where its source starts and how long it is, in the unit of delays."""

    reference: str
    offset: float
    duration: float


def output_units(text: str, latency_unit: str) -> list[str]:
    """Split a translation into the words, or the characters, that each get a delay."""
    return text.split() if latency_unit == "word" else list("".join(text.split()))


def logged_sentences(instances: Sequence[Instance], latency_unit: str) -> list[Sentence]:
    """Take each line of a log as one sentence."""
    return [
        Sentence(
            prediction=instance["prediction"],
            reference=instance["reference"],
            latency_unit=latency_unit,
            source_length=instance["source_length"],
            emission_cu=instance["delays"],
            emission_ca=instance["elapsed"],
        )
        for instance in instances
    ]


def resegmented(
    instances: Sequence[Instance], talks: Sequence[Sequence[Segment]], latency_unit: str
) -> list[dict[str, Any]]:
    """Cut each line of a log into its talk's sentences, which are returned as OmniSTEval would store them."""
    sentences: list[dict[str, Any]] = []
    for group in _groups(talks, latency_unit):
        references, outputs = [], []
        spans: list[Any] = []
        for number in group:
            instance, talk = instances[number], talks[number]
            end = max(segment.offset + segment.duration for segment in talk)
            references.append(
                [
                    Word(unit, seq_id=len(spans) + place)
                    for place, segment in enumerate(talk)
                    for unit in output_units(segment.reference, latency_unit)
                ]
            )
            timed = output_units(instance["prediction"], latency_unit), instance["delays"], instance["elapsed"]
            outputs.append([Word(unit, None, delay, elapsed) for unit, delay, elapsed in zip(*timed, strict=True)])
            spans += [
                {
                    "doc_id": number,
                    "seg_id": place,
                    "offset": segment.offset,
                    "duration": segment.duration,
                    "time_to_recording_end": end - segment.offset,
                }
                for place, segment in enumerate(talk)
            ]
        texts = [segment.reference for number in group for segment in talks[number]]
        sentences += resegment(references, outputs, spans, texts, char_level=latency_unit == "char")[1]
    return [sentence | {"index": index} for index, sentence in enumerate(sentences)]


def resegmented_sentences(records: Sequence[dict[str, Any]], latency_unit: str) -> list[Sentence]:
    """Take what `resegmented` returned as sentences."""
    return [Sentence.from_dict(record, latency_unit) for record in records]


def _groups(talks: Sequence[Sequence[Segment]], latency_unit: str) -> Iterator[list[int]]:
    """Group the talks' numbers. OmniSTEval aligns a group's talks at once, in as much memory as one longest talk."""
    group: list[int] = []
    cells = 0
    for number, talk in enumerate(talks):
        size = sum(len(output_units(segment.reference, latency_unit)) for segment in talk) ** 2
        if group and cells + size > MAX_TALK**2:
            yield group
            group, cells = [], 0
        group.append(number)
        cells += size
    yield group


def mostly_stops_early(sentences: Sequence[Sentence]) -> bool:
    """Tell whether most of the writes that came before their sentence's end finished with a stop."""
    stops = []
    for sentence in sentences:
        units = output_units(sentence.prediction, sentence.latency_unit)
        for delay, write in groupby(zip(sentence.emission_cu or [], units, strict=False), key=lambda pair: pair[0]):
            if 0 < delay < (sentence.source_length or 0):
                stops.append(list(write)[-1][1].endswith(_STOPS))
    return len(stops) >= _FEWEST_WRITES and 2 * sum(stops) > len(stops)
