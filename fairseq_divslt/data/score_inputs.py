"""Gathers each clip's hypotheses and references for `divslt score`, checking that they belong together."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from fairseq_divslt.data.corpus import Clip, Corpus
from fairseq_divslt.data.generated import Generated, read_generated
from fairseq_divslt.errors import UserError
from fairseq_divslt.files import read_lines
from fairseq_divslt.text.normalise import normalise

logger = logging.getLogger(__name__)

Texts = list[list[str]]  # by clip


def from_generated(path: Path, corpus: Corpus, split: str | None, top: int | None) -> tuple[Texts, Texts]:
    """Without `split`, go by the file's name (`generate-valid.txt`), and else take the test split."""
    named = path.stem.removeprefix("generate-")
    split = split or (named if named in corpus.splits else "test")
    clips, generated = corpus.clips(split), read_generated(path)
    cure = "Check --data and --split, and that fairseq-generate ran to its end."
    if list(generated) != list(range(len(clips))):
        missing = next((index for index in range(len(clips)) if index not in generated), None)
        raise UserError(
            f"{path} has {len(generated)} clips, and the {split} split of {corpus.folder} has {len(clips)}"
            + ("" if missing is None else f"; the first without output is number {missing} ({clips[missing].id})")
            + f". {cure}"
        )
    top = top or max(len(sentence.hypotheses) for sentence in generated.values())
    for (index, sentence), clip in zip(generated.items(), clips, strict=True):
        if not _same_reference(sentence, clip):
            raise UserError(f"{path}: line T-{index} is not the reference of {clip.id} ({clip.origin}). {cure}")
        if len(sentence.hypotheses) < top:
            raise UserError(
                f"{path}: clip {index} ({clip.id}) has {len(sentence.hypotheses)} hypotheses, not {top}. "
                "Generate with a larger --nbest, or score with a smaller --top."
            )
    return [sentence.hypotheses[:top] for sentence in generated.values()], [clip.references for clip in clips]


def _same_reference(sentence: Generated, clip: Clip) -> bool:
    """fairseq prints the reference through the model's vocabulary, so parts of it may be `<unk>`."""
    expected = normalise(clip.references[0]).replace(" ", "")
    return all(normalise(part).replace(" ", "") in expected for part in re.split(r"<+unk>+", sentence.target or ""))


def from_aligned_files(hypothesis_files: Sequence[Path], reference_files: Sequence[Path]) -> tuple[Texts, Texts]:
    """One file per rank and per reference. A clip with fewer references has empty lines in the later files."""
    paths = [*hypothesis_files, *reference_files]
    files = [read_lines(path) for path in paths]
    first_path, first = reference_files[0], files[len(hypothesis_files)]
    clips = max((number for number, line in enumerate(first, 1) if line.strip()), default=0)
    if not clips:
        raise UserError(f"{first_path} is empty.")
    for path, lines in zip(paths, files, strict=True):
        if len(lines) < clips or "".join(lines[clips:]).strip():
            raise UserError(
                f"{path} has {len(lines)} lines and {first_path} has {clips}, so line {min(len(lines), clips) + 1} "
                "has no partner. The files must be aligned by line."
            )
    rows = list(zip(*(lines[:clips] for lines in files), strict=True))
    for number, line in enumerate(first[:clips], 1):
        if not line.strip():
            raise UserError(
                f"{first_path}, line {number}: the reference is empty. Only later --ref files may have gaps."
            )
    references = [[text for text in row[len(hypothesis_files) :] if text.strip()] for row in rows]
    if short := sum(len(texts) < len(reference_files) for texts in references):
        logger.warning("%d clips have an empty line in a --ref file, and are scored on their other references", short)
    return [list(row[: len(hypothesis_files)]) for row in rows], references
