"""The skeletons that `--skeleton` names: those of three pose estimators, and a user's own from a JSON file.

Parts and points are named as pose-format names them, so that keypoints and .pose files can serve one model.
"""

import json
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.poses.skeleton import Part, Skeleton
from fairseq_divslt.storage.files import read_lines


def _part(name: str, points: str | Iterable[str], lines: str | Iterable[Iterable[int]]) -> Part:
    """Build a part whose edges join the consecutive points of each of `lines`, which a text parts by commas."""
    names = points.split() if isinstance(points, str) else points
    numbers = (map(int, line.split()) for line in lines.split(",")) if isinstance(lines, str) else lines
    return Part(name, tuple(names), tuple(edge for line in numbers for edge in pairwise(line)))


_FINGERS = [[0, *range(first, first + 4)] for first in range(1, 21, 4)]
_FACE_68 = [  # the jaw, the eyebrows and the nose, and then the closed outlines of the eyes and the lips
    *(range(first, end) for first, end in pairwise((0, 17, 22, 27, 31, 36))),
    *([*range(first, end), first] for first, end in pairwise((36, 42, 48, 60, 68))),
]

_MEDIAPIPE_BODY = _part(
    "POSE_LANDMARKS",
    """NOSE LEFT_EYE_INNER LEFT_EYE LEFT_EYE_OUTER RIGHT_EYE_INNER RIGHT_EYE RIGHT_EYE_OUTER LEFT_EAR RIGHT_EAR
    MOUTH_LEFT MOUTH_RIGHT LEFT_SHOULDER RIGHT_SHOULDER LEFT_ELBOW RIGHT_ELBOW LEFT_WRIST RIGHT_WRIST LEFT_PINKY
    RIGHT_PINKY LEFT_INDEX RIGHT_INDEX LEFT_THUMB RIGHT_THUMB LEFT_HIP RIGHT_HIP LEFT_KNEE RIGHT_KNEE LEFT_ANKLE
    RIGHT_ANKLE LEFT_HEEL RIGHT_HEEL LEFT_FOOT_INDEX RIGHT_FOOT_INDEX""",
    """7 3 2 1 0 4 5 6 8, 9 10, 21 15 13 11 12 14 16 22, 15 17 19 15, 16 18 20 16, 11 23 24 12,
    23 25 27 29 31 27, 24 26 28 30 32 28""",
)
_MEDIAPIPE_FACE = _part(  # of the mesh's edges, only the outlines of the lips, the eyes, the eyebrows and the face
    "FACE_LANDMARKS",
    map(str, range(468)),
    """61 146 91 181 84 17 314 405 321 375 291 409 270 269 267 0 37 39 40 185 61,
    78 95 88 178 87 14 317 402 318 324 308 415 310 311 312 13 82 81 80 191 78,
    263 249 390 373 374 380 381 382 362 398 384 385 386 387 388 466 263,
    33 7 163 144 145 153 154 155 133 173 157 158 159 160 161 246 33,
    276 283 282 295 285, 300 293 334 296 336, 46 53 52 65 55, 70 63 105 66 107,
    10 338 297 332 284 251 389 356 454 323 361 288 397 365 379 378 400 377 152 148 176 149 150 136 172 58 132 93
    234 127 162 21 54 103 67 109 10""",
)
_FINGER_NAMES, _JOINTS = ("INDEX_FINGER", "MIDDLE_FINGER", "RING_FINGER", "PINKY"), ("MCP", "PIP", "DIP", "TIP")
_MEDIAPIPE_HAND = ["WRIST", "THUMB_CMC", "THUMB_MCP", "THUMB_IP", "THUMB_TIP"]
_MEDIAPIPE_HAND += [f"{finger}_{joint}" for finger in _FINGER_NAMES for joint in _JOINTS]
_MEDIAPIPE_HANDS = [_part(f"{side}_HAND_LANDMARKS", _MEDIAPIPE_HAND, _FINGERS) for side in ("LEFT", "RIGHT")]
MEDIAPIPE = Skeleton((_MEDIAPIPE_BODY, _MEDIAPIPE_FACE, *_MEDIAPIPE_HANDS))

_COCO_BODY = _part(
    "BODY",
    """nose left_eye right_eye left_ear right_ear left_shoulder right_shoulder left_elbow right_elbow left_wrist
    right_wrist left_hip right_hip left_knee right_knee left_ankle right_ankle left_big_toe left_small_toe
    left_heel right_big_toe right_small_toe right_heel""",
    "5 3 1 0 2 4 6, 9 7 5 6 8 10, 5 11 12 6, 11 13 15 19, 17 15 18, 12 14 16 22, 20 16 21",
)
_COCO_HANDS = [_part(f"{side}_HAND", (f"hand_{point}" for point in range(21)), _FINGERS) for side in ("LEFT", "RIGHT")]
_COCO_WHOLEBODY = Skeleton((_COCO_BODY, _part("FACE", (f"face-{n}" for n in range(68)), _FACE_68), *_COCO_HANDS))

_OPENPOSE_BODY = _part(
    "pose_keypoints_2d",
    """Nose Neck RShoulder RElbow RWrist LShoulder LElbow LWrist MidHip RHip RKnee RAnkle LHip LKnee LAnkle REye
    LEye REar LEar LBigToe LSmallToe LHeel RBigToe RSmallToe RHeel""",
    "17 15 0 16 18, 0 1 8, 4 3 2 1 5 6 7, 23 22 11 10 9 8 12 13 14 19 20, 11 24, 14 21",
)
_OPENPOSE_REGIONS = ["FB"] * 17 + ["FEB"] * 10 + ["FN"] * 9 + ["FE"] * 12 + ["FLO"] * 12 + ["FLI"] * 8 + ["FP"] * 2
_OPENPOSE_FACE = _part("face_keypoints_2d", (f"{region}_{n}" for n, region in enumerate(_OPENPOSE_REGIONS)), _FACE_68)
_OPENPOSE_HAND = ["BASE", "T_STT", "T_BCMC", "T_MCP", "T_IP"]
_OPENPOSE_HAND += [f"{finger}_{joint}" for finger in "IMRP" for joint in ("CMC", "MCP", "PIP", "DIP")]
_OPENPOSE_HANDS = [_part(f"hand_{side}_keypoints_2d", _OPENPOSE_HAND, _FINGERS) for side in ("left", "right")]
OPENPOSE = Skeleton((_OPENPOSE_BODY, _OPENPOSE_FACE, *_OPENPOSE_HANDS))

LAYOUTS = {"mediapipe": MEDIAPIPE, "coco-wholebody": _COCO_WHOLEBODY, "openpose": OPENPOSE}
LAYOUT_CHOICES = ", ".join(f"{name} ({len(skeleton)} points)" for name, skeleton in LAYOUTS.items())


def is_from_mediapipe(skeleton: Skeleton) -> bool:
    """Tell whether a skeleton has parts or points that only MediaPipe names so. Its depth is a guess."""
    telltales = {part.name for part in MEDIAPIPE.parts} | {"LEFT_EYE_INNER", "LEFT_PINKY", "INDEX_FINGER_TIP"}
    return any(telltales & {part.name, *part.points} for part in skeleton.parts)


def find_skeleton(name: str) -> Skeleton:
    """Return the built-in skeleton of this `name`, or else the one that the JSON file at that path describes."""
    if layout := LAYOUTS.get(name.lower().replace("_", "-")):
        return layout
    if not Path(name).exists():
        raise UserError(f"--skeleton {name} is unknown. Choose {LAYOUT_CHOICES}, or name a JSON file of your own.")
    try:
        described = json.loads("\n".join(read_lines(Path(name))))
        parts = tuple(_described_part(**part) for part in described["parts"])
        if not parts or not isinstance(depth := described.get("depth", False), bool):
            raise ValueError("it needs parts, and depth must be true or false")
    except (ValueError, TypeError, KeyError) as error:
        raise UserError(
            f"{name} describes no skeleton ({error}). Write it so: "
            '{"depth": false, "parts": [{"name": "body", "points": ["head", "neck"], "edges": [["head", "neck"]]}]}'
        ) from None
    return Skeleton(parts, depth)


def _described_part(name: str, points: list[str], edges: Sequence[Sequence[str]] = ()) -> Part:
    if not isinstance(points, list) or not points or len(set(points)) < len(points):
        raise ValueError(f"the points of {name} must be a list of different names")
    return Part(str(name), tuple(map(str, points)), tuple((points.index(a), points.index(b)) for a, b in edges))
