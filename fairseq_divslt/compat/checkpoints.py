"""Opens fairseq checkpoints for inference, and checks that one fits the task that is about to load it.

fairseq compares only the shapes of the weights, and in training never shows a task what the checkpoint's task stored.
A task that needs more defines `check_checkpoint(self, saved: SavedTask)`, and raises UserError there.
"""

import atexit
import base64
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils, tasks
from fairseq.tasks import TASK_REGISTRY

import fairseq_divslt
from fairseq_divslt.errors import UserError

# The entry of a task state in which a checkpoint carries small files, such as a translator's dictionaries. It holds a
# format `version`, and the `files` in Base64.
CARRIED_FILES = "divslt_data"


def unpack_files(record: Mapping[str, Any]) -> dict[str, bytes]:
    """Return the files of `record`, the task state's entry under CARRIED_FILES, by name."""
    for name in record["files"]:
        if Path(name).name != name or name.startswith("."):
            raise UserError(f"the checkpoint is damaged: it carries a file named {name!r}.")
    return {name: base64.b64decode(content) for name, content in record["files"].items()}


def unpack_to_temporary_folder(record: Mapping[str, Any]) -> Path:
    """Write the files of `record` to a new folder, which is removed when the program ends."""
    folder = Path(tempfile.mkdtemp(prefix="divslt-vocabulary-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for name, content in unpack_files(record).items():
        (folder / name).write_bytes(content)
    return folder


@dataclass(frozen=True)
class SavedTask:
    """What the checkpoint at `path` says of the task that it was trained with."""

    path: Path
    name: str  # as given to --task
    data: str  # the folder that it was trained on, as that was typed
    state: Mapping[str, Any]  # the checkpoint's `task_state`
    is_ours: bool = False  # whether this package was the --user-dir of its training

    @classmethod
    def of(cls, path: str | Path, checkpoint: Mapping[str, Any]) -> "SavedTask":
        """Take the description from `checkpoint`, which fairseq has loaded from `path`."""
        options = getattr(checkpoint.get("cfg"), "task", None)
        name = getattr(options, "_name", None) or getattr(options, "task", "")
        user_dir = getattr(getattr(checkpoint.get("cfg"), "common", None), "user_dir", None)
        data, state = str(getattr(options, "data", "") or ""), checkpoint.get("task_state") or {}
        return cls(Path(path), name, data, state, Path(str(user_dir)).name == "fairseq_divslt")


def check_fit(saved: SavedTask, task: Any) -> None:
    """Raise UserError if the checkpoint that `saved` describes should not be loaded for `task`."""
    trained_with = TASK_REGISTRY.get(saved.name)
    one_is_ours = any(kind.__module__.startswith("fairseq_divslt.") for kind in (trained_with, type(task)) if kind)
    if trained_with and one_is_ours and not isinstance(task, trained_with):
        running = next((name for name, kind in TASK_REGISTRY.items() if kind is type(task)), type(task).__name__)
        cure = f"Give --task {saved.name} and data for that task, or name another checkpoint."
        raise UserError(f"{saved.path} was not trained with --task {running}. {cure}")
    if hasattr(task, "check_checkpoint"):
        task.check_checkpoint(saved)


class Checkpoint:
    """A checkpoint that has been read, and whose model is yet to be built.

    `task_config` holds the options of its task, and may be changed before `build`. An exported translator names no
    data folder, so `task_config.data` is then a temporary folder with the dictionaries that it carries.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._state = load_state(path)
        self._saved_task = SavedTask.of(path, self._state)
        self.task_config = self._state["cfg"].task
        if not self._saved_task.data and CARRIED_FILES in self._saved_task.state:
            record = self._saved_task.state[CARRIED_FILES]
            self.task_config.data = str(unpack_to_temporary_folder(record))

    def build(self) -> tuple[Any, Any]:
        """Return the model, in evaluation mode, and its task. Raise UserError if the task's data does not fit it."""
        task = tasks.setup_task(self.task_config, from_checkpoint=True)
        check_fit(self._saved_task, task)
        models, _, _ = checkpoint_utils.load_model_ensemble_and_task([str(self.path)], task=task, state=self._state)
        return models[0].eval(), task


def load_state(path: Path) -> dict[str, Any]:
    """Return all that the checkpoint at `path` holds, with its options under `cfg` however old it is."""
    fairseq_divslt.register()
    try:
        state = checkpoint_utils.load_checkpoint_to_cpu(str(path))
    except (OSError, RuntimeError, KeyError, IndexError, TypeError, AttributeError) as error:
        reason = getattr(error, "strerror", None) or repr(error)
        raise UserError(f"{path}: cannot be read as a fairseq checkpoint ({reason})") from None
    if state.get("cfg") is None:
        raise UserError(f"{path}: cannot be read as a fairseq checkpoint (it holds no options).")
    return {**state, "args": None}
