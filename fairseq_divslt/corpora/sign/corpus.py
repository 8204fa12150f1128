"""A prepared sign corpus: the folder that `divslt prepare` writes and the task reads.

A clip has one input or, in a corpus from `divslt join`, two: its video or features, and the poses of the same frames.
"""

import json
import logging
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_divslt.corpora.sign.corpus_spec import VERSION, CorpusSpec, check_readable
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.poses.skeleton import Skeleton
from fairseq_divslt.storage.files import iter_located_records
from fairseq_divslt.storage.manifests import read_manifest, write_manifest
from fairseq_divslt.storage.outputs import atomic_folder
from fairseq_divslt.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

FORMAT = "sign-corpus"
_STORED = ("id", "references", "authors", "path", "gloss", "signer", "start", "end", "length")
_DATA_FOLDER = "features"  # the subfolder for clips that are stored within the corpus
_POSE_FOLDER = "poses"  # the subfolder for second inputs, which are always stored within it

AUTHORS = ("corpus", "model", "reviewed")  # the corpus's makers; a language model; a model, then checked by a person


@dataclass
class Clip:
    """One stretch of signing, with its translations."""

    id: str
    references: list[str]  # as the user wrote them; the first is the original
    path: str = ""  # of a video, a frame folder, or a file of features or poses
    gloss: str = ""
    signer: str = ""
    start: float | None = None  # seconds into a video or pose file
    end: float | None = None
    length: int = 0  # frames, or glosses
    origin: str = field(default="", compare=False)  # the file and row, for messages; not stored
    authors: list[str] = field(default_factory=list)  # of each reference, from AUTHORS; "corpus" unless given
    rate: float | None = None  # the corpus's frame rate, at which a video or pose file is read; else its own
    features: np.ndarray | None = field(default=None, compare=False, repr=False)  # or keypoints, held in memory
    skeleton: Skeleton | None = field(default=None, compare=False, repr=False)  # the points that its poses have
    model_skeleton: Skeleton | None = field(default=None, compare=False, repr=False)  # those that are read, if fewer
    gloss_times: list[list[float]] = field(default_factory=list)  # each gloss's start and end, from the clip's start
    split: str = field(default="", compare=False)  # as a table's `split` column has it; not stored
    recording: str = field(default="", compare=False)  # what it was cut from, for --split-by; not stored
    poses: "Clip | None" = field(default=None, repr=False)  # a second input, with as many frames

    def __post_init__(self) -> None:
        self.authors = self.authors or ["corpus"] * len(self.references)

    def add_reference(self, text: str, author: str) -> None:
        """Append a translation. `author` is one of AUTHORS."""
        self.references.append(text)
        self.authors.append(author)


Splits = dict[str, list[Clip]]


def all_clips(splits: Splits) -> list[Clip]:
    """Return the clips of all `splits`, in order."""
    return [clip for clips in splits.values() for clip in clips]


def read_author(row: Mapping[str, str], default: str, where: str) -> str:
    """Return the `author` cell of a table's row, or `default` if it is empty or absent."""
    author = row.get("author", "").lower() or default
    if author not in AUTHORS:
        raise UserError(f"{where}: the author is {row['author']!r}. Write one of {', '.join(AUTHORS)}, or nothing.")
    return author


class Corpus:
    """Reads a prepared folder. `clip_root` stands in for the stored one where the clips have moved."""

    def __init__(self, folder: Path, clip_root: Path | None = None) -> None:
        manifest = read_manifest(folder, FORMAT, VERSION, "divslt prepare")
        self.folder = folder
        self.spec = CorpusSpec.restore(manifest["spec"])
        self.splits: list[str] = manifest["splits"]
        self.clip_root = clip_root or folder / manifest["clip_root"]
        self.stores_its_clips = self.clip_root == folder / _DATA_FOLDER  # as a cache does

    def clips(self, split: str) -> list[Clip]:
        """Return the clips of `split`, ready to be read."""
        if split not in self.splits:
            raise UserError(f"{self.folder} has no split named {split!r}. It has: {', '.join(self.splits)}.")

        def build(row: Any, origin: str) -> Clip:
            others = row.pop("inputs") if "inputs" in row else {}
            clip = Clip(**row, origin=origin, rate=self.spec.frame_rate, skeleton=self.spec.skeleton)
            clip.path = clip.path and str(self.clip_root / clip.path)
            if poses := self.spec.poses:
                if "pose" not in others:
                    raise UserError(f"{origin}: {clip.id} has no poses. Run `divslt join` again.")
                clip.poses = replace(clip, **others["pose"], rate=poses.frame_rate, skeleton=poses.skeleton)
                clip.poses.path = str(self.folder / _POSE_FOLDER / clip.poses.path)
            return clip

        return list(iter_located_records(self.folder / f"{split}.jsonl", build))

    def clips_for(self, split: str, model: CorpusSpec) -> list[Clip]:
        """Return the clips of `split` as a model that was trained on the corpus `model` must read them."""
        check_readable(model, self.spec, "the checkpoint", self.folder)
        clips = self.clips(split)
        if model.input != self.spec.input:
            clips = [clip.poses for clip in clips if clip.poses]
        named, trained = (self.spec.poses or self.spec).skeleton, (model.poses or model).skeleton
        for clip in clips:
            clip.poses = clip.poses if model.poses else None
            if "pose" in model.inputs:
                (clip.poses or clip).model_skeleton = trained or (named and replace(named, depth=False))
        return clips

    def gloss_clips(self, split: str) -> list[Clip]:
        """Return the clips of `split` with their glosses as their only input."""
        clips = [replace(c, path="", poses=None, skeleton=None, length=len(c.gloss.split())) for c in self.clips(split)]
        if empty := [clip for clip in clips if not clip.length]:
            if len(empty) == len(clips):
                raise UserError(f"the model reads glosses, and the {split} split of {self.folder} has none.")
            logger.warning("%d clips have no glosses, and so an empty input: %s, ...", len(empty), empty[0].origin)
        return clips

    def with_inputs(self, names: Sequence[str], training_split: str) -> CorpusSpec:
        """Describe the corpus as if it held only the inputs with these `names` or, given none, only its first."""
        spec, held = self.spec, self.spec.inputs
        if list(names) == ["gloss"] and "gloss" not in held:
            glosses = Vocabulary.learn([clip.gloss for clip in self.gloss_clips(training_split)], "words")
            return CorpusSpec(spec.lang, "gloss", spec.normalised, spec.vocabulary, glosses)
        if "gloss" in names and len(names) > 1:
            raise UserError("--inputs gloss reads the glosses in place of the other inputs. Name it alone.")
        if absent := [name for name in names if name not in held]:
            cure = "Add poses with `divslt join`." if absent[0] == "pose" else f"Give --inputs {','.join(held)}."
            raise UserError(f"the model is to read {absent[0]}, and {self.folder} holds {' and '.join(held)}. {cure}")
        return spec if len(names) > 1 else held[names[0] if names else spec.input]


def write_corpus(
    out: Path,
    spec: CorpusSpec,
    splits: Splits,
    clip_root: Path | None = None,
    contents: Callable[[Clip], np.ndarray | Path] | None = None,
) -> None:
    """Write a prepared folder to `out`.

    Clips stay where they are. Their paths are stored relative to `clip_root` or, failing that, to the folder that
    holds them all. Three things are saved within `out` instead: features that are in memory, second inputs, and the
    array or file that `contents` returns for each clip, which takes the clip's place.
    """
    if spec.input == "pose":  # new poses of a joined corpus's video take the place of both its inputs
        spec = replace(spec, poses=None)
    pose_files: dict[str, str] = {}  # the stored name of each, since many clips may be cut from one
    parents = {Path(clip.path).parent for clip in all_clips(splits) if clip.path and not contents}
    root = os.path.commonpath(list(parents)) if parents else ""
    if clip_root and Path(root).is_relative_to(clip_root.resolve()):
        root = str(clip_root.resolve())
    self_contained = contents or any(clip.features is not None for clip in all_clips(splits))
    with atomic_folder(out, FORMAT, clip_paths(splits)) as folder:
        for split, clips in splits.items():
            with (folder / f"{split}.jsonl").open("w", encoding="utf-8") as stream:
                for number, clip in enumerate(clips, 1):
                    row = {name: getattr(clip, name) for name in _STORED}
                    if clip.gloss_times:
                        row["gloss_times"] = clip.gloss_times
                    if (content := contents(clip) if contents else clip.features) is None:
                        row["path"] = clip.path and os.path.relpath(clip.path, root)
                    else:
                        name = _store(content, folder / _DATA_FOLDER, f"{split}-{number}")
                        row |= {"path": name, "start": None, "end": None}
                    if spec.poses and (poses := clip.poses):
                        if poses.path not in pose_files:
                            stem = f"{split}-{number}"
                            pose_files[poses.path] = _store(Path(poses.path), folder / _POSE_FOLDER, stem)
                        cut = {"start": poses.start, "end": poses.end, "length": poses.length}
                        row["inputs"] = {"pose": {"path": pose_files[poses.path], **cut}}
                    print(json.dumps(row), file=stream)
        manifest = {"splits": list(splits), "clip_root": _DATA_FOLDER if self_contained else root}
        version = VERSION if any(clip.gloss_times for clip in all_clips(splits)) else spec.stored()["version"]
        write_manifest(folder, FORMAT, version, {**manifest, "spec": spec.stored()})
    logger.info("wrote %s, with a vocabulary of %d%s", out, len(spec.vocabulary), root and f" and clips under {root}")


def clip_paths(splits: Splits) -> set[Path]:
    """Return the files and folders that the clips are read from, which no output may replace."""
    return {Path(one.path) for clip in all_clips(splits) for one in (clip, clip.poses) if one and one.path}


def _store(content: np.ndarray | Path, folder: Path, stem: str) -> str:
    """Put an array, or a copy of a file, into `folder`, and return its name there."""
    folder.mkdir(exist_ok=True)
    if isinstance(content, np.ndarray):
        np.save(folder / f"{stem}.npy", content)
        return f"{stem}.npy"
    target = folder / f"{stem}{content.suffix}"
    try:
        os.link(content, target)
    except OSError:  # the file system has no hard links
        shutil.copyfile(content, target)
    return target.name
