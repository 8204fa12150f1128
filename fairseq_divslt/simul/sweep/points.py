"""Loads and checks every point of a sweep, before anything is translated. A point is one policy at one setting."""

import argparse
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from fairseq_divslt.backends.base import Backend
from fairseq_divslt.backends.declarations import flag_of
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.evaluation_checks import check_scoring
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.policy import Policy
from fairseq_divslt.simul.source_checks import check_sources
from fairseq_divslt.simul.sweep.evaluation_set import EvaluationSet, check_all_references, stored_identity
from fairseq_divslt.simul.sweep.settings import Setting, point_folder
from fairseq_divslt.simul.sweep.store import PointStore
from fairseq_divslt.storage.files import file_checksum

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Point:
    """A policy on the curve named `curve`, the back end that it translates with, and where its results are kept."""

    curve: str
    backend: Backend
    policy: Policy
    store: PointStore


def open_points(
    settings: Sequence[Setting], evaluation_set: EvaluationSet, args: argparse.Namespace, loader: ModelLoader
) -> list[Point]:
    """Return a point for each setting. `args` holds the sweep's own flags, such as `--out` and `--device`."""
    checksum, test_set = cache(file_checksum), stored_identity(evaluation_set, args)

    @cache
    def checked_identity(backend: Backend) -> dict[str, Any]:
        check_scoring(args, backend)
        check_all_references(evaluation_set, args, backend)
        return backend.identity()

    points: dict[Path, Point] = {}
    warnings: dict[str, None] = {}
    for setting in settings:
        backend, policy = loader.open(vars(setting.args) | ({"long_form": True} if evaluation_set.talks else {}))
        if policy.read_unit != args.read_unit:
            raise UserError("all policies read the source in the same unit. Give --read-unit outside --policy.")
        inputs = {**policy.identity, **test_set, **checked_identity(backend), **policy.identity}  # the policy's first
        warnings |= dict.fromkeys(check_sources(evaluation_set.sources, args.source, backend, policy))
        identity = {flag_of(name): checksum(v) if isinstance(v, Path) else v for name, v in inputs.items()}
        curve = setting.curve or policy.name
        folder = args.out / point_folder(curve, policy.setting)
        if folder in points:
            raise UserError(
                f"two points would share {folder}. Give their policies different names, and ranges only to the "
                "flag that sets each one's latency."
            )
        points[folder] = Point(curve, backend, policy, PointStore(folder, identity))
    for warning in warnings:
        logger.warning("%s", warning)
    return list(points.values())


def find_point(points: Sequence[Point], name: str, out: Path) -> Point:
    """Return the point whose folder, within `out` or not, is `name`. `ICLP/min-chunk 5` finds `iclp/min-chunk-5`."""
    curve, _, setting = name.strip("/").rpartition("/")
    folders = Path(name), out / name, out / point_folder(curve, setting), out / point_folder(name, "")
    found = next((point for point in points if point.store.folder in folders), None)
    if found is None:
        examples = ", ".join(str(point.store.folder.relative_to(out)) for point in points[:20])
        raise UserError(f"--compare {name}: the sweep has no such point. Name one by its folder: {examples}.")
    return found
