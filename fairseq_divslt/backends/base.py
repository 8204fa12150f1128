"""What a stream asks of a back end, and what every back end offers.

A *prefix* is the part of a sentence's source that is to be translated now. *Committed* tokens have been shown to the
user, so every later translation of the sentence starts with them. A back end keeps nothing from one request to the
next, and any number of streams may share it, from several threads too.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.backends.spelling import Spelling
from fairseq_divslt.errors import UserError

if TYPE_CHECKING:
    import torch

Tokens = tuple[int, ...]
Earlier = tuple[tuple[str, str], ...]  # the sentences before the open one, each with its translation


@dataclass(frozen=True)
class Unit:
    """The step by which a source arrives, and in which latency is counted: a word, a character, a gloss or a frame.

    `spaced` says whether a space stands before its `text`. In a timed source, `start` is when it began and `time` is
    when it was complete and so arrived, both in milliseconds. Otherwise they are None. A unit that is no text holds
    its content as `value`.
    """

    text: str
    spaced: bool = True
    time: float | None = None
    start: float | None = None
    value: Any = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class TextPrefix:
    """The source text so far. `ends` holds the offset at which each of its units, a word or a character, ends."""

    text: str
    ends: tuple[int, ...]
    earlier: Earlier = ()

    @classmethod
    def of_units(cls, units: Sequence[Unit]) -> "TextPrefix":
        """Join the text of `units`."""
        parts = [" " * (unit.spaced and index > 0) + unit.text for index, unit in enumerate(units)]
        return cls("".join(parts), tuple(accumulate(map(len, parts))))

    @classmethod
    def of_words(cls, words: Sequence[str]) -> "TextPrefix":
        """Join `words` with spaces."""
        return cls.of_units(list(map(Unit, words)))

    def __len__(self) -> int:
        return len(self.ends)


class OpenSource:
    """One stream's view of one sentence, which may keep the encoder's state as it grows. This base class reads text."""

    earlier: Earlier = ()  # as many as --mt-context asks for

    def prefix(self, units: Sequence[Unit], final: bool) -> Hashable:
        """Return the sentence's first `units` as a request holds them. They are all that it has if they are `final`."""
        return replace(TextPrefix.of_units(units), earlier=self.earlier)

    def recognise(self, units: Sequence[Unit]) -> str:
        """Return the words or signs that the last of the sentence's `units` so far completes."""
        return units[-1].text


@dataclass(frozen=True)
class Request:
    """Asks for the best translation of `source` that starts with the `committed` tokens and then a new word.

    Equal requests get equal answers, so a caller may search once for many streams. `guess` holds tokens that are
    likely to follow the committed ones. A back end may check them in one pass to save time, but they change no answer.
    """

    source: Any  # as `OpenSource.prefix` gives it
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
    """A translation model with its text processing and its search. Only `extend` and `spelling` have no default."""

    input: str = "text"  # names the kind of source that it reads, such as gloss, video, pose or features
    is_continuous: bool = False  # its units are slices of time, such as frames
    usual_chunk_ms: int | None = None  # if so, and if it is too slow for a policy's own default
    usual_agreement = 1  # the words in a chunk of local agreement, unless a flag gives them
    unit_text: str | None = "words"  # what `OpenSource.recognise` gives: "words", "signs", "beats" of time, or nothing
    source_lang: str | None = None  # a code such as "en", where it is known
    takes_raw_text: bool = True  # False if the source must come split into words, even in Japanese or Chinese
    most_source_tokens: int = 1024
    spelling: Spelling  # of the output
    writes_spaces: bool = True  # False if the output is in a script without spaces between words
    lowercases: bool = False  # the model was trained on lower-cased text, and so writes no capitals
    has_attention: bool = False  # it has cross-attention, which AlignAtt needs
    told_of: Sequence[str] = ()  # which of the options `terms` and `context` it follows
    trained_wait: int = 0  # the k of a model that was trained for wait-k
    transcribes: str | None = None  # the language in which it writes down what is said, if it does not translate
    recogniser: Any = None  # opens a stream that turns speech into this model's source, if one stands in front

    def __init__(self, options: TranslatorOptions) -> None:
        self.options = options

    def to(self, device: "torch.device", precision: str | None = None) -> None:  # noqa: B027
        """Make the model ready on `device`. `precision` overrides that of the options."""

    def open_source(self) -> OpenSource:
        """Return what makes the prefixes of a new sentence."""
        return OpenSource()

    @abstractmethod
    def extend(self, requests: Sequence[Request]) -> list[Continuation]:
        """Answer each request. They are searched in batches, which changes no score beyond rounding."""

    def best(self, sources: Sequence[Any], count: int) -> list[list[Tokens]]:
        """Return up to `count` best translations of each whole sentence, best first."""
        return [[found.tokens] for found in self.extend([Request(source, final=True) for source in sources])]

    def count_tokens(self, text: str) -> int:
        """Count the source tokens of `text`, without a prompt, a tag or the end of sentence."""
        return len(text.split())

    def unreadable(self, text: str) -> Collection[int]:
        """Return the places of the characters of the source `text` that the model reads as its unknown token."""
        return ()

    def check_length(self, text: str) -> None:
        """Raise a UserError if the source `text` is more than the model takes."""
        if self.count_tokens(text) > self.most_source_tokens:
            raise too_long(text, self.most_source_tokens, self.options.checkpoint)

    def identity(self) -> dict[str, Any]:
        """Return all that the translations depend on, by option name. A Path stands for that file's contents."""
        return self.options.as_values() | {"mt_checkpoint": Path(inspect.getfile(type(self)))}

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

    def alternatives(self, source: Any, count: int) -> list[str]:
        """Return up to `count` different translations of a whole sentence, best first, for a reader to choose among."""
        (ranked,) = self.best([source], max(count, self.options.beam))
        return list(dict.fromkeys(map(self.text, ranked)))[:count]

    def is_unsure(self, source: Any, tokens: Tokens) -> bool:
        """Tell whether the model doubts that `tokens` translate a whole sentence. Only a calibrated one can."""
        return False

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


class SpeechModelError(UserError):
    """A checkpoint that was opened as a text model holds a model of speech."""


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
