"""What every reader of a sign corpus starts from: one split's file, and the paths, names and times typed in it."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.poses.keypoint_files import KEYPOINT_SUFFIXES

TOLERATED_OVERLAP = 0.1  # seconds: times that were set by hand often cross by a frame or two

# The endings that are tried for a clip that is found by its name
_SUFFIXES = {"video": ("", ".mp4"), "features": (".npy",), "pose": (".pose", *KEYPOINT_SUFFIXES, "")}


@dataclass(frozen=True)
class SplitFile:
    """One file or folder that was given as --train, --valid or --test, with the options that say how to read it."""

    path: Path
    split: str  # train, valid or test
    input: str
    root: Path | None = None  # --clips

    def root_or(self, in_release: str) -> Path:
        """Return --clips, or else the folder of this file. `in_release` leads from there to a release's videos."""
        folder = self.path.parent if self.path.is_file() else Path()  # a pipe is in no folder
        return (self.root or folder / (in_release if self.input == "video" else ".")).resolve()

    def find(self, name: str, folders: Sequence[Path]) -> str:
        """Return the path of the clip called `name` or, if there is none, the likeliest, for a message."""
        if self.input == "gloss":
            return ""
        paths = [folder / f"{name}{suffix}" for folder in folders for suffix in _SUFFIXES[self.input]]
        return str(next(filter(Path.exists, paths), None) or next((p for p in paths if p.parent.is_dir()), paths[0]))


def typed_path(root: Path, cell: str) -> str:
    """Return the path that a table's cell names, even if typed on Windows or with accents that macOS decomposed."""
    cell = cell.replace("\\", "/")
    decomposed = root / unicodedata.normalize("NFD", cell)
    return str(decomposed if not cell.isascii() and not (root / cell).exists() and decomposed.exists() else root / cell)


def read_seconds(cell: str, where: str) -> float | None:
    """Read a cell as a time, if it is not empty. `83.5`, `83,5` and `1:23.5` are the same."""
    if not cell:
        return None
    try:
        parts = [float(part) for part in cell.replace(",", ".").split(":")]
    except ValueError:
        parts = [math.nan]
    if len(parts) > 3 or not all(0 <= part < 1e9 for part in parts):
        raise UserError(f"{where}: {cell!r} is not a time. Write seconds (83.5) or minutes and seconds (1:23.5).")
    return sum(part * 60.0**power for power, part in enumerate(reversed(parts)))


def fold_case(text: str) -> str:
    """Return `text` in one form for all letter cases, and for both ways to store an accent."""
    return unicodedata.normalize("NFC", text).casefold()


def name_key(name: str) -> str:
    """Return the words of a name, so that `Ana María` and `ana_maría` compare equal."""
    return re.sub(r"[\s_.,()\[\]@:-]+", " ", fold_case(name)).strip() or name


def fits(name: str, pattern: str) -> bool:
    """Tell whether `name` fits a user's `pattern`, in any letter case, where `*` stands for any text."""
    return fnmatchcase(fold_case(name), fold_case(pattern).replace("[", "[[]"))
