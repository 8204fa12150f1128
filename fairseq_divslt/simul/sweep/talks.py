"""Finds the sentences of a talk's reference, and *resegments* into them the output, which has no such boundaries.

The output is aligned with the reference, each word goes to one reference sentence, and its delay counts from where
that sentence's source starts. The alignment equals that of OmniSTEval without `--lang`. Its own code fills a table of
all pairs of words one cell at a time, in worker processes, which takes minutes and gigabytes for a talk of an hour.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from omnisteval import Word, similarity, tokenize_words
from omnisteval.alignment import ALL_PUNCT, process_alignment

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.corpora.sign.readers.annotations import read_cuts
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.subtitles import SUBTITLE_SUFFIXES, is_subtitles, read_subtitles
from fairseq_divslt.simul.outputs.formats import output_units
from fairseq_divslt.simul.sentences.stops import CLOSERS, Stop, stop_of
from fairseq_divslt.simul.sources.base import Source
from fairseq_divslt.simul.sweep.store import Instance
from fairseq_divslt.storage.files import lists_files, read_lines, read_list

_CUTS_OF_ONE_TALK = (*SUBTITLE_SUFFIXES, ".eaf", ".csv", ".tsv", ".xlsx")
# How many sentences of the source and of the reference may translate each other, and the negative log of how often.
_GROUPS = {(1, 1): 0.0, (1, 2): 2.3, (2, 1): 2.3, (2, 2): 4.4, (1, 3): 4.6, (3, 1): 4.6}
_LENGTH_VARIANCE = 6.8  # of a translation's length, for each character of its source
_MOST_PAIRED = 5000  # sentences of one talk, on either side
MAX_TALK = 50_000  # words, or characters, of a reference: each is compared with each of the output's
_BLOCK = 200  # rows of the table that are held at once


@dataclass(frozen=True)
class Segment:
    """One sentence of a talk: its reference, and where its source starts and how long it is, in the unit of delays."""

    reference: str
    offset: float
    duration: float


Talk = list[Segment]


def join_documents(
    ids: Path, sentences: Sequence[Sequence[Unit]], references: Sequence[str], spaced: bool
) -> tuple[list[Source], list[Talk]]:
    """Join the sentences that have the same id in the file `ids` into talks. Empty pairs of lines are passed over."""
    names = [line.strip() for line in read_lines(ids)]
    while len(names) > len(sentences) and not names[-1]:
        names.pop()
    if len(names) != len(sentences):
        raise UserError(f"{ids} has {len(names)} lines, and --source has {len(sentences)}. Give an id for each line.")
    lines = [line for line, units in enumerate(sentences) if units or references[line].strip()]
    talks: dict[str, tuple[list[Unit], Talk]] = {}
    for name, (first, *others) in groupby(lines, names.__getitem__):
        if not name:
            raise UserError(f"{ids}, line {first + 1}: the id is empty. Name the document of that line.")
        if name in talks:
            cure = "Keep a document's lines together, or give this one another id."
            raise UserError(f"{ids}, line {first + 1}: document {name} comes again after another. {cure}")
        units, talk = talks[name] = [], []
        for line in (first, *others):
            talk.append(Segment(references[line].strip(), len(units), len(sentences[line])))
            units += [replace(unit, spaced=spaced or not units) for unit in sentences[line][:1]]
            units += sentences[line][1:]
    return [Source(units) for units, _ in talks.values()], [talk for _, talk in talks.values()]


def subtitled_talks(references: Path) -> list[Talk] | None:
    """Return each talk's cues if `references` is a subtitle file or lists such files, and None if it is plain text."""
    if is_subtitles(references):
        paths = [references]
    elif lists_files(references, SUBTITLE_SUFFIXES):
        paths = [path for _, path in read_list(references)]
    else:
        return None
    talks: list[Talk] = [[] for _ in paths]
    for path, talk in zip(paths, talks, strict=True):
        for cue in read_subtitles(path):
            if cue.text:
                _append(talk, cue.text, cue.start, cue.end - cue.start, cue.origin)
        if not talk:
            raise UserError(f"{path} holds no subtitles.")
    return talks


def cut_talks(cuts: Path, references: Path, recordings: Sequence[str]) -> dict[str, Talk]:
    """Return each talk by its name in the file `cuts`, which says when each line of `references` was spoken.

    Where the names are those of the `recordings`, suffixes aside, the talks are put in that order.
    """
    entries, lines = list(_cut_entries(cuts, recordings[0])), read_lines(references)
    if len(entries) != len(lines):
        raise UserError(f"{cuts} lists {len(entries)} cuts and {references} has {len(lines)} lines. Give one for each.")
    talks: dict[str, Talk] = {}
    for number, ((name, offset, duration, place), line) in enumerate(zip(entries, lines, strict=True), 1):
        if not line.strip():
            raise UserError(f"{references}, line {number}: the reference is empty. Fill it in, or remove its cut.")
        _append(talks.setdefault(name, []), line.strip(), offset, duration, place)

    by_stem = {Path(name).stem: name for name in talks}
    stems = [name if name in by_stem else Path(name).stem for name in recordings]
    if len(by_stem) < len(talks) or len(set(stems)) != len(talks) or not by_stem.keys() & stems:
        return talks
    if missing := [stem for stem in stems if stem not in by_stem]:
        raise UserError(f"{cuts} has no cut of {missing[0]}, which --source holds. Give the two the same name.")
    return {by_stem[stem]: talks[by_stem[stem]] for stem in stems}


def _cut_entries(cuts: Path, only_recording: str) -> Iterator[tuple[str, float, float, str]]:
    """Yield each cut's recording, its start and duration in seconds, and its place for messages."""
    if cuts.suffix.lower() in _CUTS_OF_ONE_TALK:
        yield from ((only_recording, cut.start, cut.end - cut.start, cut.origin) for cut in read_cuts(cuts))
        return
    try:
        entries = yaml.load("\n".join(read_lines(cuts)), yaml.BaseLoader)  # which makes only text, lists and maps
    except yaml.YAMLError as error:
        raise UserError(f"{cuts} is neither YAML nor JSON: {' '.join(str(error).split())}") from None
    if not isinstance(entries, list):
        raise UserError(f"{cuts} holds no list. Write each cut as `- {{wav: a.wav, offset: 0, duration: 2.5}}`.")
    for number, entry in enumerate(entries, 1):
        try:
            yield str(entry["wav"]), float(entry["offset"]), float(entry["duration"]), f"{cuts}, cut {number}"
        except (KeyError, TypeError, ValueError):
            raise UserError(f"{cuts}, cut {number} needs a wav, and an offset and a duration in seconds.") from None


def _append(talk: Talk, reference: str, offset: float, duration: float, place: str) -> None:
    """Add a segment whose times are in seconds."""
    if not (0 <= offset < math.inf and 0 < duration < math.inf):
        raise UserError(f"{place} starts at {offset:g} seconds and lasts {duration:g}. Correct its times.")
    if talk and 1000 * offset < talk[-1].offset:
        raise UserError(f"{place} starts before the one above it. Put each talk's references in the order of time.")
    talk.append(Segment(reference, 1000 * offset, 1000 * duration))


def pair_sentences(source: Sequence[Unit], reference: str, latency_unit: str) -> Talk | None:
    """Divide a talk and its reference at their stops, and pair the sentences. Return None if they cannot be paired."""
    if not source:
        return []
    sides = [unit.text for unit in source], output_units(reference, latency_unit)
    edges = [_sentence_edges(side) for side in sides]
    places = [np.cumsum([0, *map(len, side)])[at] for side, at in zip(sides, edges, strict=True)]
    pairs = max(map(len, edges)) <= _MOST_PAIRED and places[0][-1] and _paired_edges(*places)
    if not pairs:
        return None
    talk, space = [], " " * (latency_unit == "word")
    for (first, start), (after, end) in pairwise((edges[0][i], edges[1][j]) for i, j in pairs):
        begins, ends = source[first].start, source[after - 1].time
        offset, duration = (first, after - first) if begins is None or ends is None else (begins, ends - begins)
        talk.append(Segment(space.join(sides[1][start:end]), offset, duration))
    return talk


def _sentence_edges(words: Sequence[str]) -> list[int]:
    """Return the place of each sentence's first word, and then the number of words."""
    starts = [
        place
        for place, (word, following) in enumerate(pairwise(words), 1)
        if stop_of(word, None, cased=True) is Stop.SURE
        or (stop_of(word, None, cased=True) is Stop.LIKELY and following.strip(CLOSERS) and not following[0].islower())
    ]
    return [0, *starts, len(words)]


def _paired_edges(source: np.ndarray, target: np.ndarray) -> list[tuple[int, int]]:
    """Pair the edges of two texts' sentences, given in characters from the start, or return none.

    A long sentence has a long translation, so the likeliest pairing is that in which the lengths between one pair of
    edges and the next agree best (Gale and Church 1993).
    """
    source, target = (side * (max(source[-1], target[-1]) / side[-1]) for side in (source, target))
    costs = np.full((len(source), len(target)), np.inf)
    costs[0, 0], chosen, groups = 0, np.zeros(costs.shape, np.int8), list(_GROUPS)
    for row in range(1, len(source)):
        options = np.full((len(groups), len(target)), np.inf)
        for option, ((down, across), penalty) in zip(options, _GROUPS.items(), strict=True):
            if down <= row:
                one, other = source[row] - source[row - down], target[across:] - target[:-across]
                mismatch = (one - other) ** 2 / (_LENGTH_VARIANCE * (one + other))
                option[across:] = costs[row - down, :-across] + penalty + mismatch
        costs[row], chosen[row] = options.min(0), options.argmin(0)
    path = [(len(source) - 1, len(target) - 1)] if costs[-1, -1] < np.inf else []
    while path and path[-1] != (0, 0):
        (row, column), (down, across) = path[-1], groups[chosen[path[-1]]]
        path.append((row - down, column - across))
    return path[::-1]


def resegment(instances: Sequence[Instance], talks: Sequence[Talk], latency_unit: str) -> list[dict[str, Any]]:
    """Cut each line of a log into its talk's sentences, which are returned as OmniSTEval would store them."""
    sentences: list[dict[str, Any]] = []
    by_character = latency_unit == "char"
    for number, (instance, talk) in enumerate(zip(instances, talks, strict=True)):
        wanted = [Word(unit, place) for place, s in enumerate(talk) for unit in output_units(s.reference, latency_unit)]
        timed = output_units(instance["prediction"], latency_unit), instance["delays"], instance["elapsed"]
        written = [Word(unit, None, delay, elapsed) for unit, delay, elapsed in zip(*timed, strict=True)]
        wanted, written = tokenize_words([wanted, written], None)
        assigned: list[list[Word]] = [[] for _ in talk]
        for word in process_alignment(*_align(wanted, written, by_character), by_character):
            assigned[word.seq_id].append(word)

        end = max((segment.offset + segment.duration for segment in talk), default=0)
        for place, (segment, words) in enumerate(zip(talk, assigned, strict=True)):
            prediction = ("" if by_character else " ").join(word.original for word in words)
            sentence: dict[str, Any] = {"index": len(sentences), "docid": number, "segid": place}
            sentence |= {"prediction": prediction, "reference": segment.reference, "source_length": segment.duration}
            if words:
                sentence["emission_cu"] = [word.emission_cu - segment.offset for word in words]
                sentence["emission_ca"] = [word.emission_ca - segment.offset for word in words]
                sentence["time_to_recording_end"] = end - segment.offset
            sentences.append(sentence)
    return sentences


def _align(reference: list[Word], output: list[Word], by_character: bool) -> tuple[list[Any], list[Any]]:
    """Return both texts with None in their gaps, so that the similarities of the paired words have the largest sum.

    Cell (i, j) of the table is the largest sum for the first i words of the reference and the first j of the output.
    Only the first row of each block is kept. The way back from the last cell fills in one block again at a time.
    """
    similarities = _similarities_to(output, by_character)

    def block(first_row: np.ndarray, start: int) -> np.ndarray:
        words = reference[start : start + _BLOCK]
        rows = np.empty((len(words) + 1, len(first_row)))
        rows[0], rows[:, 0] = first_row, 0
        for word, above, row in zip(words, rows, rows[1:], strict=False):
            paired = above[:-1] + similarities(word.text, len(row) - 1)
            np.maximum.accumulate(np.maximum(paired, above[1:]), out=row[1:])
        return rows

    starts, first_rows = range(0, len(reference), _BLOCK), [np.zeros(len(output) + 1)]
    for start in starts[:-1]:
        first_rows.append(block(first_rows[-1], start)[-1].copy())
    pairs: list[tuple[Word | None, Word | None]] = []
    i, j = len(reference), len(output)
    for start in reversed(starts):
        rows = block(first_rows.pop()[: j + 1], start)
        while i > start:
            above, total = rows[i - start - 1], rows[i - start, j]
            # As in OmniSTEval, a tie goes to a pair, and then to a word of the reference that is left alone.
            paired = j > 0 and total == above[j - 1] + similarity(reference[i - 1], output[j - 1], by_character)
            up, left = (1, 1) if paired else (1, 0) if total == above[j] else (0, 1)
            i, j = i - up, j - left
            pairs.append((reference[i] if up else None, output[j] if left else None))
    pairs = [*((None, word) for word in output[:j]), *reversed(pairs)]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def _similarities_to(output: Sequence[Word], by_character: bool) -> Callable[[str, int], np.ndarray]:
    """Return a function that gives OmniSTEval's `similarity` of a word to each of the first n of the `output`.

    That is the share of their characters that two words have in common. Punctuation pairs only with punctuation.
    """
    distinct: dict[str, int] = {}
    places = np.array([distinct.setdefault(word.text, len(distinct)) for word in output], dtype=np.intp)
    is_mark = np.array([text in ALL_PUNCT for text in distinct], dtype=bool)

    def parts(text: str) -> set[str]:
        return {text} if by_character else set(text)  # a character can become several when it is normalised

    sizes, holders = np.array([len(parts(text)) for text in distinct]), dict[str, list[int]]()
    for text, number in distinct.items():
        for part in parts(text):
            holders.setdefault(part, []).append(number)
    words_with = {part: np.array(numbers) for part, numbers in holders.items()}

    def similarities(text: str, count: int) -> np.ndarray:
        shared = np.zeros(len(distinct))
        for part in parts(text) & words_with.keys():
            shared[words_with[part]] += 1
        shares = shared / (sizes + len(parts(text)) - shared)
        return np.where(is_mark == (text in ALL_PUNCT), shares, -np.inf).take(places[:count])

    return similarities
