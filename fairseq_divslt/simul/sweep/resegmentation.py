"""*Resegments* the output for a talk, which has no sentence boundaries, into the sentences of its reference.

The output is aligned with the reference, each word goes to one reference sentence, and its delay counts from where
that sentence's source starts. The alignment equals that of OmniSTEval without `--lang`. Its own code fills a table of
all pairs of words one cell at a time, in worker processes, which takes minutes and gigabytes for a talk of an hour.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from omnisteval import Word, similarity, tokenize_words
from omnisteval.alignment import ALL_PUNCT, process_alignment

from fairseq_divslt.simul.outputs.logs import output_units
from fairseq_divslt.simul.sweep.store import Instance
from fairseq_divslt.simul.sweep.talks import Talk

MAX_TALK = 50_000  # words, or characters, of a reference: each is compared with each of the output's
_BLOCK = 200  # rows of the table that are held at once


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
