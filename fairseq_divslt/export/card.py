"""Writes a model card: a Markdown page that says what an exported model is, how it was made, and how to use it."""

import shlex
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import torch
from tabulate import tabulate

from fairseq_divslt.compat import carried_files
from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.corpora.text.label_corpus import LabelSpec
from fairseq_divslt.export.sources import ExportSource
from fairseq_divslt.tasks.translation_vocabulary import dictionary_symbols, text_settings
from fairseq_divslt.text.pretrained_model import TextModelSpec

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
        if _only_recognises(source):
            return {name: value for name, value in facts.items() if value}
        facts["Output language"] = spec.lang + (", lower-cased and without punctuation" if spec.normalised else "")
        facts["Vocabulary"] = f"{len(spec.vocabulary):,} ({spec.vocabulary.stored['kind']})"
        if text_model := TextModelSpec.of(spec.vocabulary):
            facts["Pieces and sizes of the text model"] = text_model.name
    elif source.task == "translation":
        record = state[carried_files.KEY]
        facts["Languages"] = " to ".join(record["languages"])
        facts["Dictionary entries"] = " and ".join(f"{len(symbols):,}" for symbols in dictionary_symbols(record))
        facts["Text preparation"] = ", ".join(f"{key}={value}" for key, value in text_settings(record).items())
        facts["Trained for a wait-k of"] = source.group("model").get("wait_k")
    else:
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
