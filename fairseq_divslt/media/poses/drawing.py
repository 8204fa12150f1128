"""Draws a clip's poses as a row of stick figures."""

import math

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fairseq_divslt.media.poses.skeleton import Skeleton
from fairseq_divslt.storage.figures import plot_style

_COLOURS = {"body": "#555555", "face": "#009e73", "left_hand": "#0072b2", "right_hand": "#d55e00"}
_COLUMNS = 6
_FAINT = 0.25  # the opacity of a point that was not seen, and is filled in


@plot_style()
def draw_poses(poses: np.ndarray, skeleton: Skeleton, count: int, title: str) -> Figure:
    """Draw `count` evenly spread frames of `poses` (frames, points, values), from the side too, if they have depth."""
    shown = np.unique(np.linspace(0, len(poses) - 1, count).round().astype(int))
    ever_seen = poses[..., -1].any(axis=0)
    views = [(0, "")] + [(2, ", from the side")] * skeleton.depth
    columns = min(len(shown), _COLUMNS)
    rows = math.ceil(len(shown) / columns) * len(views)
    figure = Figure((max(2.2 * columns, 6.5), 2.8 * rows + 0.9), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, sharex=True, sharey=True)
    for axes in grid.flat:
        axes.set_aspect("equal")
        axes.axis("off")
    roles = [role for role in _COLOURS if skeleton.indices(role)]
    for place, frame in enumerate(shown):
        opacity = np.where(poses[frame, :, -1] > 0, 1, _FAINT)
        for view, (across, label) in enumerate(views):
            axes = grid[place // columns * len(views) + view, place % columns]
            axes.set_title(f"frame {frame + 1}{label}", fontsize=9)
            places = poses[frame][:, [across, 1]]
            for role in roles:
                if points := [point for point in skeleton.indices(role) if ever_seen[point]]:
                    size = 6 if len(points) < 40 else 0.2
                    axes.scatter(*places[points].T, s=size, color=_COLOURS[role], alpha=opacity[points], linewidths=0)
                    members = set(points)
                    if edges := [list(edge) for edge in skeleton.edges if members.issuperset(edge)]:
                        alpha = opacity[edges].min(axis=1)
                        axes.add_collection(LineCollection(places[edges], color=_COLOURS[role], alpha=alpha, lw=0.8))
    if not _y_points_up(poses, skeleton):
        grid[0, 0].invert_yaxis()
    handles = [Line2D([], [], color=_COLOURS[role]) for role in roles] + [Line2D([], [], color="k", alpha=_FAINT)]
    names = [role.replace("_", " ") for role in roles] + ["not seen: filled in"]
    figure.legend(handles, names, loc="outside lower center", ncols=len(names), frameon=False)
    figure.suptitle(title)
    return figure


def _y_points_up(poses: np.ndarray, skeleton: Skeleton) -> bool:
    """A picture's y points down and a depth camera's up. The head is above the origin in both."""
    head = next((point for name in ("nose", "head") if (point := skeleton.joint(name)) is not None), None)
    return head is not None and float(np.median(poses[:, head, 1])) > 0
