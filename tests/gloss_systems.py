"""Builds `mmtlb` and `two_stream` without fairseq's parser, which takes longer than these tiny models do."""

import torch
from fairseq.models import MODEL_DATACLASS_REGISTRY, MODEL_REGISTRY
from tiny import Sign

from fairseq_divslt.corpora.sign.dataset import InputLimits
from fairseq_divslt.criterions.supervised import (
    CrossEntropyConfig,
    GlossRecognition,
    MultiRefCrossEntropy,
    RecognitionConfig,
)
from fairseq_divslt.tasks.diverse_sign_translation import DiverseSignTranslationTask, SignTaskConfig

SMALLEST = {"head_dim": 8, "head_ffn_dim": 8, "embed_dim": 8, "ffn_embed_dim": 8, "attention_heads": 2}
SMALLEST |= {"frame_size": 16, "dropout": 0.0, "head_dropout": 0.0, "temporal_blocks": 1}
_TASK = {"train_subset": "train", "valid_subset": "valid", "disable_validation": False, "seed": 1}
_TASK |= {"cpu": True, "fp16": False, "bf16": False, "no_augment": True, "valid_beam": 1, "valid_beam_groups": 1}


class System(Sign):
    """The task, model and Stage 1 criterion for `arch` with these `options`, which are named as in the model."""

    def __init__(self, data, arch="two_stream_tiny", strategy="grouped", **options):
        torch.manual_seed(0)
        self.task = task = DiverseSignTranslationTask(
            SignTaskConfig(data=str(data), reference_strategy=strategy, **_TASK)
        )
        cfg = MODEL_DATACLASS_REGISTRY[arch](_name=arch, **options)
        self.model = task.model_in_training = MODEL_REGISTRY[arch].build_model(cfg, task)
        self.model.load_pretrained()
        task._limits = InputLimits(cfg.frame_size, cfg.max_frames, cfg.max_target_positions)
        if self.model.translates:
            self.criterion = MultiRefCrossEntropy(task, CrossEntropyConfig(label_smoothing=0.1))
        else:
            self.criterion = GlossRecognition(task, RecognitionConfig(best_checkpoint_metric="gloss_wer"))
        task.load_dataset("train")
        self.dataset = task.dataset("train")


def shaken(data, arch="two_stream_tiny", **options):
    """The smallest system, with every weight moved off its start, where a zero would hide a slip."""
    system = System(data, arch, **(SMALLEST | options))
    for parameter in system.model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return system
