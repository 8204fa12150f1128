"""Names the languages of what raters read by the tags that browsers take, and decides which way a text runs.

Its letters cannot always tell. `Microsoft اشترت Activision.` is Arabic, though most of its letters, and the first, are
Latin; laid out from the left, it says that Activision bought Microsoft. So a known language is trusted. The page also
needs the language to choose between Chinese and Japanese glyphs.
"""

import re
import unicodedata
from collections import Counter
from typing import NamedTuple

from langcodes import Language

_RIGHT_TO_LEFT_SCRIPTS = {"Adlm", "Arab", "Aran", "Hebr", "Mand", "Nkoo", "Rohg", "Samr", "Syrc", "Thaa"}
_IN_ARABIC_SCRIPT = {"acm", "acq", "afb", "ajp", "ayl", "pbt", "azb"}  # langcodes knows no script for these
_WRITTEN_BOTH_WAYS = {"az", "ff", "ha", "kk", "ku", "ms", "pa", "uz"}
_COUNTRY_FOR_LANGUAGE = {"cn": "zh", "jp": "ja"}  # as people often write


class Languages(NamedTuple):
    """The tags of a direction's two languages. One that is unknown is ""."""

    source: str = ""
    target: str = ""

    def otherwise(self, fallback: "Languages") -> "Languages":
        """Fill in the unknown ones from `fallback`."""
        return Languages(self.source or fallback.source, self.target or fallback.target)


def language_tag(code: str) -> str:
    """Spell a code such as `ar_eg` or `zho_Hant` as browsers expect (`ar-EG`, `zh-Hant`), or give "" if it is none."""
    code = code.strip().lower()
    try:
        language = Language.get(_COUNTRY_FOR_LANGUAGE.get(code, code)).prefer_macrolanguage()
    except ValueError:
        return ""
    return str(language) if len(language.language or "") in (2, 3) else ""


def languages_of(direction: str) -> Languages:
    """Read the languages from a direction such as `en-ar`, if it names two."""
    splits = [
        Languages(language_tag(direction[: cut.start()]), language_tag(direction[cut.end() :]))
        for cut in re.finditer("-" if "-" in direction else "_", direction)
    ]
    readings = [split for split in splits if all(split)]
    return readings[0] if len(readings) == 1 else Languages()


def text_direction(text: str, tag: str) -> str:
    """Give `rtl` or `ltr` for `text`, which should be in the language `tag` ("" if unknown).

    The letters decide if they all run one way, as in a sentence that a system left untranslated. Otherwise the
    language does, if its script is certain, and failing that, the majority of the letters.
    """
    classes = Counter(map(unicodedata.bidirectional, text))
    leftward, rightward = classes["R"] + classes["AL"], classes["L"]
    by_letters = "rtl" if leftward > rightward else "ltr"
    if bool(leftward) != bool(rightward) or not (tag := language_tag(tag)):
        return by_letters
    language = Language.get(tag)
    code = language.language or ""
    if language.maximize().script in _RIGHT_TO_LEFT_SCRIPTS or (code in _IN_ARABIC_SCRIPT and not language.script):
        return "rtl"
    return "ltr" if language.script or (len(code) == 2 and code not in _WRITTEN_BOTH_WAYS) else by_letters
