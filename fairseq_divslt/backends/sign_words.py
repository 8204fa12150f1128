"""Finds where the words end in a sign model's output, whichever kind of vocabulary it has."""

from fairseq_divslt.backends.base import Tokens
from fairseq_divslt.backends.token_spelling import STOPS
from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.text.normalise import is_unspaced
from fairseq_divslt.text.subwords import WORD_START
from fairseq_divslt.text.vocabulary import EOS, SPECIALS


class OutputWords:
    """The words of the corpus `spec`. Where its language has no spaces, each token counts as one.

    `inside_word` tells of each token whether it is joined to the word before it.
    """

    def __init__(self, spec: CorpusSpec) -> None:
        stored, self._symbols = spec.vocabulary.stored, spec.vocabulary.symbols
        is_marked = stored["kind"] != "words" and stored.get("spaced", True)
        letters = (symbol.lstrip(WORD_START) for symbol in self._symbols[len(SPECIALS) :])
        self.spaced = stored["kind"] == "words" or (is_marked and not is_unspaced(spec.lang, ["".join(letters)]))
        self.inside_word = [is_marked and self.spaced and symbol[0] != WORD_START for symbol in self._symbols]
        self.inside_word[EOS] = False

    def is_word_end(self, tokens: Tokens, end: int) -> bool:
        """Tell whether the first `end` of `tokens` finish with a whole word, and not with a bare space."""
        goes_on = end < len(tokens) and self.inside_word[tokens[end]]
        return not goes_on and (not end or self._symbols[tokens[end - 1]] != WORD_START)

    def is_stop(self, token: int) -> bool:
        """Tell whether `token` holds only marks that end a sentence."""
        return not self._symbols[token].strip(STOPS + WORD_START)
