"""Splits text into units, at once or as it is typed or piped: words or, in Japanese and Chinese, characters."""

import codecs
import re
import select
import unicodedata
from collections.abc import Iterable, Iterator
from io import BufferedIOBase, IncrementalNewlineDecoder
from itertools import chain

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.sentences.finder import LONG_PAUSE
from fairseq_divslt.simul.sources.base import Delivery, Tick

MAX_WORD = 10_000  # characters

# Han characters, kana, and the full-width forms and punctuation that go with them.
_SCRIPTS = "\u3001-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\uff01-\uff9f\U00020000-\U0003134f"
_CHARACTER = re.compile(f"[{_SCRIPTS}]")
_PIECE = re.compile(f"[{_SCRIPTS}][\u3099\u309a\ufe00-\ufe0f]*|[“”]|[^{_SCRIPTS}“”]+")
# As whisper_streaming prints it: the milliseconds at which the text was written, and at which it starts and ends.
WRITTEN_LINE = re.compile(rb"(?P<written>\d+\.\d+) \d+ (?P<end>\d+)\s(?P<text>.*)")
# In characters: the longest Japanese or Chinese that counts as one word if it comes alone, or among spaces.
_LONGEST_ALONE, _LONGEST_AMONG_SPACES = 4, 12


def clean_word(word: str) -> str:
    """Compose accents and drop a byte-order mark, as our file readers do and SimulEval's does not."""
    if len(word) > MAX_WORD:
        raise UserError(f"a word has over {MAX_WORD:,} characters. Put spaces between words.")
    if re.search("[\ud800-\udfff]", word):
        raise UserError("not UTF-8 text.")
    return unicodedata.normalize("NFC", word.lstrip("\ufeff") or word)


def word_units(words: Iterable[str]) -> list[Unit]:
    """Make a unit of each word."""
    return [Unit(clean_word(word)) for word in words]


def is_character(text: str) -> bool:
    """Tell whether `text` starts with a character of Japanese or Chinese."""
    return bool(_CHARACTER.match(text))


def has_characters(text: str) -> bool:
    """Tell whether `text` holds any Japanese or Chinese."""
    return bool(_CHARACTER.search(text))


def up_to_last_character(text: str) -> str:
    """Return the start of `text` that ends with its last Japanese or Chinese character, or nothing."""
    return text[: max((match.end() for match in _CHARACTER.finditer(text)), default=0)]


def character_units(text: str, spaced: bool = True) -> list[Unit]:
    """Split `text`, which has no spaces, into characters. A run of other letters or of digits stays one unit.

    `spaced` says whether a space stands before the text.
    """
    pieces = _PIECE.findall(text.lstrip("\ufeff")) if has_characters(text) else [text]
    return [Unit(clean_word(piece), spaced and not index) for index, piece in enumerate(pieces)]


def line_units(line: str, by_character: bool) -> list[Unit]:
    """Split a line into words or, if `by_character`, its Japanese and Chinese into characters."""
    if by_character:
        return [unit for word in line.split() for unit in character_units(word)]
    return word_units(line.split())


def piped_timed_text(data: bytes, pipe: BufferedIOBase) -> Iterator[Delivery]:
    """Yield the first `data` and the lines after it, which a recogniser wrote as `WRITTEN_LINE`s, as one source."""
    now, data = 0.0, data if data.endswith(b"\n") else data + pipe.readline()
    for number, line in enumerate(chain(data.splitlines(), pipe), 1):
        if found := WRITTEN_LINE.match(line):
            now = max(now, float(found["written"]), float(found["end"]))
            yield Delivery(found["text"].decode(errors="surrogateescape"), now)
        elif line.strip():
            raise UserError(f"line {number} lacks the times that the lines before it start with.")
    yield Delivery(None, last=True)


def piped_text(pipe: BufferedIOBase, talks: bool, first: bytes | None = None) -> Iterator[Delivery]:
    """Yield the `first` bytes, and text as it arrives. A source is a line or, with `talks`, all up to an empty line.

    Bytes that are not UTF-8 are passed on as surrogates, so that only their own source need be refused. The clock
    counts only long pauses, so the time that translating takes cannot pass for one.
    """
    utf8 = codecs.getincrementaldecoder("utf-8-sig")("surrogateescape")
    decoder, line, in_line, in_source = IncrementalNewlineDecoder(utf8, translate=True), 1, False, False
    clock, data = 0.0, pipe.read1(1 << 16) if first is None else first
    while data:
        *whole, rest = decoder.decode(data).split("\n")
        for text in whole:
            in_line = in_line or bool(text.strip())
            if in_line or in_source or not talks:
                in_source = talks and in_line
                yield Delivery(text, clock, last=not in_source, line=line)
            line, in_line = line + 1, False
        if rest:
            in_line = in_line or bool(rest.strip())
            yield Delivery(rest, clock, complete=False, line=line)
        if not (pipe.seekable() or select.select([pipe], [], [], LONG_PAUSE / 1000)[0]):
            yield Delivery("", clock, line=line)  # a word that nothing has followed for so long is whole
            yield Delivery(Tick(clock := clock + LONG_PAUSE), line=line)
        data = pipe.read1(1 << 16)
    if (rest := decoder.decode(b"", final=True)) or in_line or in_source:
        yield Delivery(rest, clock, last=True, line=line)


class TypedUnits:
    """Splits one source into units as its text arrives. A word counts once a space follows it.

    With `by_character` True, Japanese and Chinese count a character at a time. With None they do too, unless they
    come as short pieces, which are taken for words that the user has split already.
    """

    def __init__(self, by_character: bool | None) -> None:
        self._by_character = by_character
        self._pending = ""
        self._before = " "  # the last character that was passed on, or a space if one has followed it
        self._has_spaces = False  # between Japanese or Chinese words
        self._lead = 0  # the other words less the characters so far; if they lead, the language has spaces

    def add(self, text: str, complete: bool) -> list[Unit]:
        """Take more text, and return the units that are now whole. `complete` says that it ends with a whole word."""
        *pieces, rest = re.split(r"\s+", self._pending + text)
        units = []
        for piece in pieces:
            self._has_spaces = self._has_spaces or (self._before == " " and has_characters(piece))
            units += self._split(piece, self._is_word(piece))
            self._before = " "
        ready = rest if complete else ""
        if not complete and self._by_character is not False and not (self._has_spaces and self._is_word(rest)):
            ready = up_to_last_character(rest)
        units += self._split(ready, complete and self._is_word(ready))
        self._pending = rest[len(ready) :][: MAX_WORD + 1]
        return units

    def _is_word(self, piece: str) -> bool:
        if self._by_character is None:
            return len(piece) <= (_LONGEST_AMONG_SPACES if self._has_spaces else _LONGEST_ALONE)
        return not self._by_character

    def _split(self, piece: str, is_word: bool) -> list[Unit]:
        if not piece:
            return []
        sides = is_character(self._before), is_character(piece)
        joins = self._by_character is not False and (all(sides) or (any(sides) and self._lead < 2))
        self._lead += -1 if has_characters(piece) else 1
        spaced, self._before = self._before == " " or not joins, piece[-1]
        return [Unit(clean_word(piece), spaced)] if is_word else character_units(piece, spaced)
