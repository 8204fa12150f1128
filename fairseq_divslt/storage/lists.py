"""Reads lists of files, which have a path on each line, and tells them from prose."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from fairseq_divslt.errors import raise_problems
from fairseq_divslt.storage.files import iter_lines

LIST_SUFFIXES = ("", ".txt", ".lst", ".list", ".scp", ".source", ".src")  # any other file is itself a recording
_JUDGED_ROWS = 100
_QUOTES = "\"'“”‘’"
_FILE_NAME = re.compile(r"\S*\w\.[a-z]\w{1,3}")  # with any suffix, since that may be the mistyped part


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
