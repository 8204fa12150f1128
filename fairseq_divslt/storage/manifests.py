"""What a stored folder says of itself: its format, its version and its files."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fairseq_divslt.errors import UserError

MANIFEST = "divslt.json"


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


def own_files(folder: Path) -> set[str]:
    """The names in `folder` that we wrote."""
    return {MANIFEST, *_load_json(folder / MANIFEST).get("files", [])} if (folder / MANIFEST).exists() else set()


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
