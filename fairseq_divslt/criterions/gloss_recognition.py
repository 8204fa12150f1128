"""The first step of the gloss-based systems trains a recogniser, by its CTC losses alone."""

import argparse
from dataclasses import dataclass
from typing import Any

from fairseq.criterions import register_criterion
from fairseq.dataclass import FairseqDataclass
from omegaconf import II

from fairseq_divslt.compat.options import option
from fairseq_divslt.criterions.multi_ref_cross_entropy import CrossEntropyConfig, Loss, MultiRefCrossEntropy
from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.errors import UserError


@dataclass
class RecognitionConfig(FairseqDataclass):
    """Accepts the option of Stage 1, so that all steps can share their flags."""

    label_smoothing: float = option(0.0, "has no effect on recognition")
    best_checkpoint_metric: str = II("checkpoint.best_checkpoint_metric")


@register_criterion("gloss_recognition", dataclass=RecognitionConfig)
class GlossRecognition(MultiRefCrossEntropy):
    """A clip's loss is the weighted sum of the losses that the model puts on its glosses. Its texts are not read."""

    translates = False

    @classmethod
    def add_args(cls, parser: argparse.ArgumentParser) -> None:
        """Add the options, and choose the best checkpoint by its word error rate unless the user names a metric."""
        super().add_args(parser)
        parser.set_defaults(best_checkpoint_metric="gloss_wer", maximize_best_checkpoint_metric=False)

    def __init__(self, task: Any, cfg: RecognitionConfig) -> None:
        super().__init__(task, CrossEntropyConfig())
        if (model := getattr(task, "model_in_training", None)) is None or model.translates:
            raise UserError("--criterion gloss_recognition trains --arch mmtlb or two_stream, at --step sign_to_gloss.")
        if cfg.best_checkpoint_metric == "bleu_mr":
            raise UserError("a recogniser does not translate. Give --best-checkpoint-metric gloss_wer or loss.")

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> Loss:
        """Count each clip once, however many references it has."""
        return super().forward(model, {**sample, "reference_counts": sample["reference_counts"].clamp(max=1)}, reduce)

    def objective(self, model: Any, encoded: Encoded, sample: dict[str, Any]) -> Loss:
        """Return the sum of the clips' losses, and their number."""
        losses, log = self.extra_losses(model, encoded, sample)
        loss, clips = losses.sum(), sample["nsentences"]
        glosses = sum(len(line.split()) for line in sample["glosses"])
        return (
            loss,
            clips,
            {**log, "loss": loss.detach(), "ntokens": glosses, "nsentences": clips, "sample_size": clips},
        )
