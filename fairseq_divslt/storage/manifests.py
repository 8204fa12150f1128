"""The manifest of a prepared folder: a file that states its format, its version, its files and what made them."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_divslt.errors import UserError

MANIFEST = "divslt.json"
_UNFINISHED = "unfinished"  # the format of a folder whose files are being exchanged


@dataclass(frozen=True)
class Inventory:
    """Says what we wrote into a folder, as its manifest records it."""

    kind: str | None  # the manifest's format; None without a manifest
    command: str | None  # None if a program called the library, or the first release wrote the folder
    files: frozenset[str]  # relative paths, those of subfolders and their files too


def write_manifest(folder: Path, kind: str, version: int, content: Mapping[str, Any]) -> None:
    """Describe a prepared folder. Call it last: it lists the files that are there."""
    names = sorted(entry.name for entry in folder.iterdir())
    manifest = {"format": kind, "version": version, "files": names, **content}
    if nested := sorted(files_within(folder, names)):
        manifest["nested_files"] = nested
    _save_json(folder / MANIFEST, manifest)


def record_command(folder: Path, command: str | None) -> None:
    """Add to the manifest of `folder` the `command` that made it, which alone may replace it."""
    if command:
        _save_json(folder / MANIFEST, {**_load_json(folder / MANIFEST), "made_by": command})


def write_unfinished(folder: Path, old: Inventory, new: Inventory) -> None:
    """Write a manifest that no reader accepts, and that claims the files of both an `old` and a `new` output."""
    files = sorted(old.files | new.files)
    _save_json(folder / MANIFEST, {"format": _UNFINISHED, "becomes": new.kind, "made_by": new.command, "files": files})


def read_manifest(folder: Path, kind: str, version: int, command: str) -> dict[str, Any]:
    """Read what `write_manifest` wrote. `command` is the one that makes this kind of folder."""
    manifest = _load_json(folder / MANIFEST) if (folder / MANIFEST).is_file() else {}
    if manifest.get("format") == _UNFINISHED:
        raise UserError(f"{folder} is unfinished: the command that wrote it was stopped. Run that command again.")
    if manifest.get("format") != kind:
        raise UserError(f"{folder} is not a folder made by `{command}`. Give the --out folder of that command.")
    check_version(manifest["version"], version, str(folder))
    return manifest


def read_inventory(folder: Path) -> Inventory:
    """Read from its manifest what we wrote into `folder`."""
    if not (folder / MANIFEST).exists():
        return Inventory(None, None, frozenset())
    manifest = _load_json(folder / MANIFEST)
    nested = manifest["nested_files"] if "nested_files" in manifest else _first_release_arrays(folder, manifest)
    files = frozenset([MANIFEST, *manifest.get("files", []), *nested])
    return Inventory(manifest.get("becomes") or manifest.get("format"), manifest.get("made_by"), files)


def files_within(folder: Path, names: Iterable[str]) -> Iterator[str]:
    """Yield the path, from `folder`, of all that lies in those of its entries `names` that are subfolders."""
    for name in names:
        if not (folder / name).is_symlink():
            for parent, subfolders, files in os.walk(folder / name):
                prefix = Path(parent).relative_to(folder).as_posix()
                yield from (f"{prefix}/{entry}" for entry in (*subfolders, *files))


def check_version(found: int, supported: int, what: str) -> None:
    """Refuse a stored thing, named `what`, whose format is newer than this release reads."""
    if found > supported:
        raise UserError(
            f"{what} has format version {found}, and this fairseq-divslt reads up to {supported}. Upgrade it."
        )


def _first_release_arrays(folder: Path, manifest: Mapping[str, Any]) -> Iterator[str]:
    """Name the files in the subfolders of a first-release folder, whose manifest did not list them.

    The only such files are an array for each row of each split.
    """
    for split in manifest.get("splits", []) if "features" in manifest.get("files", []) else []:
        if (rows := folder / f"{split}.jsonl").is_file():
            yield from (f"features/{split}-{row + 1}.npy" for row in range(rows.read_bytes().count(b"\n")))


def _save_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(content, ensure_ascii=False), encoding="utf-8")


def _load_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). Prepare the data again, in a new folder.") from None
