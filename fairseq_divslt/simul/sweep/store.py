"""Keeps the translations of one point, which is one policy at one setting, in a folder of its own.

Each finished source is added to a journal, so a killed sweep can go on. `instances.log` appears when all are there.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.files import read_lines
from fairseq_divslt.storage.manifests import check_version
from fairseq_divslt.storage.outputs import atomic_file

_VERSION = 1
INSTANCES = "instances.log"
_IDENTITY, _JOURNAL, _CHUNKS = "point.json", "unfinished.jsonl", "chunks.json"
_RESEGMENTED = "instances.resegmented.jsonl"

Instance = dict[str, Any]  # a line of SimulEval's instances.log


class PointStore:
    """A point's folder. Its `identity` is all that the translations depend on: one made with another is refused."""

    def __init__(self, folder: Path, identity: Mapping[str, Any]) -> None:
        self.folder, self._identity = folder, {"version": _VERSION, **identity}
        if (folder / _IDENTITY).exists():
            stored = self._load(_IDENTITY)[0]
            check_version(stored["version"], _VERSION, str(folder))
            if changed := [key for key, value in identity.items() if stored.get(key) != value]:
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
        """Turn the journal into a folder that `simuleval --score-only` reads."""
        instances, chunks = zip(*self._load(_JOURNAL), strict=True)
        self._write("config.yaml", [{"source_type": "text", "target_type": "text"}])  # JSON is YAML
        self._write(_CHUNKS, [chunks])
        self._write(INSTANCES, instances)
        (self.folder / _JOURNAL).unlink()

    def instances(self) -> list[Instance]:
        """Return the lines of the finished point's log."""
        return self._load(INSTANCES)

    def resegmented(self, cut: Callable[[list[Instance]], list[dict[str, Any]]]) -> list[dict[str, Any]]:
        """Return the sentences into which `cut` divides the logged talks. That is slow, so they are stored too."""
        if not (self.folder / _RESEGMENTED).exists():
            self._write(_RESEGMENTED, cut(self.instances()))
        return self._load(_RESEGMENTED)

    def chunk_lengths(self) -> list[int]:
        """Return the length of every chunk, in source tokens."""
        return [length for sentence in self._load(_CHUNKS)[0] for length in sentence]

    def _write(self, name: str, lines: Iterable[Any]) -> None:
        with atomic_file(self.folder / name) as scratch:
            scratch.write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")

    def _load(self, name: str) -> list[Any]:
        try:
            return [json.loads(line) for line in read_lines(self.folder / name)]
        except ValueError:
            raise UserError(f"{self.folder / name} is damaged. Remove its folder, and run the sweep again.") from None
