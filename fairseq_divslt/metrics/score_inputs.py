"""Gathers each clip's hypotheses and references for `divslt score`, checking that they belong together."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fairseq_divslt.corpora.sign.corpus import Clip, Corpus
from fairseq_divslt.corpora.text.generated import read_generated
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.storage.files import read_lines
from fairseq_divslt.storage.limits import MAX_SCORED

_MOST_FILLED = 100  # ranks; diversity compares every pair of them

Texts = list[list[str]]  # by clip


@dataclass(frozen=True)
class References:
    """Each clip's references, with what else is known of the clips."""

    texts: Texts
    source: str  # for messages
    clips: Sequence[Clip] = ()  # where they come from a prepared corpus
    videos: Mapping[str, Clip] = field(default_factory=dict)  # by id, the clips that are recordings or frame folders


def corpus_references(
    corpus: Corpus, split: str | None, generated: Sequence[Path] = (), filmed: Corpus | None = None
) -> References:
    """Read the references of one split of `corpus`. The videos are its own, or those with the same ids in `filmed`.

    Without `split`, go by the names of the `generated` files (`generate-valid.txt`), else take the test split.
    """
    named = {name for path in generated for name in corpus.splits if path.name.startswith(f"generate-{name}.")}
    if not split and len(named) > 1:
        raise UserError(
            f"the --generated files are of the splits {' and '.join(sorted(named))}. Score each on its own."
        )
    split = split or (named.pop() if named else "test")
    clips = corpus.clips(split)
    for clip in clips:
        _check_length(max(clip.references, key=len), clip.origin)
    recorded = filmed.clips(split) if filmed else clips
    is_video = (filmed or corpus).spec.input == "video"
    videos = {clip.id: clip for clip in recorded if is_video and not clip.path.endswith(".npy")}  # a cache has none
    if filmed and not any(clip.id in videos for clip in clips):
        raise UserError(f"{filmed.folder} has no video of these clips. Name the corpus that {corpus.folder} came from.")
    return References([clip.references for clip in clips], f"the {split} split of {corpus.folder}", clips, videos)


def aligned_references(paths: Sequence[Path]) -> References:
    """Read one file per reference. A clip with fewer references has empty lines in the later files."""
    first = _lines(paths[0])
    while first and not first[-1].strip():
        first.pop()
    if not first:
        raise UserError(f"{paths[0]} is empty.")
    for number, line in enumerate(first, 1):
        if not line.strip():
            raise UserError(f"{paths[0]}, line {number}: the reference is empty. Only later files may have gaps.")
    files = [first, *(_aligned_lines(path, len(first), str(paths[0])) for path in paths[1:])]
    texts = [[text for text in row if text.strip()] for row in zip(*files, strict=True)]
    if short := sum(len(row) < len(paths) for row in texts):
        logger.warning("%d clips have an empty line as a reference, and are scored on their other references", short)
    return References(texts, str(paths[0]))


def aligned_hypotheses(paths: Sequence[Path], references: References, top: int | None = None) -> Texts:
    """Read one file per rank. An empty line is an empty translation."""
    if top and top > len(paths):
        raise UserError(f"--top {top} needs as many files after --hyp {paths[0]}, one a rank.")
    files = [_aligned_lines(path, len(references.texts), references.source) for path in paths[:top]]
    for path, lines in zip(paths, files, strict=False):
        if empty := [number for number, line in enumerate(lines, 1) if not line.strip()]:
            logger.warning("%s: %d empty lines are scored as empty translations (line %d)", path, len(empty), empty[0])
    return [list(row) for row in zip(*files, strict=True)]


def _lines(path: Path) -> list[str]:
    lines = read_lines(path)
    for number, line in enumerate(lines, 1):
        _check_length(line, f"{path}, line {number}")
    return lines


def _check_length(sentence: str, where: str) -> None:
    if len(sentence) > MAX_SCORED:
        raise UserError(f"{where}: over the limit of {MAX_SCORED:,} characters a sentence. Give one sentence a line.")


def _aligned_lines(path: Path, clips: int, source: str) -> list[str]:
    lines = _lines(path)
    surplus = next((number for number, line in enumerate(lines[clips:], clips + 1) if line.strip()), None)
    if surplus or len(lines) < clips:
        raise UserError(
            f"{path} has {len(lines)} lines and {source} has {clips}, so line {surplus or len(lines) + 1} "
            "has no partner. Give one line a clip, in the same order."
        )
    return lines[:clips]


def generated_hypotheses(path: Path, references: References, top: int | None = None, fill: bool = False) -> Texts:
    """Read the first `top` ranks from fairseq-generate's output. With `fill`, a clip with too few repeats its last."""
    clips, generated = references.clips, read_generated(path)
    cure = "Check --data and --split, and that fairseq-generate ran to its end."
    translated = [index for index, sentence in generated.items() if sentence.hypotheses]
    if translated != list(range(len(clips))):
        missing = min(set(range(len(clips))).difference(translated), default=None)
        raise UserError(
            f"{path} has {len(translated)} clips, and {references.source} has {len(clips)}"
            + ("" if missing is None else f"; the first without output is number {missing} ({clips[missing].id})")
            + f". {cure}"
        )
    most = max(len(sentence.hypotheses) for sentence in generated.values())
    if (top := top or most) > max(most, _MOST_FILLED):
        raise UserError(f"--top {top}: {path} has at most {most} hypotheses a clip. Give --top {most}.")
    for (index, sentence), clip in zip(generated.items(), clips, strict=True):
        _check_length(max(sentence.hypotheses, key=len), f"{path}, line D-{index}")
        if sentence.target is not None and not _same_reference(sentence.target, clip.references[0]):
            raise UserError(f"{path}: line T-{index} is not the reference of {clip.id} ({clip.origin}). {cure}")
    ranked = [sentence.hypotheses[:top] for sentence in generated.values()]
    if short := [index for index, texts in enumerate(ranked) if len(texts) < top]:
        if not fill:
            raise UserError(
                f"{path}: clip {short[0]} ({clips[short[0]].id}) has {len(ranked[short[0]])} hypotheses, not {top}. "
                "Generate with a larger --nbest, score with a smaller --top, or repeat its last with --fill."
            )
        logger.warning("%s: %d clips have fewer than %d hypotheses, and repeat their last", path, len(short), top)
    return [texts + texts[-1:] * (top - len(texts)) for texts in ranked]


def _same_reference(printed: str, reference: str) -> bool:
    """fairseq prints the reference through the model's vocabulary, so any stretch of it may be `<unk>`."""

    def letters(text: str) -> str:
        return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))  # what any vocabulary keeps

    expected, parts = letters(reference), [letters(part) for part in re.split(r"<{1,2}unk>{1,2}", printed)]
    if len(parts) == 1:
        return parts[0] == expected
    place = 0
    for part in parts:
        if (place := expected.find(part, place)) < 0:
            return False
        place += len(part)
    return expected.startswith(parts[0]) and expected.endswith(parts[-1])
