"""A skeleton names the points of a pose, groups them into parts such as hands, and says which are joined."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

FRACTIONS = (1, 1)  # as a picture size: the points stay fractions of the picture's sides

_SIDES = {"l": "left", "left": "left", "r": "right", "right": "right"}


def _words(name: str) -> frozenset[str]:
    """Return the words of a name, so that `LWrist`, `LEFT_WRIST`, `leftwrist` and `wrist_left` compare equal."""
    spaced = re.sub(r"(?i:(left|right))|^([LR])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", r" \1\2 ", name).lower()
    spaced = re.sub(r"^([lr])(?=shoulder|elbow|wrist|hand)", r"\1 ", spaced)
    return frozenset(_SIDES.get(word, word) for word in re.findall(r"[^\W_]+", spaced))


@dataclass(frozen=True)
class Part:
    """A group of named points, such as a hand. Each edge joins two of them, by their positions in `points`."""

    name: str
    points: tuple[str, ...]
    edges: tuple[tuple[int, int], ...] = ()

    @property
    def role(self) -> str:
        """What the part's name says it is: "left_hand", "right_hand", "face" or, failing those, "body"."""
        words = _words(self.name)
        if "hand" in words and len(sides := words & {"left", "right"}) == 1:
            return f"{min(sides)}_hand"
        return "face" if "face" in words else "body"


@dataclass(frozen=True)
class Skeleton:
    """The points that a corpus or a model reads, in the order of its features."""

    parts: tuple[Part, ...]
    depth: bool = False  # whether points have a z that was measured, in the unit of x and y
    picture_size: tuple[int, int] | None = None  # turns keypoints that are fractions of the picture into pixels

    def __len__(self) -> int:
        return sum(len(part.points) for part in self.parts)

    @property
    def axes(self) -> int:
        """The number of coordinates that a point has."""
        return 3 if self.depth else 2

    @property
    def values_per_point(self) -> int:
        """The number of features that a point gives: its coordinates, and then whether it was seen."""
        return self.axes + 1

    @cached_property
    def names(self) -> list[str]:
        """Each point's name, as PART/POINT."""
        return [f"{part.name}/{point}" for part in self.parts for point in part.points]

    @cached_property
    def meanings(self) -> list[tuple[object, ...]]:
        """For each point, what is equal for the same point of another skeleton, however that spells it.

        All estimators put a hand's 21 points in one order, and likewise a face's 68. Those of other faces have only
        numbers, which mean the same in faces of one size.
        """
        return [
            (part.role, number)
            if part.role != "body" and len(part.points) in (21, 68, 70)
            else (part.role, _words(point), part.role == "face" and len(part.points))
            for part in self.parts
            for number, point in enumerate(part.points)
        ]

    @cached_property
    def edges(self) -> list[tuple[int, int]]:
        """The edges of all parts, as pairs of positions in `names`."""
        firsts = accumulate((len(part.points) for part in self.parts), initial=0)
        return [(first + a, first + b) for part, first in zip(self.parts, firsts, strict=False) for a, b in part.edges]

    def indices(self, role: str) -> list[int]:
        """Return the positions of the points whose part has this `role`."""
        roles = [part_role for part in self.parts for part_role in [part.role] * len(part.points)]
        return [index for index, point_role in enumerate(roles) if point_role == role]

    def joint(self, name: str) -> int | None:
        """Return the position of a point of the body, such as "left_wrist", however this skeleton spells it."""
        return self._joints.get(_words(name))

    def opposite_joints(self) -> list[tuple[int, int]]:
        """Return the positions of the body's left and right points, in pairs. Raise ValueError if one is alone."""
        pairs = {}
        for words, position in self._joints.items():
            if len(words & {"left", "right"}) == 1:
                if (opposite := self._joints.get(words ^ {"left", "right"})) is None:
                    raise ValueError(f"its point {self.names[position]} has no opposite")
                pairs[words - {"left", "right"}] = (position, opposite) if "left" in words else (opposite, position)
        return list(pairs.values())

    @cached_property
    def _points(self) -> list[str]:
        return [point for part in self.parts for point in part.points]

    @cached_property
    def _joints(self) -> dict[frozenset[str], int]:
        return {_words(self._points[index]): index for index in reversed(self.indices("body"))}

    def positions_in(self, other: "Skeleton") -> list[int]:
        """Return where each of these points stands in `other`, by name. Raise ValueError if one is not there.

        Letter case does not count. Nor does the name of a part, where the point's own name occurs once on each side.
        """
        if self.names == other.names:
            return list(range(len(self)))
        found = _matches(self._points, other._points) | _matches(self.names, other.names)
        if absent := [name for position, name in enumerate(self.names) if position not in found]:
            raise ValueError(
                f"it lacks {len(absent)} of the {len(self)} points that are needed, such as {absent[0]}; "
                f"its parts are {other.describe()}: use one pose estimator for all"
            )
        return [found[position] for position in range(len(self))]

    def describe(self) -> str:
        """List the parts and their numbers of points, for a message."""
        return ", ".join(f"{part.name} ({len(part.points)})" for part in self.parts)

    def stored(self) -> dict[str, Any]:
        """Return the skeleton as plain data, for a manifest or a checkpoint."""
        return dict(json.loads(json.dumps(asdict(self))))  # with lists for its tuples, so that it equals a manifest's

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> "Skeleton":
        """Rebuild the skeleton from what `stored` returned."""
        parts = (Part(p["name"], tuple(p["points"]), tuple((a, b) for a, b in p["edges"])) for p in stored["parts"])
        size = stored["picture_size"]
        return cls(tuple(parts), stored["depth"], size and tuple(size))


def _matches(ours: list[str], theirs: list[str]) -> dict[int, int]:
    """Map the position in `ours` of each name that occurs once in both lists to its position in `theirs`."""
    ours, theirs = ([name.casefold() for name in names] for names in (ours, theirs))
    our_counts, their_counts, positions = Counter(ours), Counter(theirs), {name: n for n, name in enumerate(theirs)}
    return {n: positions[name] for n, name in enumerate(ours) if our_counts[name] == their_counts[name] == 1}
