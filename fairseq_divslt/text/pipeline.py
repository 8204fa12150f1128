"""One side of a translation model's text processing: letter case, word tokeniser and subwords."""

from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_divslt.text.subwords import Subwords
from fairseq_divslt.text.tokenisers import Tokeniser


@dataclass(frozen=True)
class TextPipeline:
    """Turns text into the pieces of a model's vocabulary, and back."""

    tokeniser: Tokeniser
    subwords: Subwords
    lowercase: bool = False

    def words(self, text: str) -> str:
        """Return `text` split into words, with spaces between them, before any subwords."""
        tokens = self.tokeniser.tokenise(text)
        return tokens.lower() if self.lowercase else tokens

    def encode(self, text: str) -> list[str]:
        """Return the pieces of `text`."""
        return self.subwords.split(self.words(text))

    def decode(self, pieces: Sequence[str]) -> str:
        """Return the text that the `pieces` spell."""
        return self.tokeniser.detokenise(self.subwords.join(pieces))

    def ends_word(self, pieces: Sequence[str]) -> bool:
        """Tell whether a next word would stand apart from the `pieces`, as it would not after `hal@@` or `(`."""
        followed = self.subwords.join([*pieces, *self.subwords.split("x")])
        spaced = self.tokeniser.detokenise("x x") == "x x"
        return (self.tokeniser.detokenise(followed) if spaced else followed).endswith(" x")
