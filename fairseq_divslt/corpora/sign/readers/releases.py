"""Readers of published sign corpora, in the forms in which they are released."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.corpora.sign.readers.split_files import SplitFile, read_seconds
from fairseq_divslt.errors import UserError, logger, raise_problems
from fairseq_divslt.storage.pickles import read_pickle
from fairseq_divslt.storage.tables import read_table

_CSL_LABELS = "csl2020ct_v2.pkl"


def read_phoenix(file: SplitFile) -> list[Clip]:
    """Read PHOENIX-2014T. Ids start with the split, as in the DivSLT sheet. Its `video` column has wrong paths."""
    split = _split_name(file, valid="dev")
    root = file.root_or("../../features/fullFrame-210x260px")
    table = read_table(file.path, ["name", "orth", "translation"], ["speaker"], bare_quotes=True)
    clips = []
    for where, row in table.rows():
        name, path = f"{split}/{_cell(row, 'name', where)}", file.find(row["name"], [root / split, root])
        clips.append(Clip(name, [row["translation"]], path, row["orth"], row.get("speaker", ""), origin=where))
    return clips


def read_csl_daily(file: SplitFile) -> list[Clip]:
    """Read the rows of CSL-Daily's `split_1.txt` for this split, with their labels from the pickle beside it."""
    split = "dev" if file.split == "valid" else file.split
    rows = list(read_table(file.path, ["name", "split"]).rows())
    unknown = [(where, row["split"]) for where, row in rows if row["split"].lower() not in ("train", "dev", "test")]
    raise_problems(f"{where}: the split is {name!r}. Write train, dev or test." for where, name in unknown)
    labels = _csl_labels(file.path.with_name(_CSL_LABELS))
    root = file.root_or("../sentence/frames_512x512")
    clips = []
    for where, row in rows:
        if row["split"].lower() != split:
            continue
        if (entry := labels.get(row["name"])) is None:  # the release has one such row
            logger.warning("%s: %s has no sentence in %s, and is left out", where, row["name"], _CSL_LABELS)
            continue
        text = _text(entry.get("label_char"), where, joiner="")
        gloss, signer = (_text(entry.get(key), where) for key in ("label_gloss", "signer"))
        clips.append(Clip(row["name"], [text], file.find(row["name"], [root]), gloss, signer, origin=where))
    if not clips:
        raise UserError(f"{file.path}: no labelled clip is in the split {split}. Leave out --{file.split}.")
    return clips


def _csl_labels(path: Path) -> dict[str, dict[str, Any]]:
    if not path.exists():
        raise UserError(f"{path} does not exist. It holds the sentences: keep it beside the split file.")
    content = read_pickle(path)
    entries = content.get("info") if isinstance(content, dict) else None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise UserError(f"{path}: not CSL-Daily's labels, which hold a list of clips under `info`.")
    return {_text(entry.get("name"), str(path)): entry for entry in entries}


def read_how2sign(file: SplitFile) -> list[Clip]:
    """Read How2Sign. Sentences are cut from the whole videos, since its ready-cut clips miss the realigned times."""
    split = _split_name(file, valid="val")
    root = file.root_or(".")
    folders = [root / split / "rgb_front" / "raw_videos", root / split / "raw_videos", root / split, root]
    times = ("START_REALIGNED", "END_REALIGNED")
    table = read_table(file.path, ["VIDEO_NAME", "SENTENCE_NAME", *times, "SENTENCE"], bare_quotes=True)
    clips = []
    for where, row in table.rows():
        clip = Clip(_cell(row, "SENTENCE_NAME", where), [row["SENTENCE"]], origin=where)
        if file.input == "video":
            clip.path = file.find(_cell(row, "VIDEO_NAME", where), folders)
            clip.start, clip.end = (read_seconds(_cell(row, name, where), where) for name in times)
        else:
            clip.path = file.find(clip.id, folders[2:])
        clips.append(clip)
    return clips


def read_gfslt(file: SplitFile) -> list[Clip]:
    """Read the `labels.*` files of GFSLT-VLP and Uni-Sign."""
    entries = read_pickle(file.path)
    if not isinstance(entries, dict) or not entries:
        raise UserError(f"{file.path}: not a GFSLT labels file, which holds a dict of clips by name.")
    root = file.root_or(".")
    clips = []
    for number, (name, entry) in enumerate(entries.items(), 1):
        clip = _pickled_clip(name, entry, f"{file.path}, entry {number}")
        path = root / _gfslt_video(entry, clip.origin) if file.input == "video" else file.find(clip.id, [root])
        clips.append(replace(clip, path=str(path)))
    return clips


def _gfslt_video(entry: dict[str, Any], where: str) -> Path:
    if isinstance(frames := entry.get("imgs_path"), list | tuple) and frames:
        return Path(_text(frames[0], where)).parent
    if path := _text(entry.get("video_path"), where):
        return Path(path)
    raise UserError(f"{where}: has neither imgs_path nor video_path, so it cannot serve --input video.")


def read_signjoey(file: SplitFile) -> list[Clip]:
    """Read the pickles of SignJoey and SLRT. Features are inside them; videos and poses are found by name."""
    entries = read_pickle(file.path)
    if not isinstance(entries, list) or not entries:
        raise UserError(f"{file.path}: not a SignJoey file, which holds a list of clips.")
    root = file.root_or(".")
    clips = []
    for number, entry in enumerate(entries, 1):
        name = entry.get("name") if isinstance(entry, dict) else None
        clip = _pickled_clip(name, entry, f"{file.path}, entry {number}")
        if file.input != "features" or file.root:
            clip.path = file.find(clip.id, [root])
        elif isinstance(sign := entry.get("sign"), np.ndarray) and sign.size > 1:
            clip.features = sign
        else:
            raise UserError(
                f"{clip.origin}: `sign` is missing, or only a placeholder. "
                "Give a folder of .npy files as --clips, or choose another --input."
            )
        clips.append(clip)
    return clips


def _pickled_clip(name: object, entry: object, where: str) -> Clip:
    if not (name := _text(name, where)):
        raise UserError(f"{where}: has no name. Each entry needs a name and a text.")
    where = f"{where} ({name})"
    if not isinstance(entry, dict) or not isinstance(entry.get("text"), str):
        raise UserError(f"{where}: has no text. Each entry needs a name and a text.")
    text, gloss, signer = (_text(entry.get(key), where) for key in ("text", "gloss", "signer"))
    return Clip(name, [text], gloss=gloss, signer=signer, origin=where)


def _text(value: object, where: str, joiner: str = " ") -> str:
    """Return a pickled string, number or list of them, as a table's cell would read."""
    parts: Sequence[object] = [] if value is None else value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(part, str | int) for part in parts):
        raise UserError(f"{where}: holds a {type(value).__name__} where text or a list of words belongs.")
    return unicodedata.normalize("NFC", joiner.join(map(str, parts))).strip()


def _cell(row: dict[str, str], name: str, where: str) -> str:
    if not row[name]:
        raise UserError(f"{where}: {name} is empty. Fill it in, or remove the row.")
    return row[name]


def _split_name(file: SplitFile, valid: str) -> str:
    """Return the release's name for the split: the one in the file's name, or else the one that it is given as."""
    named = [word for word in re.findall("[a-z]+", file.path.name.lower()) if word in ("train", valid, "test")]
    return named[-1] if named else valid if file.split == "valid" else file.split


RELEASES = {
    "gfslt": read_gfslt,
    "phoenix": read_phoenix,
    "csl-daily": read_csl_daily,
    "signjoey": read_signjoey,
    "how2sign": read_how2sign,
}
FRAME_RATES = {"phoenix": 25, "csl-daily": 30}  # of the releases that come as folders of frames
