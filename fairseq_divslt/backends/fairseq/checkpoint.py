"""Opens one fairseq translation checkpoint: its direction, its dictionaries, its network, and where its tags go."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq.data.data_utils import infer_language_pair
from fairseq.models.transformer import TransformerDecoderBase, TransformerEncoderBase

from fairseq_divslt.backends.base import SignModelError, SpeechModelError, Tokens
from fairseq_divslt.backends.language_tags import find_tag
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.compat.checkpoints import CARRIED_FILES, Checkpoint, unpack_to_temporary_folder
from fairseq_divslt.corpora.text.parallel import MARKS_PREFIXES, TextSettings, read_settings, stored_settings
from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.files import read_lines
from fairseq_divslt.tasks.translation_vocabulary import text_settings
from fairseq_divslt.text.vocabulary import BOS, EOS

PLAIN, MBART = "translation", "translation_from_pretrained_bart"
SHARED, BY_PAIR = "translation_multi_simple_epoch", "multilingual_translation"  # one model, or one for each pair
TASKS = (PLAIN, SHARED, MBART, BY_PAIR)
_SHARED_DICTIONARIES = ("dict.txt", "model_dict.128k.txt")  # as mBART's archives and M2M-100's name theirs
_GIVE_DICTIONARIES = "Give its data-bin as --mt-data, or put them beside the checkpoint."


@dataclass(frozen=True)
class Framing:
    """The tokens that stand around a sentence. The defaults are those of a model without language tags."""

    before_source: Tokens = ()
    after_source: Tokens = (EOS,)
    start: int = EOS  # the decoder's first input
    forced: Tokens = ()  # the output begins with these, and their scores count
    end: int = EOS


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
    name = _task_name(config)
    not_ours = UserError(
        f"{path} is not a Transformer trained with fairseq's translation task, or with {', '.join(TASKS[1:])}."
    )
    if name == "diverse_sign_translation":
        raise SignModelError(f"{path} is a sign model, and this needs a model of text.")
    if name == "speech_to_text":
        raise SpeechModelError(f"{path} is a model of speech, and this needs a model of text.")
    if name not in TASKS:
        raise not_ours
    record = checkpoint._saved_task.state.get(CARRIED_FILES)
    folder = options.data or _data_folder(path, config, record)
    stored = read_settings(folder)
    if name != PLAIN:
        config.source_lang, config.target_lang = _choose_languages(config, options, path)
        _find_listed_files(config, folder)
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
    framing = _framing_of(config, task)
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
    return unpack_to_temporary_folder(record)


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
    if _task_name(config) == BY_PAIR:
        return sorted({language for pair in _trained_pairs(config) for language in pair})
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


def _task_name(config: Any) -> str:
    """Return the --task that a checkpoint was trained with, given its task's options."""
    return getattr(config, "_name", None) or getattr(config, "task", "")


def _trained_pairs(config: Any) -> list[tuple[str, str]]:
    """Return the directions that a model of a multilingual task was trained in."""
    pairs = config.lang_pairs.split(",") if isinstance(config.lang_pairs, str) else config.lang_pairs
    return [(pair.partition("-")[0], pair.partition("-")[2]) for pair in pairs]


def _choose_languages(config: Any, options: TranslatorOptions, path: Path) -> tuple[str, str]:
    """Return the direction that the `options` ask of a multilingual model. A side with one language needs no flag."""
    if _task_name(config) == MBART:
        sources = targets = config.langs.split(",")
        usual = config.source_lang, config.target_lang
    else:
        sources, targets = (sorted(set(side)) for side in zip(*_trained_pairs(config), strict=True))
        usual = sources[0] if len(sources) == 1 else None, targets[0] if len(targets) == 1 else None
    source = find_tag(options.source_lang or usual[0], sources, "--mt-source-lang", str(path))
    target = find_tag(options.target_lang or usual[1], targets, "--mt-target-lang", str(path))
    if _task_name(config) == BY_PAIR and (source, target) not in _trained_pairs(config):
        known = ", ".join(map("-".join, _trained_pairs(config)))
        raise UserError(f"{path} has no model for {source}-{target}. It has {known}.")
    return source, target


def _find_listed_files(config: Any, folder: Path) -> None:
    """Point the options that name a list of languages, or a shared dictionary, at the file of that name in `folder`."""
    for name in ("lang_dict", "fixed_dictionary", "source_dict", "target_dict"):
        if stored := getattr(config, name, None):
            moved = folder / Path(stored).name
            if not (moved.is_file() or Path(stored).is_file()):
                flag = name.replace("_", "-")
                raise UserError(f"the model was trained with --{flag} {stored}. Put that file in {folder}.")
            setattr(config, name, str(moved) if moved.is_file() else stored)
            read_lines(Path(getattr(config, name)))  # refuses what is not text, with a message


def _framing_of(config: Any, task: Any) -> Framing:
    """Return the framing with which `fairseq-generate` would run `task`, whose options are `config`."""
    name, source, target = _task_name(config), config.source_lang, config.target_lang
    if name == MBART:
        tag = task.target_dictionary.index(f"[{target}]")
        before = (BOS,) if getattr(config, "prepend_bos", False) else ()
        return Framing(before, (EOS, task.source_dictionary.index(f"[{source}]")), start=tag, end=tag)
    if name == BY_PAIR:
        return Framing(after_source=(task.get_encoder_langtok(source, target),), start=task.get_decoder_langtok(target))
    if name == SHARED:
        source_style, target_style = task.args.langtoks["main"]
        source_tag = task.data_manager.get_encoder_langtok(source, target, source_style)
        target_tag = task.data_manager.get_decoder_langtok(target, target_style)
        if task.args.lang_tok_replacing_bos_eos:
            return Framing(after_source=(source_tag or EOS,), start=target_tag or EOS)
        return Framing(before_source=(source_tag,) if source_tag else (), forced=(target_tag,) if target_tag else ())
    return Framing()
