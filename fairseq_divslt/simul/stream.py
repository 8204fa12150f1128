"""One sentence's simultaneous translation: source words in, committed text out."""

import re
import time
import unicodedata
from dataclasses import dataclass

from fairseq_divslt.backends.fairseq_backend import Request, Translator
from fairseq_divslt.backends.fairseq_model import Tokens
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.policies import Policy

MAX_WORD = 10_000  # characters


def clean_word(word: str) -> str:
    """As our readers would give it. SimulEval leaves accents as they are, and a byte-order mark in the first word."""
    if len(word) > MAX_WORD:
        raise UserError(f"a word has over {MAX_WORD:,} characters. Put spaces between words.")
    if re.search("[\ud800-\udfff]", word):
        raise UserError("not UTF-8 text.")
    return unicodedata.normalize("NFC", word.lstrip("\ufeff") or word)


@dataclass(frozen=True)
class Step:
    """A chunk: after `read` source words, the first `translated` of them gave the new `text`."""

    read: int
    translated: int
    text: str


class ChunkStream:
    """`read` translates at once. A sweep calls `ask` and `answer` itself, to translate for many streams together."""

    def __init__(self, translator: Translator, policy: Policy) -> None:
        self._translator, self._policy, self.segmenter = translator, policy, policy.segmenter()
        self.seconds: list[float] = []  # what `read` spent on each chunk, over all sentences
        self.reset()

    def reset(self) -> None:
        self.segmenter.reset()
        self.words: list[str] = []
        self.steps: list[Step] = []
        self._committed: Tokens = ()
        self._previous: Tokens = ()  # the last chunk's whole translation
        self._written = 0  # characters other than spaces
        self._spent = 0.0

    def read(self, word: str | None, last: bool = False) -> str:
        """Take a source word, or None if it turns out that the one before was the `last`. Return the new text."""
        start = time.perf_counter()
        request = self.ask(word, last)
        text = self.answer(request, self._translator.extend([request])[0]) if request else ""
        self._spent += time.perf_counter() - start
        if request:
            self.seconds.append(self._spent)
            self._spent = 0.0
        return text

    def ask(self, word: str | None, last: bool) -> Request | None:
        """The `last` word ends the only chunk still open: cutting once more would cost quality and save no time."""
        if word is not None:
            self.words.append(clean_word(word))
        end = len(self.words) if last else self.segmenter.read(self.words[-1])
        if not self.words or not (last or end > (self.steps[-1].translated if self.steps else 0)):
            return None
        return Request(tuple(self.words[:end]), self._committed, last, last and not self.steps, self._policy.wait)

    def answer(self, request: Request, tokens: Tokens) -> str:
        """Commit, and return the new text, with the space that parts it from the old, if there is one.

        Detokenising only moves spaces, so the new text is what follows the characters already written.
        """
        model = self._translator.model
        agreed = self._policy.agree and not request.final
        self._committed = model.common_words(tokens, self._previous, len(self._committed)) if agreed else tokens
        self._previous = tokens
        text = model.text(self._committed)
        ends = [0, *(place for place, character in enumerate(text, 1) if not character.isspace())]
        new = text[ends[min(self._written, len(ends) - 1)] : ends[-1]]
        self._written = max(self._written, len(ends) - 1)
        self.steps.append(Step(len(self.words), len(request.words), new))
        return new
