"""Reads text files line by line, be they plain, gzipped or pipes."""

import gzip
import hashlib
import io
import json
import shutil
import tempfile
import unicodedata
import zlib
from collections.abc import Callable, Generator, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.limits import MAX_LINE, unpacked_limit

_Record = TypeVar("_Record")

_pipe_copies: dict[tuple[int, int], IO[bytes]] = {}  # by device and inode; each is deleted when the process ends


def rereadable(path: Path) -> Path:
    """Return a file with the content of `path` that can be read many times.

    That is `path` itself, unless it is a pipe, such as `<(zcat text.gz)`. A pipe is copied to a temporary file when it
    is first met, and every later call returns that copy.
    """
    if path.is_file():
        return path
    status = path.stat()
    key = status.st_dev, status.st_ino
    if key not in _pipe_copies:
        with path.open("rb") as pipe:
            if pipe.seekable():
                return path
            copy = tempfile.NamedTemporaryFile(prefix="divslt-pipe-", suffix=path.suffix)  # noqa: SIM115
            shutil.copyfileobj(pipe, copy)
            copy.flush()
            _pipe_copies[key] = copy
    return Path(_pipe_copies[key].name)


def file_checksum(path: Path) -> str:
    """Return the SHA-256 of a file's bytes. For a pipe, they are the bytes that `iter_lines` reads, before or after."""
    digest = hashlib.sha256()
    with rereadable(path).open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def iter_lines(path: Path) -> Generator[str, None, None]:
    """Yield the lines of a UTF-8 file, plain or `.gz`, without their ends and with accents composed.

    Only a line feed ends a line, so a stray U+2028 or carriage return cannot shift aligned files. The exception is a
    file that has no line feeds between its lines, as old Mac programs save: there a carriage return ends a line.
    """
    number = 0
    try:
        packed, file = path.suffix == ".gz", rereadable(path)
        with gzip.open(file) if packed else file.open("rb") as stream:
            if packed:  # a pass that keeps nothing, so that the refusal comes before any line has been worked on
                limit = unpacked_limit(file.stat().st_size)
                if stream.seek(limit + 1) > limit:
                    raise UserError(
                        f"{path}: unpacks to over {limit >> 20} MiB, the limit for its size. Unpack it first."
                    )
                stream.seek(0)
            for number, line in enumerate(_byte_lines(stream), 1):
                if len(line) > MAX_LINE:
                    raise UserError(
                        f"{path}, line {number}: over the limit of {MAX_LINE >> 20} MiB a line. Is it text?"
                    )
                yield unicodedata.normalize("NFC", line.decode("utf-8-sig").rstrip("\r\n"))
    except UnicodeDecodeError:
        raise UserError(f"{path}, line {number}: not UTF-8 text. Save the file as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path}: cannot be read ({getattr(error, 'strerror', None) or error})") from None


def _byte_lines(stream: Any) -> Iterator[bytes]:
    """Yield each line with its end, cutting off one that is longer than the limit."""
    first = stream.readline(MAX_LINE + 1)
    if b"\r" in first.rstrip(b"\r\n") and (not first.endswith(b"\n") or not stream.peek(1)):
        stream.seek(0)
        with io.TextIOWrapper(stream, "latin-1") as text:  # which takes any line end, and leaves the bytes as they are
            yield from (line.encode("latin-1") for line in iter(partial(text.readline, MAX_LINE + 1), ""))
    elif first:
        yield first
        yield from iter(partial(stream.readline, MAX_LINE + 1), b"")


def iter_records(path: Path, build: Callable[[Any], _Record]) -> Iterator[_Record]:
    """Yield what `build` makes of each line of JSON in a prepared folder's file."""
    return iter_located_records(path, lambda row, _: build(row))


def iter_located_records(path: Path, build: Callable[[Any, str], _Record]) -> Iterator[_Record]:
    """Do as `iter_records` does, giving `build` each row's place too, as "FILE, row N"."""
    for number, line in enumerate(iter_lines(path), 1):
        where = f"{path}, row {number}"
        try:
            yield build(json.loads(line), where)
        except (ValueError, TypeError):
            raise UserError(f"{where}: damaged. Prepare the data again.") from None


def read_lines(path: Path) -> list[str]:
    """Return all the lines that `iter_lines` yields."""
    return list(iter_lines(path))
