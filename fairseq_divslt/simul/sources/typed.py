"""Text that arrives as it is typed, or through a pipe."""

import codecs
import re
from collections.abc import Iterator
from io import BufferedIOBase

from fairseq_divslt.simul.sources.units import MAX_WORD


def arriving_words(source: BufferedIOBase) -> Iterator[tuple[str | None, bool]]:
    """Yield each word as soon as the space after it arrives, and whether its line ends there.

    The word is None where a line ends after a space, or is empty. A word with bad bytes, or with no end, is yielded
    too, for the caller to refuse.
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
