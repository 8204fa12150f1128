"""Writes the Meaningful Units that any translator finds in a text or in clips, to train a boundary model on."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fairseq_divslt.backends.base import Backend, Unit, check_lengths
from fairseq_divslt.corpora.text.unit_corpus import Units, write_units
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.media.transcripts import is_transcript
from fairseq_divslt.simul.derive.extraction import meaningful_units, sampled_blocks
from fairseq_divslt.simul.sentences.finder import Extent
from fairseq_divslt.simul.sources.base import Source
from fairseq_divslt.simul.sources.kinds import source_kind
from fairseq_divslt.storage.files import iter_lines
from fairseq_divslt.storage.outputs import check_output_folder

_CLIPS_AT_ONCE = 16  # whose prefixes' encodings are held
_CLIP_END = "</s>"  # stands for the frames after the last recognised sign


def prepare_units(
    translator: Backend, splits: Mapping[str, Path], nbest: int, most: int | None, out: Path, hold_stop: bool = False
) -> None:
    """Write to `out` the units of at most `most` sentences of each split, given their `nbest` translations."""

    def units(split: str, sources: Sequence[Any]) -> Iterator[Units]:
        cuts = places = 0
        for block in sampled_blocks(split, len(sources), most):
            for found in _find_units(translator, [sources[index] for index in block], nbest, hold_stop):
                cuts, places = cuts + len(found) - 1, places + sum(map(len, found)) - 1
                yield found
        logger.info("%s: a unit ends at %d of the %d places between words", split, cuts, places)

    check_output_folder(out, inputs=translator.files())
    if not translator.unit_text:
        raise UserError(f"units are made of signs, and {translator.options.checkpoint} has no CTC layer to find any.")
    read = {split: _read_split(translator, path) for split, path in splits.items()}
    write_units({split: units(split, sources) for split, sources in read.items()}, out)


def _read_split(translator: Backend, path: Path) -> Sequence[Any]:
    """Return the words of each sentence in the file `path` or, for a model of frames, each clip that it lists."""
    sources: Sequence[Any]
    if translator.is_continuous:
        sources = source_kind(translator).read_file(path)
    elif is_transcript(path):
        raise UserError(f"{path} is a transcript with times. Give its text, with a sentence on each line.")
    else:
        sources = [line.split() for line in iter_lines(path)]
        check_lengths(translator, map(" ".join, sources), path)
    if not any(sources):
        raise UserError(f"{path} holds no sentences.")
    return list(filter(None, sources))


def _find_units(translator: Backend, sources: Sequence[Any], nbest: int, hold_stop: bool) -> Iterator[Units]:
    at_once = len(sources) if translator.unit_text == "words" else _CLIPS_AT_ONCE
    for first in range(0, len(sources), at_once):
        sentences, prefixes = sources[first : first + at_once], None
        if translator.is_continuous:
            sentences, prefixes = zip(*(_recognise(translator, clip) for clip in sentences), strict=True)
        yield from meaningful_units(translator, sentences, nbest, prefixes, hold_stop)


def _recognise(backend: Backend, clip: Source) -> tuple[list[str], list[Any]]:
    """Return the signs that a stream recognises in `clip`, and the prefix that had arrived at each."""
    finder, source = source_kind(backend).finder(Extent.SENTENCE), backend.open_source()
    units: list[Unit] = []
    signs, prefixes = [], []
    for number, raw in enumerate(clip.loaded(), 1):
        for unit, ending in finder.read(raw, number == len(clip)):
            units += [unit] if unit else []
            if new := [_CLIP_END] if ending else source.recognise(units).split():
                signs += new
                prefixes += [source.prefix(units, final=ending is not None)] * len(new)
    return signs, prefixes
