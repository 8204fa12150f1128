"""A prepared sign corpus: the folder that `divslt prepare` writes and the task reads.

A clip has one input or, in a corpus from `divslt join`, two: its video or features, and the poses of the same frames.
"""

import json
import logging
import math
import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_divslt.corpora.sign.extractors import Extractor
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.poses.skeleton import Skeleton
from fairseq_divslt.storage.files import iter_located_records
from fairseq_divslt.storage.manifests import check_version, read_manifest, write_manifest
from fairseq_divslt.storage.outputs import atomic_folder
from fairseq_divslt.text.normalise import normalise
from fairseq_divslt.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

FORMAT = "sign-corpus"
_VERSION = 2  # it added skeletons, second inputs and the times of glosses; what has none is written as version 1
_STORED = ("id", "references", "authors", "path", "gloss", "signer", "start", "end", "length")
_OF_AN_INPUT = ("input", "feature_size", "frame_rate", "skeleton", "extractor")  # among the fields of a spec
_DATA_FOLDER = "features"  # the subfolder for clips that are stored within the corpus
_POSE_FOLDER = "poses"  # that for second inputs, which always are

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
    features: np.ndarray | None = field(default=None, compare=False, repr=False)  # or keypoints: in place of a file
    skeleton: Skeleton | None = field(default=None, compare=False, repr=False)  # the points that its poses have
    model_skeleton: Skeleton | None = field(default=None, compare=False, repr=False)  # those to take; by default all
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


def read_author(row: Mapping[str, str], default: str, where: str) -> str:
    """Return the `author` cell of a table's row, or `default` if it is empty or absent."""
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
    skeleton: Skeleton | None = None  # of poses; those of format version 1 have none, and are read by position
    extractor: Extractor | None = None  # what made the poses or features from video, if that is known
    poses: "CorpusSpec | None" = None  # describes each clip's second input, as if the corpus held only that

    @property
    def inputs(self) -> dict[str, "CorpusSpec"]:
        """Each input that a clip has, by name, described as if the corpus held only that one."""
        return {self.input: replace(self, poses=None)} | ({"pose": self.poses} if self.poses else {})

    def encode(self, reference: str) -> list[int]:
        """Return the token ids of a reference, as the model is trained on it."""
        return self.vocabulary.encode(normalise(reference) if self.normalised else reference)

    def describe_input(self) -> str:
        """Say what a clip consists of, for a message."""
        first = f"{self.feature_size} features a frame" if self.feature_size else self.input
        return f"{first} and poses" if self.poses else first

    def portable(self) -> "CorpusSpec":
        """Return the spec without the paths of this machine."""
        extractor, poses = self.extractor and self.extractor.portable(), self.poses and self.poses.portable()
        return replace(self, extractor=extractor, poses=poses)

    def stored(self) -> dict[str, Any]:
        """Return the spec as plain data, for a manifest or a checkpoint."""
        stored = {**vars(self), "vocabulary": self.vocabulary.stored, "glosses": self.glosses and self.glosses.stored}
        if skeleton := stored.pop("skeleton"):
            stored["skeleton"] = skeleton.stored()
        if extractor := stored.pop("extractor"):
            stored["extractor"] = asdict(extractor)
        if poses := stored.pop("poses"):
            stored["inputs"] = {"pose": {key: value for key, value in poses.stored().items() if key in _OF_AN_INPUT}}
        pretrained = self.vocabulary.stored["kind"] == "pretrained"  # version 1 would take its pieces for words
        return {**stored, "version": _VERSION if skeleton or poses or pretrained else 1}

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> "CorpusSpec":
        """Rebuild the spec from what `stored` returned."""
        check_version(stored["version"], _VERSION, "the checkpoint")
        shared = {key: value for key, value in stored.items() if key not in (*_OF_AN_INPUT, "inputs")}
        return cls(
            lang=stored["lang"],
            input=stored["input"],
            normalised=stored["normalised"],
            vocabulary=Vocabulary(stored["vocabulary"]),
            glosses=stored["glosses"] and Vocabulary(stored["glosses"]),
            feature_size=stored["feature_size"],
            frame_rate=stored.get("frame_rate"),
            skeleton=Skeleton.restore(stored["skeleton"]) if "skeleton" in stored else None,
            extractor=Extractor(**stored["extractor"]) if "extractor" in stored else None,
            poses=cls.restore(shared | stored["inputs"]["pose"]) if "inputs" in stored else None,
        )


class Corpus:
    """Reads a prepared folder. `clip_root` stands in for the stored one where the clips have moved."""

    def __init__(self, folder: Path, clip_root: Path | None = None) -> None:
        manifest = read_manifest(folder, FORMAT, _VERSION, "divslt prepare")
        self.folder = folder
        self.spec = CorpusSpec.restore(manifest["spec"])
        self.splits: list[str] = manifest["splits"]
        self.clip_root = clip_root or folder / manifest["clip_root"]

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

    @property
    def stores_its_clips(self) -> bool:
        """Whether the clips' files lie within the folder, as those of a cache do."""
        return self.clip_root == self.folder / _DATA_FOLDER

    def clips_for(self, split: str, model: CorpusSpec) -> list[Clip]:
        """Return the clips of `split` as a model that was trained on the corpus `model` must read them."""
        held = self.spec.inputs
        if not model.inputs.keys() <= held.keys():
            raise _other_input(model, self.spec, self.folder)
        for name, needed in model.inputs.items():
            _check_readable(needed, held[name], self.folder)
        clips = self.clips(split)
        if model.input != self.spec.input:
            clips = [clip.poses for clip in clips if clip.poses]
        named, trained = held.get("pose", self.spec).skeleton, (model.poses or model).skeleton
        for clip in clips:
            clip.poses = clip.poses if model.poses else None
            if "pose" in model.inputs:
                (clip.poses or clip).model_skeleton = trained or (named and replace(named, depth=False))
        return clips


def _other_input(model: CorpusSpec, data: CorpusSpec, folder: Path) -> UserError:
    return UserError(f"the checkpoint reads {model.describe_input()}, but {folder} holds {data.describe_input()}.")


def _check_readable(model: CorpusSpec, data: CorpusSpec, folder: Path) -> None:
    """Refuse the input `data` of `folder` if it is not what a model that was trained on the input `model` expects."""
    # A model of format version 1 knows no names and no depth.
    size = 3 * len(data.skeleton) if data.skeleton and not model.skeleton else data.feature_size
    if size != model.feature_size and not (data.skeleton and model.skeleton):
        raise _other_input(model, data, folder)
    if model.frame_rate and data.frame_rate and not math.isclose(model.frame_rate, data.frame_rate, rel_tol=0.01):
        raise UserError(
            f"the checkpoint reads {model.frame_rate:g} frames a second, and {folder} has {data.frame_rate:g}. "
            f"Prepare it with --frame-rate {model.frame_rate:g}."
        )
    needed, used = (spec.extractor if spec.input == "features" else None for spec in (model, data))
    if needed and used and not needed.gives_the_same_features(used):
        raise UserError(
            f"the checkpoint reads features from {needed.describe()}, but those in {folder} are from "
            f"{used.describe()}. Cache them again with the checkpoint's."
        )
    if data.skeleton and model.skeleton:
        try:
            model.skeleton.positions_in(data.skeleton)
        except ValueError as error:
            raise UserError(f"the checkpoint cannot read {folder}: {error}.") from None
        if model.skeleton.depth and not data.skeleton.depth:
            raise UserError(f"the checkpoint reads depth, and {folder} has none. Prepare it with --depth.")


def write_corpus(
    out: Path,
    spec: CorpusSpec,
    splits: Mapping[str, Sequence[Clip]],
    clip_root: Path | None = None,
    contents: Callable[[Clip], np.ndarray | Path] | None = None,
) -> None:
    """Write a prepared folder to `out`.

    Clips stay where they are. Their paths are stored relative to `clip_root` or, failing that, to the folder that
    holds them all. Features that are in memory are saved within `out`, which can then be moved as a whole. So is the
    array or the file that `contents` returns for each clip, which takes the clip's place. So are second inputs.
    """
    if spec.input == "pose":  # new poses of a joined corpus's video take the place of both its inputs
        spec = replace(spec, poses=None)
    pose_files: dict[str, str] = {}  # the stored name of each, since many clips may be cut from one
    all_clips = [clip for clips in splits.values() for clip in clips]
    parents = {Path(clip.path).parent for clip in all_clips if clip.path and not contents}
    root = os.path.commonpath(list(parents)) if parents else ""
    if clip_root and Path(root).is_relative_to(clip_root.resolve()):
        root = str(clip_root.resolve())
    self_contained = contents or any(clip.features is not None for clip in all_clips)
    with atomic_folder(out, FORMAT, clip_paths(all_clips)) as folder:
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
        version = _VERSION if any(clip.gloss_times for clip in all_clips) else spec.stored()["version"]
        write_manifest(folder, FORMAT, version, {**manifest, "spec": spec.stored()})
    logger.info("wrote %s, with a vocabulary of %d%s", out, len(spec.vocabulary), root and f" and clips under {root}")


def clip_paths(clips: Iterable[Clip]) -> set[Path]:
    """Return the files and folders that `clips` are read from, which no output may replace."""
    return {Path(one.path) for clip in clips for one in (clip, clip.poses) if one and one.path}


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
