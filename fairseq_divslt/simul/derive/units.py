"""Writes the Meaningful Units that any translator finds in a text or in clips, to train a boundary model on."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from fairseq_divslt.backends.base import Backend, TextPrefix, check_lengths
from fairseq_divslt.corpora.text.unit_corpus import Units, write_units
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.transcripts import is_transcript
from fairseq_divslt.simul.derive.extraction import meaningful_units, sampled_blocks
from fairseq_divslt.simul.intake import FrameIntake
from fairseq_divslt.simul.prefixes import FramePrefixes
from fairseq_divslt.simul.sources.clips import ClipUnits, arriving
from fairseq_divslt.simul.sources.files import read_sources
from fairseq_divslt.simul.sources.units import Unit
from fairseq_divslt.storage.files import iter_lines
from fairseq_divslt.storage.outputs import check_output_folder

if TYPE_CHECKING:
    from fairseq_divslt.backends.sign_backend import SignBackend

logger = logging.getLogger(__name__)

_CLIPS_AT_ONCE = 16  # whose frames are held
_CLIP_END = "</s>"  # stands for the frames after the last recognised sign


def prepare_units(translator: Backend, splits: Mapping[str, Path], nbest: int, most: int | None, out: Path) -> None:
    """Write to `out` the units of at most `most` sentences of each split, given their `nbest` translations."""

    def units(split: str, sources: Sequence[Any]) -> Iterator[Units]:
        cuts = places = 0
        for block in sampled_blocks(split, len(sources), most):
            for found in _find_units(translator, [sources[index] for index in block], nbest):
                cuts, places = cuts + len(found) - 1, places + sum(map(len, found)) - 1
                yield found
        logger.info("%s: a unit ends at %d of the %d places between words", split, cuts, places)

    check_output_folder(out, inputs=translator.files())
    if translator.reads_frames and not translator.recognises_signs:
        raise UserError(f"units are made of signs, and {translator.options.checkpoint} has no CTC layer to find any.")
    read = {split: _read_split(translator, path) for split, path in splits.items()}
    write_units({split: units(split, sources) for split, sources in read.items()}, out)


def _read_split(translator: Backend, path: Path) -> Sequence[Any]:
    """Return the words of each sentence in the file `path` or, for a model of frames, each clip that it lists."""
    sources: Sequence[Any]
    if translator.reads_frames:
        sources = read_sources(path, None, translator)
    elif is_transcript(path):
        raise UserError(f"{path} is a transcript with times. Give its text, with a sentence on each line.")
    else:
        sources = [line.split() for line in iter_lines(path)]
        check_lengths(translator, map(" ".join, sources), path)
    if not any(sources):
        raise UserError(f"{path} holds no sentences.")
    return list(filter(None, sources))


def _find_units(translator: Backend, sources: Sequence[Any], nbest: int) -> Iterator[Units]:
    if not translator.reads_frames:
        yield from meaningful_units(translator, sources, nbest)
        return
    for first in range(0, len(sources), _CLIPS_AT_ONCE):
        clips = sources[first : first + _CLIPS_AT_ONCE]
        signs, prefixes = zip(*(_recognise(cast("SignBackend", translator), clip) for clip in clips), strict=True)
        yield from meaningful_units(translator, signs, nbest, prefixes)


def _recognise(backend: "SignBackend", clip: ClipUnits) -> tuple[list[str], list[TextPrefix]]:
    """Return the signs that a stream's CTC layer finds in `clip`, and the frames that had arrived at each."""
    intake, watching = FrameIntake(backend.checkpoint, long_form=False), FramePrefixes(backend)
    units: list[Unit] = []
    signs, ends = [], []
    for number, raw in enumerate(arriving(clip), 1):
        for unit, is_last in intake.read(raw, number == len(clip)):
            units += [unit] if unit else []
            new = [_CLIP_END] if is_last else watching.with_signs(units).text.split()
            signs += new
            ends += [len(units)] * len(new)
    translating = FramePrefixes(backend)
    return signs, [translating.of(units[:end]) for end in ends]
