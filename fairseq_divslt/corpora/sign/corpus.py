"""A prepared sign corpus: the folder that `divslt prepare` writes and the task reads, and what a model must know of it.

A clip has one input or, in a corpus from `divslt join`, two: its video or features, and the poses of the same frames.
"""

import json
import math
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.media.poses.layouts import is_from_mediapipe
from fairseq_divslt.media.poses.skeleton import FRACTIONS, Skeleton
from fairseq_divslt.storage.files import iter_located_records
from fairseq_divslt.storage.manifests import check_version, read_manifest, write_manifest
from fairseq_divslt.storage.outputs import atomic_folder
from fairseq_divslt.text.normalise import normalise
from fairseq_divslt.text.vocabulary import Vocabulary

# Version 2 of the format added skeletons, second inputs and the times of glosses, and version 3 crops and words whose
# marks are split off. A corpus is written in the lowest version that holds it, which earlier releases can then read.
FORMAT, VERSION = "sign-corpus", 3
_OF_AN_INPUT = ("input", "feature_size", "frame_rate", "skeleton", "extractor")  # the fields that describe one input
_STORED = ("id", "references", "authors", "path", "gloss", "signer", "start", "end", "length")  # of each clip
_DATA_FOLDER = "features"  # the subfolder for clips that are stored within the corpus
_POSE_FOLDER = "poses"  # the subfolder for second inputs, which are always stored within it
AUTHORS = ("corpus", "model", "reviewed")  # the corpus's makers; a language model; a model, then checked by a person


@dataclass(frozen=True)
class Extractor:
    """Identifies what turned video into a corpus's poses or features: a pose estimator, or a frozen encoder."""

    kind: str  # "mediapipe" or "encoder"
    source: str = ""  # an encoder's Hugging Face name, or the absolute path of its folder or checkpoint
    version: str = ""  # MediaPipe's version, unknown for a user's own poses; or a digest of the encoder's weights
    frame_size: int | None = None  # the side of the crop that an encoder was given

    def describe(self) -> str:
        """Name the extractor, for a message or a model card."""
        if self.kind == "mediapipe":
            return f"MediaPipe Holistic {self.version}".strip()
        return f"the frozen encoder {self.source} (weights {self.version[:8]}) at {self.frame_size} pixels"

    def gives_the_same_features(self, other: "Extractor") -> bool:
        """Tell whether both are one encoder, wherever each was loaded from."""
        return replace(self, source="") == replace(other, source="")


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

    @property
    def is_unlabelled(self) -> bool:
        """Whether the clips have no translations."""
        return not self.vocabulary.stored["symbols"]

    def encode(self, reference: str) -> list[int]:
        """Return the token ids of a reference, as the model is trained on it."""
        return self.vocabulary.encode(normalise(reference) if self.normalised else reference)

    def describe_input(self) -> str:
        """Say what a clip consists of, for a message."""
        first = f"{self.feature_size} features a frame" if self.feature_size else self.input
        return f"{first} and poses" if self.poses else first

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
        version = 3 if "marks" in self.vocabulary.stored else 2 if skeleton or poses or pretrained else 1
        return {**stored, "version": version}

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> "CorpusSpec":
        """Rebuild the spec from what `stored` returned."""
        check_version(stored["version"], VERSION, "the checkpoint")
        shared = {key: value for key, value in stored.items() if key not in (*_OF_AN_INPUT, "inputs")}
        return cls(
            **{key: stored[key] for key in ("lang", "input", "normalised", "feature_size")},
            frame_rate=stored.get("frame_rate"),
            vocabulary=Vocabulary(stored["vocabulary"]),
            glosses=stored["glosses"] and Vocabulary(stored["glosses"]),
            skeleton=Skeleton.restore(stored["skeleton"]) if "skeleton" in stored else None,
            extractor=Extractor(**stored["extractor"]) if "extractor" in stored else None,
            poses=cls.restore(shared | stored["inputs"]["pose"]) if "inputs" in stored else None,
        )


def same_rate(one: float | None, other: float | None) -> bool:
    """Tell whether two frame rates agree, as 29.97 and 30 do. An unknown one agrees with any."""
    return not (one and other) or math.isclose(one, other, rel_tol=0.01)


def check_readable(model: CorpusSpec, data: CorpusSpec, checkpoint: str | Path, folder: str | Path) -> None:
    """Refuse the `data` in `folder` unless it has each input as the corpus `model` of a `checkpoint` had."""
    for name, needed in model.inputs.items():
        if not (held := data.inputs.get(name)) or not _same_size(needed, held):
            raise UserError(f"{checkpoint} reads {model.describe_input()}, but {folder} holds {data.describe_input()}.")
        if not same_rate(needed.frame_rate, held.frame_rate):
            raise UserError(
                f"{checkpoint} reads {needed.frame_rate:g} frames a second, and {folder} has {held.frame_rate:g}. "
                f"Prepare it with --frame-rate {needed.frame_rate:g}."
            )
        ours, theirs = needed.extractor, held.extractor
        if name == "features" and ours and theirs and not ours.gives_the_same_features(theirs):
            raise UserError(
                f"{checkpoint} reads features from {ours.describe()}, but those in {folder} are from "
                f"{theirs.describe()}. Cache them again with the checkpoint's."
            )
        if needed.skeleton and held.skeleton:
            try:
                _check_points(needed.skeleton, held.skeleton)
            except ValueError as error:
                raise UserError(f"{checkpoint} cannot read {folder}: {error}.") from None


def _same_size(needed: CorpusSpec, held: CorpusSpec) -> bool:
    """Named points are matched by name. A model of format version 1 reads all points, each as x, y and whether seen."""
    if held.skeleton:
        return bool(needed.skeleton) or 3 * len(held.skeleton) == needed.feature_size
    return held.feature_size == needed.feature_size


def _check_points(needed: Skeleton, held: Skeleton) -> None:
    needed.positions_in(held)
    if needed.depth and not held.depth:
        raise ValueError("the model reads depth, and it has none. Prepare it with --depth")
    if is_from_mediapipe(needed) and (needed.picture_size == FRACTIONS) != (held.picture_size == FRACTIONS):
        raise ValueError("the points of one are pixels, and of the other fractions. Prepare those with --picture-size")


def check_same_input(checkpoint: Path, trained: CorpusSpec, data: CorpusSpec) -> None:
    """Refuse to train on from a `checkpoint` if a feature of `data` means something else than in its corpus, `trained`.

    fairseq compares only the shapes of the weights, which stay the same when, say, two points change places.
    """
    if trained.inputs.keys() != data.inputs.keys():
        raise UserError(f"{checkpoint} reads {trained.describe_input()}, but the data holds {data.describe_input()}.")
    check_readable(trained, data, checkpoint, "the data")
    ours, theirs = (trained.poses or trained).skeleton, (data.poses or data).skeleton
    if ours and theirs and (ours.positions_in(theirs) != list(range(len(theirs))) or ours.depth != theirs.depth):
        raise UserError(
            f"{checkpoint} was trained on {ours.describe()}, and the data has other points, another "
            "order of them, or other axes. Prepare it with the same skeleton, or start afresh in a new --save-dir."
        )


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
    crop: str = ""  # the part of a video's picture that shows the signer, in the form of `frames.CROP`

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
    version = spec.stored()["version"]
    with atomic_folder(out, FORMAT, clip_paths(splits)) as folder:
        for split, clips in splits.items():
            with (folder / f"{split}.jsonl").open("w", encoding="utf-8") as stream:
                for number, clip in enumerate(clips, 1):
                    row = {name: getattr(clip, name) for name in _STORED}
                    if clip.gloss_times:
                        row["gloss_times"] = clip.gloss_times
                    if (content := contents(clip) if contents else clip.features) is None:
                        row["path"] = clip.path and os.path.relpath(clip.path, root)
                        row |= {"crop": clip.crop} if clip.crop else {}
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
                    version = max(version, 3 if "crop" in row else 2 if clip.gloss_times else 1)
        manifest = {"splits": list(splits), "clip_root": _DATA_FOLDER if self_contained else root}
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
