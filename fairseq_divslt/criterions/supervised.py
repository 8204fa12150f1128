"""Stage 1 trains by label-smoothed cross-entropy over every reference, and a recogniser by its CTC losses alone."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from omegaconf import II
from torch import Tensor

from fairseq_divslt.compat.flags import check_flags, flag
from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.errors import UserError
from fairseq_divslt.text.vocabulary import PAD

Loss = tuple[Tensor, int, dict[str, Any]]  # the summed loss, what to divide it by, and what to log

_EXTRA = "extra_"  # marks the model's own losses among what is logged
BITS = 1 / math.log(2)
_LOGGED = {  # what any of our criterions logs: the count that it is divided by, and its scale
    "loss": ("sample_size", BITS),
    "nll_loss": ("ntokens", BITS),
    "reward": ("nsentences", 1),
    "contrastive_loss": ("nsentences", BITS),
    "retrieval": ("nsentences", 100),
}


@dataclass
class CrossEntropyConfig(FairseqDataclass):
    """Declares the one option of Stage 1."""

    label_smoothing: float = flag(0.2, "share of the probability that goes to the other tokens", least=0, below=1)


@register_criterion("multi_ref_cross_entropy", dataclass=CrossEntropyConfig)
class MultiRefCrossEntropy(FairseqCriterion):
    """Encodes each clip once, and scores all its references. Our other criterions replace its `objective`."""

    declaration: type = CrossEntropyConfig  # of its flags
    adds_extra_losses = True  # the model's own, such as CTC
    translates = True  # whether validation should search, and report BLEU
    metric = "bleu_mr"  # chooses the best checkpoint, unless the user names another

    def __init__(self, task: Any, cfg: Any) -> None:
        super().__init__(task)
        check_flags(cfg, self.declaration)
        self.label_smoothing = cfg.label_smoothing
        if not self.translates and cfg.best_checkpoint_metric == "bleu_mr":
            raise UserError(f"--criterion {cfg._name} does not translate. Give --best-checkpoint-metric {self.metric}.")

    def load_state_dict(self, state_dict: Any, strict: bool = True) -> None:
        """Load a criterion's own weights. A model to fine-tune may have none, or those of another corpus or stage."""
        origin = getattr(self.task.model_in_training, "origin", None)
        is_same_corpus = not origin or origin[0].stored() == self.task.spec.stored()
        if state_dict is not None and is_same_corpus and (not origin or state_dict.keys() == self.state_dict().keys()):
            super().load_state_dict(state_dict, strict)

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> Loss:
        """Encode the batch `sample`, and return its summed loss, what to divide that by, and what to log."""
        objective = partial(self.objective, model, sample=sample)
        if "encoded" in sample:  # validation encodes once, for the loss and for the search
            loss, size, log = objective(sample["encoded"])
        else:
            loss, size, log = model(**sample["net_input"], clip_weights=sample["reference_counts"], objective=objective)
        counts = {"sample_size": size, "ntokens": sample["ntokens"], "nsentences": sample["nsentences"]}
        return loss, size, {"loss": loss.detach(), **counts, **log}

    def objective(self, model: Any, encoded: Encoded, sample: dict[str, Any]) -> Loss:
        """Return the cross-entropy of the references, plus the model's extra losses once for each reference."""
        smoothed, nll, _ = self.token_losses(model, encoded, sample)
        extra, log = self.extra_losses(model, encoded, sample)
        loss = smoothed.sum() + (extra * sample["reference_counts"]).sum()
        return loss, sample["ntokens"], log | {"nll_loss": nll.sum().detach()}

    def clip_losses(
        self, model: Any, encoded: Encoded, sample: dict[str, Any], by_reference: Encoded | None = None
    ) -> tuple[Tensor, dict[str, Any]]:
        """Return each clip's share of Stage 1's loss, divided by its number of reference tokens, and what to log."""
        smoothed, nll, clip_of_token = self.token_losses(model, encoded, sample, by_reference)
        extra, log = self.extra_losses(model, encoded, sample)
        summed = (extra * sample["reference_counts"]).index_add(0, clip_of_token, smoothed.flatten())
        return summed / clip_of_token.bincount(), {**log, "nll_loss": nll.sum().detach()}

    def token_losses(
        self, model: Any, encoded: Encoded, sample: dict[str, Any], by_reference: Encoded | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return, for each reference token, the smoothed loss, the plain one, and its clip's place in the batch.

        Given `by_reference`, which has a source for each reference, the decoder reads that and not the clips.
        """
        references, clips = sample["references"], torch.repeat_interleave(sample["reference_counts"])
        real = references != PAD
        sources = torch.arange(len(clips), device=clips.device) if by_reference else clips
        losses = [
            label_smoothed_nll_loss(logits.float().log_softmax(1), references[real], self.label_smoothing, reduce=False)
            for logits in model.translator_logits(by_reference or encoded, references, sources)
        ]
        smoothed, nll = (torch.stack(by_translator).mean(0) for by_translator in zip(*losses, strict=True))
        return smoothed, nll, clips.repeat_interleave(real.sum(1))

    def extra_losses(self, model: Any, encoded: Encoded, sample: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
        """Return each clip's weighted sum of the losses that the model adds, such as CTC, and what to log."""
        total, log = torch.zeros_like(sample["reference_counts"], dtype=torch.float32), {}
        if self.adds_extra_losses:
            for name, (weight, losses) in model.extra_losses(encoded, sample).items():
                total = total + weight * losses
                log[_EXTRA + name] = losses.sum().detach()
        return total, log

    @staticmethod
    def reduce_metrics(logging_outputs: list[dict[str, Any]]) -> None:
        """Log the mean losses over all batches and workers, with the cross-entropies in bits."""
        extra = sorted({key for log in logging_outputs for key in log if key.startswith(_EXTRA)})
        for name, (per, scale) in (_LOGGED | dict.fromkeys(extra, ("nsentences", 1))).items():
            logs = [log for log in logging_outputs if name in log]
            if count := sum(float(log[per]) for log in logs):
                mean = scale * sum(float(log[name]) for log in logs) / count
                metrics.log_scalar(name.removeprefix(_EXTRA), mean, count, round=3)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        """Tell fairseq that it may add up the workers' logs, which is faster than gathering them."""
        return True


@dataclass
class RecognitionConfig(FairseqDataclass):
    """Accepts the option of Stage 1, so that all steps can share their flags."""

    label_smoothing: float = flag(0.0, "has no effect here")
    best_checkpoint_metric: str = II("checkpoint.best_checkpoint_metric")


@register_criterion("gloss_recognition", dataclass=RecognitionConfig)
class GlossRecognition(MultiRefCrossEntropy):
    """A clip's loss is the weighted sum of the losses that the model puts on its glosses. Its texts are not read."""

    declaration, translates, metric = RecognitionConfig, False, "gloss_wer"

    def __init__(self, task: Any, cfg: RecognitionConfig) -> None:
        super().__init__(task, cfg)
        if (model := getattr(task, "model_in_training", None)) is None or model.translates:
            raise UserError("--criterion gloss_recognition trains --arch mmtlb or two_stream, at --step sign_to_gloss.")

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> Loss:
        """Count each clip once, however many references it has."""
        return super().forward(model, {**sample, "reference_counts": sample["reference_counts"].clamp(max=1)}, reduce)

    def objective(self, model: Any, encoded: Encoded, sample: dict[str, Any]) -> Loss:
        """Return the sum of the clips' losses, and their number."""
        losses, log = self.extra_losses(model, encoded, sample)
        return losses.sum(), sample["nsentences"], log | {"ntokens": len(" ".join(sample["glosses"]).split())}
