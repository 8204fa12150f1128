"""What every reader of a sign corpus starts from: the flags, a split's file, and the names and times typed in it."""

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
class PrepareOptions:
    """Holds the flags of `divslt prepare`, whose --help says what each means."""

    format: str
    lang: str
    input: str
    clip_root: Path | None = None
    frame_rate: float | None = None
    skip_bad_clips: bool = False
    text_tier: Sequence[str] = ()
    gloss_tier: Sequence[str] = ()
    tier_table: Path | None = None
    tier_pattern: Sequence[str] = ()
    allow_overlaps: bool = False
    split_by: str | None = None
    folds: int | None = None
    fold: int | None = None
    split_seed: int | None = None
    skeleton: str | None = None
    depth: bool | None = None
    picture_size: tuple[int, int] | None = None
    reference_sheet: Path | None = None
    vocabulary: str | None = None
    vocab_size: int | None = None
    pretrained_text: str | None = None
    mbart: str | None = None
    normalise: bool | None = None
    unlabelled: bool = False

    def __post_init__(self) -> None:
        """Refuse flags that contradict each other, or that would have no effect."""
        if self.normalise is None:  # a lab's own recordings keep their case and punctuation
            object.__setattr__(self, "normalise", self.format != "recordings")
        if self.frame_rate and self.input == "gloss":
            raise UserError("--frame-rate applies to frames. Leave it out with --input gloss.")
        root = self.clip_root
        if root and self.input != "gloss" and not (root.is_dir() or (self.skeleton and root.is_file())):
            raise UserError(f"--clips {root} is not a folder.")
        if self.mbart and self.vocabulary != "mbart":
            raise UserError("--pretrained-mbart names the source of --vocab mbart. Give both, or neither.")
        if bool(self.pretrained_text) != (self.vocabulary == "pretrained"):
            raise UserError("--pretrained-text NAME names the source of --vocab pretrained. Give both, or neither.")
        for name in ("text_tier", "gloss_tier", "tier_table", "tier_pattern", "allow_overlaps"):
            if self.format != "recordings" and getattr(self, name):
                raise UserError(f"--{name.replace('_', '-')} is for recordings only.")
        if self.input != "pose" and (self.skeleton or self.depth is not None or self.picture_size):
            raise UserError("--skeleton, --depth and --picture-size describe poses. Give --input pose, or omit them.")
        if self.picture_size and not self.skeleton:
            raise UserError("--picture-size scales keypoints, and needs --skeleton. A .pose file is in pixels.")
        if self.unlabelled and (self.format != "table" or self.input not in ("video", "pose") or self.vocabulary):
            raise UserError("--unlabelled takes a table of videos or poses, and no --vocab.")
        if not self.split_by and (self.folds or self.fold or self.split_seed):
            raise UserError("--folds, --fold and --split-seed need --split-by signer or --split-by recording.")


@dataclass(frozen=True)
class SplitFile:
    """One file or folder that was given as --train, --valid or --test, with the options that say how to read it."""

    path: Path
    split: str  # train, valid or test
    input: str
    root: Path | None = None  # --clips
    unlabelled: bool = False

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
