"""Decides whether a text runs from left to right or from right to left.

Its letters cannot always tell. `Microsoft اشترت Activision.` is Arabic, though most of its letters, and the first, are
Latin; laid out from the left, it says that Activision bought Microsoft. So a known language is trusted.
"""

import re
import unicodedata
from collections import Counter

# ISO 639 codes, with the varieties of Arabic, Persian and Pashto that FLORES and FLEURS name.
_RIGHT_TO_LEFT = re.compile(
    "ar|ara|arb|acm|acq|aeb|afb|ajp|apc|apd|arq|ars|ary|arz|ayl|fa|fas|per|pes|prs|ps|pus|pbt|pbu|he|heb|iw|ur|urd|"
    "yi|yid|ydd|ckb|sd|snd|ug|uig|dv|div|ks|kas|azb|bal|pnb|skr|syr|nqo|rhg"
)
_RIGHT_TO_LEFT_SCRIPTS = {"Adlm", "Arab", "Aran", "Hebr", "Mand", "Nkoo", "Rohg", "Samr", "Syrc", "Thaa"}
_WRITTEN_BOTH_WAYS = {"az", "ff", "ha", "kk", "ku", "ms", "pa", "uz"}
_SHORT_CODES = {"eng": "en", "deu": "de", "zho": "zh", "chi": "zh", "cmn": "zh", "cn": "zh", "jpn": "ja", "jp": "ja"}

_TAG = r"([a-z]{2,3})(?:[-_]([a-z]{4}))?(?:[-_]([a-z]{2}|\d{3}))?"  # a language, a script and a region


def language_tag(text: str) -> str:
    """Spell a code such as `ar_eg` or `zho_Hant` as browsers expect (`ar-EG`, `zh-Hant`), or give "" if it is none."""
    if not (match := re.fullmatch(_TAG, text.strip().lower())):
        return ""
    language, script, region = match.groups("")
    return "-".join(filter(None, (_SHORT_CODES.get(language, language), script.title(), region.upper())))


def languages_of(direction: str) -> tuple[str, str]:
    """Give the source and target language of a direction such as `en-ar`, or "" twice if it does not name two."""
    splits = [
        (language_tag(direction[: cut.start()]), language_tag(direction[cut.end() :]))
        for cut in re.finditer("-" if "-" in direction else "_", direction)
    ]
    readings = [split for split in splits if all(split)]
    return readings[0] if len(readings) == 1 else ("", "")


def language_direction(tag: str) -> str | None:
    """Give `rtl` or `ltr` for the language `tag`, or None if its script is not certain."""
    language, *rest = tag.split("-")
    if script := next((part for part in rest if len(part) == 4), None):
        return "rtl" if script in _RIGHT_TO_LEFT_SCRIPTS else "ltr"
    if _RIGHT_TO_LEFT.fullmatch(language):
        return "rtl"
    return "ltr" if len(language) == 2 and language not in _WRITTEN_BOTH_WAYS else None


def text_direction(text: str, tag: str) -> str:
    """Give `rtl` or `ltr` for `text`, which should be in the language `tag` ("" if unknown).

    The letters decide if they all run one way, as in a sentence that a system left untranslated. Otherwise the
    language does, and failing that, the majority of the letters.
    """
    classes = Counter(map(unicodedata.bidirectional, text))
    leftward, rightward = classes["R"] + classes["AL"], classes["L"]
    by_letters = "rtl" if leftward > rightward else "ltr"
    return by_letters if bool(leftward) != bool(rightward) else language_direction(tag) or by_letters
