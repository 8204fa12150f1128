"""Reads test sets that bring their own recordings: FLEURS, and a prepared sign corpus."""

import logging
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from fairseq_divslt.corpora.sign.clips import is_cached
from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval.inputs.outputs import AlignedInput, read_fairseq
from fairseq_divslt.human_eval.items import Media, Side
from fairseq_divslt.metrics.score_inputs import corpus_references, generated_hypotheses
from fairseq_divslt.storage.files import iter_lines

logger = logging.getLogger(__name__)

_FLEURS_COLUMNS = 7
_READINGS = 2  # kept of one sentence


@dataclass(frozen=True)
class _Reading:
    position: int
    sentence: str
    audio: Media
    text: str
    gender: str


def read_fleurs(source_folder: Path, target_folder: Path, split: str, spoken_references: bool) -> AlignedInput:
    """Read a FLEURS test set, with a position for each row of the source language's table.

    Only sentences that both languages recorded are kept. With `spoken_references`, the references are recordings.
    """
    readings = _read_readings(source_folder, split)
    sources, targets = _by_sentence(readings), _by_sentence(_read_readings(target_folder, split))
    references: list[Side] = [""] * len(readings)
    ids = {}
    if not (shared := [sentence for sentence in sources if sentence in targets]):
        raise UserError(f"{source_folder} and {target_folder} share no sentence in {split}.tsv. Check both folders.")
    for sentence in shared:
        for source, target in _match(sources[sentence], targets[sentence]):
            references[source.position] = target.audio if spoken_references else target.text
            ids[source.position] = f"{sentence}/{source.audio.path.stem}"
    logger.info(
        "FLEURS: %d of %d sentences are recorded in both languages. Kept %d of %d readings.",
        *(len(shared), len(sources), len(ids), len(readings)),
    )
    audio = [reading.audio for reading in readings]
    return AlignedInput(source_folder / f"{split}.tsv", len(readings), audio, references, ids=dict(sorted(ids.items())))


def _read_readings(folder: Path, split: str) -> list[_Reading]:
    """The table has no header and no quoting."""
    table = folder / f"{split}.tsv"
    audio = folder / "audio" / split if (folder / "audio" / split).is_dir() else folder / split
    readings: list[_Reading] = []
    for number, line in enumerate(iter_lines(table), 1):
        if not line.strip():
            continue
        origin, cells = f"{table}, row {number}", [cell.strip() for cell in line.split("\t")]
        if len(cells) != _FLEURS_COLUMNS or not cells[0].isdecimal():
            raise UserError(
                f"{origin}: not {_FLEURS_COLUMNS} tab-separated cells that start with a sentence id. "
                "Give the table as FLEURS publishes it."
            )
        readings.append(_Reading(len(readings), cells[0], Media(audio / cells[1], origin), cells[2], cells[6].upper()))
    return readings


def _by_sentence(readings: list[_Reading]) -> dict[str, list[_Reading]]:
    grouped = defaultdict(list)
    for reading in readings:
        grouped[reading.sentence].append(reading)
    return grouped


def _match(sources: list[_Reading], targets: list[_Reading]) -> list[tuple[_Reading, _Reading]]:
    """Pair up readings of one sentence, by speakers of the same gender where possible. None is used twice."""
    matches: list[tuple[_Reading, _Reading]] = []
    for source, target in sorted(((s, t) for s in sources for t in targets), key=lambda p: p[0].gender != p[1].gender):
        if len(matches) < _READINGS and all(source is not s and target is not t for s, t in matches):
            matches.append((source, target))
    return matches


def read_sign_corpus(corpus: Corpus, split: str) -> AlignedInput:
    """Read the clips and references of `split`. A corpus of other input than video gives no sources to show."""
    clips = corpus.clips(split)
    if corpus.spec.input == "video" and any(map(is_cached, clips)):
        raise UserError(
            f"{corpus.folder} holds cached frames, which cannot be played. Give the folder that it came from."
        )
    videos = [Media(Path(clip.path), clip.origin, clip.start, clip.end, clip.rate) for clip in clips]
    return AlignedInput(
        corpus.folder / f"{split}.jsonl",
        len(clips),
        videos if corpus.spec.input == "video" else (),
        [clip.references[0] for clip in clips],
        ids={index: clip.id for index, clip in enumerate(clips)},
    )


def read_sign_output(path: Path, corpus: Corpus, split: str) -> AlignedInput:
    """Read the output of `fairseq-generate`, and check it against the corpus's references."""
    generated_hypotheses(path, corpus_references(corpus, split), top=1)
    return replace(read_fairseq(path), sources=(), references=())
