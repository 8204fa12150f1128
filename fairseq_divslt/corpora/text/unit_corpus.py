"""Writes and reads sentences cut into Meaningful Units: the folder that `divslt simul prepare-units` makes.

A *Meaningful Unit* is a stretch of the source whose translation is not changed by the words that follow it.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.files import iter_records
from fairseq_divslt.storage.manifests import read_manifest, write_manifest
from fairseq_divslt.storage.outputs import atomic_folder

_FORMAT, _VERSION = "meaningful-units", 1

Units = Sequence[Sequence[str]]  # a sentence's words, unit by unit


def write_units(splits: Mapping[str, Iterable[Units]], out: Path) -> None:
    """Write the folder `out`, with a file for each of `splits` and a line of JSON for each sentence."""
    with atomic_folder(out, _FORMAT) as folder:
        for split, sentences in splits.items():
            with (folder / f"{split}.jsonl").open("w", encoding="utf-8") as stream:
                stream.writelines(json.dumps(units, ensure_ascii=False) + "\n" for units in sentences)
        write_manifest(folder, _FORMAT, _VERSION, {})


def read_units(folder: Path, split: str) -> list[Units]:
    """Return the sentences of one split of a folder that `write_units` wrote."""
    if f"{split}.jsonl" not in read_manifest(folder, _FORMAT, _VERSION, "divslt simul prepare-units")["files"]:
        raise UserError(f"{folder} has no {split} split. Prepare it again with --{split}.")
    return list(iter_records(folder / f"{split}.jsonl", list))
