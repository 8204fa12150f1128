"""What a stream asks of a back end, and what every back end offers.

A *prefix* is the part of a sentence's source that is to be translated now. *Committed* tokens have been shown to the
user, so every later translation of the sentence starts with them. A back end keeps nothing from one request to the
next, and any number of streams may share it, from several threads too.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.backends.spelling import Spelling
from fairseq_divslt.errors import UserError

if TYPE_CHECKING:
    import torch

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class TextPrefix:
    """The source text so far. `ends` holds the offset at which each of its units, a word or a character, ends."""

    text: str
    ends: tuple[int, ...]

    @classmethod
    def of_words(cls, words: Sequence[str]) -> "TextPrefix":
        """Join `words` with spaces."""
        return cls(" ".join(words), tuple(end - 1 for end in accumulate(len(word) + 1 for word in words)))

    def __len__(self) -> int:
        return len(self.ends)

    def head(self, units: int) -> "TextPrefix":
        """Return the prefix that holds only the first `units` units."""
        return TextPrefix(self.text[: self.ends[units - 1]] if units else "", self.ends[:units])


@dataclass(frozen=True)
class Request:
    """Asks for the best translation of `source` that starts with the `committed` tokens and then a new word.

    Equal requests get equal answers, so a caller may search once for many streams. `guess` holds tokens that are
    likely to follow the committed ones. A back end may check them in one pass to save time, but they change no answer.
    """

    source: TextPrefix
    committed: Tokens = ()
    final: bool = False  # the sentence's source is complete, so its translation may not be empty
    uncut: bool = False  # this is the sentence's only request, so it may be as long as in offline translation
    wait: int = 0  # wait-k's k: decode greedily, and only as far as the source allows
    attention: bool = False  # report where each new token's cross-attention peaks
    guess: Tokens = field(default=(), compare=False)


@dataclass(frozen=True)
class Continuation:
    """The answer to a request. `tokens` are the committed ones and the new ones, without the end of sentence."""

    tokens: Tokens
    peaks: tuple[int, ...] = ()  # if asked for: for each new token, the source unit that it attends to most
    open_ended: bool = False  # a limit stopped the search, so the last word may be unfinished
    is_cut: bool = field(default=False, compare=False)  # a higher limit might give a better translation


class Backend(ABC):
    """A translation model with its text processing and its search."""

    options: TranslatorOptions
    input: str = "text"  # or what a sign model reads: gloss, video, pose or features
    source_lang: str | None = None  # a code such as "en", where it is known
    takes_raw_text: bool = True  # False if the source must come split into words, even in Japanese or Chinese
    writes_spaces: bool = True  # False if the output is in a script without spaces between words
    lowercases: bool = False  # the model was trained on lower-cased text, and so writes no capitals
    has_attention: bool = False  # it has cross-attention, which AlignAtt needs
    recognises_signs: bool = False  # it reads frames, and has a CTC layer that finds glosses in them
    trained_wait: int = 0  # the k of a model that was trained for wait-k
    most_source_tokens: int
    spelling: Spelling  # of the output

    @property
    def reads_frames(self) -> bool:
        """Tell whether the model reads frames, and not words or glosses."""
        return self.input not in ("text", "gloss")

    @abstractmethod
    def to(self, device: "torch.device", precision: str | None = None) -> None:
        """Make the model ready on `device`. `precision` overrides that of the options."""

    @abstractmethod
    def extend(self, requests: Sequence[Request]) -> list[Continuation]:
        """Answer each request. They are searched in batches, which changes no score beyond rounding."""

    @abstractmethod
    def best(self, sources: Sequence[TextPrefix], count: int) -> list[list[Tokens]]:
        """Return the `count` best translations of each whole sentence, best first."""

    @abstractmethod
    def count_tokens(self, text: str) -> int:
        """Count the source tokens of `text`, without a prompt, a tag or the end of sentence."""

    @abstractmethod
    def check_length(self, text: str) -> None:
        """Raise a UserError if the source `text` is more than the model takes."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Return all that the translations depend on, by option name. A Path stands for that file's contents."""

    def text(self, tokens: Tokens) -> str:
        """Detokenise. More tokens may move the spaces of this text, but change none of its other characters."""
        return self.spelling.text(tokens)

    def continues_word(self, token: int) -> bool:
        """Tell whether `token` is joined to the word before it."""
        return self.spelling.continues_word(token)

    def is_word_end(self, tokens: Tokens, end: int) -> bool:
        """Tell whether the first `end` of `tokens` finish with a whole word."""
        return self.spelling.is_word_end(tokens, end)

    def is_stop(self, token: int) -> bool:
        """Tell whether `token` holds only marks that end a sentence, such as a full stop."""
        return self.spelling.is_stop(token)

    def files(self) -> list[Path]:
        """Return the model's files and folders, which no output may replace."""
        return []

    def for_batch(self) -> "Backend":
        """Return a back end with the same answers, which may remember work while many streams read the same sources."""
        return self

    def alternatives(self, source: TextPrefix, count: int) -> list[str]:
        """Return up to `count` different translations of a whole sentence, best first, for a reader to choose among."""
        (ranked,) = self.best([source], max(count, self.options.beam))
        return list(dict.fromkeys(map(self.text, ranked)))[:count]

    def whole_words(self, tokens: Tokens, end: int, least: int) -> Tokens:
        """Return the longest start of `tokens`, up to `end`, that finishes a word, but no fewer than `least`."""
        return tokens[: next((n for n in range(end, least, -1) if self.is_word_end(tokens, n)), least)]

    def common_words(self, one: Tokens, other: Tokens, least: int) -> Tokens:
        """Return the whole words with which two translations both start. They share their first `least` tokens."""
        shorter = min(len(one), len(other))
        end = next((n for n in range(least, shorter) if one[n] != other[n]), shorter)
        return self.whole_words(one, end - (end < len(other) and self.continues_word(other[end])), least)

    def committable(self, tokens: Tokens, least: int, hold_stop: bool) -> Tokens:
        """Return the whole words of a prefix's translation, without its final stop if `hold_stop` is set."""
        end = len(tokens)
        while hold_stop and end > least and self.is_stop(tokens[end - 1]):
            end -= 1
        return self.whole_words(tokens, end, least)


class SignModelError(UserError):
    """A checkpoint that was opened as a text model holds a sign model."""


def too_long(text: str, most_tokens: int, model: str) -> UserError:
    """Return the error for a source `text` that is more than the `model` takes."""
    return UserError(
        f"the source line that starts {text[:60]!r} has over {most_tokens} tokens, which is all "
        f"that {model} takes. Split it into sentences."
    )


def check_lengths(backend: Backend, lines: Iterable[str], path: Path) -> None:
    """Refuse a file's overlong line before any time goes into the lines, or the prefixes, before it."""
    for number, line in enumerate(lines, 1):
        try:
            backend.check_length(" ".join(line.split()))
        except UserError as error:
            raise UserError(f"{path}, line {number}: {error}") from None
