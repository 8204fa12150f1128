"""Makes fairseq-train stop at --max-update when it is run again, and train in bfloat16 without a TPU."""

from collections.abc import Callable
from typing import Any

import torch
from fairseq import checkpoint_utils, utils
from fairseq.distributed import utils as distributed_utils

from fairseq_divslt.compat.patching import replaces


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
