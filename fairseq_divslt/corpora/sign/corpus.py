"""A prepared sign corpus: the folder that `divslt prepare` writes and the task reads."""

import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.files import iter_records
from fairseq_divslt.storage.manifests import check_version, read_manifest, write_manifest
from fairseq_divslt.storage.outputs import atomic_folder
from fairseq_divslt.text.normalise import normalise
from fairseq_divslt.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_FORMAT, _VERSION = "sign-corpus", 1
_STORED = ("id", "references", "authors", "path", "gloss", "signer", "start", "end", "length")
_OWN_FEATURES = "features"  # the subfolder for arrays that came inside the corpus's file, or that are cached

AUTHORS = ("corpus", "model", "reviewed")  # the corpus's makers; a language model; a model, then checked by a person


@dataclass
class Clip:
    id: str
    references: list[str]  # as the user wrote them; the first is the original
    path: str = ""  # of a video, a frame folder, a .npy file or a .pose file
    gloss: str = ""
    signer: str = ""
    start: float | None = None  # seconds into a video or pose file
    end: float | None = None
    length: int = 0  # frames, or glosses
    origin: str = field(default="", compare=False)  # the file and row, for messages; not stored
    authors: list[str] = field(default_factory=list)  # of each reference, from AUTHORS; "corpus" unless given
    rate: float | None = None  # the corpus's frame rate, at which a video or pose file is read; else its own
    features: np.ndarray | None = field(default=None, compare=False, repr=False)  # in place of a path, until stored

    def __post_init__(self) -> None:
        self.authors = self.authors or ["corpus"] * len(self.references)

    def add_reference(self, text: str, author: str) -> None:
        self.references.append(text)
        self.authors.append(author)


def read_author(row: Mapping[str, str], default: str, where: str) -> str:
    """The `author` cell of a table's row, which may be empty or absent."""
    author = row.get("author", "").lower() or default
    if author not in AUTHORS:
        raise UserError(f"{where}: the author is {row['author']!r}. Write one of {', '.join(AUTHORS)}, or nothing.")
    return author


@dataclass(frozen=True)
class CorpusSpec:
    """All that a model must know of its corpus. Checkpoints carry it, so they translate without the folder."""

    lang: str
    input: str  # video, features, pose or gloss
    normalised: bool
    vocabulary: Vocabulary
    glosses: Vocabulary | None = None
    feature_size: int | None = None
    frame_rate: float | None = None

    def encode(self, reference: str) -> list[int]:
        return self.vocabulary.encode(normalise(reference) if self.normalised else reference)

    def stored(self) -> dict[str, Any]:
        glosses = self.glosses and self.glosses.stored
        return {**vars(self), "vocabulary": self.vocabulary.stored, "glosses": glosses, "version": _VERSION}

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> "CorpusSpec":
        check_version(stored["version"], _VERSION, "the checkpoint")
        glosses = stored["glosses"] and Vocabulary(stored["glosses"])
        vocabulary = Vocabulary(stored["vocabulary"])
        size, rate = stored["feature_size"], stored.get("frame_rate")
        return cls(stored["lang"], stored["input"], stored["normalised"], vocabulary, glosses, size, rate)


class Corpus:
    """Reads a prepared folder. `clip_root` stands in for the stored one where the clips have moved."""

    def __init__(self, folder: Path, clip_root: Path | None = None) -> None:
        manifest = read_manifest(folder, _FORMAT, _VERSION, "divslt prepare")
        self.folder = folder
        self.spec = CorpusSpec.restore(manifest["spec"])
        self.splits: list[str] = manifest["splits"]
        self.clip_root = clip_root or folder / manifest["clip_root"]

    def clips(self, split: str) -> list[Clip]:
        if split not in self.splits:
            raise UserError(f"{self.folder} has no split named {split!r}. It has: {', '.join(self.splits)}.")
        path = self.folder / f"{split}.jsonl"
        clips = list(iter_records(path, lambda row: Clip(**row, rate=self.spec.frame_rate)))
        for number, clip in enumerate(clips, 1):
            clip.path, clip.origin = clip.path and str(self.clip_root / clip.path), f"{path}, row {number}"
        return clips


def write_corpus(
    out: Path,
    spec: CorpusSpec,
    splits: Mapping[str, Sequence[Clip]],
    clip_root: Path | None = None,
    arrays: Callable[[Clip], np.ndarray] | None = None,
) -> None:
    """Clips stay where they are. Their absolute paths are stored relative to `clip_root` or, failing that, to
    the folder that holds them all.

    Features that are in memory are saved within `out`, which can then be moved as a whole. So is what `arrays` makes
    of each clip, in its place.
    """
    parents = {Path(clip.path).parent for clips in splits.values() for clip in clips if clip.path and not arrays}
    root = os.path.commonpath(list(parents)) if parents else ""
    if clip_root and Path(root).is_relative_to(clip_root.resolve()):
        root = str(clip_root.resolve())
    own_features = arrays or any(clip.features is not None for clips in splits.values() for clip in clips)
    with atomic_folder(out) as folder:
        for split, clips in splits.items():
            with (folder / f"{split}.jsonl").open("w", encoding="utf-8") as stream:
                for number, clip in enumerate(clips, 1):
                    row = {name: getattr(clip, name) for name in _STORED}
                    if (array := arrays(clip) if arrays else clip.features) is None:
                        row["path"] = clip.path and os.path.relpath(clip.path, root)
                    else:
                        row |= {"path": f"{split}-{number}.npy", "start": None, "end": None}
                        (folder / _OWN_FEATURES).mkdir(exist_ok=True)
                        np.save(folder / _OWN_FEATURES / row["path"], array)
                    print(json.dumps(row), file=stream)
        content = {"splits": list(splits), "clip_root": _OWN_FEATURES if own_features else root, "spec": spec.stored()}
        write_manifest(folder, _FORMAT, _VERSION, content)
    logger.info("wrote %s, with a vocabulary of %d%s", out, len(spec.vocabulary), root and f" and clips under {root}")
