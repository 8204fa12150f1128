"""Checkpoints of sign models with random weights, which need no training run."""

import torch
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from omegaconf import OmegaConf
from tiny import SMALL, Sign, parse


def save_untrained(data, path, flags="", arch=SMALL):
    """Save what `fairseq-train DATA FLAGS` would start from, with no weight or statistic left at 0 or 1."""
    sign = Sign(data, flags, arch)
    for name, value in sign.model.state_dict().items():
        if name.endswith("running_var"):
            value.uniform_(0.5, 2)
        elif name.endswith(("bias", "running_mean", "norm.weight")):
            value += 0.1 * torch.randn_like(value)
    cfg = convert_namespace_to_omegaconf(
        parse(f"{data} --task diverse_sign_translation {arch} --optimizer adam {flags}")
    )
    state = {"args": None, "cfg": OmegaConf.to_container(cfg, enum_to_str=True), "model": sign.model.state_dict()}
    history = [{"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}, "num_updates": 0}]
    records = {"optimizer_history": history, "extra_state": {"train_iterator": {"epoch": 1}}}
    torch.save(state | records | {"task_state": sign.task.state_dict()}, path)
    return path
