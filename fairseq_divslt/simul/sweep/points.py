"""Loads and checks every point of a sweep, before anything is translated."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from fairseq_divslt.backends.base import Backend
from fairseq_divslt.backends.loading import is_pretrained
from fairseq_divslt.backends.options import TranslatorOptions, flag_of
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.evaluation_checks import check_scoring, check_source_marks
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.policies.policy import Policy, part_options
from fairseq_divslt.simul.sources.files import names_recordings
from fairseq_divslt.simul.sources.kinds import source_kind
from fairseq_divslt.simul.sweep.evaluation_set import EvaluationSet, read_evaluation_set, stored_identity
from fairseq_divslt.simul.sweep.store import PointStore, expand, finished_points, point_folder
from fairseq_divslt.storage.files import file_checksum


@dataclass(frozen=True)
class Point:
    """A policy at one setting, the back end that it translates with, and where its results are kept."""

    backend: Backend
    policy: Policy
    store: PointStore


def open_sweep(args: argparse.Namespace, device: str | None) -> tuple[list[Point], EvaluationSet, list[PointStore]]:
    """Return the points that `args` plans, their test set, and the others that are finished in `--out` on that set.

    Without a `device`, the models are only checked.
    """
    planned, loader = expand(args, args.policy), ModelLoader(device)
    # The model says how the source is read. One that may have to be downloaded waits until any text has been checked.
    first = vars(planned[0][1])
    waits = is_pretrained(TranslatorOptions.from_values(first).checkpoint) and not names_recordings(args.source)
    evaluation_set = read_evaluation_set(args, None if waits else loader.backend(first))
    checksum, test_set = cache(file_checksum), stored_identity(evaluation_set, args)

    @cache
    def checked_identity(backend: Backend) -> dict[str, Any]:
        check_scoring(args, backend)
        check_source_marks(evaluation_set.sources, args.source, backend)
        heard = backend.recogniser and backend.recogniser().backend.identity()["mt_checkpoint"]
        return backend.identity() | {"asr_checkpoint": heard}

    points: dict[Path, Point] = {}
    for_all = [declared.name for declared in part_options(vars(args)) if getattr(args, declared.name) is not None]
    used: set[str] = set()
    for curve, flags in planned:
        values = vars(flags) | ({"long_form": True} if evaluation_set.talks and not flags.one_sentence else {})
        backend = loader.backend(values)
        policy = loader.policy(values, backend, for_all)
        used |= policy.uses
        if policy.options.read_unit != args.read_unit:
            raise UserError("all policies read the source in the same unit. Give --read-unit outside --policy.")
        inputs = {**policy.identity, **test_set, **checked_identity(backend), **policy.identity}
        source_kind(backend).check(evaluation_set.sources, args.source, policy)
        identity = {flag_of(name): checksum(v) if isinstance(v, Path) else v for name, v in inputs.items()}
        curve = curve or policy.name
        folder = args.out / point_folder(curve, policy.setting)
        if folder in points:
            cure = "Give their policies different names, and ranges only to the flag that sets each one's latency."
            raise UserError(f"two points would share {folder}. {cure}")
        points[folder] = Point(backend, policy, PointStore(folder, curve, policy.setting, identity))
    if unused := [name for name in for_all if name not in used]:
        raise UserError(f"no policy of this sweep uses {flag_of(unused[0])}. Leave it out.")
    opened = list(points.values())
    shared = {flag_of(name): value for name, value in test_set.items()}
    return opened, evaluation_set, finished_points(args.out, shared, [point.store for point in opened])


def find_point(stores: Sequence[PointStore], name: str, out: Path) -> int:
    """Return the place of the point whose folder is `name`. `ICLP/min-chunk 5` finds `iclp/min-chunk-5` in `out`."""
    curve, _, setting = name.strip("/").rpartition("/")
    folders = Path(name), out / name, out / point_folder(curve, setting), out / point_folder(name, "")
    found = next((place for place, store in enumerate(stores) if store.folder in folders), None)
    if found is None:
        examples = ", ".join(str(store.folder.relative_to(out)) for store in stores[:20])
        raise UserError(f"--compare {name}: the sweep has no such point. Name one by its folder: {examples}.")
    return found
