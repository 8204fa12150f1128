"""A point's folder. Finished sentences go into a journal, and `instances.log` appears only when all are there."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.files import read_lines
from fairseq_divslt.storage.manifests import check_version
from fairseq_divslt.storage.outputs import atomic_file

_VERSION = 1
_IDENTITY, _JOURNAL, _INSTANCES, _CHUNKS = "point.json", "unfinished.jsonl", "instances.log", "chunks.json"

Instance = dict[str, Any]  # a line of SimulEval's instances.log


class PointStore:
    def __init__(self, folder: Path, identity: Mapping[str, Any]) -> None:
        """`identity` is all that the results depend on. A folder that was made with another is refused."""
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
        return (self.folder / _INSTANCES).exists()

    def resume(self) -> int:
        """The number of sentences done. A line that a kill cut short is dropped."""
        self._write(_IDENTITY, [self._identity])
        with (self.folder / _JOURNAL).open("ab+") as journal:
            journal.seek(0)
            whole = [len(line) for line in journal if line.endswith(b"\n")]
            journal.truncate(sum(whole))
        return len(whole)

    def add(self, sentences: Iterable[tuple[Instance, list[int]]]) -> None:
        """Each with the lengths of its chunks."""
        with (self.folder / _JOURNAL).open("a", encoding="utf-8") as journal:
            journal.writelines(json.dumps(sentence) + "\n" for sentence in sentences)

    def finish(self) -> None:
        instances, chunks = zip(*self._load(_JOURNAL), strict=True)
        self._write("config.yaml", [{"source_type": "text", "target_type": "text"}])  # JSON is YAML
        self._write(_CHUNKS, [chunks])
        self._write(_INSTANCES, instances)
        (self.folder / _JOURNAL).unlink()

    def instances(self) -> list[Instance]:
        return self._load(_INSTANCES)

    def chunk_lengths(self) -> list[int]:
        return [length for sentence in self._load(_CHUNKS)[0] for length in sentence]

    def _write(self, name: str, lines: Iterable[Any]) -> None:
        with atomic_file(self.folder / name) as scratch:
            scratch.write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")

    def _load(self, name: str) -> list[Any]:
        try:
            return [json.loads(line) for line in read_lines(self.folder / name)]
        except ValueError:
            raise UserError(f"{self.folder / name} is damaged. Remove its folder, and run the sweep again.") from None
