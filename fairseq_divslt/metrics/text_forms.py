"""Makes sure that outputs and references are written alike, since BLEU counts any difference of form as an error."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from fairseq_divslt.errors import UserError
from fairseq_divslt.text.normalise import lacks_case, normalise

_MARKED_SHARE = 0.05  # of the lines; raw text from the web has a stray mark in fewer


class TextForm(IntEnum):
    """The form in which a model writes, and in which texts are therefore compared. A later one ignores more."""

    AS_WRITTEN = 0
    LOWER_CASE = 1
    PLAIN = 2  # in lower case and without punctuation, as most sign models write

    @classmethod
    def of_outputs(cls, outputs: Sequence[str], references: Sequence[str]) -> "TextForm":
        """Judge the form of a model that is not at hand, by what the `references` have and its `outputs` lack."""
        punctuated = sum(normalise(text) != " ".join(text.lower().split()) for text in references) > len(references) / 2
        if punctuated and any(outputs) and all(normalise(text) == " ".join(text.split()) for text in outputs):
            return cls.PLAIN
        return cls.LOWER_CASE if lacks_case(outputs, references) else cls.AS_WRITTEN

    @classmethod
    def of_references(cls, references: Sequence[str]) -> "TextForm":
        """Return the form that `references` alone call for: lower case, if they have no capital to match."""
        return cls.LOWER_CASE if "".join(references).islower() else cls.AS_WRITTEN

    def apply(self, text: str, spaced: bool = True) -> str:
        """Put `text` into this form. Punctuation becomes a space only if the language is `spaced`."""
        if self is TextForm.PLAIN:
            return (normalise(text) if spaced else normalise(text).replace(" ", "")) or text
        return text.lower() if self is TextForm.LOWER_CASE else text


@dataclass(frozen=True)
class TrainingMarks:
    """Marks that a tool leaves in the text on which a model is trained. `example` is one marked word."""

    pattern: str
    example: str
    name: str
    cure: str

    def found_in(self, texts: Sequence[str]) -> bool:
        """Tell whether `texts` went through the tool."""
        return sum(bool(re.search(self.pattern, text)) for text in texts) > _MARKED_SHARE * len(texts)

    def refuse(self, texts: Sequence[str], where: object) -> None:
        """Raise a UserError if `texts`, which are the lines of `where`, went through the tool."""
        if self.found_in(texts):
            number = next(number for number, text in enumerate(texts, 1) if re.search(self.pattern, text))
            raise UserError(f"{where}, line {number}: the text has {self.name}, which spoil the scores. {self.cure}")


SUBWORD_MARKS = TrainingMarks(
    r"\S@@(\s|$)|(^|\s)▁\S",
    "farm@@",
    "subword marks (@@ or ▁)",
    "Give raw text, or join the pieces: sed -E 's/@@( |$)//g', or spm_decode.",
)
MOSES_ESCAPES = TrainingMarks(
    r"(^|\s)(&apos;|&quot;|@-@)",
    "&quot;",
    "Moses' escapes (&apos;, &quot; or @-@)",
    "Give raw text, or run it through `sacremoses detokenize`.",
)


def check_comparable(outputs: Sequence[str], system: object, references: Sequence[str], origin: object) -> None:
    """Refuse subwords on either side, and escapes that the other side lacks. `system` and `origin` name the sides."""
    for texts, where, others in ((references, origin, outputs), (outputs, system, references)):
        SUBWORD_MARKS.refuse(texts, where)
        if not any(re.search(MOSES_ESCAPES.pattern, text) for text in others):
            MOSES_ESCAPES.refuse(texts, where)
