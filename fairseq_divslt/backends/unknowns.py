"""Keeps the characters that a model lacks from vanishing out of its translations.

A *gap* is a run of source characters that the model reads as its unknown token. A model that was trained with such
tokens writes one in the gap's place, and one where it cannot spell a word of its own: t5-small turns "Łukasz is a
doctor in Austria" into "<unk>ukasz ist Arzt in <unk>sterreich". Other models drop or replace what they cannot read.

The model's tokens are only respelled, so it goes on reading its own output as it wrote it.
"""

import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile

from rapidfuzz.fuzz import ratio

from fairseq_divslt.backends.base import Tokens
from fairseq_divslt.backends.spelling import UNKNOWN_MARK, Spelling
from fairseq_divslt.text.tokenisers import is_unspaced_character

_HERE = "\0"  # marks, in a word with several unknowns, the one in question
_ALIKE = 70  # the similarity, in per cent, from which two spellings count as one word
_WORDLIKE_MARKS = "%&#@§"  # Unicode calls these punctuation, but they stand for words


@dataclass(frozen=True)
class Gap:
    """The characters `text` that a model cannot read, and the `word` that they stand in."""

    text: str
    word: str
    shape: str  # the word as the model reads it
    nth: int  # of the source's gaps with this text, from 1

    def is_missing_from(self, output: str) -> bool:
        """Tell whether this gap has yet to be copied into the `output`."""
        return output.count(self.text) < self.nth

    @property
    def is_letter(self) -> bool:
        """Whether the gap is part of its word, which a symbol or a Chinese character is not."""
        return _is_letter(self.text[0])

    @property
    def is_accent(self) -> bool:
        """Whether this is a letter of an ordinary word, as in "naïve", which a model translates all the same."""
        return self.is_letter and self.word.islower() and any(map(str.isalpha, filter(str.isascii, self.shape)))

    @property
    def whole(self) -> str:
        """What to write where the gap stands alone: a letter brings its word, and a symbol nothing."""
        return self.word if self.is_letter else self.text


def find_gaps(source: str, unreadable: Collection[int]) -> list[Gap]:
    """Return the gaps of a `source`, given the places of its `unreadable` characters."""
    cells: list[str] = []  # each a readable character, or a whole gap
    read: list[str] = []
    for place, character in enumerate(source if unreadable else ""):
        is_unread = place in unreadable and not character.isspace()
        # A combining mark or a variation selector belongs to its character, although a tokenizer may drop it.
        if read[-1:] == [UNKNOWN_MARK] and (is_unread or unicodedata.category(character) == "Mn"):
            cells[-1] += character
        else:
            cells.append(character)
            read.append(UNKNOWN_MARK if is_unread else character)
    gaps, seen = [], Counter[str]()
    for place in (place for place, character in enumerate(read) if character == UNKNOWN_MARK):
        seen[cells[place]] += 1
        word = "".join(cells[_word_at(read, place)])
        gaps.append(Gap(cells[place], word, _shape(read, place), seen[cells[place]]))
    return gaps


def copy_gaps(tokens: Tokens, fixed: int, gaps: Sequence[Gap], spelling: Spelling) -> Tokens:
    """Respell the `tokens` after the first `fixed` so that they hold the source's `gaps`, where a place is found."""
    pieces = [spelling.piece(token).decode(errors="surrogateescape") for token in tokens]
    written = "".join(pieces)
    cells, owners = list(written), [index for index, piece in enumerate(pieces) for _ in piece]
    new = [place for place, owner in enumerate(owners) if owner >= fixed]
    unknowns = [place for place in new if tokens[owners[place]] == spelling.unknown and written[place] == UNKNOWN_MARK]
    for place in sorted(unknowns, key=lambda place: _shape(written, place) == _HERE):  # those within words are surer
        cells[place] = _filling(_shape(written, place), gaps, "".join(cells))
    words = [_word_at(written, place) for place in new if written[place].isalpha()]
    for gap in gaps:  # a name that the model wrote without its unknown letter, or with another
        if words and gap.whole.istitle() and len(gap.shape) > 3 and gap.is_missing_from("".join(cells)):
            likeness = [ratio("".join(cells[word]).lower(), gap.shape.lower()) for word in words]
            if max(likeness) > _ALIKE and (word := words[likeness.index(max(likeness))]).start >= new[0]:
                cells[word] = [gap.word, *[""] * (word.stop - word.start - 1)]
    result = list(tokens)
    for index, places in groupby(new, owners.__getitem__):
        if (piece := "".join(cells[place] for place in places)) != pieces[index]:
            result[index] = spelling.respelled(tokens[index], piece.encode(errors="surrogateescape"))
    return tuple(result)


def left_out(gaps: Sequence[Gap], output: str, spelling: Spelling) -> list[str]:
    """Return the names and symbols among the `gaps` that a sentence's whole `output` lacks.

    A model gets past unknown punctuation. Nor is a rare word of known letters reported, since a vocabulary of whole
    words lacks thousands.
    """

    def matters(gap: Gap) -> bool:
        if gap.is_accent or (len(gap.text) > 1 and spelling.alphabet.issuperset(gap.text)):
            return False
        return any(unicodedata.category(mark)[0] in "LNS" or mark in _WORDLIKE_MARKS for mark in gap.text)

    return list(dict.fromkeys(gap.whole for gap in gaps if gap.is_missing_from(output) and matters(gap)))


def with_capital(
    tokens: Tokens, index: int, spelling: Spelling, score: Callable[[Tokens, Sequence[Sequence[int]]], Sequence[float]]
) -> Tokens:
    """Respell the unknown token at `index` if it begins a word, and the model knows that word with a small letter.

    A vocabulary may have "ö" and lack "Ö". `score` gives the model's log-probability of each of several continuations
    of some tokens. A letter is taken if its word is likelier than those of all the other such letters together.
    """
    pieces = (spelling.piece(token).decode(errors="replace") for token in tokens[index + 1 :])
    letters = list(takewhile(str.isalpha, pieces))
    rest, end, alphabet = "".join(letters), index + 1 + len(letters), spelling.alphabet
    before = spelling.piece(tokens[index - 1]).decode(errors="ignore") if index else ""
    if not rest.islower() or before[-1:].isalpha() or not any(map(str.isupper, alphabet)):
        return tokens
    capitals = {small: small.upper() for small in sorted(alphabet) if len(small.upper()) == 1}
    capitals |= {"oe": "Œ"} if rest.startswith(("u", "il")) else {}  # as in the French œuvre and œil
    space = " " * (before == " ")
    start, ending = index - len(space), spelling.for_model(tokens[index + 1 : end])
    # A word may be split as it was around the unknown token, or into longer pieces that hold its letter.
    splits = {
        tuple(split): capital
        for small, capital in capitals.items()
        if capital not in alphabet
        for split in ([*spelling.tokens(space + small), *ending], spelling.tokens(space + small + rest))
    }
    if not (splits and all(splits)):
        return tokens
    scores, shares = score(tokens[:start], list(splits)), dict.fromkeys(splits.values(), 0.0)
    for capital, lprob in zip(splits.values(), scores, strict=True):
        shares[capital] += math.exp(lprob - max(scores))
    capital = max(shares, key=shares.__getitem__)
    if not 2 * shares[capital] > sum(shares.values()):
        return tokens
    return (*tokens[:index], spelling.respelled(tokens[index], capital.encode()), *tokens[index + 1 :])


def _filling(shape: str, gaps: Sequence[Gap], output: str) -> str:
    """Return what an unknown token stands for in a word of this `shape`, or the mark if it is none of the `gaps`."""
    missing = [gap for gap in gaps if gap.is_missing_from(output)]
    if shape == _HERE:
        return next((gap.whole for gap in missing if not gap.is_accent), UNKNOWN_MARK)
    nearest = max([*missing, *gaps], key=lambda gap: ratio(gap.shape, shape), default=None)
    if nearest and ratio(nearest.shape, shape) > _ALIKE:
        return nearest.text
    # A symbol may cling to a word that has been translated. Before letters, it must have stood so in the source.
    symbols = [gap for gap in missing if not gap.is_letter and (shape[-1] == _HERE or gap.shape[-1] != _HERE)]
    return symbols[0].text if symbols else UNKNOWN_MARK


def _is_letter(character: str) -> bool:
    return character == UNKNOWN_MARK or (character.isalpha() and not is_unspaced_character(character))


def _word_at(text: Sequence[str], place: int) -> slice:
    """Return the run of letters and unknowns around `place`. The scripts without spaces form no such runs."""
    start = next((n for n in range(place, 0, -1) if not _is_letter(text[n - 1])), 0)
    return slice(start, next((n for n in range(place + 1, len(text)) if not _is_letter(text[n])), len(text)))


def _shape(text: Sequence[str], place: int) -> str:
    word = _word_at(text, place)
    return "".join([*text[word.start : place], _HERE, *text[place + 1 : word.stop]])
