"""Runs a stream of speech under simulstream, the toolkit of IWSLT's simultaneous track."""

import re
from types import SimpleNamespace
from typing import Any

from simulstream.server.speech_processors import IncrementalOutput, SpeechProcessor

from fairseq_divslt.simul.live import LiveTranslator
from fairseq_divslt.text.subwords import WORD_START


class SimulstreamProcessor(SpeechProcessor):
    """The `options` in its YAML file are those of `LiveTranslator`. Its tokens mark spaces as SentencePiece's do."""

    def __init__(self, config: SimpleNamespace) -> None:
        super().__init__(config)
        self._live = LiveTranslator(**vars(config.options))
        self.clear()

    @classmethod
    def load_model(cls, config: SimpleNamespace) -> None:
        """Do nothing: the first processor loads the models, and the others share them."""

    def clear(self) -> None:
        """Start on a new stream, in the languages of the YAML file."""
        self._options, self._has_started = vars(self.config.options).copy(), False

    def set_source_language(self, language: str) -> None:
        """Set the language that the next stream is spoken in."""
        self._options["mt_source_lang"] = language

    def set_target_language(self, language: str) -> None:
        """Set the language that the next stream is translated into."""
        self._options["mt_target_lang"] = language

    def process_chunk(self, waveform: Any) -> IncrementalOutput:
        """Take the next samples, and return the text that they let us commit."""
        if not self._has_started:
            self._live, self._has_started = LiveTranslator(**self._options), True
        return _output(self._live.read_sound(waveform))

    def end_of_stream(self) -> IncrementalOutput:
        """Return the rest of the translation."""
        return _output(self._live.finish() if self._has_started else "")

    def tokens_to_string(self, tokens: list[str]) -> str:
        """Join `tokens`, with any space before the first."""
        return "".join(tokens).replace(WORD_START, " ")


def _output(text: str) -> IncrementalOutput:
    return IncrementalOutput([word.replace(" ", WORD_START) for word in re.findall(r" ?\S+", text)], text, [], "")
