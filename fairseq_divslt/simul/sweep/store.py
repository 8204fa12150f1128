"""The points of a sweep, each of which is one policy at one setting, and the folders that keep their translations.

Each finished source is added to a journal, so a killed sweep can go on. `instances.log` appears when all are there.
"""

import argparse
import copy
import json
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import product
from pathlib import Path
from typing import Any

from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.simul.flags import FlagParser
from fairseq_divslt.storage.files import read_lines
from fairseq_divslt.storage.manifests import check_version
from fairseq_divslt.storage.outputs import atomic_file

FULL_SENTENCE = "Full sentence"
MAX_POINTS = 1000
_NUMBER = r"\s*(\d*\.?\d+)\s*"
_RANGE = re.compile(rf"{_NUMBER}(?:[-–]{_NUMBER}(?::{_NUMBER})?)?")

_VERSION = 1
INSTANCES = "instances.log"
_IDENTITY, _JOURNAL, _CHUNKS = "point.json", "unfinished.jsonl", "chunks.json"
_RESEGMENTED = "instances.resegmented.jsonl"
_RENAMED = {"--target": "--references", "--segments": "--cuts"}  # a stored key, and the flag that messages name

Instance = dict[str, Any]  # a line of SimulEval's instances.log


class Values(list[Any]):
    """The values that one flag takes in a sweep."""


def number_ranges(kind: type) -> Callable[[str], Values]:
    """Make an argument type for `3`, `1,2,4`, `1-15`, `2-30:2` and `0.5-0.9:0.1`, ends included."""

    def parse(text: str) -> Values:
        values: list[Decimal] = []
        for part in text.split(","):
            if not (match := _RANGE.fullmatch(part)) or (kind is int and "." in part):
                raise argparse.ArgumentTypeError(f"{part!r} is not a value or a range, such as 3, 1-15 or 2-30:2")
            first, last, step = Decimal(match[1]), Decimal(match[2] or match[1]), Decimal(match[3] or 1)
            if kind is float and match[2] and not match[3]:
                raise argparse.ArgumentTypeError(f"{part!r} needs a step, as in 0.5-0.9:0.1")
            if not step or last < first or len(values) + (last - first) / step >= MAX_POINTS:
                raise argparse.ArgumentTypeError(f"{part!r} must rise, in steps above 0, to under {MAX_POINTS} values")
            values += [first + step * index for index in range(int((last - first) // step) + 1)]
        return Values(dict.fromkeys(map(kind, values)))

    return parse


def expand(shared: argparse.Namespace, policies: Sequence[Sequence[str]]) -> list[tuple[str, argparse.Namespace]]:
    """Return a point for each value in the ranges of each policy, after that of the full sentence.

    A policy is a curve's name and its flags, which override the `shared` ones. So is a point, with one value a flag.
    """
    given = [(FULL_SENTENCE, "--segmenter none")] if shared.mt_checkpoint else []
    if not policies and shared.segmenter != "none":
        given.append(("", ""))
    points = []
    for name, flags in [*given, *policies]:
        try:
            args = FlagParser(number_ranges).parse_args(shlex.split(flags), copy.copy(shared))
        except (UserError, ValueError) as error:
            raise UserError(f"--policy {name!r}: {error}") from None
        ranges = {key: value for key, value in vars(args).items() if isinstance(value, Values)}
        if name == FULL_SENTENCE and args.segmenter == "none":
            args.commit_rule = args.commit_rule if ":" in str(args.commit_rule) else None
            ranges = {key: Values(values[:1]) for key, values in ranges.items()}
        for values in product(*ranges.values()):
            points.append((name, argparse.Namespace(**vars(args) | dict(zip(ranges, values, strict=True)))))
            if len(points) > MAX_POINTS:
                raise UserError(f"a sweep takes at most {MAX_POINTS} points. Narrow the ranges.")
    return points


def point_folder(curve: str, setting: str) -> Path:
    """Return a point's folder within the sweep's, as in `fixed-size/chunk-size-3`."""
    return Path(*(re.sub(r"[^\w.]+", "-", part.lower()).strip("-.")[:60] or "-" for part in (curve, setting) if part))


class PointStore:
    """The `folder` of the point at one `setting` on the `curve`, which is a policy's name.

    Its `identity` is all that the translations depend on, by flag. A folder that was made with another is refused.
    """

    def __init__(self, folder: Path, curve: str, setting: str, identity: Mapping[str, Any]) -> None:
        self.folder, self.curve, self.setting = folder, curve, setting
        self._identity = {"version": _VERSION, "curve": curve, "setting": setting, **identity}
        if (folder / _IDENTITY).exists():
            (stored,) = _load(folder / _IDENTITY)
            check_version(stored["version"], _VERSION, str(folder))
            if changed := [_RENAMED.get(key, key) for key, value in identity.items() if stored.get(key) != value]:
                raise UserError(f"{folder} was made with another {changed[0]}. Remove it, or name a new --out.")
        elif folder.exists() and any(not entry.name.startswith(".") for entry in folder.iterdir()):
            raise UserError(f"{folder} holds files that no sweep made. Name a new --out.")

    @property
    def finished(self) -> bool:
        """Tell whether every source has been translated."""
        return (self.folder / INSTANCES).exists()

    def resume(self) -> int:
        """Open the journal, and return how many sources it holds. A line that a kill cut short is dropped."""
        self._write(_IDENTITY, [self._identity])
        (self.folder / _RESEGMENTED).unlink(missing_ok=True)
        with (self.folder / _JOURNAL).open("ab+") as journal:
            journal.seek(0)
            whole = [len(line) for line in journal if line.endswith(b"\n")]
            journal.truncate(sum(whole))
        return len(whole)

    def add(self, translated: Iterable[tuple[Instance, list[int]]]) -> None:
        """Add the next sources' instances to the journal, each with the lengths of its chunks."""
        with (self.folder / _JOURNAL).open("a", encoding="utf-8") as journal:
            journal.writelines(json.dumps(entry) + "\n" for entry in translated)

    def finish(self) -> None:
        """Turn the journal into the files that `simuleval --output` would have written."""
        instances, chunks = zip(*_load(self.folder / _JOURNAL), strict=True)
        self._write("config.yaml", [{"source_type": "text", "target_type": "text"}])  # JSON is YAML
        self._write(_CHUNKS, [chunks])
        self._write(INSTANCES, instances)
        (self.folder / _JOURNAL).unlink()

    def sentences(self, cut: Callable[[list[Instance]], list[dict[str, Any]]], talks: bool) -> list[dict[str, Any]]:
        """Return the sentences into which `cut` divides the log. Those of `talks` take seconds, and so are stored."""
        if not talks:
            return cut(_load(self.folder / INSTANCES))
        if not (self.folder / _RESEGMENTED).exists():
            self._write(_RESEGMENTED, cut(_load(self.folder / INSTANCES)))
        return _load(self.folder / _RESEGMENTED)

    def _write(self, name: str, lines: Iterable[Any]) -> None:
        with atomic_file(self.folder / name) as scratch:
            scratch.write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")


def finished_points(out: Path, test_set: Mapping[str, Any], others: Sequence[PointStore]) -> list[PointStore]:
    """Return the finished points in `out`, but for the `others`, whose identity includes that of the `test_set`."""
    curves = {str(point_folder(store.curve, "")): store.curve for store in others}
    logs = [*out.glob(f"*/{INSTANCES}"), *out.glob(f"*/*/{INSTANCES}")]
    folders = {log.parent for log in logs if log.with_name(_IDENTITY).exists()} - {store.folder for store in others}
    found = []
    for folder in sorted(folders, key=lambda path: re.sub(r"(?<![.\d])\d+", lambda n: n[0].zfill(9), str(path))):
        (stored,), (curve, *setting) = _load(folder / _IDENTITY), folder.relative_to(out).parts
        if any(stored.get(key) != value for key, value in test_set.items()):
            logger.warning("%s is left out of the table, as it was made on another test set", folder)
            continue
        # The first release stored no names, so those of its points are read from their folders.
        flags = re.sub(r"-?([a-z][a-z-]*)-([\d.]+)", r" --\1 \2", "".join(setting)).strip()
        name = curves.get(curve, stored.get("curve", curve))
        found.append(PointStore(folder, name, stored.get("setting", flags), {}))
    return found


def chunk_lengths(folder: Path) -> list[int]:
    """Return the length of every chunk of the point in `folder`, in source tokens or frames."""
    return [length for sentence in _load(folder / _CHUNKS)[0] for length in sentence]


def _load(path: Path) -> list[Any]:
    try:
        return [json.loads(line) for line in read_lines(path)]
    except ValueError:
        raise UserError(f"{path} is damaged. Remove its folder, and run the sweep again.") from None
