"""Lets a task choose the options that a user leaves out, under `fairseq-train` and `fairseq-hydra-train` alike.

Options go by their flat names, such as `batch_size`. The model's name is `arch`, and the names of the other *parts* of
a run are `criterion`, `optimizer` and `lr_scheduler`.
"""

import argparse
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils
from fairseq.dataclass.configs import FairseqConfig
from fairseq.logging import progress_bar
from fairseq.registry import REGISTRIES
from fairseq.tasks import TASK_DATACLASS_REGISTRY, TASK_REGISTRY, FairseqTask
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf, open_dict

from fairseq_divslt.compat.patching import Function, replaces

Options = dict[str, Any]
_GROUPS = ("common", "distributed_training", "dataset", "optimization", "checkpoint")  # fairseq's, always complete
_NAMED = {"task": "task", "model": "arch", **{part: part for part in ("criterion", "optimizer", "lr_scheduler")}}


class TaskWithDefaults(FairseqTask):
    """A task that knows how it is best trained."""

    @classmethod
    def parts(cls, given: Mapping[str, Any]) -> dict[str, str]:
        """Name the parts to train with, unless the options that were `given` name others."""
        return {"optimizer": "adam", "lr_scheduler": "polynomial_decay"}

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> Options:
        """Return values for options of training. Those that were `given` win."""
        raise NotImplementedError

    @classmethod
    def add_args(cls, parser: Any) -> None:
        """Add the task's options. In fairseq-train, put the defaults in once the command line is known."""
        super().add_args(parser)
        if parser.get_default("update_freq"):  # only fairseq-train has this flag
            parser.parse_known_args = partial(cls._parse, parser)

    @classmethod
    def _parse(cls, parser: argparse.ArgumentParser, args: Any = None, namespace: Any = None) -> Any:
        parse, unset = partial(argparse.ArgumentParser.parse_known_args, parser, args), object()

        def given() -> Options:
            blank = argparse.Namespace(**dict.fromkeys([*parser._defaults, *(a.dest for a in parser._actions)], unset))
            return {name: value for name, value in vars(parse(blank)[0]).items() if value is not unset}

        parts = {part: name for part, name in cls.parts(given()).items() if part not in given()}
        for part, name in parts.items():  # fairseq has added the flags of only those parts that were named
            REGISTRIES[part]["registry"][name].add_args(parser)
        parser.set_defaults(**cls.defaults(given()), **parts)
        return parse(namespace)


def _given_to_hydra(cfg: Any) -> Options:
    """Return the options that the configuration file or the command line names, or that differ from fairseq's."""
    named = set()
    usual: Any = OmegaConf.to_container(OmegaConf.structured(FairseqConfig), enum_to_str=True)
    if HydraConfig.initialized():
        hydra = HydraConfig.get()
        named = {override.lstrip("+").partition("=")[0] for override in hydra.overrides.task}
        for source in getattr(hydra.runtime, "config_sources", ()):
            if (file := Path(source.path, f"{str(hydra.job.config_name).removesuffix('.yaml')}.yaml")).is_file():
                written: Any = OmegaConf.to_container(OmegaConf.load(file))
                named |= {f"{group}.{name}" for group in _GROUPS for name in written.get(group, ())}
    given: Options = {}
    for group, flat_name in _NAMED.items():
        given |= {flat_name if name == "_name" else name: value for name, value in (cfg[group] or {}).items()}
    for group in _GROUPS:
        values: Any = OmegaConf.to_container(cfg[group], enum_to_str=True)
        for name, value in values.items():
            default = usual[group].get(name)
            given.pop(name, None)  # a part may hold a copy
            if f"{group}.{name}" in named or (value != default and not str(default).startswith("${")):
                given[name] = value
    return given


def _start_a_job(original: Function, cfg: Any) -> None:
    """Complete a job's options, and forget the job that ran before it in this process.

    fairseq would keep that one's best score, and so save no best checkpoint, and would add to its TensorBoard logs.
    """
    vars(checkpoint_utils.save_checkpoint).pop("best", None)
    vars(sys.modules["fairseq_cli.train"].should_stop_early).clear()
    while progress_bar._tensorboard_writers:
        progress_bar._tensorboard_writers.popitem()[1].close()
    task = TASK_REGISTRY.get(name := getattr(cfg.task, "_name", None), object)
    if not issubclass(task, TaskWithDefaults) or set(cfg.task) >= set(vars(TASK_DATACLASS_REGISTRY[name]())):
        original(cfg)  # a task that has all its options has been here before
        return
    given = _given_to_hydra(cfg)
    with open_dict(cfg):
        for part, name in task.parts(given).items():
            cfg[part] = {"_name": name, **(cfg[part] or {})}
    original(cfg)
    for name, value in task.defaults(given).items():
        for node in (cfg[group] for group in (*_GROUPS, *_NAMED) if name not in given):
            if node and name in node.keys():  # noqa: SIM118 - `in` alone passes over an option that has no value
                node[name] = value


# Hydra's first job has begun when it imports --user-dir, and completes its options again after that.
if "fairseq_cli.hydra_train" in sys.modules:
    for _module in ("fairseq_cli.hydra_train", "fairseq_cli.train"):
        replaces(sys.modules[_module], "add_defaults")(_start_a_job)
