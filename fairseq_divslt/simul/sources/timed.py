"""Timed words: a transcript's units, each with the moment at which it was complete."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from fairseq_divslt.media.transcripts import Span
from fairseq_divslt.simul.sources.characters import is_character, line_units
from fairseq_divslt.simul.sources.units import Unit


def timed_units(spans: Sequence[Span], by_character: bool) -> list[Unit]:
    """Split a recording's `spans` into units. Those of one span share its time by their numbers of characters.

    A unit arrives when it ends or, if that is later, when its recogniser wrote it. Spans may overlap, but no unit
    arrives before the one that it follows.
    """
    units: list[Unit] = []
    arrived = 0.0
    for span in spans:
        pieces = line_units(span.text, by_character)
        edges = [0, *accumulate(len(piece.text) for piece in pieces)]
        for index, piece in enumerate(pieces):
            start, end = (
                1000 * (span.start + (span.end - span.start) * n / edges[-1]) for n in edges[index : index + 2]
            )
            arrived = max(arrived, round(end, 1), round(1000 * (span.written or 0), 1))
            unit = replace(piece, start=round(start, 1), time=arrived)
            if index or not units:
                units.append(unit)
            elif by_character and (is_character(unit.text) or is_character(units[-1].text)):
                units.append(replace(unit, spaced=False))
            elif span.glued:  # Whisper gives `well` and `-known` a time each
                units[-1] = replace(units[-1], text=units[-1].text + unit.text, time=arrived)
            else:
                units.append(unit)
    return units
