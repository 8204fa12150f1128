"""Random fairseq translators of any task, saved as `fairseq-train` saves them, with dictionaries of our choosing."""

import torch
from fairseq import tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from omegaconf import OmegaConf
from tiny import TRANSFORMER, parse

from fairseq_divslt.text.vocabulary import BOS, EOS, UNK


def write_dictionaries(folder, **symbols):
    """Write dict.LANGUAGE.txt for each keyword."""
    folder.mkdir(exist_ok=True)
    for language, listed in symbols.items():
        (folder / f"dict.{language}.txt").write_text("".join(f"{symbol} 1\n" for symbol in dict.fromkeys(listed)))
    return folder


def save_translator(path, data, flags, seed=0):
    """Save at `path` the model that `fairseq-train DATA FLAGS` would begin with, made livelier by larger weights."""
    cfg = convert_namespace_to_omegaconf(parse(f"{data} {TRANSFORMER} {flags}"))
    torch.manual_seed(seed)
    model = tasks.setup_task(cfg.task).build_model(cfg.model)
    for name, parameter in model.named_parameters():
        parameter.data += (
            0.02 if parameter.dim() == 1 else 0.5 if "encoder_attn" in name else 0.15
        ) * torch.randn_like(parameter)
        if "output_projection" in name:
            parameter.data[[BOS, UNK]] = 0
            parameter.data[EOS] *= 1.3
    history = [{"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}, "num_updates": 0}]
    state = {"args": None, "cfg": OmegaConf.to_container(cfg, enum_to_str=True), "model": model.state_dict()}
    torch.save(state | {"optimizer_history": history, "extra_state": {"train_iterator": {"epoch": 1}}}, path)
    return path
