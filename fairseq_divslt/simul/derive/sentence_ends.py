"""Makes the data of sentence models, from punctuated text or from annotated recordings, and scores them on it."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.corpora.sentence_corpus import FORMAT, VERSION, Arms, TaggedWords, read_rows, run_frames
from fairseq_divslt.corpora.sign.corpus import Clip, all_clips
from fairseq_divslt.corpora.sign.file_frames import states_its_rate
from fairseq_divslt.corpora.sign.prepare import choose_skeleton, read_splits
from fairseq_divslt.corpora.sign.readers.split_files import PrepareOptions
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.media.pauses import MotionMeter, Pauses, PauseWatcher
from fairseq_divslt.metrics.recognition import LabelCounts
from fairseq_divslt.simul.sentences.finder import Extent, load_sentence_model
from fairseq_divslt.simul.sentences.signing import EndWatcher
from fairseq_divslt.simul.sentences.stops import CLOSERS, Stop, stop_of
from fairseq_divslt.simul.sentences.words import RestoringFinder
from fairseq_divslt.storage.files import read_lines, visible_files
from fairseq_divslt.storage.manifests import write_manifest
from fairseq_divslt.storage.outputs import atomic_folder
from fairseq_divslt.text.normalise import is_unspaced
from fairseq_divslt.text.punctuation import CASES, COMMA, NO_MARK, QUESTION, STOP, UNMARKED_END, tag_of, unmarked

_ROW_WORDS, _ROW_SENTENCES = 2000, 20  # the most in a row, so that a tenth of the rows can be held out
_LONGEST_GAP, _SHORTEST_RUN, _TOLERANCE = 1.0, 1.5, 0.4  # seconds: between a run's sentences; of a run; of a right cut


def prepare_sentences(files: Mapping[str, Sequence[Path]], options: PrepareOptions, out: Path) -> None:
    """Write the folder `out`, from the text or the recordings in each split's `files`."""
    skeleton, splits = None, dict[str, list[Any]]()
    if options.input == "pose":
        clips = read_splits(files, options)
        if not (skeleton := choose_skeleton(clips["train"], all_clips(clips), options)):
            raise UserError(f"{clips['train'][0].path} does not name its points. Give --skeleton.")
        Arms(skeleton)  # which refuses one without arms
        splits = {split: list(_runs(members, options.frame_rate)) for split, members in clips.items()}
        for rows in splits.values():
            list(map(len, run_frames(rows, skeleton)))  # so that damage shows now
    else:
        for split, paths in files.items():
            texts = [file for path in paths for file in (visible_files(path, True) if path.is_dir() else [path])]
            splits[split] = [row for file in texts for row in _text_rows(file, options.lang)]
    if "valid" not in splits and (held := -(-len(rows := splits["train"]) // 10)) < len(rows):
        splits["train"], splits["valid"] = rows[:-held], rows[-held:]
    for split in dict.fromkeys([*splits, "valid"]):
        if not splits.get(split):
            raise UserError(
                f"there is nothing for the {split} split. Give --{split} with sentences that come unbroken."
            )
        counts = (
            len(r["times"]) - 1 if skeleton else sum(tag // len(CASES) >= STOP for _, tag in r) for r in splits[split]
        )
        logger.info("%s: %d sentences", split, sum(counts))
    with atomic_folder(out, FORMAT) as folder:
        for split, rows in splits.items():
            (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        write_manifest(folder, FORMAT, VERSION, {"skeleton": skeleton and skeleton.stored()})


def _runs(clips: Sequence[Clip], rate: float | None) -> Iterator[dict[str, Any]]:
    """Yield the runs among `clips`. What lies between them is rest, or is not annotated, and teaches nothing."""
    for path, within in groupby(sorted(clips, key=lambda clip: (clip.path, clip.start)), lambda clip: clip.path):
        if not (rate or states_its_rate(Path(path))):
            raise UserError(f"{path} states no frame rate. Give --frame-rate.")
        runs: list[list[float]] = []
        for start, end in ((clip.start or 0, clip.end or 0) for clip in within):
            if runs and abs(start - runs[-1][-1]) <= _LONGEST_GAP and len(runs[-1]) <= _ROW_SENTENCES:
                runs[-1][-1:] = (runs[-1][-1] + start) / 2, end
            else:
                runs.append([start, end])
        yield from ({"path": path, "rate": rate, "times": run} for run in runs if run[-1] - run[0] >= _SHORTEST_RUN)


def _text_rows(path: Path, lang: str) -> Iterator[TaggedWords]:
    lines = read_lines(path)
    if is_unspaced(lang, lines) or any("-->" in line for line in lines[:9]):
        raise UserError(f"{path} is no plain text with spaces between its words. For recordings, give --input pose.")
    words = tagged_words(lines, lang or None)
    return (words[start : start + _ROW_WORDS] for start in range(0, len(words), _ROW_WORDS))


def tagged_words(lines: Iterable[str], lang: str | None = None) -> TaggedWords:
    """Return the bare words of a text, each with its tag. In a text with hardly any stops, a line is a sentence."""
    words: list[str] = []
    marks: list[int] = []
    line_ends = []
    for line in lines:
        for word in line.replace("—", "— ").replace("--", "— ").split():
            mark = _mark_after(word, lang)
            if bare := unmarked(word):
                words.append(bare)
                marks.append(mark)
            elif marks:  # the mark stands apart
                marks[-1] = max(marks[-1], mark)
        line_ends += [len(words) - 1] * bool(words)
    if 10 * sum(mark >= STOP for mark in marks) < len(set(line_ends)):
        for end in line_ends:
            marks[end] = UNMARKED_END
    starts = [True, *(mark >= STOP for mark in marks)]
    inside = Counter(word for word, is_first in zip(words, starts, strict=False) if not is_first)
    return [  # a sentence's first word keeps its capital only if it mostly has one elsewhere
        (word.lower(), tag_of(word.lower() if is_first and inside[word.lower()] >= inside[word] else word, mark))
        for word, mark, is_first in zip(words, marks, starts, strict=False)
    ]


def _mark_after(word: str, lang: str | None) -> int:
    """As is usual in restoring punctuation, a semicolon counts as a stop, and a colon or a dash as a comma."""
    end = word.rstrip(CLOSERS)
    if end.endswith(("?", "؟")):
        return QUESTION
    if end.endswith(";") or stop_of(word, lang, cased=True) in (Stop.SURE, Stop.LIKELY):
        return STOP
    return COMMA if end.endswith((",", "،", ":", "—", "–")) else NO_MARK


def score_ends(folder: Path, split: str, checkpoint: Path | None) -> dict[str, LabelCounts]:
    """Stream `split` through a model, by default the English one, and count its cuts and those of simpler finders."""
    rows, skeleton = read_rows(folder, split)
    if skeleton and not checkpoint:
        raise UserError(f"{folder} holds signing. Give the model to score as --sentence-checkpoint.")
    model = load_sentence_model(checkpoint, skeleton=skeleton) if checkpoint else None
    runs: list[tuple[list[float], dict[str, Any]]] = []  # the true times, and each finder's cuts
    for times, frames in run_frames(rows, skeleton) if skeleton else ():
        watchers = {
            "model": EndWatcher(MotionMeter(), Pauses(), model),
            "pauses": PauseWatcher(MotionMeter(), Pauses()),
        }
        runs.append((times, {name: [] for name in watchers}))
        for name, watcher in watchers.items():
            latest = 0.0
            for found in map(watcher.push, frames):
                latest = found.frames[-1].end if found.frames else latest
                runs[-1][1][name] += [latest] * found.ends
    for words in () if skeleton else rows:
        finder = RestoringFinder(Extent.LONG, None, model)
        pieces = [piece for word, _ in words for piece in finder.read(Unit(word), False)]
        passed = accumulate(unit is not None for unit, _ in pieces)
        ends = [count for count, (_, tag) in enumerate(words[:-1], 1) if tag // len(CASES) >= STOP]
        runs.append(([0, *ends, len(words)], {"model": [n for n, p in zip(passed, pieces, strict=True) if p[1]]}))
    usual = np.mean([end - start for times, _ in runs for start, end in pairwise(times)]).round(1 if skeleton else 0)
    tolerance, counts = (_TOLERANCE + 1e-6) * bool(skeleton), dict[str, Any]()
    for times, cuts in runs:
        for name, places in {**cuts, f"every {usual:g}": np.arange(times[0], times[-1], usual)[1:]}.items():
            unmatched = inner = [place for place in places if place < times[-1] - tolerance]  # a run's end is given
            for end in times[1:-1]:
                near = [place for place in unmatched if abs(place - end) <= tolerance][:1]
                unmatched = [place for place in unmatched if place not in near]
            counts[name] = counts.get(name, 0) + np.array([len(inner) - len(unmatched), len(inner), len(times) - 2])
    return {name: LabelCounts(*row.tolist()) for name, row in counts.items()}
