"""Chooses how a sign model is trained, from its architecture, its stage and its corpus. docs/sign.md has the table."""

import math
import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from fairseq.criterions import CRITERION_REGISTRY

from fairseq_divslt.compat.checkpoints import load_state
from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.base import ARCHITECTURES
from fairseq_divslt.tasks.defaults import Options

_EPOCHS, _GLOSS_EPOCHS, _MOST_EPOCHS, _FEWEST_UPDATES = 25, 7, 200, 800
_REWARD_UPDATES, _WARMUP_UPDATES, _UPDATES_BETWEEN_SAVES = 100, 50, 200
_MUON = {"lr": [6e-3], "weight_decay": 0.05, "batch_size": 32}
# Hands have many points, which a model learns by heart unless it is held back.
_WITH_HANDS = {"lr": [1e-2], "weight_decay": 0.3, "part_dropout": 0.15}
_GLOSSES = {"reference_strategy": "pairs", "label_smoothing": 0.1, "clip_norm": 1.0, "max_tokens_valid": 8000}
_GLOSSES_BY_MUON = {"lr": [1e-2], "weight_decay": 0.15, "max_tokens": 2000, "batch_size": None}
_ADAM_RATES = {"mmtlb_tiny": 3e-3, "two_stream_tiny": 3e-3, "divslt_pretrained": 5e-4}
_REWARD = "max_reward_rl"
_STAGE_2 = {"lr": [6e-5], "batch_size": 16, "clip_norm": 1.0, "rl_temperature": 0.5}
_NOT_INHERITED = {"_name", "step", "start_from", "part_dropout"}  # the last depends on the skeleton
_OF_ONE_RUN = ("dropout", "ctc_weight", "freeze_", "lr_scale")  # parts of the names of model flags


def choose_parts(given: Mapping[str, Any]) -> dict[str, str]:
    """Name the criterion and, unless the options that were `given` name one, the optimiser and its schedule."""
    criterion = "gloss_recognition" if given.get("step") == "sign_to_gloss" else "multi_ref_cross_entropy"
    if "optimizer" in given:
        return {"criterion": criterion}
    rewards = given.get("criterion") == _REWARD
    saves_memory = given.get("memory_efficient_fp16") or given.get("memory_efficient_bf16")  # which Muon cannot
    suits_muon = given.get("arch") in ("sign_graph", "divslt_tiny") and not rewards and not saves_memory
    schedule = "fixed" if rewards else "polynomial_decay"
    return {"criterion": criterion, "optimizer": "muon" if suits_muon else "adam", "lr_scheduler": schedule}


def choose_options(given: Mapping[str, Any]) -> Options:
    """Return values for the other options. A command that names its optimiser keeps fairseq's for training."""
    parts = choose_parts(given) | dict(given)
    metric = getattr(CRITERION_REGISTRY.get(parts["criterion"]), "metric", "bleu_mr")
    maximised = given.get("best_checkpoint_metric", metric) in ("bleu_mr", "retrieval")
    options = {"best_checkpoint_metric": metric, "maximize_best_checkpoint_metric": maximised}
    options |= {"fp16_no_flatten_grads": parts["optimizer"] == "muon"}  # Muon needs each matrix by itself
    if given.get("arch") not in ARCHITECTURES or "data" not in given:
        return options  # the task says what is wrong
    start = _start(given)
    inherited = _model_flags(start.model, given["arch"]) if start else {}
    if "optimizer" in given:
        return options | {name: value for name, value in inherited.items() if not any(w in name for w in _OF_ONE_RUN)}
    recipe = _recipe(inherited | parts)
    has_translated = start and getattr(start.criterion, "_name", "") in ("multi_ref_cross_entropy", _REWARD)
    if start and not Path(given["finetune_from_model"]).is_file():  # `start` is this run, which goes on as it began
        recipe["lr"] = list(start.optimization.lr)
    elif has_translated and parts["criterion"] != _REWARD:
        recipe["lr"] = [recipe["lr"][0] / 3]  # or a small corpus makes a translator forget what it has learned
    return options | recipe | inherited


def _start(given: Mapping[str, Any]) -> Any:
    """Return the options of any --finetune-from-model or, if that has gone, of the run that started from it."""
    if not (start := given.get("finetune_from_model")):
        return None
    paths = Path(start), Path(given.get("save_dir", "checkpoints"), "checkpoint_last.pt")
    if paths[0].name.startswith("checkpoint") and paths[0].parent.resolve() == paths[1].parent.resolve():
        raise UserError(f"--finetune-from-model {start} lies where this run would save. Give a new --save-dir.")
    if not (path := next(filter(Path.is_file, paths), None)):
        raise UserError(f"--finetune-from-model: {start} does not exist.")
    return load_state(path)["cfg"]


def _model_flags(trained: Any, arch: str) -> Options:
    if getattr(trained, "_name", None) != arch:
        return {}
    names = {declared.name for declared in fields(ARCHITECTURES[arch])} - _NOT_INHERITED
    flags = {name: value for name in names if (value := trained.get(name)) not in (None, "")}
    if not flags.get("prefix_share"):  # pre-training has to give 0
        flags.pop("prefix_share", None)
    if flags.get("mbart_init") == "decoder":  # which brings this layer
        flags["layernorm_embedding"] = True
    return flags | dict.fromkeys(("pretrained_cnn", "pretrained_s3d", "mbart_init"), "none")  # nothing need be fetched


def _recipe(given: Mapping[str, Any]) -> Options:
    """Return the rate, the batches, the length of training and its checkpoints. `given` names all parts."""
    corpus = Corpus(Path(given["data"]))
    spec, arch = corpus.spec, given["arch"]
    of_glosses = bool(spec.glosses) or given.get("inputs") == "gloss" or given.get("step") == "gloss_to_text"
    skeleton = (spec.poses or spec).skeleton
    recipe: Options = {"no_epoch_checkpoints": not given.get("keep_last_epochs"), "adam_betas": "(0.9, 0.98)"}
    recipe["disable_validation"] = "valid" not in corpus.splits and "valid_subset" not in given
    recipe["num_workers"] = int(spec.input == "video" and not of_glosses)
    if rewards := given["criterion"] == _REWARD:
        recipe |= _STAGE_2
    elif given["optimizer"] == "adam":
        recipe |= _GLOSSES if of_glosses else {}
        recipe |= {"lr": [_ADAM_RATES.get(arch, 2e-4)], "weight_decay": 0.05, "clip_norm": 1.0}
        recipe["batch_size"] = 32 if of_glosses or arch.endswith("_tiny") else 8
    else:
        recipe |= _MUON | (_GLOSSES | _GLOSSES_BY_MUON if of_glosses else {})
        if arch == "sign_graph" and skeleton and skeleton.indices("right_hand") and skeleton.indices("body"):
            recipe |= _WITH_HANDS | ({} if given.get("points", "signing") == "signing" else {"part_dropout": 0.0})
    if given.keys() & {"batch_size", "max_tokens"}:
        recipe |= {"batch_size": None, "max_tokens": None}
    chosen = recipe | dict(given)
    if not chosen.get("max_tokens"):  # or fairseq would split an epoch's last batch, and leave one of a clip or two
        recipe["required_batch_size_multiple"] = 1
    per_epoch = _updates_an_epoch(corpus, chosen, of_glosses)
    epochs = max(_GLOSS_EPOCHS if of_glosses else _EPOCHS, min(math.ceil(_FEWEST_UPDATES / per_epoch), _MOST_EPOCHS))
    limits = given.get("max_update"), given.get("max_epoch", 0) * per_epoch
    updates = min(filter(None, limits), default=_REWARD_UPDATES if rewards else epochs * per_epoch)
    last = given.get("max_epoch", 0)  # fairseq saves the last epoch only if the interval divides it
    usual = max(n for n in range(1, max(_UPDATES_BETWEEN_SAVES // per_epoch, 1) + 1) if not last % n)
    interval = math.gcd(given.get("validate_interval") or given.get("save_interval") or usual, last)
    return recipe | {
        **({} if last else {"max_update": updates}),
        "total_num_update": updates,
        "warmup_updates": 0 if rewards else min(_WARMUP_UPDATES, updates // 10),
        **dict.fromkeys(("validate_interval", "save_interval"), interval),
        **{f"{name}_valid": recipe.get(f"{name}_valid", chosen.get(name)) for name in ("batch_size", "max_tokens")},
    }


def _updates_an_epoch(corpus: Corpus, options: Mapping[str, Any], of_glosses: bool) -> int:
    """Count the updates of one epoch under these `options`. With --max-tokens, the count is an estimate."""
    clips, strategy = corpus.clips(options.get("train_subset", "train")), options.get("reference_strategy", "grouped")
    items = [(clip, text) for clip in clips for text in clip.references[: None if strategy == "pairs" else 1]]
    batches = len(items) / (options.get("batch_size") or math.inf)
    if tokens := options.get("max_tokens"):
        if of_glosses and strategy == "grouped":
            items = [(clip, text) for clip in clips for text in clip.references]
        sizes = (len(corpus.spec.encode(text)) + 1 if of_glosses else clip.length for clip, text in items)
        batches = max(batches, 1.1 * sum(sizes) / tokens)  # a tenth of a batch is padding, or is left free
    devices = int(os.environ.get("WORLD_SIZE", 1 if options.get("cpu") else torch.cuda.device_count() or 1))
    workers = options.get("distributed_world_size", devices)
    return math.ceil(batches / workers / options.get("update_freq", [1])[-1]) or 1
