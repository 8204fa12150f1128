"""Ties the checkpoints of fairseq's own `translation` task to their vocabulary.

A model knows its words by number. A data-bin that is prepared again numbers them anew, often at the same size, and
fairseq would then translate nonsense with no warning. So a checkpoint carries its data-bin's *vocabulary files*: the
two dictionaries and, from `divslt simul prepare`, the subword model and the text settings. A *record* is these files as
plain data. It lies in the checkpoint's task state, which stock fairseq ignores.

Importing this module patches `TranslationTask` to make the record, and gives it the method `check_checkpoint`, which
`compat` calls as a checkpoint is loaded.
"""

import base64
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fairseq import utils
from fairseq.tasks.translation import TranslationTask

from fairseq_divslt.compat.checkpoints import CARRIED_FILES, SavedTask, unpack_files
from fairseq_divslt.compat.patching import Function, replaces
from fairseq_divslt.corpora.text.parallel import SUBWORD_MODEL
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.storage.manifests import MANIFEST, check_version, read_inventory

_VERSION = 1
_PLACEHOLDER = re.compile(r"madeupword\d+")  # fairseq pads a dictionary with these, and people rename them to add tags
_COPYING_SECONDS = 2  # files that are copied together get times this close


def record_vocabulary(folder: Path, source_lang: str, target_lang: str) -> dict[str, Any]:
    """Return the record of the data-bin `folder`: its vocabulary files, as the plain data that a checkpoint carries."""
    inventory = read_inventory(folder)
    listed = inventory.files - {MANIFEST} if inventory.kind == "parallel-text" else set()
    names = {f"dict.{source_lang}.txt", f"dict.{target_lang}.txt", SUBWORD_MODEL}
    names.update(name for name in listed if not name.endswith((".bin", ".idx")))
    files = {name: (folder / name).read_bytes() for name in sorted(names) if (folder / name).is_file()}
    if listed:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        kept = {key: manifest[key] for key in ("format", "version", "settings")}
        files[MANIFEST] = json.dumps({**kept, "files": sorted(files)}).encode()
    packed = {name: base64.b64encode(content).decode() for name, content in files.items()}
    return {"version": _VERSION, "languages": [source_lang, target_lang], "files": packed}


def dictionary_symbols(record: Mapping[str, Any]) -> list[list[str]]:
    """Return the source and the target dictionary of `record`, each in its order, without fairseq's four specials."""
    check_version(record["version"], _VERSION, "the checkpoint")
    files = unpack_files(record)
    dictionaries = (files[f"dict.{lang}.txt"].splitlines() for lang in record["languages"])
    return [
        [line.decode().rstrip().removesuffix(" #fairseq:overwrite").rpartition(" ")[0] for line in lines]
        for lines in dictionaries
    ]


def text_settings(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return how `divslt simul prepare` tokenised the text of `record`. It is empty for another tool's data-bin."""
    return dict(json.loads(unpack_files(record).get(MANIFEST, b"{}")).get("settings", {}))


def check_translation_checkpoint(task: TranslationTask, saved: SavedTask) -> None:
    """Refuse a checkpoint whose dictionaries, subword model or text settings differ from those of the task's data."""
    current = task.state.state_dict.get(CARRIED_FILES)
    if current is None:
        return
    folder = Path(utils.split_paths(task.cfg.data)[0])
    trained = saved.state.get(CARRIED_FILES)
    if trained is None:
        check_unrecorded(saved, folder, task.cfg.target_lang)
        return
    sides = zip(current["languages"], dictionary_symbols(trained), dictionary_symbols(current), strict=True)
    for lang, then, now in sides:
        if difference := _first_difference(then, now):
            raise UserError(
                f"{saved.path} was trained with another vocabulary than {folder / f'dict.{lang}.txt'} ({difference}), "
                "so its words would be scrambled. Use the data-bin that it was trained on, or train afresh in a new "
                f"--save-dir. If that is lost, `divslt export {saved.path} --out model.pt --vocabulary FOLDER` "
                "recovers its dictionaries."
            )
    if changed := _changed_preparation(trained, current):
        raise UserError(
            f"{folder} was prepared otherwise than the training data of {saved.path} ({changed}), so the model would "
            f"misread its text. Prepare it alike. `divslt export {saved.path} --out model.pt --vocabulary FOLDER` "
            "recovers the subword model and the settings."
        )


def check_unrecorded(saved: SavedTask, folder: Path, lang: str) -> None:
    """Refuse `folder` if it has been prepared again since a checkpoint without a record was trained on it.

    Times alone do not show that, as a copy is newer too. But only the first release wrote checkpoints without a
    record, and only later ones name their command in a manifest.
    """
    dictionary = folder / f"dict.{lang}.txt"
    if not saved.data or Path(utils.split_paths(saved.data)[0]).resolve() != folder.resolve():
        return  # another folder, such as a test set's, may well be newer
    if saved.path.is_file() and dictionary.stat().st_mtime > saved.path.stat().st_mtime + _COPYING_SECONDS:
        newer = f"{dictionary} is newer than {saved.path}, which does not record its vocabulary."
        if saved.is_ours and read_inventory(folder).command:
            raise UserError(
                f"{newer} The data was prepared again after training, which can scramble the model's words: use the "
                f"data-bin that it was trained on. If this one is the same, run `touch {saved.path}`."
            )
        logger.warning("%s If the data was prepared again, and not just copied, the words are scrambled.", newer)


def _first_difference(then: list[str], now: list[str]) -> str | None:
    if len(then) != len(now):
        return f"it had {len(then)} entries, and this has {len(now)}"
    for number, (old, new) in enumerate(zip(then, now, strict=True), 1):
        if old != new and not _PLACEHOLDER.fullmatch(old):
            return f"line {number} was {old!r}, and is {new!r}"
    return None


def _changed_preparation(trained: Mapping[str, Any], current: Mapping[str, Any]) -> str:
    """Name the subword models and text settings that both records have, and in which they differ."""
    shared = sorted(trained["files"].keys() & current["files"].keys() - {MANIFEST})
    differing = [name for name in shared if trained["files"][name] != current["files"][name]]
    changes = [f"{name} differs" for name in differing if not name.startswith("dict.")]  # counts do not matter
    then, now = text_settings(trained), text_settings(current)
    if all(then.get(side) == now.get(side) for side in ("source_lang", "target_lang")):
        keys = sorted(then.keys() & now.keys() & {"source_tokeniser", "target_tokeniser", "lowercase"})
        changes += [f"{key} was {then[key]}, and is {now[key]}" for key in keys if then[key] != now[key]]
    return "; ".join(changes)


TranslationTask.check_checkpoint = check_translation_checkpoint


@replaces(TranslationTask, "__init__")
def _record_the_vocabulary(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
    """Make the record when the task is built, and not at each save: the data-bin may be prepared again meanwhile."""
    original(self, *args, **kwargs)
    if type(self) is TranslationTask and self.cfg.data:  # a subclass may change the dictionaries that it loads
        folder, languages = Path(utils.split_paths(self.cfg.data)[0]), (self.cfg.source_lang, self.cfg.target_lang)
        if all((folder / f"dict.{lang}.txt").is_file() for lang in languages):
            self.state.merge_state_dict({CARRIED_FILES: record_vocabulary(folder, *languages)})


@replaces(TranslationTask, "load_state_dict")
def _keep_the_record_of_the_data(original: Function, self: Any, state: Mapping[str, Any]) -> None:
    """Load a checkpoint's task state without its record, so that the task keeps the record of the data-bin.

    Otherwise an ensemble's second checkpoint would be compared with the first, and not with the data.
    """
    original(self, {key: value for key, value in state.items() if key != CARRIED_FILES})
