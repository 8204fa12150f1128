"""Writes the Meaningful Units that any translator finds in a text or in clips, to train a boundary model on."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from fairseq_divslt.backends.base import Backend, check_lengths
from fairseq_divslt.corpora.text.unit_corpus import Units, write_units
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.derive.extraction import meaningful_units
from fairseq_divslt.simul.derive.sampling import sampled_blocks
from fairseq_divslt.simul.derive.sign_units import recognise_clip
from fairseq_divslt.simul.sources.files import read_sources
from fairseq_divslt.storage.files import iter_lines
from fairseq_divslt.storage.outputs import check_output_folder

if TYPE_CHECKING:
    from fairseq_divslt.backends.sign_backend import SignBackend

logger = logging.getLogger(__name__)

_CLIPS_AT_ONCE = 16  # whose frames are held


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
        clips = [recognise_clip(cast("SignBackend", translator), clip) for clip in sources[first:][:_CLIPS_AT_ONCE]]
        yield from meaningful_units(
            translator, [clip.signs for clip in clips], nbest, [clip.prefixes for clip in clips]
        )
