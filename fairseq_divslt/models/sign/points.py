"""Chooses the points of a corpus's skeleton that a model reads, as `--points` says."""

import re
from collections import deque
from collections.abc import Sequence

from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.poses.layouts import MEDIAPIPE
from fairseq_divslt.media.poses.skeleton import Skeleton

ROLES = ("body", "left_hand", "right_hand", "face")

# Legs are out of most pictures, where estimators make them up. The others only repeat where the head is.
_IDLE_BODY_POINT = re.compile(r"hip|pelvis|knee|ankle|heel|foot|toe|inner|outer|ear(?![a-z])", re.IGNORECASE)
# Six points of the eyebrows, four of the eyelids, six of the lips, the chin and the nose, by their usual numbers.
_OF_MEDIAPIPE_MESH = {70, 105, 107, 336, 334, 300, 159, 145, 386, 374, 61, 291, 0, 17, 13, 14, 152, 1}
_OF_68_POINT_FACE = {17, 19, 21, 22, 24, 26, 37, 41, 44, 46, 48, 54, 51, 57, 62, 66, 8, 30}
_FACE_POINTS = 18


def choose_points(skeleton: Skeleton, choice: str) -> list[int]:
    """Return the ascending positions of the points that `choice` names.

    `choice` is a list with commas between. Each term adds points or, with a minus in front, takes them away.
    """
    chosen: set[int] = set()
    for term in filter(None, map(str.strip, choice.split(","))):
        named = _named_points(skeleton, term.removeprefix("-"))
        if not named and not (term.startswith("-") and term[1:].lower() in (*ROLES, "hands")):
            raise UserError(
                f"--points names {term.removeprefix('-')!r}, which this corpus's skeleton lacks. Name all, signing, "
                f"hands, {', '.join(ROLES)}, a part, or a point such as {skeleton.names[0]}. "
                f"Its parts are {skeleton.describe()}."
            )
        chosen = chosen - set(named) if term.startswith("-") else chosen | set(named)
    if not chosen:
        raise UserError(f"--points {choice!r} leaves no point to read. Start it with all or signing.")
    return sorted(chosen)


def reads_face(spec: CorpusSpec, choice: str) -> bool:
    """Tell whether a model's input depends on MediaPipe's face mesh. Without shoulders, all points set its scale."""
    poses = spec.poses or spec
    if not (poses.extractor and (skeleton := poses.skeleton)):
        return True
    has_shoulders = None not in map(skeleton.joint, ("left_shoulder", "right_shoulder"))
    places, read = skeleton.positions_in(MEDIAPIPE), choose_points(skeleton, choice if has_shoulders else "all")
    return not {places[point] for point in read}.isdisjoint(MEDIAPIPE.indices("face"))


def _named_points(skeleton: Skeleton, term: str) -> list[int]:
    wanted = term.casefold()
    if wanted == "all":
        return list(range(len(skeleton)))
    if wanted == "hands":
        return skeleton.indices("left_hand") + skeleton.indices("right_hand")
    if wanted == "signing":
        body = [point for point in skeleton.indices("body") if not _IDLE_BODY_POINT.search(_name(skeleton, point))]
        return body + _named_points(skeleton, "hands") + _expressive_face_points(skeleton)
    if wanted in ROLES and (with_role := skeleton.indices(wanted)):
        return with_role
    if (joint := skeleton.joint(term)) is not None:
        return [joint]
    return [
        point for point, name in enumerate(skeleton.names) if wanted in (name.casefold(), *name.casefold().split("/"))
    ]


def _name(skeleton: Skeleton, point: int) -> str:
    return skeleton.names[point].rpartition("/")[2]


def _expressive_face_points(skeleton: Skeleton) -> list[int]:
    """Return the few points that show the eyebrows, eyes and mouth or, of an unknown face, some evenly spread."""
    face = skeleton.indices("face")
    if len(face) <= 2 * _FACE_POINTS:
        return face
    numbers = [int(found[0]) if (found := re.search(r"\d+$", _name(skeleton, point))) else -1 for point in face]
    if max(numbers) >= 400 or (len(face) in (68, 70) and sorted(numbers) == list(range(len(face)))):
        kept = _OF_MEDIAPIPE_MESH if max(numbers) >= 400 else _OF_68_POINT_FACE
        return [point for point, number in zip(face, numbers, strict=True) if number in kept]
    return face[:: len(face) // _FACE_POINTS]


def edges_among(skeleton: Skeleton, points: Sequence[int]) -> set[tuple[int, int]]:
    """Return the edges between the chosen `points`, both ways, as pairs of positions in that list.

    A point that was left out merges into the chosen one that is fewest edges away, so an outline stays connected.
    """
    neighbours: list[list[int]] = [[] for _ in range(len(skeleton))]
    for one, other in skeleton.edges:
        neighbours[one].append(other)
        neighbours[other].append(one)
    merged_into, queue = {point: position for position, point in enumerate(points)}, deque(points)
    while queue:
        point = queue.popleft()
        for neighbour in neighbours[point]:
            if neighbour not in merged_into:
                merged_into[neighbour] = merged_into[point]
                queue.append(neighbour)
    pairs = {(position, merged_into[other]) for point, position in merged_into.items() for other in neighbours[point]}
    return {(one, other) for one, other in pairs if one != other}


def parents_among(skeleton: Skeleton, points: Sequence[int]) -> list[int]:
    """Return, for each of the chosen `points`, the position of the one at which its bone starts.

    That is its neighbour on the shortest way to the first point that it is connected to, which is its own parent.
    """
    edges = sorted(edges_among(skeleton, points))
    parents: dict[int, int] = {}
    for root in range(len(points)):
        if root in parents:
            continue
        parents[root], reached = root, [root]
        for point in reached:  # which grows as it is walked
            children = [other for one, other in edges if one == point and other not in parents]
            parents |= dict.fromkeys(children, point)
            reached += children
    return [parents[position] for position in range(len(points))]


def skeleton_for(flag: str, spec: CorpusSpec) -> Skeleton:
    """Return the corpus's skeleton or, if it has none, tell the user why `flag` cannot be used."""
    if spec.skeleton is not None:
        return spec.skeleton
    if spec.input == "pose":
        raise UserError(f"{flag} needs the names of the points, which this corpus lacks. Prepare the data again.")
    cure = "Run `divslt cache poses` on it." if spec.input == "video" else "Prepare keypoints with --input pose."
    raise UserError(
        f"{flag} is for poses, and this corpus holds {spec.input}. {cure} If it is a joined one, give --inputs pose."
    )
