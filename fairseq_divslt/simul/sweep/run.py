"""Translates a test set at every point of a sweep that is not finished."""

import argparse
import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from fairseq_divslt.backends.base import Backend, check_lengths
from fairseq_divslt.backends.declarations import flag_of
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.batched import run_together
from fairseq_divslt.simul.evaluation_checks import check_scoring
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.policy import Policy
from fairseq_divslt.simul.sources.units import word_units
from fairseq_divslt.simul.stream import Step
from fairseq_divslt.simul.sweep.settings import Setting, point_folder
from fairseq_divslt.simul.sweep.store import Instance, PointStore
from fairseq_divslt.storage.files import read_lines
from fairseq_divslt.storage.outputs import sole_writer

logger = logging.getLogger(__name__)

_BLOCK_STREAMS = 8192  # sentences times points that are translated, and then saved, together
_BLOCK_SENTENCES = 512


@dataclass(frozen=True)
class Point:
    curve: str
    setting: str  # such as --min-chunk 5
    backend: Backend
    policy: Policy
    store: PointStore


def run_sweep(settings: Sequence[Setting], args: argparse.Namespace) -> list[Point]:
    """`args` holds the test set, the output folder, the device and SimulEval's scoring flags."""
    sentences, references = [line.split() for line in read_lines(args.source)], read_lines(args.target)
    if not any(sentences):
        raise UserError(f"{args.source} holds no sentences.")
    points = _points(settings, args, sentences)
    with sole_writer(args.out):
        todo = [(point, point.store.resume()) for point in points if not point.store.finished]
        logger.info("%d of %d points are finished", len(points) - len(todo), len(points))
        start = min((done for _, done in todo), default=len(sentences))
        while start < len(sentences):
            end = min(len(sentences), start + min(_BLOCK_SENTENCES, max(1, _BLOCK_STREAMS // len(todo))))
            due = [(point, done) for point, done in todo if done < end]
            found = run_together(
                [(point.backend, point.policy) for point, _ in due], list(map(word_units, sentences[start:end]))
            )
            for (point, done), steps in zip(due, found, strict=True):
                point.store.add(
                    (
                        _instance(index, sentences[index], references[index], steps[index - start], args),
                        _chunk_lengths(point.backend, sentences[index], steps[index - start]),
                    )
                    for index in range(max(start, done), end)
                )
            logger.info("translated %d of %d sentences", end, len(sentences))
            start = end
        for point, _ in todo:
            point.store.finish()
    return points


def _points(settings: Sequence[Setting], args: argparse.Namespace, sentences: list[list[str]]) -> list[Point]:
    """Everything is loaded and checked before anything is translated."""
    loader, checksum = ModelLoader(args.device), cache(_checksum)

    @cache
    def checked_identity(backend: Backend) -> dict[str, Any]:
        check_scoring(args, backend)
        check_lengths(backend, map(" ".join, sentences), args.source)
        return backend.identity()

    points: dict[Path, Point] = {}
    for setting in settings:
        backend, policy = loader.open(vars(setting.args))
        test_set = {name: getattr(args, name) for name in ("source", "target", "eval_latency_unit")}
        inputs = {**test_set, **checked_identity(backend), **policy.identity}
        identity = {flag_of(name): checksum(v) if isinstance(v, Path) else v for name, v in inputs.items()}
        curve = setting.curve or policy.name
        folder = args.out / point_folder(curve, policy.setting)
        if folder in points:
            raise UserError(
                f"two points would share {folder}. Give their policies different names, and ranges only to the "
                "flag that sets each one's latency."
            )
        points[folder] = Point(curve, policy.setting, backend, policy, PointStore(folder, identity))
    return list(points.values())


def _checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _instance(
    index: int, words: Sequence[str], reference: str, steps: Sequence[Step], args: argparse.Namespace
) -> Instance:
    """What SimulEval logs for these writes."""
    by_words = args.eval_latency_unit == "word"
    split = str.split if by_words else lambda text: list("".join(text.split()))
    timed = [(unit, step.read) for step in steps for unit in split(step.text)]
    return {
        "index": index,
        "prediction": (" " if by_words else "").join(unit for unit, _ in timed),
        "delays": [read for _, read in timed],
        "elapsed": [0] * len(timed),
        "prediction_length": len(timed),
        "reference": f"{reference}\n",
        "source": " ".join(words),
        "source_length": len(words),
    }


def _chunk_lengths(backend: Backend, words: Sequence[str], steps: Sequence[Step]) -> list[int]:
    """In source tokens. As in the ICLP paper, a chunk that gave no text counts as part of the next."""
    ends = [step.translated for step in steps if step.text or step is steps[-1]]
    tokens = [backend.count_tokens(" ".join(words[:end])) for end in [0, *dict.fromkeys(ends)]]
    return [after - before for before, after in pairwise(tokens)]
