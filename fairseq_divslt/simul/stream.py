"""One sentence's simultaneous translation: source words in, committed text out."""

from fairseq_divslt.simul.segmenters import Segmenter
from fairseq_divslt.simul.translator import Translator


class ChunkStream:
    def __init__(self, translator: Translator, segmenter: Segmenter) -> None:
        self._translator, self._segmenter = translator, segmenter
        self.reset()

    def reset(self) -> None:
        self._segmenter.reset()
        self.words: list[str] = []
        self._translated = 0  # source words
        self._committed: list[int] = []
        self._written = 0  # characters other than spaces

    def read(self, word: str, last: bool = False) -> str:
        """Take a source word. Return the text that it lets us commit, often none.

        The `last` word ends the only chunk that is still open: cutting once more would cost quality and save no time.
        """
        self.words.append(word)
        if last:
            return self.finish()
        end = self._segmenter.read(word)
        return self._commit(end, final=False) if end > self._translated else ""

    def finish(self) -> str:
        """Return the rest of the translation."""
        return self._commit(len(self.words), final=True) if self.words else ""

    def _commit(self, end: int, final: bool) -> str:
        """Detokenising only moves spaces, so the new text is what follows the characters already written.

        A comma that belongs to a written word therefore comes as a word of its own.
        """
        only = final and not self._translated
        self._committed = self._translator.extend(self.words[:end], self._committed, final, only)
        self._translated = end
        text = self._translator.text(self._committed)
        places = [place for place, character in enumerate(text) if not character.isspace()]
        new = places[self._written :]
        self._written = len(places)
        return text[new[0] :] if new else ""
