"""Finds Meaningful Units and aligned prefixes by translating each prefix of a sentence in turn."""

import random
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from fairseq_divslt.backends.base import Backend, Request, Tokens, Unit
from fairseq_divslt.errors import logger

_BLOCK = 2048  # sentences translated together

Words = Sequence[str]
Prefixes = Sequence[Sequence[Any]]  # of each sentence: after its first word, its second, and so on to its last


def sampled_blocks(split: str, count: int, most: int | None) -> Iterator[list[int]]:
    """Yield, in order, the indices of a seeded sample of up to `most` of `count` sentences, and log the progress."""
    chosen = sorted(random.Random(0).sample(range(count), min(most or count, count)))
    for start in range(0, len(chosen), _BLOCK):
        logger.info("%s: %d of %d sentences translated", split, start, len(chosen))
        yield chosen[start : start + _BLOCK]


def _prefixes_of(backend: Backend, words: Words) -> list[Any]:
    source, units = backend.open_source(), list(map(Unit, words))
    return [source.prefix(units[:end], final=end == len(units)) for end in range(1, len(units) + 1)]


def _commit_along(
    backend: Backend, sentences: Prefixes, accept: Callable[[int, Tokens, Tokens], Tokens], hold_stop: bool
) -> list[list[Tokens]]:
    """Return what is committed after 0, 1, ... words of each sentence, short of its last.

    Each prefix is translated with the committed output forced. `accept` gets the sentence's index, that output and
    the translation, and says what is committed now.
    """
    committed: list[list[Tokens]] = [[()] for _ in sentences]
    for end in range(1, max(map(len, sentences), default=0)):
        indices = [index for index, words in enumerate(sentences) if end < len(words)]
        requests = [Request(sentences[index][end - 1], committed[index][-1]) for index in indices]
        for index, continuation in zip(indices, backend.extend(requests), strict=True):
            tokens = backend.committable(continuation.tokens, len(committed[index][-1]), hold_stop)
            committed[index].append(accept(index, committed[index][-1], tokens))
    return committed


def meaningful_units(
    backend: Backend, sentences: Sequence[Words], nbest: int, prefixes: Prefixes | None = None, hold_stop: bool = False
) -> list[list[Words]]:
    """Cut each sentence into Meaningful Units (Zhang et al. 2020).

    A unit ends where the translation of the prefix is the start of one of the sentence's `nbest` best translations.
    Where the words are signs that were recognised in frames, `prefixes` holds those frames.
    """
    prefixes = prefixes or [_prefixes_of(backend, words) for words in sentences]
    best = backend.best([growing[-1] for growing in prefixes], nbest)

    def accept(index: int, committed: Tokens, tokens: Tokens) -> Tokens:
        end = len(tokens)
        starts_one = any(whole[:end] == tokens and backend.is_word_end(whole, end) for whole in best[index])
        return tokens if starts_one else committed

    units = []
    for words, committed in zip(sentences, _commit_along(backend, prefixes, accept, hold_stop), strict=True):
        ends = [end for end, (before, after) in enumerate(pairwise(committed), 1) if after != before]
        units.append([words[start:end] for start, end in pairwise([0, *ends, len(words)])])
    return units


def aligned_prefixes(
    backend: Backend, sentences: Sequence[Words], references: Sequence[Any], hold_stop: bool = False
) -> list[list[Any]]:
    """Return a prefix of the reference for the first 1, 2, ... words of each sentence, short of its last.

    As in Kano et al. 2022, a source prefix supports as much as its translation shares with that of the whole sentence,
    which may be nothing. A reference is its tokens or its text.
    """
    prefixes = [_prefixes_of(backend, words) for words in sentences]
    whole = [ranked[0] for ranked in backend.best([growing[-1] for growing in prefixes], backend.options.beam)]
    shared = _commit_along(
        backend, prefixes, lambda n, old, new: backend.common_words(new, whole[n], len(old)), hold_stop
    )
    return [list(_match(backend, steps[1:], reference)) for steps, reference in zip(shared, references, strict=True)]


def _match(backend: Backend, growing: Sequence[Any], reference: Any) -> Iterator[Any]:
    """Yield, for each translation, the reference's prefix that overlaps it best by F1 and is no shorter than the last.

    The paper compares by BERTScore, which would need a model of each target language.
    """
    if isinstance(reference, str):  # it is compared by words and marks, or by characters, each with its space
        split = re.compile(r"\s*(?:\w+|\S)" if backend.writes_spaces else r"\s*\S").findall
        growing, parts = [split(" " + backend.text(tokens)) for tokens in growing], split(" " + reference.strip())
        ends = [end for end, part in enumerate([*parts, " "]) if part[0].isspace() or not backend.writes_spaces]
    else:
        parts, ends = reference, [0, *(n for n in range(1, len(reference) + 1) if backend.is_word_end(reference, n))]
    chosen = 0
    for tokens in growing:
        unmatched, overlaps = Counter(tokens), [0]
        for token in parts:
            overlaps.append(overlaps[-1] + (unmatched[token] > 0))
            unmatched[token] -= 1
        scores = {end: overlaps[end] / max(1, end + len(tokens)) for end in ends if end >= chosen}
        chosen = max(scores, key=scores.__getitem__)
        yield reference[:chosen] if parts is reference else "".join(parts[:chosen]).strip()
