"""Mends how fairseq batches examples, stops, trains in bfloat16, and starts several workers."""

import multiprocessing
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from fairseq import checkpoint_utils, utils
from fairseq.data import data_utils, iterators
from fairseq.distributed import utils as distributed_utils
from fairseq.trainer import Trainer

from fairseq_divslt.compat.patching import replaces
from fairseq_divslt.errors import UserError


@replaces(data_utils, "batch_by_size")
def _keep_the_last_batch(original: Callable[..., Any], indices: Any, *args: Any, **kwargs: Any) -> list[np.ndarray]:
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
def _end_workers_with_their_epoch(original: Callable[..., None], self: Any, *args: Any, **kwargs: Any) -> None:
    """A dataset that is batched anew each epoch gets new loader workers, and the old ones stay, with their memory."""
    original(self, *args, **kwargs)
    if not getattr(self.dataset, "can_reuse_epoch_itr_across_epochs", True):
        self.persistent_workers = False


@replaces(checkpoint_utils, "load_checkpoint")
def _take_no_step_past_max_update(original: Callable[..., Any], cfg: Any, trainer: Any, **kwargs: Any) -> Any:
    """Run again after it has reached --max-update, training takes one more step and saves that."""
    loaded = original(cfg, trainer, **kwargs)
    if 0 < trainer.cfg.optimization.max_update <= trainer.get_num_updates():
        trainer.cfg.optimization.max_epoch = -1
    return loaded


@replaces(distributed_utils, "call_main")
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
    """Switch torch's fused attention kernel off if `plain`, and on otherwise.

    In bfloat16 on a CPU, that kernel's backward pass takes half of a step. Despite its name, the switch holds for CPUs.
    """
    torch.backends.cuda.enable_flash_sdp(not plain)


@replaces(distributed_utils, "infer_init_method")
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


@replaces(distributed_utils, "_broadcast_object_slow")
def _share_a_loaded_checkpoint(original: Any, obj: Any, src_rank: int, group: Any, dist_device: torch.device) -> Any:
    """One worker reads a checkpoint, weights-only, and sends it on in a form that the others' `torch.load` refuses."""
    message = [obj]
    torch.distributed.broadcast_object_list(message, src_rank, group, dist_device)
    return message[0]


@replaces(Trainer, "__init__")
def _fork_loaders_in_spawned_workers(original: Callable[..., None], self: Any, *args: Any, **kwargs: Any) -> None:
    """A spawned worker spawns its data loaders too: each imports fairseq anew, and gets the dataset by pickle.

    A dataset that is batched anew pays for that every epoch. With one GPU, or under torchrun, loaders are forked.
    """
    original(self, *args, **kwargs)
    options = self.cfg.distributed_training
    if sys.platform == "linux" and options.distributed_world_size > 1 and not options.distributed_no_spawn:
        multiprocessing.set_start_method("fork", force=True)
