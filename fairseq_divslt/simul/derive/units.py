"""Writes the Meaningful Units that any translator finds in a text, on which a boundary model is trained."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path

from fairseq_divslt.backends.base import Backend, check_lengths
from fairseq_divslt.corpora.text.unit_corpus import Units, write_units
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.derive.extraction import meaningful_units
from fairseq_divslt.simul.derive.sampling import sampled_blocks
from fairseq_divslt.storage.files import iter_lines
from fairseq_divslt.storage.outputs import check_output_folder

logger = logging.getLogger(__name__)


def prepare_units(translator: Backend, splits: Mapping[str, Path], nbest: int, most: int | None, out: Path) -> None:
    """Write to `out` the units of at `most` so many sentences of each split, given their `nbest` translations."""

    def units(split: str, sentences: list[list[str]]) -> Iterator[Units]:
        cuts = places = 0
        for block in sampled_blocks(split, len(sentences), most):
            for found in meaningful_units(translator, [sentences[index] for index in block], nbest):
                cuts, places = cuts + len(found) - 1, places + sum(map(len, found)) - 1
                yield found
        logger.info("%s: a unit ends at %d of the %d places between words", split, cuts, places)

    check_output_folder(out, inputs=translator.files())
    read = {split: [line.split() for line in iter_lines(path)] for split, path in splits.items()}
    for split, path in splits.items():
        check_lengths(translator, map(" ".join, read[split]), path)
        if not any(read[split]):
            raise UserError(f"{path} holds no sentences.")
    write_units({split: units(split, list(filter(None, lines))) for split, lines in read.items()}, out)
