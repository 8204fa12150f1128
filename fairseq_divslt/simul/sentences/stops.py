"""Tells from a word alone whether the mark at its end closes a sentence."""

import re
from enum import Enum, auto
from functools import cache

from fairseq_divslt.text.normalise import STOPS

CLOSERS = "\"'”’“»«›)]}」』）】》"  # what may follow a stop: German closes a quotation with “ or «
OPENERS = "\"'“‘„«»‹([{「『（【《¿¡"

# Moses lists what never ends a sentence. These abbreviations may stand inside a sentence, or at its end.
_ABBREVIATIONS = re.compile(
    "al|approx|assn|ave|blvd|ca|calif|cf|co|corp|dept|eds?|esp|est|etc|feat|figs?|fla|ft|inc|jr|lbs?|ltd|mt|min|oz|sec|"
    "sept|univ|vol",
    re.IGNORECASE,
)


class Stop(Enum):
    """What a word's last mark says of its sentence."""

    NONE = auto()  # there is no stop
    SURE = auto()  # the sentence ends here
    LIKELY = auto()  # it ends unless the next word is in lower case: `"Stop!" he said`
    UNLIKELY = auto()  # it ends only if the next word plainly starts another: `the U.S. Senate`, `in the U.S. The`


def stop_of(word: str, lang: str | None, cased: bool) -> Stop:
    """Judge the mark at the end of `word`. `cased` says whether the text has capitals, which tell `Rev.` from `rev.`"""
    bare = word.rstrip(CLOSERS)
    if not bare or bare[-1] not in STOPS:
        return Stop.NONE
    if bare.endswith(("..", "…")):
        return Stop.LIKELY
    if bare[-1] != ".":
        return Stop.SURE if bare == word and (word[0].islower() or not cased) else Stop.LIKELY  # `Yahoo! said`
    stem = re.split(r"[-–—/]", bare[:-1].lstrip(OPENERS))[-1]
    listed = stem in _moses_prefixes(lang) or (not cased and stem.capitalize() in _moses_prefixes(lang))
    dotted = re.fullmatch(r"(\d*[^\W\d]{1,2}\.)+[^\W\d]{1,2}", stem)
    ordinal = lang not in (None, "en") and re.fullmatch(r"\d{1,2}", stem)
    if listed or dotted or ordinal or _ABBREVIATIONS.fullmatch(stem):
        return Stop.UNLIKELY if bare == word else Stop.LIKELY
    may_be_short_form = (stem.istitle() and len(stem) <= 5) or re.fullmatch("[b-df-hj-np-tv-xz]+", stem)  # Conn., km.
    return Stop.LIKELY if may_be_short_form else Stop.SURE


@cache
def _moses_prefixes(lang: str | None) -> frozenset[str]:
    """Return the abbreviations that Moses knows in `lang`, without their stops. It falls back on English."""
    from sacremoses.corpus import NonbreakingPrefixes

    prefixes = NonbreakingPrefixes()
    known = lang if lang in prefixes.available_langs else "en"
    return frozenset(line.split()[0] for line in prefixes.words(known))
