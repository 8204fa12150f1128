"""The task behind `--task constituent_label_prediction`: incremental constituent label prediction (ICLP).

From the words so far, a model predicts the label, such as NP or VP, of the constituent that starts next.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Optional

from fairseq.dataclass import FairseqDataclass
from fairseq.tasks import register_task

from fairseq_divslt.compat.options import option
from fairseq_divslt.corpora.fairseq_data import VocabularyDictionary
from fairseq_divslt.corpora.text.datasets import BertPrefixes, LabelDataset, LabelledPrefixes
from fairseq_divslt.corpora.text.label_corpus import LabelledTokens, LabelSpec, read_split, read_stored_spec
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.text.bert import BertClassifier
from fairseq_divslt.tasks.classification import ClassificationTask


@dataclass
class LabelTaskConfig(FairseqDataclass):
    """The flags of `--task constituent_label_prediction`."""

    data: Optional[str] = option(None, "folder made by `divslt simul prepare-trees`")  # noqa: UP045 - as fairseq needs
    look_ahead: int = option(1, "1: a word is read before its label is predicted; 0: only the words before it are")
    report_labels: str = option("S,VP", "labels whose precision, recall and F1 validation logs")


@register_task("constituent_label_prediction", dataclass=LabelTaskConfig)
class ConstituentLabelTask(ClassificationTask):
    """Trains on a prepared treebank, and keeps that treebank's vocabulary and labels in its checkpoints."""

    cfg: LabelTaskConfig
    architectures = ("iclp_lstm", "iclp_bert")

    def __init__(self, cfg: LabelTaskConfig, **kwargs: Any) -> None:
        if cfg.look_ahead not in (0, 1):
            raise UserError(f"--look-ahead is 0 or 1, not {cfg.look_ahead}.")
        super().__init__(cfg)
        self.reported = cfg.report_labels.split(",")
        self.state.add_factory("treebank", lambda: read_stored_spec(Path(cfg.data or ".")))

    @cached_property
    def spec(self) -> LabelSpec:
        """The vocabulary and the labels: a checkpoint's if one is loaded for inference, and else the data's."""
        return LabelSpec.restore(self.state.treebank)

    @cached_property
    def target_dictionary(self) -> VocabularyDictionary:
        """The labels, as the dictionary that fairseq's criterion expects."""
        return VocabularyDictionary(self.spec.labels)

    def load_dataset(self, split: str, *args: Any, **kwargs: Any) -> None:
        """Load `split` as an example for each prefix if the model is BERT, and for each sentence if it is the LSTM."""
        folder = Path(self.cfg.data or ".")
        if read_stored_spec(folder)["lowercase"] != self.spec.lowercase:
            raise UserError(f"{folder} and the checkpoint's own data differ in --keep-case. Prepare the trees alike.")
        sentences = read_split(folder, split)
        if isinstance(self.model, BertClassifier):
            self.datasets[split] = BertPrefixes(map(self._prefixes, sentences), self.model.inputs)
        else:
            self.datasets[split] = LabelDataset(sentences, self.spec, self.cfg.look_ahead)

    def _prefixes(self, sentence: LabelledTokens) -> LabelledPrefixes:
        labels = self.spec.labels.encode(" ".join(label for _, label in sentence[1:]))
        units = [self.model.inputs.pieces([token]) for token, _ in sentence]
        return LabelledPrefixes(units, list(enumerate(labels, 1 + self.cfg.look_ahead)))
