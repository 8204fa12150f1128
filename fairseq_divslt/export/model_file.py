"""Writes an exported model and its card.

The model is an ordinary fairseq checkpoint, cut down to what using and fine-tuning it need. The card is a Markdown page
that says what the model is, how it was made, and how to use it.
"""

import argparse
import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate
from torch import Tensor

from fairseq_divslt.compat.checkpoints import CARRIED_FILES, Checkpoint, unpack_files
from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.corpora.text.label_corpus import LabelSpec
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.export.sources import ExportSource, average
from fairseq_divslt.simul.sentences.finder import load_sentence_model
from fairseq_divslt.storage.manifests import MANIFEST, write_manifest
from fairseq_divslt.storage.outputs import atomic_files, atomic_folder, check_output_file
from fairseq_divslt.tasks.translation_vocabulary import dictionary_symbols, text_settings
from fairseq_divslt.text.pretrained_model import TextModelSpec

_NAMES_A_PLACE = re.compile(
    r"(^|_)(data|clips|dir|logdir|path|file|filename|model|encoder|codes|checkpoint|repo|project|json|once)$"
    r"|^pretrained_|_init_method$|^start_from$"
)
_HOLDS_A_PATH = re.compile(r"[/\\][^\W\d]|[^\W\d][/\\]|^~")  # a separator beside a letter: `1/3` is arithmetic
_MAY_NAME_A_HUB_MODEL = re.compile(r"^pretrained_|(?<!_from)_(model|encoder)$")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def export_model(
    checkpoints: Sequence[Path], out: Path, data: Path | None, vocabulary: Path | None, finder: Path | None = None
) -> None:
    """Write the mean of `checkpoints` to `out`, and its model card beside it.

    Two arguments concern translators only. `data` is the data-bin of one that does not carry its vocabulary, and
    `vocabulary` is a folder to write its vocabulary files to. A sign model takes in the sentence model `finder`.
    """
    card = out.with_suffix(".md")
    if card == out:
        raise UserError(f"{out} is the name that the model card would get. Name the model NAME.pt.")
    for path in (out, card):
        check_output_file(path, checkpoints)
    sources, weights = average(checkpoints, data)
    latest = max(reversed(sources), key=lambda source: source.updates)
    latest = replace(latest, options=without_local_paths(latest.options))
    if vocabulary and latest.task != "translation":
        raise UserError(f"--vocabulary is for translators. {latest.path} needs no files beside it.")
    if finder:
        spec = CorpusSpec.restore(latest.task_state["corpus"]) if "corpus" in latest.task_state else None
        if not (skeleton := spec and (spec.poses or spec).skeleton):
            raise UserError(f"--sentence-checkpoint goes into a sign model of poses, and {latest.path} is none.")
        latest.task_state["sentence_model"] = dict(load_sentence_model(finder, skeleton=skeleton).state_dict())
    with atomic_files([out, card], checkpoints) as (new_model, new_card):
        with new_model.open("wb") as file:  # given a path, torch would store its name
            torch.save(_checkpoint(latest, weights), file)
        try:  # the new file is loaded as a user will load it, so that none is written that does not load
            model = Checkpoint(new_model).build()[0]
        except RuntimeError as error:
            if latest.task != "translation" or "size mismatch" not in str(error):
                raise
            raise UserError(f"the dictionaries do not fit {latest.path}. Give its own data-bin as --data.") from None
        new_card.write_text(model_card(out.name, latest, sources, model), encoding="utf-8")
        if vocabulary:
            _write_vocabulary(latest.task_state[CARRIED_FILES], vocabulary, checkpoints)
    logger.info("wrote %s (%.1f MB) and its card, %s", out, out.stat().st_size / 1e6, card)


def _checkpoint(latest: ExportSource, weights: dict[str, Tensor]) -> dict[str, Any]:
    """fairseq demands a history and an iterator's state of every checkpoint. These say that training is to begin."""
    if "eval_bleu" in latest.group("task"):
        latest.group("task")["eval_bleu"] = False  # it builds a tokeniser, from options that may have held a path
    history = {"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}, "num_updates": latest.updates}
    return {
        "args": None,
        "cfg": latest.options,
        "model": weights,
        "criterion": None,
        "task_state": latest.task_state,
        "optimizer_history": [history],
        "extra_state": {"train_iterator": {"version": 2, "epoch": 1, "iterations_in_epoch": 0, "shuffle": True}},
    }


def _write_vocabulary(record: dict[str, Any], out: Path, inputs: Sequence[Path]) -> None:
    files = unpack_files(record)
    manifest = json.loads(files.pop(MANIFEST, b"{}"))
    with atomic_folder(out, inputs=inputs) as folder:
        for name, content in files.items():
            (folder / name).write_bytes(content)
        if manifest:
            write_manifest(folder, manifest["format"], manifest["version"], {"settings": manifest["settings"]})
        else:
            write_manifest(folder, "dictionaries", 1, {})
    logger.info("wrote its vocabulary to %s", out)


def without_local_paths(value: Any, name: str = "") -> Any:
    """Return a copy of `value`, the option or group of options called `name`, in which each local path is "".

    The names of Hugging Face models stay, since they say what a model started from.
    """
    if isinstance(value, argparse.Namespace):
        return argparse.Namespace(**without_local_paths(vars(value)))
    if isinstance(value, dict):
        return {key: without_local_paths(entry, str(key)) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(without_local_paths(item, name) for item in value)
    return "" if isinstance(value, str) and _is_local(name, value) else value


def _is_local(name: str, text: str) -> bool:
    if text.lower() == "none":
        return False
    if _MAY_NAME_A_HUB_MODEL.search(name) and _HUB_NAME.fullmatch(text):
        return Path(text).exists()
    return bool(_NAMES_A_PLACE.search(name) or _HOLDS_A_PATH.search(text))


_TRAINING_OPTIONS = (  # a group of fairseq's options, a name in it, and the flag that sets it
    ("criterion", "_name", "--criterion"),
    ("optimizer", "_name", "--optimizer"),
    ("optimization", "lr", "--lr"),
    ("lr_scheduler", "_name", "--lr-scheduler"),
    ("dataset", "batch_size", "--batch-size"),
    ("dataset", "max_tokens", "--max-tokens"),
    ("optimization", "update_freq", "--update-freq"),
    ("distributed_training", "distributed_world_size", "--distributed-world-size"),
    ("common", "seed", "--seed"),
)
_SEGMENTER = 'simuleval --agent "$(divslt simul agent)" --source SOURCE --target TARGET --mt-checkpoint'
_USES = {
    "diverse_sign_translation": (
        "translates sign language into text",
        "divslt translate {model} {input}\n"
        "fairseq-generate DATA --user-dir fairseq_divslt --task diverse_sign_translation --path {model}",
    ),
    "translation": (
        "translates text",
        f"{_SEGMENTER} {{model}} --segmenter {{policy}}\n"
        "fairseq-generate DATA_BIN --user-dir fairseq_divslt --path {model}",
    ),
    "constituent_label_prediction": (
        "predicts the label of a sentence's next constituent, to cut it into chunks for simultaneous translation",
        f"{_SEGMENTER} TRANSLATOR --segmenter iclp --segmenter-checkpoint {{model}}",
    ),
    "sentence_end_prediction": (
        "finds where sentences end",
        f"{_SEGMENTER} TRANSLATOR --sentence-checkpoint {{model}}",
    ),
    "boundary_prediction": (
        "predicts where a Meaningful Unit ends, to cut a sentence into chunks for simultaneous translation",
        f"{_SEGMENTER} TRANSLATOR --segmenter meaningful-unit --segmenter-checkpoint {{model}}",
    ),
}
_RECOGNISER_USE = "recognises the glosses of sign language", "divslt translate {model} {input} --glosses"
_TO_FILL_IN = """## Data, results and limits

A checkpoint does not record these. They are for the model's authors to fill in.

- Training data, its licence, and the consent of the people in it:
- Scores on a test split, and how they were computed:
- Intended use, and known limits:
- Licence of this model:
"""


def model_card(name: str, latest: ExportSource, sources: Sequence[ExportSource], model: torch.nn.Module) -> str:
    """Return the card of `model`, which is saved as `name`, averages `sources`, and has the options of `latest`."""
    purpose, commands = _RECOGNISER_USE if _only_recognises(latest) else _USES[latest.task]
    reads_glosses = latest.task_state.get("corpus", {}).get("input") == "gloss"
    commands = commands.format(
        model=shlex.quote(name),
        input='"GLOSS GLOSS ..."' if reads_glosses else "CLIP",
        policy="wait-k" if latest.group("model").get("wait_k") else "fixed --chunk-size 4",
    )
    facts = {
        "Task": latest.task,
        "Architecture": latest.architecture,
        "Parameters": f"{sum(weight.numel() for weight in model.parameters()):,}",
        **_data_facts(latest),
        "Exported with": f"fairseq-divslt {version('fairseq-divslt')}",
    }
    training = [(flag, latest.group(group).get(key)) for group, key, flag in _TRAINING_OPTIONS]
    origin = f"the mean of {len(sources)} checkpoints" if len(sources) > 1 else "those of one checkpoint"
    caveat = " Each score is that checkpoint's own: their mean has not been scored." * (len(sources) > 1)
    sections = [
        f"# {_escape(name)}\n\nThis model {purpose}.",
        _table(["Property", "Value"], list(facts.items())),
        f"## Use\n\nWith fairseq-divslt installed:\n\n```sh\n{commands}\n```",
        "To train it further, give it to `fairseq-train` as `--finetune-from-model`.",
        f"## Training\n\nThe weights are {origin}.{caveat}",
        _table(["Checkpoint", "Updates", "Validation"], [[s.path.name, s.updates, _score(s)] for s in sources]),
        _table(["Option of the last stage", "Value"], [row for row in training if row[1] is not None]),
        _TO_FILL_IN,
    ]
    return "\n\n".join(sections)


def _only_recognises(source: ExportSource) -> bool:
    return source.group("model").get("step") == "sign_to_gloss"


def _data_facts(source: ExportSource) -> dict[str, Any]:
    """Say what the model reads and writes. Facts that do not apply are left out."""
    state, facts = source.task_state, dict[str, Any]()
    if source.task == "diverse_sign_translation":
        spec = CorpusSpec.restore(state["corpus"])
        inputs = spec.inputs.values()
        facts["Input"] = " and ".join(
            one.input + (f", {one.feature_size} numbers a frame" if one.feature_size else "") for one in inputs
        )
        facts["Frames a second"] = spec.frame_rate and f"{spec.frame_rate:g}"
        extractors = [one.extractor for one in inputs if one.extractor]
        facts["Input made from video by"] = " and ".join(one.source or one.kind for one in extractors)
        facts["Its version, or weights' digest"] = " and ".join(one.version for one in extractors if one.version)
        facts["Finds sentences with"] = "sentence_model" in state and "a trained model, which it holds"
        if _only_recognises(source):
            return {name: value for name, value in facts.items() if value}
        facts["Output language"] = spec.lang + (", lower-cased and without punctuation" if spec.normalised else "")
        facts["Vocabulary"] = f"{len(spec.vocabulary):,} ({spec.vocabulary.stored['kind']})"
        if text_model := TextModelSpec.of(spec.vocabulary):
            facts["Pieces and sizes of the text model"] = text_model.name
    elif source.task == "translation":
        record = state[CARRIED_FILES]
        facts["Languages"] = " to ".join(record["languages"])
        facts["Dictionary entries"] = " and ".join(f"{len(symbols):,}" for symbols in dictionary_symbols(record))
        facts["Text preparation"] = ", ".join(f"{key}={value}" for key, value in text_settings(record).items())
        facts["Trained for a wait-k of"] = source.group("model").get("wait_k")
    elif "look_ahead" in source.group("task"):
        facts["Words of look-ahead"] = str(source.group("task")["look_ahead"])
        facts["Labels"] = "treebank" in state and len(LabelSpec.restore(state["treebank"]).labels.stored["symbols"])
    return {name: value for name, value in facts.items() if value}


def _score(source: ExportSource) -> str:
    metric = source.group("checkpoint").get("best_checkpoint_metric", "loss")
    return "not recorded" if source.validation_score is None else f"{metric} {source.validation_score:g}"


def _table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    return tabulate([[_escape(cell) for cell in row] for row in rows], header, "github", disable_numparse=True)


def _escape(value: Any) -> str:
    """Show `value` as text, whatever Markdown or HTML it holds."""
    text = ", ".join(map(str, value)) if isinstance(value, list) else " ".join(str(value).split())
    return "".join(f"\\{character}" if character in "\\`*<>[]|&" else character for character in text)
