"""Checks whether a paraphrase is a mere copy, and whether it keeps the original's numbers."""

import re
import unicodedata

from fairseq_divslt.errors import import_extra
from fairseq_divslt.text.normalise import normalise

# A hyphen is a minus sign unless it follows a word or a number, as in "3-5".
_NUMBER = re.compile(r"(minus |negative |负|(?<![0-9a-zäöüß°.])[-−–])?(\d+(?:[.,]\d+)*)")
_CHINESE_NUMBER = re.compile(r"[\d.]*[〇零一二两三四五六七八九十百千万亿]+")
_CHINESE_IDIOMS = re.compile(r"十分(?!钟|之)|十足|十字|万一|唯一|一一|百分之|再三|四处|乱七八糟|零(?=[食钱件售])")
# text2num would join "zwischen zwei und zwanzig" into 22, and "null sechs" into 06.
_NUMBER_ENDS = re.compile(r"(?<!hundred)(?<!thousand)(?= [au]nd )|(?<=null|zero)(?= )")
# Words that text2num misses, or wrongly takes for a number.
_RESPELLINGS = {
    r"(?<=[^\W\d])-(?=[^\W\d])": " ",
    r"\b(minus|plus) eine[mn]\b": r"\1 ein",
    r"\bsechszehn": "sechzehn",
    r"\bsiebente": "siebte",
    r"\bbeiden (?=tage)": "zwei ",
    r"\bachten(?= sie\b|\W*$|,)": "",
}
_DEGREES = re.compile(r"(\d+(?:[.,]\d+)?)(?: ?°c?| grad| degrees?) (unter 0|below 0|über 0|above 0|minus(?! \d))\b")


def wording(text: str) -> str:
    """Return `text` without case, punctuation or spaces, so that sentences which differ only in those compare equal."""
    return normalise(text).replace(" ", "")


def changed_numbers(original: str, paraphrase: str, lang: str) -> str:
    """Describe how the numbers in `paraphrase` differ from those in `original`, as in `adds 25; drops -3`.

    The text is empty if they agree. A number counts as the same in digits and in words.
    """
    before, after = _numbers(original, lang), _numbers(paraphrase, lang)
    changes = {"adds": after - before, "drops": before - after}
    # In words, one is mostly an article or part of an idiom ("ein Tief", "一起"), so it counts only as a digit.
    for kind, text in (("adds", paraphrase), ("drops", original)):
        if not re.search(r"(?<!\d)1(?!\d)", unicodedata.normalize("NFKC", text)):
            changes[kind].discard(1)
    listed = {kind: ", ".join(f"{number:.12g}" for number in sorted(numbers)) for kind, numbers in changes.items()}
    return "; ".join(f"{kind} {numbers}" for kind, numbers in listed.items() if numbers)


def _numbers(text: str, lang: str) -> set[float]:
    text = " ".join(unicodedata.normalize("NFKC", text).lower().split())
    if lang == "zh":
        text = _CHINESE_IDIOMS.sub(" ", text.replace(" ", "").replace("零下", " -").replace("俩", "两个"))
        text = _CHINESE_NUMBER.sub(lambda match: _chinese_digits(match[0]), text)
    else:
        text = _digits(text, lang)
        text = _DEGREES.sub(lambda match: match[1] if match[2] in ("über 0", "above 0") else f" -{match[1]}", text)
    found = _NUMBER.findall(text)
    return {-value if sign else value for sign, digits in found for value in _values(digits, lang == "zh")}


def _digits(text: str, lang: str) -> str:
    for pattern, replacement in _RESPELLINGS.items():
        text = re.sub(pattern, replacement, text)
    alpha2digit = import_extra("text_to_num", "paraphrase").alpha2digit
    try:
        return "".join(alpha2digit(part, lang, 0) for part in _NUMBER_ENDS.split(text))
    except ValueError:  # a language whose number words it does not know
        return text


def _chinese_digits(numeral: str) -> str:
    try:
        return f"{import_extra('cn2an', 'paraphrase').cn2an(numeral, 'smart')} "
    except (ValueError, KeyError):  # no number, as 千万 ("by all means")
        return numeral


def _values(digits: str, comma_separates: bool) -> list[float]:
    """Read the numbers in `digits`: `1,000` and `1.000` are a thousand, `2,5` is 2.5, and `3.5.2020` is three."""
    if re.fullmatch(r"[1-9]\d{0,2}([.,]\d{3})+", digits):
        return [float(re.sub(r"[.,]", "", digits))]
    parts = re.split(r"[.,]", digits)
    if len(parts) == 2 and not (comma_separates and "," in digits):
        return [float(".".join(parts))]
    return [float(part) for part in parts]
