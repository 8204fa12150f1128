"""What every reader of a sign corpus starts from: one split's file, and where its clips are."""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.poses.keypoint_files import KEYPOINT_SUFFIXES

# of a clip that is found by its name
_SUFFIXES = {"video": ("", ".mp4"), "features": (".npy",), "pose": (".pose", *KEYPOINT_SUFFIXES, "")}


@dataclass(frozen=True)
class SplitFile:
    path: Path
    split: str  # train, valid or test
    input: str
    root: Path | None = None  # --clips

    def root_or(self, in_release: str) -> Path:
        """--clips, or else the folder of this file. `in_release` leads from there to a release's videos."""
        return (self.root or self.path.parent / (in_release if self.input == "video" else ".")).resolve()

    def find(self, name: str, folders: Sequence[Path]) -> str:
        """The path of the clip of this name. If there is none, the likeliest, for the message that says so."""
        if self.input == "gloss":
            return ""
        paths = [folder / f"{name}{suffix}" for folder in folders for suffix in _SUFFIXES[self.input]]
        return str(next(filter(Path.exists, paths), None) or next((p for p in paths if p.parent.is_dir()), paths[0]))


def typed_path(root: Path, cell: str) -> str:
    """A path as typed on Windows, or naming a file whose accents macOS has decomposed."""
    cell = cell.replace("\\", "/")
    decomposed = root / unicodedata.normalize("NFD", cell)
    return str(decomposed if not cell.isascii() and not (root / cell).exists() and decomposed.exists() else root / cell)


def read_seconds(cell: str, where: str) -> float | None:
    """`83.5`, `83,5` and `1:23.5` are the same time."""
    if not cell:
        return None
    try:
        parts = [float(part) for part in cell.replace(",", ".").split(":")]
    except ValueError:
        parts = [math.nan]
    if len(parts) > 3 or not all(0 <= part < 1e9 for part in parts):
        raise UserError(f"{where}: {cell!r} is not a time. Write seconds (83.5) or minutes and seconds (1:23.5).")
    return sum(part * 60.0**power for power, part in enumerate(reversed(parts)))
