"""Timed words: a transcript's units, each with the moment at which it was complete."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.sources.characters import is_character, line_units
from fairseq_divslt.simul.sources.transcripts import Span
from fairseq_divslt.simul.sources.units import Unit

_ROUNDING = 1e-3  # seconds


def timed_units(spans: Sequence[Span], by_character: bool) -> list[Unit]:
    """Split a recording's `spans` into units. Those of one span share its time by their numbers of characters.

    Spans may overlap, but no unit arrives before the one that it follows.
    """
    _check_times(spans)
    units: list[Unit] = []
    arrived = 0.0
    for span in spans:
        pieces = line_units(span.text, by_character)
        edges = [0, *accumulate(len(piece.text) for piece in pieces)]
        for index, piece in enumerate(pieces):
            start, end = (
                1000 * (span.start + (span.end - span.start) * n / edges[-1]) for n in edges[index : index + 2]
            )
            arrived = max(arrived, round(end, 1))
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


def _check_times(spans: Sequence[Span]) -> None:
    latest = 0.0
    for span in spans:
        if not (math.isfinite(span.start) and math.isfinite(span.end)) or span.start < 0:
            raise UserError(f"{span.origin}: {span.start:g} to {span.end:g} are no times in a recording.")
        if span.end < span.start or span.start < latest - _ROUNDING:
            earlier, later = (span.end, span.start) if span.end < span.start else (span.start, latest)
            raise UserError(
                f"{span.origin}: the times run backwards, from {later:g} to {earlier:g} seconds. Correct them, or give "
                "each recording a file of its own."
            )
        latest = span.start
