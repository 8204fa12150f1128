"""Reads keypoints as people publish them: arrays, pickles, JSON and text, none of which name their points.

Every form becomes one array of (frames, people, points, values), with NaN where a frame has fewer people. What the
files leave unsaid is told from the values: their unit, their missing points, and the order of their parts.
"""

import csv
import json
import math
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate, chain, islice, permutations
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.arrays import map_array, read_arrays
from fairseq_divslt.media.frame_folders import numbered_files
from fairseq_divslt.media.poses.layouts import LAYOUT_CHOICES, MEDIAPIPE, OPENPOSE, is_from_mediapipe
from fairseq_divslt.media.poses.skeleton import FRACTIONS, Skeleton
from fairseq_divslt.storage.files import iter_lines
from fairseq_divslt.storage.limits import MAX_CLIP_VALUES, MAX_UNPACKED
from fairseq_divslt.storage.pickles import read_pickle

_TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
KEYPOINT_SUFFIXES = (".npy", ".npz", ".pkl", ".pickle", ".json", *_TEXT_SUFFIXES)
_SCORE_KEYS = ("scores", "keypoint_scores", "confidence")
_NUMBER = re.compile(r"\s*([-+]?((\d+(\.\d*|,\d+)?|\.\d+)(e[-+]?\d+)?|nan|inf)\s*)?", re.IGNORECASE)  # or nothing

_LARGEST_FRACTION = 5  # points out of view lie beyond 1, but only coordinates in pixels lie beyond this
_MOST_NEGATIVE = 0.2  # few fractions are below 0, whereas half the coordinates that are centred on the signer are
_SIZES = [len(part.points) for part in MEDIAPIPE.parts]  # of the body, the face, the left hand and the right hand
_SHOULDERS = 11, 12
# MediaPipe finds the nose and the wrists twice. Each pair of such twins is given as the point's number in the body,
# the number of the other part, and the point's number in that part.
_TWINS = (0, 1, 1), (15, 2, 0), (16, 3, 0)
_FITS = 0.3  # shoulder widths between twins, at most, in the right order
_MARGIN = 3  # how many times better than the usual order another must fit
_FRAMES_ASKED = 50


def is_keypoint_file(path: Path) -> bool:
    """Tell whether `path` is named as a file of keypoints is, or is a folder of OpenPose's JSON files."""
    return any(path.glob("*.json")) if path.is_dir() else path.suffix.lower() in KEYPOINT_SUFFIXES


def load_keypoints(path: Path, skeleton: Skeleton) -> np.ndarray:
    """Return the file's keypoints as (frames, people, points, values)."""
    if path.suffix.lower() == ".npy":
        return arrange_keypoints(map_array(path), skeleton)
    status = path.stat()
    return _parsed(path, skeleton, (status.st_mtime_ns, status.st_size))


@lru_cache(2)  # the sentences of a long recording come one after another
def _parsed(path: Path, skeleton: Skeleton, _version: tuple[int, int]) -> np.ndarray:
    content: Any
    suffix = path.suffix.lower()
    try:
        if path.is_dir():
            content = map(_read_json, numbered_files(path, {".json"}))
        elif suffix == ".json":
            content = _read_json(path)
        elif suffix in _TEXT_SUFFIXES:
            _check_size(path)
            content = _parse_text(iter_lines(path), skeleton)
        else:
            content = read_arrays(path) if suffix == ".npz" else read_pickle(path)
    except UserError as error:  # so that it counts as this one clip's fault
        raise ValueError(str(error).removeprefix(f"{path}: ").split(". ")[0]) from None
    return arrange_keypoints(content, skeleton)


def _check_size(path: Path) -> None:
    if path.stat().st_size > MAX_UNPACKED:
        raise ValueError(f"it is over the limit of {MAX_UNPACKED >> 20} MiB for text and JSON: save it as .npy")


def _read_json(path: Path) -> Any:
    _check_size(path)
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        raise ValueError(f"{path.name} is cut short, or not JSON") from None


def arrange_keypoints(content: Any, skeleton: Skeleton) -> np.ndarray:
    """Turn what a file holds into (frames, people, points, values)."""
    names = f"; it has {', '.join(map(str, list(content)[:8]))}" if isinstance(content, dict) and content else ""
    try:
        if isinstance(content, dict) and "keypoints" in content:
            scores = next((content[key] for key in _SCORE_KEYS if key in content), None)
            content = content["keypoints"] if scores is None else _with_scores(content["keypoints"], scores, skeleton)
        elif isinstance(content, dict) and [type(value) for value in content.values()] == [np.ndarray]:
            (content,) = content.values()
        if isinstance(content, np.ndarray):
            return _by_person(content, skeleton)
        if not isinstance(content, list | tuple | Iterator):
            raise TypeError
        frames = (_openpose_frame(frame) if isinstance(frame, dict) else _numbers(frame) for frame in content)
        return _padded(_by_person(frame[None], skeleton)[0] if frame.size else None for frame in frames)
    except (TypeError, KeyError, IndexError, AttributeError):
        raise ValueError(
            f"it holds neither frames of keypoints, nor `keypoints` with `scores`, nor OpenPose's `people`{names}"
        ) from None


def _numbers(frame: Any) -> np.ndarray:
    try:
        return np.asarray(frame, "f4")
    except (ValueError, OverflowError):
        raise ValueError("a frame holds text, or people or points of different lengths") from None


def _with_scores(keypoints: Any, scores: Any, skeleton: Skeleton) -> list[np.ndarray]:
    """Append each point's score to its coordinates, in the place where `split_keypoints` looks for it."""
    if len(keypoints) != len(scores):
        raise ValueError(f"it has keypoints for {len(keypoints)} frames, and scores for {len(scores)}")
    frames = []
    for frame_points, frame_scores in zip(keypoints, scores, strict=True):
        points = _numbers(frame_points)
        if points.size:
            unused_depth = np.zeros_like(points[..., :1]) if points.shape[-1] == 2 and not skeleton.depth else None
            columns = [points, unused_depth, _numbers(frame_scores).reshape(*points.shape[:-1], 1)]
            points = np.concatenate([column for column in columns if column is not None], axis=-1)
        frames.append(points)
    return frames


def _openpose_frame(frame: dict[str, Any]) -> np.ndarray:
    """Return (people, points, 3). A part that OpenPose was not asked for is an empty list, and counts as unseen."""
    people = frame["people"] if isinstance(frame["people"], list) else [frame["people"]]
    listed = (person.get(part.name) or [0] * 3 * len(part.points) for person in people for part in OPENPOSE.parts)
    parts = [np.reshape(numbers, (-1, 3)) for numbers in listed]
    return np.concatenate(parts, dtype="f4").reshape(len(people), -1, 3) if people else np.empty(0)


def _by_person(array: np.ndarray, skeleton: Skeleton) -> np.ndarray:
    """Give an array of frames its axes of people, points and values, and check them against the skeleton."""
    shape = array.shape
    if array.dtype.kind not in "fiu" or not array.size:
        raise ValueError(f"it holds {array.dtype} of shape {shape}, not keypoints")
    if array.ndim == 2 and shape[1] % len(skeleton) == 0:  # a frame's numbers in one row
        array = array.reshape(len(array), len(skeleton), -1)
    if array.ndim == 3:
        array = array[:, None]
    if array.ndim != 4 or array.shape[2] != len(skeleton) or not skeleton.axes <= array.shape[3] <= 4:
        raise ValueError(
            f"a frame has the shape {shape[1:]}, and the skeleton has {len(skeleton)} points of {skeleton.axes} to 4 "
            f"values; --skeleton takes {LAYOUT_CHOICES}, or a JSON file"
        )
    if len(array) == 1 and len(shape) == 4 and shape[1] > 50:
        raise ValueError(f"its shape is {shape}: save it without the leading batch axis")
    return array


def _padded(coming: Iterable[np.ndarray | None]) -> np.ndarray:
    """Stack frames of (people, points, values), of which None shows nobody."""
    frames, shapes = [], set()
    for frame in coming:
        frames.append(frame)
        shapes |= set() if frame is None else {frame.shape}
        if len(frames) * math.prod(max(shapes, default=(1,))) > MAX_CLIP_VALUES:
            raise ValueError(f"it is over the limit of {MAX_CLIP_VALUES:,} numbers a file")
    if not shapes:
        raise ValueError("no signer is seen in it")
    if len({shape[1:] for shape in shapes}) > 1:
        raise ValueError("its frames differ in the number of values that a point has")
    padded = np.full((len(frames), *max(shapes)), np.nan, np.float32)
    for row, frame in zip(padded, frames, strict=True):
        if frame is not None:
            row[: len(frame)] = frame
    return padded


def _parse_text(lines: Iterable[str], skeleton: Skeleton) -> np.ndarray:
    """Return (frames, numbers) from a line for each frame, as programs and spreadsheets of any country save it.

    An empty cell is NaN. A header, and a column that numbers the frames, are left out.
    """
    rows = _rows(lines, len(skeleton) * skeleton.axes)
    first = next(rows)
    names = [cell.strip().lower() for cell in first[1]]
    is_header = _is_header([name for name in names if name])
    numbers = np.fromiter(_text_numbers(rows if is_header else chain([first], rows), len(names)), np.float32)
    if not numbers.size:
        raise ValueError("it has no frames")
    table = numbers.reshape(-1, len(names))
    if len(names) % len(skeleton) and np.isnan(table[:, -1]).all():  # each line ends in a delimiter
        table, names = table[:, :-1], names[:-1]
    if len(names) % len(skeleton) == 1 and (np.diff(table[:, 0]) == 1).all():
        table, names = table[:, 1:], names[1:]
    if is_header and len(names) > 1 and "x" in names[0] and len({name.replace("y", "x") for name in names[:2]}) > 1:
        raise ValueError(f"its column {names[1]} follows {names[0]}: each point's x, y and further values go together")
    return table


def _is_header(names: list[str]) -> bool:
    """Tell whether a line holds names, and no numbers but 0, 1, 2 and so on, which are pandas' names for columns."""
    counted = [name for name in names if _NUMBER.fullmatch(name)]
    return bool(names) and len(counted) != 1 and counted == [str(n) for n in range(len(counted))]


def _rows(lines: Iterable[str], fewest: int) -> Iterator[tuple[int, list[str]]]:
    """Give the number and the cells of each line that is neither empty nor a comment.

    The delimiter is the first that cuts a line into at least `fewest` numbers. So in `320,5 120,2`, the commas are
    decimal ones if that leaves enough numbers, and else they part x from y.
    """
    numbered = ((number, line.partition("#")[0]) for number, line in enumerate(lines, 1))
    filled = ((number, line) for number, line in numbered if line.strip())
    if not (head := list(islice(filled, 2))):
        raise ValueError("it has no frames")
    trials = ((delimiter, _cells(head[-1][1], delimiter)) for delimiter in ";\t ,")  # the first line may be a header
    delimiter = next((d for d, cells in trials if len(cells) >= fewest and all(map(_NUMBER.fullmatch, cells))), None)
    return ((number, _cells(line, delimiter)) for number, line in chain(head, filled))


def _cells(line: str, delimiter: str | None) -> list[str]:
    """Cut a line at the `delimiter` or, without one, at all of them."""
    if delimiter is None:
        return re.findall(r"[^\s;,]+", line)
    try:
        return next(csv.reader([" ".join(line.split()) if delimiter == " " else line], delimiter=delimiter))
    except csv.Error:  # a cell is over 128 kB
        return [line]


def _text_numbers(rows: Iterable[tuple[int, list[str]]], width: int) -> Iterator[float]:
    for number, cells in rows:
        if len(cells) != width:
            raise ValueError(f"line {number} has {len(cells)} numbers, and the first has {width}")
        for cell in cells:
            try:
                yield float(cell.replace(",", ".").strip() or "nan")
            except ValueError:
                raise ValueError(f"line {number} holds {cell[:20]!r}, which is no number") from None


def split_keypoints(keypoints: np.ndarray, skeleton: Skeleton) -> tuple[np.ndarray, np.ndarray]:
    """Return the coordinates (frames, people, points, axes) and the confidences of arranged `keypoints`.

    A point is (x, y), (x, y, z, confidence), or has three values: the third is then z if the skeleton has depth or is
    MediaPipe's, and else the confidence. Exporters mark a missing point by NaN, by zeros, or by a confidence of zero.
    """
    keypoints = np.array(keypoints, np.float32)
    is_mediapipe = skeleton.names == MEDIAPIPE.names
    has_confidence = keypoints.shape[-1] > (3 if skeleton.depth or is_mediapipe else 2)
    points = keypoints[..., : skeleton.axes]
    seen = np.isfinite(points).all(axis=-1) & points.any(axis=-1)
    confidence = np.where(seen, keypoints[..., -1] if has_confidence else 1, 0).astype(np.float32)
    if is_mediapipe:
        order = _in_usual_order(np.where(seen[..., None], points, np.nan)[:, 0])
        points, confidence = points[:, :, order], confidence[:, :, order]
        for part in ("face", "left_hand", "right_hand"):  # MediaPipe leaves their visibility at 0, or unset
            found = seen[:, :, order][:, :, skeleton.indices(part)]
            if not (confidence[:, :, skeleton.indices(part)] > 0).any():
                confidence[:, :, skeleton.indices(part)] = found
    if skeleton.picture_size and are_fractions(points[confidence > 0]):
        points = points * np.array([*skeleton.picture_size, 1][: skeleton.axes], np.float32)
    return points, confidence


def are_pixels(points: np.ndarray) -> bool:
    """Tell whether `points` (..., axes), NaN where unseen, are too large to be fractions of the picture's sides."""
    return bool((np.abs(points[..., :2]) > _LARGEST_FRACTION).any())


def are_fractions(points: np.ndarray) -> bool:
    """Tell whether `points` are fractions of the picture's sides: not pixels, nor centred on the signer."""
    places = points[..., :2]
    return not are_pixels(places) and (places < 0).sum() < _MOST_NEGATIVE * np.isfinite(places).sum()


def check_unit(points: np.ndarray, skeleton: Skeleton) -> None:
    """Refuse MediaPipe's points in another unit than `skeleton` has: fractions of a wide picture distort a signer."""
    if skeleton.picture_size == FRACTIONS and are_pixels(points):
        units, cure = "pixels, and those of training in fractions of the picture", "divide"
    elif not skeleton.picture_size and not skeleton.depth and are_fractions(points) and is_from_mediapipe(skeleton):
        units, cure = "fractions of the picture, and those of training in pixels", "multiply"
    else:
        return
    raise ValueError(f"its points are in {units}: {cure} x by the picture's width and y by its height")


def _in_usual_order(points: np.ndarray) -> np.ndarray:
    """Return the indices that bring `points` (frames, 543, 2) into the order body, face, left hand, right hand.

    Exporters differ, and their files do not say. In the right order, and no other, the body's nose lies on the face's
    and its wrists lie on the hands'. The usual order stands unless another is clearly right. Unseen points are NaN.
    """
    sample = points[:: 1 + len(points) // _FRAMES_ASKED]
    candidates = []
    for order in permutations(range(len(_SIZES))):
        starts = dict(zip(order, accumulate((_SIZES[part] for part in order), initial=0), strict=False))
        candidates.append((_misfit(sample, starts), starts))
    usual, best = candidates[0], min(candidates, key=lambda candidate: candidate[0])
    _, starts = best if best[0] < min(_FITS, usual[0] / _MARGIN) else usual
    return np.concatenate([starts[part] + np.arange(size) for part, size in enumerate(_SIZES)])


def usual_distance(points: np.ndarray, others: np.ndarray) -> float:
    """Return the median distance from each of `points` to its partner in `others`, or NaN if no pair is seen."""
    distances = np.linalg.norm(points - others, axis=-1)
    return float(np.nanmedian(distances)) if np.isfinite(distances).any() else np.nan


def _misfit(points: np.ndarray, starts: dict[int, int]) -> float:
    """Return the largest usual distance between twins, in shoulder widths, if the parts begin at `starts`."""
    width = usual_distance(*(points[:, starts[0] + shoulder] for shoulder in _SHOULDERS))
    gaps = [usual_distance(points[:, starts[0] + one], points[:, starts[part] + other]) for one, part, other in _TWINS]
    return float(np.nanmax(gaps)) / width if width > 0 and np.isfinite(gaps).any() else np.inf
