"""Sorts requests into batches whose padding wastes little, and whose memory is bounded."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fairseq_divslt.backends.base import Request, Tokens

BATCH_SCORES = {"cpu": 1 << 22, "cuda": 1 << 27}  # log-probabilities held at once
DECODER_TOKENS = 8192  # that go through the decoder at once
ENCODER_TOKENS = 2048  # that go through the encoder at once
GUESSED_TOKENS = {"cpu": 16, "cuda": 512}  # that a pass scores for about the price of reading the weights once or twice
HELD_TOKENS = 1 << 15  # source tokens whose encodings are kept while their requests are searched


@dataclass(frozen=True)
class Search:
    """A request in the model's terms."""

    request: Request
    source: Any  # the whole input, such as its tokens
    start: Tokens  # what the decoder reads before its output
    limit: int  # the most tokens that the translation may have, the committed ones included
    last_limit: int = 0  # up to which that limit is raised for a translation that needs more

    @property
    def forced(self) -> int:
        """The number of tokens in the decoder's first pass."""
        return len(self.start) + len(self.request.committed)


def by_length(sources: Iterable[Any], most_tokens: int) -> Iterator[list[Any]]:
    """Group the `sources`, shortest first, so that a group with its padding has at most `most_tokens`."""
    group: list[Any] = []
    for source in sorted(sources, key=len):
        if group and (len(group) + 1) * len(source) > most_tokens:
            yield group
            group = []
        group.append(source)
    if group:
        yield group


def decoder_batches(searches: Sequence[Search], beam: int, device: str, vocabulary: int) -> Iterator[list[Search]]:
    """Group searches that force about as many tokens, for a model with so many tokens in its `vocabulary`."""
    most_rows = BATCH_SCORES.get(device, BATCH_SCORES["cpu"]) // vocabulary
    batch: list[Search] = []
    size = DECODER_TOKENS
    for search in sorted(searches, key=lambda search: (search.forced, len(search.source))):
        # Greedy search scores one column of a request, and holds fewer copies of the scores.
        fit = 2 * most_rows if beam == 1 else most_rows // max(beam, 1 + len(search.request.committed))
        fit = min(fit, DECODER_TOKENS // max(beam, search.forced, len(search.source) // 4))
        if batch and len(batch) >= min(size, fit):
            yield batch
            batch, size = [], DECODER_TOKENS
        batch.append(search)
        size = min(size, fit)
    if batch:
        yield batch


def guesses(batch: Sequence[Search], device: str) -> list[Tokens]:
    """Return as much of each request's guess as is worth checking. A large batch gains nothing from fewer passes."""
    most = max(0, GUESSED_TOKENS.get(device, GUESSED_TOKENS["cpu"]) // len(batch) - 1)
    return [search.request.guess[:most] for search in batch]
