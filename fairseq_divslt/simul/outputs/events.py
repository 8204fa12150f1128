"""Events, which are a stream's only output, and the timed words and sentences that are put together from them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from fairseq_divslt.simul.sentences.finder import Ending


@dataclass(frozen=True)
class Event:
    """One chunk: after `read` units of the source, the first `translated` of them gave the newly committed `text`.

    Of a clip, `read` counts the file's frames, and `translated` those that the model was given. The times are in
    milliseconds. In a source without times, they count its units instead.
    """

    text: str  # with any space before it
    read: int
    translated: int
    time: float  # when the unit or tick that led to the event arrived
    start: float  # when its sentence began
    end: float  # when the last unit that was translated ended
    ending: Ending | None = None  # why the sentence ends here, if it does
    source: Any = field(default=None, compare=False, repr=False)  # if so, all of it, as `Backend.alternatives` takes it
    tentative: str = field(default="", compare=False)  # the rest of the latest draft, which may yet change
    seconds: float = field(default=0.0, compare=False)  # of compute time since the event before
    done: float | None = field(default=None, compare=False)  # when the work was done, if it started as soon as it could
    tokens: tuple[int, ...] = field(default=(), compare=False, repr=False)  # all that its sentence has committed
    unsure: bool = False  # what `Backend.is_unsure` says of them at an ending, where an output has asked


def written(events: Iterable[Event]) -> str:
    """Join the text that `events` wrote."""
    return "".join(event.text for event in events)


@dataclass(frozen=True)
class Word:
    """A word, or a character of a script without spaces, with any space before it, and its event's two times."""

    text: str
    time: float
    done: float


def add_words(words: list[Word], text: str, time: float, done: float, by_words: bool) -> None:
    """Append newly written `text` to `words`, word by word or else by characters.

    Text without a space before it completes the last word. A comma or a stop does so without making that word later.
    """
    for piece in re.findall(r"\s*\S+" if by_words else r"\s*\S", text):
        if not (by_words and words) or piece[0].isspace():
            words.append(Word(piece, time, done))
        elif any(map(str.isalnum, piece)):
            words[-1] = Word(words[-1].text + piece, time, done)
        else:
            words[-1] = replace(words[-1], text=words[-1].text + piece)


@dataclass(frozen=True)
class WrittenSentence:
    """A sentence's whole translation, and the `last` event, which has its times, its source and why it ended."""

    words: list[Word]
    last: Event

    @property
    def text(self) -> str:
        """The translation."""
        return "".join(word.text for word in self.words).strip()


class Captions:
    """Puts events together into the sentences that are `finished`, and the `words` of the one that is open."""

    def __init__(self, by_words: bool, events: Iterable[Event] = ()) -> None:
        self._by_words = by_words
        self.finished: list[WrittenSentence] = []
        self.words: list[Word] = []
        self.tentative = ""
        for event in events:
            self.add(event)

    @property
    def committed(self) -> str:
        """The open sentence's text so far."""
        return "".join(word.text for word in self.words).lstrip()

    def add(self, event: Event) -> None:
        """Take the next event."""
        add_words(self.words, event.text, event.time, event.time if event.done is None else event.done, self._by_words)
        self.tentative = event.tentative
        if event.ending:
            self.finished.append(WrittenSentence(self.words, event))
            self.words = []
