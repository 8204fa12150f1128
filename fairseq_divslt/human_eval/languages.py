"""The languages of what raters read, as the tags of BCP 47 that browsers take.

The page needs them to lay out Arabic or Hebrew from right to left, and to choose between Chinese and Japanese glyphs.
"""

from typing import NamedTuple

from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval.writing_direction import language_tag, languages_of


class Languages(NamedTuple):
    """The tags of a direction's two languages. One that is unknown is ""."""

    source: str = ""
    target: str = ""

    def otherwise(self, fallback: "Languages") -> "Languages":
        """Fill in the unknown ones from `fallback`."""
        return Languages(self.source or fallback.source, self.target or fallback.target)


def stated_languages(source: str, target: str) -> Languages:
    """Read the codes that the user gave for the two languages. Either may be ""."""
    for code in filter(None, (source, target)):
        if not language_tag(code):
            raise UserError(f"{code!r} is not a language code. Give one such as ar, zh-Hant or pa_Arab.")
    return Languages(language_tag(source), language_tag(target))


def direction_languages(direction: str) -> Languages:
    """Read the languages from a direction such as `en-ar`, if it names any."""
    return Languages(*languages_of(direction))
