"""Simultaneous translation outside SimulEval: words in, text out as it is committed."""

import codecs
import re
from collections.abc import Iterator
from io import BufferedIOBase
from os import PathLike
from typing import Any

from fairseq_divslt.backends.fairseq_backend import Translator
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.compat.devices import find_device
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.flags import FlagParser
from fairseq_divslt.simul.policies import build_policy
from fairseq_divslt.simul.predictors import load_predictor
from fairseq_divslt.simul.stream import MAX_WORD, ChunkStream


def open_stream(args: Any, device: str) -> ChunkStream:
    """From the agent's flags."""
    translator, found = Translator(TranslatorOptions.from_args(args)), find_device(device)
    policy = build_policy(args, translator.model, load_predictor)
    translator.to(found)
    translator.prepare()
    if policy.predictor:
        policy.predictor.to(found)
    return ChunkStream(translator, policy)


class LiveTranslator:
    """The `options` are the agent's flags, with underscores: `segmenter="local-agreement", chunk_size=2`.

    Joined together, the texts that `read` and `finish` return are the sentence's translation.
    """

    def __init__(self, mt_checkpoint: str | PathLike[str], *, device: str = "cpu", **options: Any) -> None:
        flags = [
            f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
            for name, value in {"mt_checkpoint": mt_checkpoint, **options}.items()
            if value is not None and value is not False
        ]
        self._stream = open_stream(FlagParser().parse_args(flags), device)

    def read(self, words: str) -> str:
        """Take one or more whole words. Return the text that they let us commit, often none.

        A sentence that outgrows the model raises a UserError, and the next call starts a new one.
        """
        try:
            return "".join(map(self._stream.read, words.split()))
        except UserError:
            self._stream.reset()
            raise

    def finish(self, words: str = "") -> str:
        """Take the sentence's last words, if any are left, and return the rest of its translation."""
        given = words.split()
        try:
            earlier = "".join(map(self._stream.read, given[:-1]))
            return earlier + self._stream.read(given[-1] if given else None, last=True)
        finally:
            self._stream.reset()


def arriving_words(source: BufferedIOBase) -> Iterator[tuple[str | None, bool]]:
    """Each word as soon as the space after it arrives, and whether a line ends there, where there may be no word.

    A word with bad bytes, or of no end, comes too, for the stream to refuse.
    """
    decoder, pending, in_line = codecs.getincrementaldecoder("utf-8-sig")("surrogateescape"), "", False
    while True:
        data = source.read1(1 << 16)
        pending += decoder.decode(data, final=not data)
        end = 0
        for match in re.finditer(r"(?<!\S)(\S+)(?:[^\S\n]*(\n)|\s)|(\n)", pending):
            in_line, end = not (match[2] or match[3]), match.end()
            yield match[1], not in_line
        pending = pending[end:].lstrip()[: MAX_WORD + 1]
        if not data:
            if pending or in_line:
                yield pending or None, True
            return
