"""Makes training with several worker processes run, whether torchrun starts them or fairseq spawns them."""

import multiprocessing
import os
import sys
from collections.abc import Callable
from typing import Any

import torch
from fairseq.distributed import utils as distributed_utils
from fairseq.trainer import Trainer

from fairseq_divslt.compat.patching import replaces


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
