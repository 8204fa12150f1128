"""Reading text files."""

import gzip
import json
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.limits import MAX_LINE, unpacked_limit

_Record = TypeVar("_Record")


def iter_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a UTF-8 file, plain or `.gz`, without their ends and with accents composed.

    Only a line feed ends a line, so a stray U+2028 or carriage return cannot shift aligned files.
    """
    number = 0
    try:
        packed = path.suffix == ".gz"
        with gzip.open(path) if packed else path.open("rb") as stream:
            if packed:  # a pass that keeps nothing, so that the refusal comes before any line has been worked on
                limit = unpacked_limit(path.stat().st_size)
                if stream.seek(limit + 1) > limit:
                    raise UserError(
                        f"{path}: unpacks to over {limit >> 20} MiB, the limit for its size. Unpack it first."
                    )
                stream.seek(0)
            for number, line in enumerate(iter(partial(stream.readline, MAX_LINE + 1), b""), 1):
                if len(line) > MAX_LINE:
                    raise UserError(
                        f"{path}, line {number}: over the limit of {MAX_LINE >> 20} MiB a line. Is it text?"
                    )
                yield unicodedata.normalize("NFC", line.decode("utf-8-sig").rstrip("\r\n"))
    except UnicodeDecodeError:
        raise UserError(f"{path}, line {number}: not UTF-8 text. Save the file as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path}: cannot be read ({getattr(error, 'strerror', None) or error})") from None


def iter_records(path: Path, build: Callable[[Any], _Record]) -> Iterator[_Record]:
    """What `build` makes of each line of JSON in a prepared folder's file."""
    for number, line in enumerate(iter_lines(path), 1):
        try:
            yield build(json.loads(line))
        except (ValueError, TypeError):
            raise UserError(f"{path}, row {number}: damaged. Prepare the data again.") from None


def read_lines(path: Path) -> list[str]:
    return list(iter_lines(path))
