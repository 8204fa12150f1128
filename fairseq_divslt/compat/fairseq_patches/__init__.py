"""Workarounds for faults of fairseq, applied when this module is imported. tests/test_compat.py has a test of each.

Two more faults need no patch. fairseq's diverse beam search crashes in one build and is barely diverse in the
other, so our tasks build `decoding.generator.Generator` from the same flags. SimulEval's faults are steered around
in `simul.agent`.
"""

import argparse
import functools
import os
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any

import numpy as np
import torch
from fairseq import checkpoint_utils, utils
from fairseq.data import data_utils, iterators
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from fairseq.models.transformer import transformer_config
from fairseq.modules import SinusoidalPositionalEmbedding

from fairseq_divslt.compat.full_disk import naming_a_full_disk
from fairseq_divslt.compat.plain_data import PlainArray, PlainType, plain_eval, plain_values
from fairseq_divslt.errors import UserError


def _wraps(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Put the decorated function in place of `owner.name`. It gets the original as its first argument."""

    def install(replacement: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            return replacement(original, *args, **kwargs)

        setattr(owner, name, patched)

    return install


# From torch 2.6 on, `torch.load` admits only plain data and tensors. fairseq keeps the options of its older
# models in a Namespace, which is inert. Loading stays weights-only.
torch.serialization.add_safe_globals([argparse.Namespace])


def _number(kind: Any, content: bytes) -> Any:
    return plain_values(kind, content)[0]


# fairseq passes many options through `eval`, such as a Transformer's --adaptive-softmax-cutoff, and a checkpoint
# holds its options. Importing fairseq has imported all of its tasks and models.
for _name, _module in list(sys.modules.items()):
    if _name.startswith("fairseq.") and hasattr(_module, "__file__"):
        vars(_module).setdefault("eval", plain_eval)


@_wraps(checkpoint_utils, "load_checkpoint_to_cpu")
def _admit_arrays_of_numbers(original: Callable[..., Any], path: str, *args: Any, **kwargs: Any) -> Any:
    """Training with --eval-bleu leaves numpy arrays among a checkpoint's meters, which `torch.load` refuses."""
    stand_ins: list[Any] = [(PlainType, "numpy.dtype"), (PlainArray, "numpy.ndarray")]
    for module in ("numpy.core.multiarray", "numpy._core.multiarray"):
        stand_ins += [(PlainArray, f"{module}._reconstruct"), (_number, f"{module}.scalar")]
    try:
        with torch.serialization.safe_globals(stand_ins):
            return original(path, *args, **kwargs)
    except pickle.UnpicklingError as error:  # torch's own message advises switching the check off
        asked = re.search(r"GLOBAL (\S+)", str(error))
        raise UserError(
            f"{path} is no checkpoint, or holds more than weights and plain data"
            f"{f' (it asks for {asked[1]})' if asked else ''}, and so is not loaded."
        ) from None


@_wraps(checkpoint_utils, "load_checkpoint")
def _leave_a_finished_model_alone(original: Callable[..., Any], cfg: Any, trainer: Any, **kwargs: Any) -> Any:
    """Run again after it has reached --max-update, training takes one more step and saves that."""
    loaded = original(cfg, trainer, **kwargs)
    if 0 < trainer.cfg.optimization.max_update <= trainer.get_num_updates():
        trainer.cfg.optimization.max_epoch = -1
    return loaded


@_wraps(PathManager, "copy")
def _copy_checkpoints_whole(original: Callable[..., Any], source: str, target: str, overwrite: bool = False) -> Any:
    """A checkpoint is saved whole or not at all, but a kill while it is copied to checkpoint_last.pt ends the run."""
    if not PathManager.supports_rename(target):
        return original(source, target, overwrite)
    with _saving(target):
        original(source, f"{target}.tmp", True)
    return Path(f"{target}.tmp").replace(target)


@_wraps(checkpoint_utils, "torch_persistent_save")
def _save_or_name_a_full_disk(
    original: Callable[..., None], state: Any, target: Any, *args: Any, **kwargs: Any
) -> None:
    with _saving(target):
        original(state, target, *args, **kwargs)


@contextmanager
def _saving(target: str) -> Iterator[None]:
    try:
        with naming_a_full_disk(Path(target)):
            yield
    except UserError:
        Path(f"{target}.tmp").unlink(missing_ok=True)
        raise


@_wraps(data_utils, "batch_by_size")
def _keep_the_last_batch(original: Callable[..., Any], indices: Any, *args: Any, **kwargs: Any) -> list[np.ndarray]:
    """fairseq-fixed drops a last batch whose size is no multiple of --required-batch-size-multiple."""
    indices = indices if isinstance(indices, np.ndarray) else np.fromiter(indices, dtype=np.int64)
    if not len(indices):
        return []
    batches = list(original(indices, *args, **kwargs))
    rest = indices[sum(map(len, batches)) :]
    return [*batches, rest] if len(rest) else batches


@_wraps(iterators.EpochBatchIterator, "__init__")
def _end_workers_with_their_epoch(original: Callable[..., None], self: Any, *args: Any, **kwargs: Any) -> None:
    """A dataset that is batched anew each epoch gets new loader workers, and the old ones stay, with their memory."""
    original(self, *args, **kwargs)
    if not getattr(self.dataset, "can_reuse_epoch_itr_across_epochs", True):
        self.persistent_workers = False


@_wraps(transformer_config.TransformerConfig, "__init__")
def _own_the_nested_configs(original: Callable[..., None], self: Any, *args: Any, **kwargs: Any) -> None:
    """Every TransformerConfig shares its default `encoder`, `decoder` and `quant_noise`, and so their sizes.

    The default is the class itself in fairseq-fixed, and one instance in 0.12.3.
    """
    original(self, *args, **kwargs)
    for name in ("encoder", "decoder", "quant_noise"):
        default = transformer_config.TransformerConfig.__dataclass_fields__[name].default
        if getattr(self, name) is default:
            setattr(self, name, default() if isinstance(default, type) else type(default)())


@_wraps(SinusoidalPositionalEmbedding, "__init__")
def _store_no_placeholder(original: Callable[..., None], self: Any, *args: Any, **kwargs: Any) -> None:
    """0.12.3 saves and demands an uninitialised buffer that fairseq-fixed lacks, and so refuses its checkpoints."""
    original(self, *args, **kwargs)
    if hasattr(self, "_float_tensor"):
        self.register_buffer("_float_tensor", self._float_tensor, persistent=False)


@_wraps(SinusoidalPositionalEmbedding, "_load_from_state_dict")
def _skip_the_placeholder(original: Callable[..., None], self: Any, state: Any, prefix: str, *args: Any) -> None:
    state.pop(f"{prefix}_float_tensor", None)
    original(self, state, prefix, *args)


@_wraps(distributed_utils, "infer_init_method")
def _run_under_torchrun_on_cpus(original: Callable[..., None], cfg: Any, *args: Any, **kwargs: Any) -> None:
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


@_wraps(distributed_utils, "call_main")
def _train_in_bfloat16_without_a_tpu(original: Callable[..., None], cfg: Any, *args: Any, **kwargs: Any) -> None:
    """--bf16 switches on --tpu, and then crashes, though the trainer does bfloat16 on CPUs and GPUs too."""
    if cfg.common.bf16 and utils.xm is None:
        for group in cfg.values():
            if getattr(group, "tpu", False):
                group.tpu = False
        if cfg.common.cpu or not torch.cuda.is_available():
            prefer_plain_attention(True)
    original(cfg, *args, **kwargs)


def prefer_plain_attention(plain: bool) -> None:
    """In bfloat16 on a CPU, the fused kernel's backward pass takes half of a step. The switch holds for CPUs too."""
    torch.backends.cuda.enable_flash_sdp(not plain)


@_wraps(distributed_utils, "_broadcast_object_slow")
def _share_a_loaded_checkpoint(original: Any, obj: Any, src_rank: int, group: Any, dist_device: torch.device) -> Any:
    """One worker reads a checkpoint, weights-only, and sends it on in a form that the others' `torch.load` refuses."""
    message = [obj]
    torch.distributed.broadcast_object_list(message, src_rank, group, dist_device)
    return message[0]


@_wraps(utils, "import_user_module")
def _accept_any_path_to_us(original: Callable[..., None], args: Any) -> None:
    """--user-dir refuses a package that is already imported under another spelling of its path."""
    user_dir = getattr(args, "user_dir", None)
    here = Path(__file__).resolve().parents[2]
    if user_dir is None or (os.path.normpath(user_dir) != here.name and Path(user_dir).resolve() != here):
        original(args)


@_wraps(sys, "excepthook")
def _show_user_errors_plainly(
    original: Callable[..., None], kind: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    """fairseq and SimulEval show a traceback for any error, and fairseq wraps some in a misleading one."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, UserError):
        cause = cause.__context__
    if cause is None:
        original(kind, error, traceback)
    else:  # a data-loading worker puts its traceback in front of the message
        print(f"error: {str(cause).split(f'{UserError.__name__}: ')[-1].strip()}", file=sys.stderr)
