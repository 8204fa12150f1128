"""The base of the tasks that classify source prefixes. They train with fairseq's own cross-entropy."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
from fairseq.tasks import FairseqTask
from fairseq.utils import apply_to_sample
from torch import Tensor

from fairseq_divslt.compat.saved_task import SavedTask
from fairseq_divslt.errors import UserError
from fairseq_divslt.metrics.recognition import LabelCounts
from fairseq_divslt.models.text.classifier import best_labels
from fairseq_divslt.tasks.counts import counts_to_log, log_from_counts
from fairseq_divslt.text.vocabulary import PAD


class ClassificationTask(FairseqTask):
    """A task that labels prefixes with a model of one of its `architectures`.

    Validation logs accuracy, and the precision, recall and F1 of the `reported` labels.
    """

    architectures: Sequence[str]
    reported: Sequence[str]
    model: Any = None  # which turns text into the dataset's pieces

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        """Build the model and keep it, since the datasets split text with its tokenizer."""
        if getattr(cfg, "_name", None) not in self.architectures:
            raise UserError(f"--task {self.cfg._name} needs --arch {' or '.join(self.architectures)}.")
        self.model = super().build_model(cfg, from_checkpoint)
        return self.model

    def check_checkpoint(self, saved: SavedTask) -> None:
        """Refuse to train on from a checkpoint whose BERT numbers its pieces otherwise than --pretrained-bert does."""
        berts = [state["bert"] for state in (saved.state, self.state.state_dict) if "bert" in state]
        pieces = [json.loads(bert["tokenizer"])["model"]["vocab"] for bert in berts]
        if len(pieces) == 2 and pieces[0] != pieces[1]:
            raise UserError(
                f"{saved.path} was trained from a BERT of another vocabulary. "
                "Give the --pretrained-bert that it started from, or start afresh in a new --save-dir."
            )

    def _count(self, target: Tensor, logits: Tensor) -> Tensor:
        """Count how often each label is predicted correctly, is predicted, and is the answer: (labels, 3)."""
        scored = target != PAD
        actual, predicted = target[scored], best_labels(logits[scored])
        found = (actual[actual == predicted], predicted, actual)
        return torch.stack([labels.bincount(minlength=len(self.target_dictionary)) for labels in found], 1)

    @torch.no_grad()
    def score_labels(self, split: str, model: Any) -> dict[str, LabelCounts]:
        """Run `model` on `split`, and return the counts of each label and, under "all", their sums.

        Labels that training never saw count as `<unk>`.
        """
        self.load_dataset(split)
        data, device = self.datasets[split], next(model.parameters()).device
        batches = (data.collater([data[i] for i in b]) for b in data.batch_by_size(data.ordered_indices(), 4096))
        moved = (apply_to_sample(lambda tensor: tensor.to(device), batch) for batch in batches)
        counts = torch.stack([self._count(b["target"], model(**b["net_input"])[0]) for b in moved]).sum(0)
        rows = {"all": counts.sum(0), **dict(zip(self.target_dictionary.symbols, counts, strict=True))}
        return {label: LabelCounts(*row.tolist()) for label, row in rows.items() if row.any()}

    def valid_step(self, sample: dict[str, Any], model: Any, criterion: Any) -> Any:
        """Compute the loss on a batch, and count its labels from the same pass through the model."""
        outputs: list[Any] = []
        with self.model.register_forward_hook(lambda module, args, output: outputs.append(output)):
            loss, sample_size, log = super().valid_step(sample, model, criterion)
        counts = self._count(sample["target"], outputs[0][0])
        return loss, sample_size, {**log, **counts_to_log("labels", counts.flatten().tolist())}

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        """Sum the batches' counts, and log accuracy, precision, recall and F1 from the sums."""
        super().reduce_metrics(logging_outputs, criterion)
        symbols = self.target_dictionary.symbols

        def metric(index: int, name: str) -> Callable[[list[int]], float]:
            return lambda counts: round(getattr(LabelCounts(*counts[3 * index : 3 * index + 3]), name), 4)

        derived = {
            f"{name}_{label}": metric(symbols.index(label), name)
            for label in self.reported
            if label in symbols
            for name in ("precision", "recall", "f1")
        }
        derived["accuracy"] = lambda counts: round(sum(counts[::3]) / max(1, sum(counts[2::3])), 4)
        log_from_counts(logging_outputs, "labels", derived)
