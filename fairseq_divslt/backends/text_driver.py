"""What the driver does further for a model of text: it tokenises, and fills in the characters that the model lacks."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch

from fairseq_divslt.backends import unknowns
from fairseq_divslt.backends.base import Continuation, Request, Tokens
from fairseq_divslt.backends.batching import Search
from fairseq_divslt.backends.driver import Driver
from fairseq_divslt.decoding.search import score_endings

_CUT_MARK = "…"  # follows, in brackets, a translation that the last limit has cut short
_MOST_REWORDINGS = 3  # words of one continuation that are chosen anew, at two searches each


class TextDriver(Driver):
    """Drives a model whose source is a `TextPrefix`."""

    prefix_end: int | None = None  # closes an unfinished source, in a model that was trained to tell one by that

    @abstractmethod
    def source_tokens(self, text: str) -> Tokens:
        """Return the model's whole input for the source `text`, with any prompt, tags and end of sentence."""

    def check_length(self, text: str) -> None:
        if len(text) >= self.most_source_tokens // 8:  # even with escapes, a shorter text fits
            self.source_tokens(text)

    def _input(self, request: Request) -> tuple[Tokens, int]:
        source = self.source_tokens(request.source.text)
        if self.prefix_end is not None and not request.final:
            source = (*source[:-1], self.prefix_end)
        return source, self.count_tokens(request.source.text) + 1

    def _spell_out(self, search: Search, found: Continuation, beam: int) -> Continuation:
        """Fill in the characters that the model lacks, and put in brackets what a sentence's translation still lacks.

        An unknown token is a copy from the source, or else a capital letter. Failing both, the model chooses another
        word. If it has none to offer, the token stays, and shows as a mark.
        """
        request, spelling, fixed = search.request, self.spelling, len(search.request.committed)
        gaps = unknowns.find_gaps(request.source.text, self.unreadable(request.source.text))
        for rewordings_left in range(_MOST_REWORDINGS, -1, -1):
            tokens = unknowns.copy_gaps(found.tokens, fixed, gaps, spelling) if gaps else found.tokens
            for index in range(fixed, len(tokens)):
                if tokens[index] == spelling.unknown:
                    tokens = unknowns.with_capital(tokens, index, spelling, partial(self._score, search))
            found = replace(found, tokens=tokens)
            if not (rewordings_left and spelling.unknown in tokens[fixed:]):
                break
            if not (reworded := self._reword(search, found, beam)):
                break
            found = reworded
        lacking = unknowns.left_out(gaps, self.text(found.tokens), spelling) if gaps and request.final else []
        lacking += [_CUT_MARK] * (request.final and self._is_cut(found.tokens, search.last_limit))
        notes = tuple(spelling.respelled(self.special.ends[0], f" [{text}] ".encode()) for text in lacking)
        last_unit = (len(request.source) - 1,) * request.attention
        return replace(found, tokens=found.tokens + notes, peaks=found.peaks + last_unit * len(notes))

    def _reword(self, search: Search, found: Continuation, beam: int) -> Continuation | None:
        """Translate on from the first new word with an unknown token, with another word in its place, if any comes."""
        fixed, unknown = len(search.request.committed), self.spelling.unknown
        assert unknown is not None

        def go_on(before: Continuation, kept: int, never: Tokens = ()) -> Continuation:
            again = replace(search, request=replace(search.request, committed=before.tokens[:kept], guess=()))
            after = self._run_to_the_end([again], beam, not kept, never)[again.request][0]
            return replace(after, peaks=before.peaks[: kept - fixed] + after.peaks)

        start = len(self.whole_words(found.tokens, found.tokens.index(unknown, fixed), fixed))
        other = go_on(found, start, never=(unknown,))
        end = next((n for n in range(start + 1, len(other.tokens) + 1) if self.is_word_end(other.tokens, n)), start)
        # After that word the unknown token is allowed again, as the rest may need it for a copy.
        return go_on(other, end) if any(map(str.isalnum, self.text(other.tokens[start:end]))) else None

    @torch.inference_mode()
    def _score(self, search: Search, tokens: Tokens, endings: Sequence[Sequence[int]]) -> list[float]:
        """Return the log-probability of each of the `endings`, after these `tokens` of a search's output."""
        start = (*search.start, *self.forced_first, *self.spelling.for_model(tokens))
        room = self._most_output(search.source) - len(tokens)
        decoder = self._decoder([search.request] * len(endings), [*self._encode([search.source])] * len(endings), False)
        return score_endings(decoder, start, [ending[:room] for ending in endings], self.special.gap)
