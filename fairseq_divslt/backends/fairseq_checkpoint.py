"""Opens one fairseq translation checkpoint: finds its direction and its dictionaries, and builds its network."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq.data.data_utils import infer_language_pair
from fairseq.models.transformer import TransformerDecoderBase, TransformerEncoderBase

from fairseq_divslt.backends import fairseq_tasks
from fairseq_divslt.backends.base import SignModelError
from fairseq_divslt.backends.fairseq_tasks import BY_PAIR, PLAIN, TASKS, Framing
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.compat import carried_files
from fairseq_divslt.compat.checkpoints import Checkpoint
from fairseq_divslt.corpora.text.parallel import MARKS_PREFIXES, TextSettings, read_settings, stored_settings
from fairseq_divslt.errors import UserError
from fairseq_divslt.tasks.translation_vocabulary import text_settings

_SHARED_DICTIONARIES = ("dict.txt", "model_dict.128k.txt")  # as mBART's archives and M2M-100's name theirs
_GIVE_DICTIONARIES = "Give its data-bin as --mt-data, or put them beside the checkpoint."


@dataclass(frozen=True)
class OpenedCheckpoint:
    """A Transformer with its dictionaries. `settings` are those of `folder`, where the dictionaries were found."""

    path: Path
    task: str
    network: Any
    source_dictionary: Any
    target_dictionary: Any
    framing: Framing
    folder: Path
    settings: TextSettings
    marks_prefixes: bool = False  # it was trained on prefixes that close with <s>


def open_checkpoint(path: Path, options: TranslatorOptions) -> OpenedCheckpoint:
    """Open the checkpoint at `path`, with the dictionaries in --mt-data or else those that `_data_folder` finds."""
    checkpoint = Checkpoint(path)
    config = checkpoint.task_config
    name = fairseq_tasks.task_name(config)
    not_ours = UserError(
        f"{path} is not a Transformer trained with fairseq's translation task, or with {', '.join(TASKS[1:])}."
    )
    if name == "diverse_sign_translation":
        raise SignModelError(f"{path} is a sign model, and this needs a model of text.")
    if name not in TASKS:
        raise not_ours
    record = checkpoint._saved_task.state.get(carried_files.KEY)
    folder = options.data or _data_folder(path, config, record)
    stored = read_settings(folder)
    if name != PLAIN:
        config.source_lang, config.target_lang = fairseq_tasks.choose_languages(config, options, path)
        fairseq_tasks.find_listed_files(config, folder)
    elif not (config.source_lang and config.target_lang):
        config.source_lang, config.target_lang = _direction(folder, stored, options, path)
    network, task = _build(checkpoint, folder)
    if name == BY_PAIR:
        network = network.models[f"{config.source_lang}-{config.target_lang}"]
    encoder, decoder = getattr(network, "encoder", None), getattr(network, "decoder", None)
    if not (isinstance(encoder, TransformerEncoderBase) and isinstance(decoder, TransformerDecoderBase)):
        raise not_ours
    if stored is None:
        stored = TextSettings(config.source_lang, config.target_lang)
    elif stored.source_lang != config.source_lang:
        stored = stored.reversed()
    framing = fairseq_tasks.framing_of(config, task)
    dictionaries = task.source_dictionary, task.target_dictionary
    # The record comes first, as --mt-data may name the data-bin to which the prefixes were added.
    marks_prefixes = MARKS_PREFIXES in (text_settings(record) if record else stored_settings(folder))
    return OpenedCheckpoint(path, name, network, *dictionaries, framing, folder, stored, marks_prefixes)


def _data_folder(path: Path, config: Any, record: Mapping[str, Any] | None) -> Path:
    """Return the first folder that has dictionaries: the one that the model was trained on, or the checkpoint's own.

    If neither has, it is a temporary one with the files that the checkpoint carries as its `record`. The task's
    `config` then takes the languages from there too.
    """
    trained_on = Path(config.data.split(":")[0]) if config.data else path.parent
    found = next((folder for folder in (trained_on, path.parent) if any(folder.glob("*dict*.txt"))), None)
    if found or not record:
        return found or trained_on
    config.source_lang, config.target_lang = record["languages"]
    return carried_files.unpack_to_temporary_folder(record)


def _direction(folder: Path, stored: TextSettings | None, options: TranslatorOptions, path: Path) -> tuple[str, str]:
    """Return the languages of a model whose checkpoint does not name them."""
    if not folder.is_dir():
        raise UserError(f"{folder} is no folder, and should hold the dictionaries of {path}. {_GIVE_DICTIONARIES}")
    source, target = (stored.source_lang, stored.target_lang) if stored else infer_language_pair(str(folder))
    source, target = source or options.source_lang, target or options.target_lang
    if not (source and target):
        raise UserError(
            f"{path} does not name its languages. Give --mt-source-lang and --mt-target-lang, "
            f"as they stand in the names of its dictionaries in {folder}, or its data-bin as --mt-data."
        )
    return source, target


def _languages_with_files(config: Any) -> Sequence[str]:
    """Return the languages for which the task will read a file named dict.LANGUAGE.txt."""
    if fairseq_tasks.task_name(config) == BY_PAIR:
        return sorted({language for pair in fairseq_tasks.trained_pairs(config) for language in pair})
    sides = {"source_dict": config.source_lang, "target_dict": config.target_lang}
    shared = getattr(config, "fixed_dictionary", None)
    return [language for option, language in sides.items() if not (shared or getattr(config, option, None))]


def _build(checkpoint: Checkpoint, folder: Path) -> tuple[Any, Any]:
    """Build the network and its task with the dictionaries in `folder`, where one file may serve every language."""
    config, path = checkpoint.task_config, checkpoint.path
    shared = next((folder / name for name in _SHARED_DICTIONARIES if (folder / name).is_file()), None)
    files = [folder / f"dict.{language}.txt" for language in _languages_with_files(config)]
    missing = [file for file in files if not file.is_file()]
    if missing and not shared:
        raise UserError(f"{folder} lacks the dictionaries of {path}, such as {missing[0].name}. {_GIVE_DICTIONARIES}")
    with tempfile.TemporaryDirectory() as gathered:
        for file in files if missing else []:
            shutil.copyfile(shared if shared and file in missing else file, Path(gathered, file.name))
        config.data = gathered if missing else str(folder)
        try:
            return checkpoint.build()
        except RuntimeError as error:
            if "size mismatch" not in str(error):
                raise
            raise UserError(f"the dictionaries in {folder} do not fit {path}. Check --mt-data.") from None
