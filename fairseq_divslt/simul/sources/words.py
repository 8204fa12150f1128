"""Words as a kind of source: text or glosses, in a file, with or without times, or as they are typed."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from io import BufferedIOBase
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_divslt.backends.base import Unit, check_lengths
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.media.transcripts import TRANSCRIPTS
from fairseq_divslt.simul.policies.policy import Policy
from fairseq_divslt.simul.policies.predicted import PredictingSegmenter
from fairseq_divslt.simul.sentences.finder import Extent, Finder
from fairseq_divslt.simul.sentences.words import GlossFinder, RestoringFinder, is_talk
from fairseq_divslt.simul.sources.base import Delivery, Receiver, Source, SourceKind
from fairseq_divslt.simul.sources.files import read_sources, text_sources
from fairseq_divslt.simul.sources.units import WRITTEN_LINE, TypedUnits, has_characters, piped_text, piped_timed_text

if TYPE_CHECKING:
    from fairseq_divslt.backends.sign import SignBackend


_SEVERAL_WORDS = re.compile("[\u3041-\u309f\u4e00-\u9fff]{9}")  # more hiragana or Han characters than a word has
_SAMPLE = 2000  # words by which a source's language is judged
_FEWEST_GLOSSES, _USUAL_GLOSSES = 12, 30  # up to which a sentence is never cut; at which it is, if its model cannot say


class TextInput(SourceKind):
    """Text, which is read by words or, in Japanese and Chinese, by characters."""

    inputs, name, counted = ("text",), "text", "words"

    def read_file(self, path: Path, read_unit: str | None = None) -> list[Source]:
        return read_sources(path, read_unit)

    def read_argument(self, text: str, read_unit: str | None = None) -> list[Source]:
        return text_sources([text], read_unit, "the sentence")

    def check(self, sources: Sequence[Source], origin: Path, policy: Policy) -> None:
        super().check(sources, origin, policy)
        backend, segmenter = self.backend, policy.segmenter
        if not backend.takes_raw_text and any(not u.spaced and has_characters(u.text) for u in chain(*sources)):
            raise self._unspaced(str(origin))
        if policy.options.one_sentence:
            check_lengths(backend, (source.text for source in sources), origin)
        else:
            longest_words = (max((unit.text for unit in source), key=len, default="") for source in sources)
            check_lengths(backend, longest_words, origin)
        if isinstance(segmenter, PredictingSegmenter):
            segmenter.check_language([unit.text for unit in islice(chain(*sources), _SAMPLE)], backend.source_lang)

    def is_long(self, source: Source) -> bool:
        return is_talk(source)

    def finder(self, extent: Extent, model: Any = None) -> Finder:
        return Finder() if extent is Extent.SENTENCE else RestoringFinder(extent, self.backend, model)

    def receiver(self, policy: Policy) -> Receiver:
        read_unit = policy.options.read_unit or (None if self._reads_characters else "word")
        typed = TypedUnits(read_unit == "char" if read_unit else None)

        def receive(given: Any, time: float | None, complete: bool) -> list[Unit]:
            if not isinstance(given, str | None):
                raise UserError(f"{self.backend.options.checkpoint} reads {self.name}, and not frames.")
            units = typed.add(given or "", complete)
            if given and given.strip():
                policy.check_times(time is not None)
            if not self.backend.takes_raw_text and any(_SEVERAL_WORDS.search(unit.text) for unit in units):
                raise self._unspaced("the source")
            return [replace(unit, time=time) for unit in units]

        return receive

    def piped(self, pipe: BufferedIOBase, policy: Policy, flags: Mapping[str, Any]) -> Iterator[Delivery]:
        if WRITTEN_LINE.match(first := pipe.read1(1 << 16)):
            return piped_timed_text(first, pipe)
        policy.check_times(timed=False)
        return piped_text(pipe, policy.options.long_form, first)

    @property
    def _reads_characters(self) -> bool:
        return self.backend.takes_raw_text

    def _unspaced(self, origin: str) -> UserError:
        return UserError(
            f"{origin} has no spaces between its words, and {self.backend.options.checkpoint} was trained on text that "
            "has. Split the source as in training, or name the tokeniser, as with --mt-source-tokenizer mecab."
        )


class GlossInput(TextInput):
    """Glosses, each of which is one unit, in Chinese too."""

    inputs, name, counted = ("gloss",), "glosses", "signs"
    backend: "SignBackend"
    _reads_characters = False

    def read_file(self, path: Path, read_unit: str | None = None) -> list[Source]:
        return read_sources(path, "word", glosses=True)

    def read_argument(self, text: str, read_unit: str | None = None) -> list[Source]:
        if text.lower().endswith(TRANSCRIPTS):
            return SourceKind.read_argument(self, text)
        return super().read_argument(text, "word")

    def check(self, sources: Sequence[Source], origin: Path, policy: Policy) -> None:
        super().check(sources, origin, policy)
        glosses = [unit.text for unit in chain(*sources)]
        unknown = [gloss for gloss in glosses if not self.backend.known_gloss(gloss)]
        if unknown and len(unknown) == len(glosses):
            raise UserError(f"the model reads glosses, such as {self.examples!r}, and knows none in {origin}.")
        if unknown:
            names = ", ".join(list(dict.fromkeys(unknown))[:5])
            logger.warning("%s: the model does not know %d of the glosses, such as %s", origin, len(unknown), names)

    def check_typed(self, word: str) -> None:
        if not self.backend.known_gloss(word):
            raise UserError(f"The model does not know {word}. It reads {self.examples}, and so on.")

    @property
    def examples(self) -> str:
        """Some of the glosses that the model knows."""
        return " ".join(self.backend.spec.glosses.stored["symbols"][:3])

    def is_long(self, source: Source) -> bool:
        return len(source) > self._longest(2)

    def finder(self, extent: Extent, model: Any = None) -> Finder:
        if extent is Extent.SENTENCE:
            return Finder()
        return GlossFinder(extent, self._longest(1.5 if extent is Extent.LONG else 2))

    def _longest(self, factor: float) -> int:
        """Return the number of glosses that is `factor` times the longest in training, as far as the model takes it."""
        longest = int(factor * self.backend.longest_clip) if self.backend.longest_clip else _USUAL_GLOSSES
        return min(max(longest, _FEWEST_GLOSSES), self.backend.most_source_tokens)
