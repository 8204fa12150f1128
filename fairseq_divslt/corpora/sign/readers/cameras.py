"""Finds the video, or the file of poses, that shows a recording's signer. It never guesses among several."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from fairseq_divslt.corpora.sign.readers.split_files import fits, fold_case, name_key
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.elan import LinkedMedia, Tier
from fairseq_divslt.media.poses.keypoint_files import KEYPOINT_SUFFIXES
from fairseq_divslt.media.video import VIDEO_SUFFIXES
from fairseq_divslt.storage.files import visible_files
from fairseq_divslt.storage.tables import read_table

_SUFFIXES = {"video": VIDEO_SUFFIXES, "pose": (".pose", *KEYPOINT_SUFFIXES), "gloss": ()}
_SAY_WHICH = (
    "Give --tier-table a CSV file with the columns tier and video. In both, * stands for any text, "
    "so that one row such as `*_A,*_left.mp4` serves all recordings."
)


class TierTable:
    """The user's --tier-table. A row gives the `signer` and the `video` of the tiers that fit its `tier` and `file`."""

    def __init__(self, path: Path | None) -> None:
        self._rows = [row for _, row in read_table(path, ["tier"], ["file", "signer", "video"]).rows()] if path else []
        if path and not any(row.get("signer") or row.get("video") for row in self._rows):
            raise UserError(f"{path}: no row gives a signer or a video. Add a column with one of these names.")

    def describe(self, tier: Tier, file: Path, recording: Path) -> Tier:
        """Return a tier of the `file` that annotates `recording`, with the first signer and video that rows give it."""
        rows = [row for row in self._rows if _names(row.get("file"), file, recording)]
        rows = [row for row in rows if fits(tier.name, row["tier"] or "*")]
        signer, video = (next(filter(None, (row.get(name) for row in rows)), "") for name in ("signer", "video"))
        cues = [replace(cue, speaker=signer) for cue in tier.cues] if signer else tier.cues
        return replace(tier, participant=signer or tier.participant, cues=cues, video=video)


def _names(pattern: str | None, *paths: Path) -> bool:
    """Tell whether `pattern` fits the last parts of one of the `paths`. An empty one fits all."""
    parts = Path((pattern or "*").replace("\\", "/")).parts
    return any(fits("/".join(path.parts[-len(parts) :]), "/".join(parts)) for path in paths)


def choose_camera(recording: Path, links: Sequence[LinkedMedia], signer: str, video: str, where: str) -> LinkedMedia:
    """Return the video that shows `signer`, among the `links` of the annotation file `recording`, less its suffix.

    It is the one that fits the table's pattern `video`, or else the only one, or else the only one with the signer's
    name in its own. For a video that is not linked, the pattern's `*` stands for the recording's name.
    """
    has_suffix = Path(video).suffix.lower() in (*VIDEO_SUFFIXES, *_SUFFIXES["pose"])
    stem, suffix = (video.rpartition(".")[0], Path(video).suffix) if has_suffix else (video, ".mp4")
    if video:
        fitting = [link for link in links if _names(stem, *(path.with_suffix("") for path in link.paths))]
    else:
        fitting = [link for link in links if f" {name_key(signer)} " in f" {name_key(link.paths[-1].stem)} "]
    if len(fitting) == 1 and (video or len(links) > 1):
        return fitting[0]
    if len(fitting) > 1 or (len(links) > 1 and not video):
        names = ", ".join(link.paths[0].name for link in fitting or links)
        raise UserError(f"{where}: which of {names} shows {signer or 'the signer'}? {_SAY_WHICH}")
    unlinked = recording.parent / ((stem or "*").replace("\\", "/").replace("*", recording.name) + suffix)
    if len(offsets := {link.offset for link in links} or {0}) > 1:
        raise UserError(f"{where}: its videos have different offsets, and {unlinked.name} has none. Link it in ELAN.")
    return LinkedMedia([*(links[0].paths if links and not video else []), unlinked], offsets.pop())


class MediaFiles:
    """Finds the files of one kind of input by name, in any letter case and format: in place, or else under `root`."""

    def __init__(self, input_kind: str, root: Path | None) -> None:
        self.suffixes, self._root = _SUFFIXES[input_kind], root and root.resolve()
        self._folders: dict[Path, dict[str, list[Path]]] = {}  # each one's files, by their name without suffix

    def named(self, path: Path) -> list[Path]:
        """Return the files that have the name of `path`, and then a suffix."""
        folder = self._root or Path(os.path.realpath(path.parent))
        if folder not in self._folders:
            self._folders[folder] = defaultdict(list)
            for file in visible_files(folder, recursive=bool(self._root)) if os.access(folder, os.R_OK) else []:
                if file.suffix.lower() in self.suffixes:
                    self._folders[folder][fold_case(file.stem)].append(file)
        return self._folders[folder].get(fold_case(path.name), [])

    def find(self, link: LinkedMedia, where: str) -> Path | None:
        """Return the linked video, or the poses that have its name. Of namesakes, the link's folders must name one."""

        def agreement(file: Path) -> int:
            """Count the last folders of `file` that the link names too."""
            pairs = (zip(file.parts[-2::-1], path.parts[-2::-1], strict=False) for path in link.paths)
            return max(len(list(takewhile(lambda pair: pair[0] == pair[1], folders))) for folders in pairs)

        for wanted in link.paths:
            if found := self.named(wanted.with_suffix("")):
                most = max(map(agreement, found))
                found = [file for file in found if agreement(file) == most]
                if len({file.parent for file in found}) > 1:
                    raise UserError(f"{where}: which of {', '.join(map(str, found))} is it cut from? {_SAY_WHICH}")
                return min(found, key=lambda file: (file.name != wanted.name, self.suffixes.index(file.suffix.lower())))
        return None
