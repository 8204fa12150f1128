"""Reads text files and lists of files, plain, gzipped or piped, in the encodings that people save them in."""

import codecs
import gzip
import hashlib
import io
import json
import os
import re
import shutil
import tempfile
import unicodedata
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from typing import IO, Any, TypeVar, cast

import charset_normalizer

from fairseq_divslt.errors import UserError, logger, raise_problems
from fairseq_divslt.storage.limits import MAX_JSON, MAX_LINE, MAX_NESTING, unpacked_limit

_ENCODINGS = {"utf_8": "UTF-8", "utf_16": "UTF-16"}
_ENCODINGS |= {"cp1252": "Windows-1252", "cp932": "Shift JIS", "gb18030": "GB 18030"}
_SAMPLED_LINES = 200  # enough to tell the encoding by

_Record = TypeVar("_Record")

_pipe_copies: dict[tuple[int, int], IO[bytes]] = {}  # by device and inode; each is deleted when the process ends

LIST_SUFFIXES = ("", ".txt", ".lst", ".list", ".scp", ".source", ".src")  # any other file is itself a recording
_JUDGED_ROWS = 100
_QUOTES = "\"'“”‘’"
_FILE_NAME = re.compile(r"\S*\w\.[a-z]\w{1,3}")  # with any suffix, since that may be the mistyped part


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


def visible_files(folder: Path, recursive: bool) -> list[Path]:
    """Return the files in `folder`, in order, without those whose name or subfolder starts with a dot."""
    paths = (path for path in folder.glob("**/*" if recursive else "*") if path.is_file())
    return sorted(path for path in paths if not any(part[0] == "." for part in path.relative_to(folder).parts))


def file_checksum(path: Path) -> str:
    """Return the SHA-256 of a file's bytes. For a pipe, they are the bytes that `iter_lines` reads, before or after."""
    digest = hashlib.sha256()
    with rereadable(path).open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def open_unpacked(path: Path) -> io.BufferedIOBase:
    """Open a file or a pipe to read its bytes, unpacking them if they are gzipped."""
    file = rereadable(path)
    with file.open("rb") as stream:
        packed = stream.read(2) == b"\x1f\x8b"
    return gzip.open(file) if packed else file.open("rb")


def is_longer(path: Path, size: int) -> bool:
    """Tell whether a file unpacks to more than `size` bytes, without keeping any of them."""
    with _naming_faults(path), open_unpacked(path) as stream:
        stream.seek(size)
        return bool(stream.read(1))


@contextmanager
def _naming_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path}: cannot be read ({getattr(error, 'strerror', None) or error})") from None


def iter_lines(path: Path) -> Generator[str, None, None]:
    """Yield the lines of a text file, without their ends and with accents composed.

    Only a line feed ends a line, so a stray U+2028 or carriage return cannot shift aligned files. The exception is a
    file that has no line feeds between its lines, as old Mac programs save: there a carriage return ends a line,
    unless a space follows each, as it does where Windows' lines were joined into one.
    """
    with _naming_faults(path), open_unpacked(path) as stream:
        if is_longer(path, limit := unpacked_limit(rereadable(path).stat().st_size)):
            raise UserError(f"{path}: unpacks to over {limit >> 20} MiB, the limit for its size. Unpack it first.")
        encoding = _encoding(path)
        text = io.TextIOWrapper(cast(IO[bytes], stream), encoding, "surrogateescape", newline="\n")
        number = 0
        try:
            first = text.readline(MAX_LINE + 1)
            is_all = not (first.endswith("\n") and text.read(1))
            ends_at_returns = is_all and re.search(r"\r[^ \t]", first.rstrip("\r\n"))
            text.seek(0)
            text.reconfigure(newline=None if ends_at_returns else "\n")
            while line := text.readline(MAX_LINE + 1):
                if len(line) > MAX_LINE:
                    raise UserError(
                        f"{path}, line {number + 1}: over the limit of {MAX_LINE >> 20} MiB a line. Is it text?"
                    )
                line.encode()  # fails on the surrogates that stand for bytes outside the encoding
                number += 1
                yield unicodedata.normalize("NFC", line.removeprefix("\ufeff").rstrip("\r\n"))
        except UnicodeError:
            raise UserError(
                f"{path}, line {number + 1}: not {_ENCODINGS[encoding]} text. Save the whole file as UTF-8."
            ) from None


def _encoding(path: Path) -> str:
    """Return the encoding of a text file, and log it unless it is UTF-8.

    charset-normalizer judges by a few stretches of what it is given. So it gets only lines that are not ASCII, or
    one `don’t` in a long file could become `don稚`. It is not asked about UTF-8, which it can take for Shift JIS.
    """
    sample: list[bytes] = []
    with open_unpacked(path) as stream:
        while len(sample) < _SAMPLED_LINES and (block := stream.read(1 << 16)):
            if block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # whose lines are not those of its bytes
                return _logged(path, "utf_16")
            rest = stream.readline(MAX_LINE)
            if not (block := block + rest).isascii():
                sample += [line for line in block.splitlines(keepends=True) if not line.isascii()]
            if len(rest) == MAX_LINE:
                break
    if 2 * sum(line.decode(errors="ignore").encode() == line for line in sample) >= len(sample):
        return "utf_8"  # a damaged line among sound ones is then refused, and does not garble them
    best = charset_normalizer.from_bytes(b"".join(sample), cp_isolation=list(_ENCODINGS)).best()
    if best is None:
        raise UserError(f"{path}: not text in any of {', '.join(_ENCODINGS.values())}. Save the file as UTF-8.")
    return _logged(path, best.encoding)


@cache
def _logged(path: Path, encoding: str) -> str:
    """Say how a file is read, once however often it is read, and return `encoding`."""
    logger.info("%s is read as %s", path, _ENCODINGS[encoding])
    return encoding


def read_lines(path: Path) -> list[str]:
    """Return all the lines that `iter_lines` yields."""
    return list(iter_lines(path))


def read_json_values(path: Path) -> list[Any]:
    """Return the one value in a user's JSON file, or all of them if it has one on each line."""
    if is_longer(path, MAX_JSON):
        raise UserError(f"{path}: over the limit of {MAX_JSON >> 20} MiB for JSON. Split it.")
    text, values, end = "\n".join(iter_lines(path)), [], 0
    too_deep = UserError(f"{path}: over the limit of {MAX_NESTING} levels for JSON's nesting.")
    decoder, filled = json.JSONDecoder(strict=False), re.compile(r"\S")
    try:
        while start := filled.search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
    except ValueError as error:
        raise UserError(f"{path}: not valid JSON ({error}). Correct it, or save it again.") from None
    except RecursionError:
        raise too_deep from None
    level = values
    for _ in range(MAX_NESTING):
        members = (one.values() if isinstance(one, dict) else one for one in level if isinstance(one, dict | list))
        level = [value for values_within in members for value in values_within if isinstance(value, dict | list)]
    if level:
        raise too_deep
    return values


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


def read_list(path: Path, kind: str = "file", advice: str = "") -> list[tuple[str, Path]]:
    """Return each name in a list, with its file. Names are paths from the list's folder, or from here for a pipe.

    They may stand in quotes and have Windows' backslashes. Empty rows and comments after `#` are passed over. A row
    that names nothing is refused, with the `kind` of file that it should name, and any further `advice`.
    """
    files, problems = [], []
    for number, name in _rows(path):
        if file := typed_file(_folder(path), name):
            files.append((name, file))
        else:
            cure = f"Give on each line one path, from the list's folder. {advice}".rstrip()
            problems.append(f"{path}, line {number}: there is no {kind} {_folder(path) / name}. {cure}")
    raise_problems(problems)
    return files


def lists_files(path: Path, suffixes: Sequence[str]) -> bool:
    """Tell whether a text file is meant as a list of files with these `suffixes`, though some rows may be mistyped."""
    names = [name for _, name in islice(_rows(path), _JUDGED_ROWS)]
    ending = rf"({'|'.join(map(re.escape, suffixes))})(\.gz|\.txt)?"
    known = [name for name in names if re.search(rf"{ending}$|^\S*{ending}[\"']?[,;\t]", name, re.IGNORECASE)]
    alike = [name for name in names if name in known or _FILE_NAME.fullmatch(name)]
    if not any(" " not in name or typed_file(_folder(path), name) for name in known):  # prose may end in such a name
        return 0 < len(alike) == len(names)
    return 2 * len(alike) >= len(names)


def _rows(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter_lines(path), 1):
        name = line.strip()
        if name[:1] in _QUOTES and name[-1:] in _QUOTES:
            name = name[1:-1]
        if name and (not name.startswith("#") or typed_file(_folder(path), name)):
            yield number, name


def _folder(path: Path) -> Path:
    return path.parent if path.is_file() and path != Path("/dev/stdin") else Path()


def typed_file(folder: Path, name: str) -> Path | None:
    """Return the file in `folder` that a user's `name` stands for. macOS stores accents apart from their letters."""
    spellings = name, name.replace("\\", "/"), name.replace("\\ ", " ")
    files = (folder / unicodedata.normalize(form, text) for text in spellings for form in ("NFC", "NFD"))
    return next(filter(os.path.exists, files), None)  # Path.exists fails on a name that is too long
