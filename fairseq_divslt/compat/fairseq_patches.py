"""Workarounds for faults of fairseq, each with its reason. Importing this module applies them all.

docs/install.md lists them for users, and tests/compat has a test of each. Those of the `translation` task are in
`tasks.translation_vocabulary`. fairseq's diverse beam search, which crashes in one build and is barely diverse in the
other, is not patched: our tasks build their own search from the same flags.
"""

import multiprocessing
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from fairseq import checkpoint_utils, tasks, utils
from fairseq.data import data_utils, iterators
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from fairseq.models.transformer.transformer_config import TransformerConfig
from fairseq.modules import SinusoidalPositionalEmbedding
from fairseq.tasks.translation import TranslationTask
from fairseq.trainer import Trainer

from fairseq_divslt.compat.checkpoint_file import evaluate_option, modernise, read_checkpoint
from fairseq_divslt.compat.checkpoints import SavedTask, check_fit
from fairseq_divslt.compat.command_errors import shorten_errors_of_a_command
from fairseq_divslt.compat.patching import Function, replaces
from fairseq_divslt.errors import UserError, naming_a_full_disk

# Checkpoints load without running their code, say why they cannot be used, and are saved whole.

# fairseq passes many options through `eval`, such as a Transformer's --adaptive-softmax-cutoff, and a checkpoint
# holds its options. Importing fairseq has imported all of its tasks and models.
for _name, _module in list(sys.modules.items()):
    if _name.startswith("fairseq.") and hasattr(_module, "__file__"):
        vars(_module).setdefault("eval", evaluate_option)


class _TorchWithOurLoader:
    """torch as fairseq's `checkpoint_utils` sees it. For everyone else, `torch.load` stays what it is."""

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)

    def load(self, file: IO[bytes], map_location: Any = None) -> dict[str, Any]:
        state = read_checkpoint(file, map_location)
        modernise(state)
        return state


checkpoint_utils.torch = _TorchWithOurLoader()
_watcher: ContextVar[Callable[[SavedTask], None]] = ContextVar("watcher of loads", default=lambda saved: None)


@contextmanager
def _watching_loads(watch: Callable[[SavedTask], None]) -> Iterator[None]:
    """Call `watch` for each checkpoint that fairseq reads in the block. fairseq passes no task to where it reads."""
    token = _watcher.set(watch)
    try:
        yield
    finally:
        _watcher.reset(token)


@replaces(checkpoint_utils, "load_checkpoint_to_cpu")
def _announce_each_checkpoint(original: Function, path: str, *args: Any, **kwargs: Any) -> Any:
    state = original(path, *args, **kwargs)
    _watcher.get()(SavedTask.of(path, state))
    return state


@replaces(checkpoint_utils, "load_model_ensemble_and_task")
def _check_checkpoints_for_inference(
    original: Function, filenames: Any, arg_overrides: Any = None, task: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """fairseq-generate brings its task. Without one, as in fairseq-validate, fairseq makes it while it loads."""
    stems = tuple(str(Path(name)).removesuffix(".pt") for name in filenames)  # a shard's name goes on from there
    unchecked: list[SavedTask] = []

    def watch(saved: SavedTask) -> None:
        if not str(saved.path).startswith(stems):
            return  # a model may read a pretrained part of itself, which comes from another task
        if task is None:
            unchecked.append(saved)
        else:
            check_fit(saved, task)

    with _watching_loads(watch):
        models, cfg, used_task = original(filenames, arg_overrides, task, *args, **kwargs)
    for saved in unchecked:
        check_fit(saved, used_task)
    return models, cfg, used_task


@replaces(Trainer, "load_checkpoint")
def _check_checkpoints_for_training(original: Function, trainer: Any, filename: str, *args: Any, **kwargs: Any) -> Any:
    """The trainer hides every failure to load the weights behind one advice: to match the architectures."""
    try:
        with _watching_loads(lambda saved: check_fit(saved, trainer.task)):
            return original(trainer, filename, *args, **kwargs)
    except Exception as error:
        cause = error.__context__ if type(error) is Exception else None
        if isinstance(cause, UserError):
            raise UserError(f"{filename}: {cause}") from None
        if isinstance(cause, RuntimeError) and "Error(s) in loading state_dict" in str(cause):
            first_problem = str(cause).splitlines()[1].strip()[:300]
            cure = "Give the --arch, sizes and data that it was trained with, or start afresh in a new --save-dir."
            raise UserError(f"{filename} does not fit this model ({first_problem}). {cure}") from None
        raise


@replaces(PathManager, "copy")
def _copy_checkpoints_whole(original: Function, source: str, target: str, overwrite: bool = False) -> Any:
    """fairseq copies straight onto checkpoint_last.pt, so a kill at that moment leaves nothing to resume from."""
    if not PathManager.supports_rename(target):
        return original(source, target, overwrite)
    with _saving(target):
        original(source, f"{target}.tmp", True)
        Path(f"{target}.tmp").replace(target)
    return target


@replaces(checkpoint_utils, "torch_persistent_save")
def _save_or_name_a_full_disk(original: Function, state: Any, target: Any, *args: Any, **kwargs: Any) -> None:
    with _saving(target):
        original(state, target, *args, **kwargs)


@contextmanager
def _saving(target: str) -> Iterator[None]:
    """If the block fails in any way, remove the unfinished `target`.tmp, which can be as large as a checkpoint."""
    try:
        with naming_a_full_disk(Path(target)):
            yield
    except BaseException:
        with suppress(OSError):
            Path(f"{target}.tmp").unlink()
        raise


# Commands find this package, name what their data lacks, and keep useless notices to themselves.

_PACKAGE = Path(__file__).resolve().parents[1]


@replaces(utils, "import_user_module")
def _accept_any_path_to_this_package(original: Function, args: Any) -> None:
    """--user-dir refuses a package that is already imported under another spelling of its path."""
    user_dir = getattr(args, "user_dir", None)
    if user_dir is not None and (os.path.normpath(user_dir) == _PACKAGE.name or Path(user_dir).resolve() == _PACKAGE):
        shorten_errors_of_a_command()  # the package may have been imported before the command began
    else:
        original(args)


@replaces(TranslationTask, "load_dataset")
def _name_a_missing_split(original: Function, self: Any, split: str, *args: Any, **kwargs: Any) -> None:
    try:
        original(self, split, *args, **kwargs)
    except FileNotFoundError as error:
        if not str(error).startswith("Dataset not found"):
            raise
        present = sorted({path.name.partition(".")[0] for path in Path(self.cfg.data).glob("*.idx")})
        raise UserError(
            f"{self.cfg.data} has no {split} split from {self.cfg.source_lang} to {self.cfg.target_lang} (it has: "
            f"{', '.join(present) or 'none'}). Prepare it with that split, or name another as --gen-subset or "
            "--valid-subset. With fairseq-fixed, --disable-validation trains without one."
        ) from None


@replaces(tasks, "setup_task")
def _name_a_folder_that_is_no_data_bin(original: Function, cfg: Any, **kwargs: Any) -> Any:
    try:
        return original(cfg, **kwargs)
    except Exception as error:
        if not str(error).startswith("Could not infer language pair"):
            raise
        cure = "Give a data-bin, or --source-lang and --target-lang. For data of another kind, give its --task."
        raise UserError(f"{cfg.data} holds no parallel text from which to infer the language pair. {cure}") from None


# The starts of the notices that fairseq draws from Hydra and torch. No user can act on them, and they drown warnings.
_NOTICES = (
    "hydra.experimental.initialize() is no longer experimental",
    "hydra.experimental.compose() is no longer experimental",
    "The version_base parameter is not specified",
    "In 'config': Usage of deprecated keyword in package header",
    "'config' is validated against ConfigStore schema with the same name",
    "The strict flag in the compose API is deprecated",
    "'pin_memory' argument is set as true but no accelerator is found",
    "Support for mismatched key_padding_mask and attn_mask is deprecated",
)
# Calls that a user's own code may make too. They are hidden only where fairseq makes them.
_DEPRECATED_CALLS = ("torch.cuda.amp.autocast", "torch.cuda.amp.GradScaler")


def hide_notices() -> None:
    """Hide those notices, by their text. Any other warning is still shown."""
    for text in _NOTICES:
        warnings.filterwarnings("ignore", rf"\s*{re.escape(text)}", UserWarning)
    for call in _DEPRECATED_CALLS:
        warnings.filterwarnings("ignore", f"`{re.escape(call)}", FutureWarning, r"fairseq(_cli)?\.")


hide_notices()


# Training batches every example, stops in time, runs in bfloat16, and starts several workers.


@replaces(data_utils, "batch_by_size")
def _keep_the_last_batch(original: Function, indices: Any, *args: Any, **kwargs: Any) -> list[np.ndarray]:
    """fairseq-fixed drops a last batch whose size is no multiple of --required-batch-size-multiple."""
    indices = indices if isinstance(indices, np.ndarray) else np.fromiter(indices, dtype=np.int64)
    if not len(indices):
        return []
    try:
        batches = list(original(indices, *args, **kwargs))
    except (ImportError, ValueError) as error:
        if "Cython components" not in str(error):
            raise
        raise UserError(
            f"fairseq was built for another numpy than {np.__version__}. Build it again: "
            "pip install --force-reinstall --no-deps --no-cache-dir fairseq-fixed==0.12.3.1"
        ) from None
    rest = indices[sum(map(len, batches)) :]
    return [*batches, rest] if len(rest) else batches


@replaces(iterators.EpochBatchIterator, "__init__")
def _end_workers_with_their_epoch(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
    """A dataset that is batched anew each epoch gets new loader workers, and the old ones stay, with their memory."""
    original(self, *args, **kwargs)
    if not getattr(self.dataset, "can_reuse_epoch_itr_across_epochs", True):
        self.persistent_workers = False


@replaces(checkpoint_utils, "load_checkpoint")
def _take_no_step_past_max_update(original: Function, cfg: Any, trainer: Any, **kwargs: Any) -> Any:
    """Run again after it has reached --max-update, training takes one more step and saves that."""
    loaded = original(cfg, trainer, **kwargs)
    if 0 < trainer.cfg.optimization.max_update <= trainer.get_num_updates():
        trainer.cfg.optimization.max_epoch = -1
    return loaded


@replaces(distributed_utils, "call_main")
def _train_in_bfloat16_without_a_tpu(original: Function, cfg: Any, *args: Any, **kwargs: Any) -> None:
    """--bf16 switches on --tpu, and then crashes, though the trainer does bfloat16 on CPUs and GPUs too."""
    if cfg.common.bf16 and utils.xm is None:
        for group in cfg.values():
            if getattr(group, "tpu", False):
                group.tpu = False
        if cfg.common.cpu or not torch.cuda.is_available():
            prefer_plain_attention(True)
    original(cfg, *args, **kwargs)


def prefer_plain_attention(plain: bool) -> None:
    """Switch torch's fused attention kernel off if `plain`, and on otherwise.

    In bfloat16 on a CPU, that kernel's backward pass takes half of a step. Despite its name, the switch holds for CPUs.
    """
    torch.backends.cuda.enable_flash_sdp(not plain)


@replaces(distributed_utils, "infer_init_method")
def _run_under_torchrun_on_cpus(original: Function, cfg: Any, *args: Any, **kwargs: Any) -> None:
    """Without a GPU, fairseq divides by the number of GPUs or trains each worker alone, and asks for NCCL."""
    if torch.cuda.is_available() or int(os.environ.get("WORLD_SIZE", 1)) == 1 or "MASTER_ADDR" not in os.environ:
        original(cfg, *args, **kwargs)
        return
    cfg.distributed_init_method = "env://"
    cfg.distributed_world_size = int(os.environ["WORLD_SIZE"])
    cfg.distributed_rank = int(os.environ["RANK"])
    cfg.distributed_no_spawn = True
    cfg.distributed_backend = "gloo"
    cfg.ddp_backend = "legacy_ddp"


@replaces(distributed_utils, "_broadcast_object_slow")
def _share_a_loaded_checkpoint(
    original: Function, obj: Any, src_rank: int, group: Any, dist_device: torch.device
) -> Any:
    """One worker reads a checkpoint, weights-only, and sends it on in a form that the others' `torch.load` refuses."""
    message = [obj]
    torch.distributed.broadcast_object_list(message, src_rank, group, dist_device)
    return message[0]


@replaces(Trainer, "__init__")
def _fork_loaders_in_spawned_workers(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
    """A spawned worker spawns its data loaders too: each imports fairseq anew, and gets the dataset by pickle.

    A dataset that is batched anew pays for that every epoch. With one GPU, or under torchrun, loaders are forked.
    """
    original(self, *args, **kwargs)
    options = self.cfg.distributed_training
    if sys.platform == "linux" and options.distributed_world_size > 1 and not options.distributed_no_spawn:
        multiprocessing.set_start_method("fork", force=True)


# Transformers of different sizes share a process, and load under either build of fairseq.


@replaces(TransformerConfig, "__init__")
def _unshare_nested_configs(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
    """Every TransformerConfig shares its default `encoder`, `decoder` and `quant_noise`, and so their sizes.

    The default is the class itself in fairseq-fixed, and one instance in 0.12.3.
    """
    original(self, *args, **kwargs)
    for name in ("encoder", "decoder", "quant_noise"):
        default = TransformerConfig.__dataclass_fields__[name].default
        if getattr(self, name) is default:
            setattr(self, name, default() if isinstance(default, type) else type(default)())


@replaces(SinusoidalPositionalEmbedding, "__init__")
def _save_no_placeholder_buffer(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
    """0.12.3 saves and demands an uninitialised buffer that fairseq-fixed lacks, and so refuses its checkpoints."""
    original(self, *args, **kwargs)
    if hasattr(self, "_float_tensor"):
        self.register_buffer("_float_tensor", self._float_tensor, persistent=False)


@replaces(SinusoidalPositionalEmbedding, "_load_from_state_dict")
def _ignore_a_saved_placeholder_buffer(
    original: Function, self: Any, state: Any, prefix: str, *args: Any, **kwargs: Any
) -> None:
    state.pop(f"{prefix}_float_tensor", None)
    original(self, state, prefix, *args, **kwargs)
