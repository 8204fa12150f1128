"""The task behind `--task constituent_label_prediction` (ICLP). It trains with fairseq's own cross-entropy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Optional

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.tasks import FairseqTask, register_task
from torch import Tensor

from fairseq_divslt.data.dictionary import VocabularyDictionary
from fairseq_divslt.data.label_corpus import LabelSpec, read_split, read_stored_spec
from fairseq_divslt.data.label_dataset import LabelDataset
from fairseq_divslt.errors import UserError
from fairseq_divslt.metrics.labels import LabelCounts
from fairseq_divslt.options import option
from fairseq_divslt.tasks.counts import counts_to_log, log_from_counts
from fairseq_divslt.text.vocabulary import PAD, SPECIALS


@dataclass
class LabelTaskConfig(FairseqDataclass):
    data: Optional[str] = option(None, "folder made by `divslt simul prepare-trees`")  # noqa: UP045 - as fairseq needs
    look_ahead: int = option(1, "1: a word is read before its label is predicted; 0: only the words before it are")
    report_labels: str = option("S,VP", "labels whose precision, recall and F1 validation logs")


@register_task("constituent_label_prediction", dataclass=LabelTaskConfig)
class ConstituentLabelTask(FairseqTask):
    cfg: LabelTaskConfig

    def __init__(self, cfg: LabelTaskConfig, **kwargs: Any) -> None:
        if cfg.look_ahead not in (0, 1):
            raise UserError(f"--look-ahead is 0 or 1, not {cfg.look_ahead}.")
        super().__init__(cfg)
        self.state.add_factory("treebank", lambda: read_stored_spec(Path(cfg.data or ".")))

    @cached_property
    def spec(self) -> LabelSpec:
        """The checkpoint's, where one is loaded for inference, and else the data's."""
        return LabelSpec.restore(self.state.treebank)

    @cached_property
    def target_dictionary(self) -> VocabularyDictionary:
        return VocabularyDictionary(self.spec.labels)

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        if not (getattr(cfg, "_name", None) or "").startswith("iclp_"):
            raise UserError("--task constituent_label_prediction needs --arch iclp_lstm.")
        return super().build_model(cfg, from_checkpoint)

    def load_dataset(self, split: str, *args: Any, **kwargs: Any) -> None:
        folder = Path(self.cfg.data or ".")
        if read_stored_spec(folder)["lowercase"] != self.spec.lowercase:
            raise UserError(f"{folder} and the checkpoint's own data differ in --keep-case. Prepare the trees alike.")
        self.datasets[split] = LabelDataset(read_split(folder, split), self.spec, self.cfg.look_ahead)

    @torch.no_grad()
    def count_labels(self, sample: dict[str, Any], model: Any) -> Tensor:
        """(labels, 3): how often each is predicted correctly, is predicted, and is the answer."""
        scored = sample["target"] != PAD
        actual, predicted = sample["target"][scored], best_labels(model.eval()(**sample["net_input"])[0][scored])
        found = (actual[actual == predicted], predicted, actual)
        return torch.stack([labels.bincount(minlength=len(self.spec.labels)) for labels in found], 1)

    def score_labels(self, split: str, model: Any) -> dict[str, LabelCounts]:
        """Counts for every label, and for `all` of them. Labels that training never saw count as `<unk>`."""
        self.load_dataset(split)
        data = self.datasets[split]
        batches = data.batch_by_size(data.ordered_indices(), max_tokens=8192)
        counts = torch.stack([self.count_labels(data.collater([data[i] for i in b]), model) for b in batches]).sum(0)
        rows = {"all": counts.sum(0), **dict(zip(self.spec.labels.symbols, counts, strict=True))}
        return {label: LabelCounts(*row.tolist()) for label, row in rows.items() if row.any()}

    def valid_step(self, sample: dict[str, Any], model: Any, criterion: Any) -> Any:
        loss, sample_size, log = super().valid_step(sample, model, criterion)
        return (
            loss,
            sample_size,
            {**log, **counts_to_log("labels", self.count_labels(sample, model).flatten().tolist())},
        )

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        super().reduce_metrics(logging_outputs, criterion)
        symbols = self.spec.labels.symbols

        def metric(index: int, name: str) -> Callable[[list[int]], float]:
            return lambda counts: round(getattr(LabelCounts(*counts[3 * index : 3 * index + 3]), name), 4)

        derived = {
            f"{name}_{label}": metric(symbols.index(label), name)
            for label in self.cfg.report_labels.split(",")
            if label in symbols
            for name in ("precision", "recall", "f1")
        }
        derived["accuracy"] = lambda counts: round(sum(counts[::3]) / max(1, sum(counts[2::3])), 4)
        log_from_counts(logging_outputs, "labels", derived)


def best_labels(logits: Tensor) -> Tensor:
    """The likeliest real label at each place."""
    return logits[..., len(SPECIALS) :].argmax(-1) + len(SPECIALS)
