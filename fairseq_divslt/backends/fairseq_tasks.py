"""What differs between fairseq's translation tasks: which languages a model has, and where their tags go."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_divslt.backends.base import Tokens
from fairseq_divslt.backends.language_tags import find_tag
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.files import read_lines
from fairseq_divslt.text.vocabulary import BOS, EOS

PLAIN, MBART = "translation", "translation_from_pretrained_bart"
SHARED, BY_PAIR = "translation_multi_simple_epoch", "multilingual_translation"  # one model, or one for each pair
TASKS = (PLAIN, SHARED, MBART, BY_PAIR)


@dataclass(frozen=True)
class Framing:
    """The tokens that stand around a sentence. The defaults are those of a model without language tags."""

    before_source: Tokens = ()
    after_source: Tokens = (EOS,)
    start: int = EOS  # the decoder's first input
    forced: Tokens = ()  # the output begins with these, and their scores count
    end: int = EOS


def task_name(config: Any) -> str:
    """Return the --task that a checkpoint was trained with, given its task's options."""
    return getattr(config, "_name", None) or getattr(config, "task", "")


def trained_pairs(config: Any) -> list[tuple[str, str]]:
    """Return the directions that a model of a multilingual task was trained in."""
    pairs = config.lang_pairs.split(",") if isinstance(config.lang_pairs, str) else config.lang_pairs
    return [(pair.partition("-")[0], pair.partition("-")[2]) for pair in pairs]


def choose_languages(config: Any, options: TranslatorOptions, path: Path) -> tuple[str, str]:
    """Return the direction that the `options` ask of a multilingual model. A side with one language needs no flag."""
    if task_name(config) == MBART:
        sources = targets = config.langs.split(",")
        usual = config.source_lang, config.target_lang
    else:
        sources, targets = (sorted(set(side)) for side in zip(*trained_pairs(config), strict=True))
        usual = sources[0] if len(sources) == 1 else None, targets[0] if len(targets) == 1 else None
    source = find_tag(options.source_lang or usual[0], sources, "--mt-source-lang", str(path))
    target = find_tag(options.target_lang or usual[1], targets, "--mt-target-lang", str(path))
    if task_name(config) == BY_PAIR and (source, target) not in trained_pairs(config):
        known = ", ".join(map("-".join, trained_pairs(config)))
        raise UserError(f"{path} has no model for {source}-{target}. It has {known}.")
    return source, target


def find_listed_files(config: Any, folder: Path) -> None:
    """Point the options that name a list of languages, or a shared dictionary, at the file of that name in `folder`."""
    for name in ("lang_dict", "fixed_dictionary", "source_dict", "target_dict"):
        if stored := getattr(config, name, None):
            moved = folder / Path(stored).name
            if not (moved.is_file() or Path(stored).is_file()):
                flag = name.replace("_", "-")
                raise UserError(f"the model was trained with --{flag} {stored}. Put that file in {folder}.")
            setattr(config, name, str(moved) if moved.is_file() else stored)
            read_lines(Path(getattr(config, name)))  # refuses what is not text, with a message


def framing_of(config: Any, task: Any) -> Framing:
    """Return the framing with which `fairseq-generate` would run `task`, whose options are `config`."""
    name, source, target = task_name(config), config.source_lang, config.target_lang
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
