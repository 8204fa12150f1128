"""Reading text files, and writing outputs so that a half-written one is never seen."""

import gzip
import json
import os
import shutil
import unicodedata
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fairseq_divslt.errors import UserError
from fairseq_divslt.limits import MAX_LINE, unpacked_limit

MANIFEST = "divslt.json"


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


def read_lines(path: Path) -> list[str]:
    return list(iter_lines(path))


def _sibling(path: Path, role: str) -> Path:
    return path.with_name(f".{path.name}.{role}-{os.getpid()}")


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path, with the same suffix, that becomes `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(f"{_sibling(path, 'partial')}{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Keep a second process from writing to `folder` meanwhile. The lock ends with the process, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise UserError(f"another run is writing to {folder}. Wait for it, or name a new folder.") from None
    with lock:
        yield


def check_output_folder(path: Path) -> None:
    """An earlier output of ours may be replaced. A folder that holds anything else, such as checkpoints, may not."""
    if not path.exists():
        return
    if not path.is_dir():
        raise UserError(f"{path} is a file. Name a new folder for the output.")
    ours = [MANIFEST, *_load_json(path / MANIFEST).get("files", [])] if (path / MANIFEST).exists() else []
    if foreign := sorted({entry.name for entry in path.iterdir()} - set(ours)):
        raise UserError(f"{path} holds {foreign[0]}, which would be lost. Name a new folder for the output.")


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder that becomes `path` if the block ends well."""
    check_output_folder(path)
    path = path.resolve()
    scratch, previous = _sibling(path, "partial"), _sibling(path, "previous")
    scratch.mkdir(parents=True)
    try:
        yield scratch
        if path.exists():
            path.rename(previous)
        scratch.rename(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    shutil.rmtree(previous, ignore_errors=True)


def write_manifest(folder: Path, kind: str, version: int, content: Mapping[str, Any]) -> None:
    """Describe a prepared folder. Call it last: it lists the files that are there."""
    files = sorted(entry.name for entry in folder.iterdir())
    manifest = {"format": kind, "version": version, "files": files, **content}
    (folder / MANIFEST).write_text(json.dumps(manifest, ensure_ascii=False), encoding="utf-8")


def read_manifest(folder: Path, kind: str, version: int, command: str) -> dict[str, Any]:
    """Read what `write_manifest` wrote. `command` is the one that makes this kind of folder."""
    manifest = _load_json(folder / MANIFEST) if (folder / MANIFEST).is_file() else {}
    if manifest.get("format") != kind:
        raise UserError(f"{folder} is not a folder made by `{command}`. Give the --out folder of that command.")
    check_version(manifest["version"], version, str(folder))
    return manifest


def check_version(found: int, supported: int, what: str) -> None:
    if found > supported:
        raise UserError(
            f"{what} has format version {found}, and this fairseq-divslt reads up to {supported}. Upgrade it."
        )


def _load_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). Prepare the data again, in a new folder.") from None
