"""The task behind `--task boundary_prediction`: whether a Meaningful Unit ends after a source prefix.

A Meaningful Unit is a shortest run of source words whose translation the later words do not change.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, Optional

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.tasks import register_task
from torch import Tensor

from fairseq_divslt.compat.options import option
from fairseq_divslt.corpora.fairseq_data import VocabularyDictionary
from fairseq_divslt.corpora.text.datasets import BertPrefixes, LabelledPrefixes, TaggedSentences
from fairseq_divslt.corpora.text.unit_corpus import Units, read_units
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.text.boundary_lstm import BoundaryLstm
from fairseq_divslt.storage.manifests import check_version
from fairseq_divslt.tasks.classification import ClassificationTask
from fairseq_divslt.text.label_tokens import Pieces, label_tokens
from fairseq_divslt.text.vocabulary import PAD, Vocabulary, by_frequency

_LABELS = Vocabulary({"kind": "words", "symbols": ["inside", "boundary"]})
INSIDE, BOUNDARY = _LABELS.encode("inside boundary")
_VERSION = 1


@dataclass
class BoundaryTaskConfig(FairseqDataclass):
    """The flags of `--task boundary_prediction`."""

    data: Optional[str] = option(None, "folder made by `divslt simul prepare-units`")  # noqa: UP045 - as fairseq needs
    look_ahead: int = option(
        2, "words after a boundary that are read before it is predicted: 1 or 2, or for the LSTM 0"
    )


@register_task("boundary_prediction", dataclass=BoundaryTaskConfig)
class BoundaryTask(ClassificationTask):
    """Labels each prefix of a sentence as ending `inside` a unit, or at a `boundary`."""

    cfg: BoundaryTaskConfig
    architectures = ("boundary_bert", "boundary_lstm")
    labels = _LABELS
    reported = ("boundary",)

    def __init__(self, cfg: BoundaryTaskConfig, **kwargs: Any) -> None:
        if cfg.look_ahead not in (0, 1, 2):
            raise UserError(f"--look-ahead is 1 or 2, or for boundary_lstm 0, not {cfg.look_ahead}.")
        super().__init__(cfg)
        self.state.merge_state_dict({"version": _VERSION})
        self.state.add_factory("words", self._learn_words)

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        """Build the model. BERT takes the words that it looks ahead to as its second segment, and so needs some."""
        if getattr(cfg, "_name", None) == "boundary_bert" and not self.cfg.look_ahead:
            raise UserError("for boundary_bert, --look-ahead is 1 or 2, not 0.")
        return super().build_model(cfg, from_checkpoint)

    @cached_property
    def words(self) -> Vocabulary:
        """The LSTM's vocabulary: a checkpoint's if one is loaded for inference, and else the training split's."""
        return Vocabulary(self.state.words)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take on a checkpoint's task state, unless a newer release wrote it."""
        check_version(state_dict["version"], _VERSION, "the checkpoint")
        super().load_state_dict(state_dict)

    @cached_property
    def target_dictionary(self) -> VocabularyDictionary:
        """The two labels, as the dictionary that fairseq's criterion expects."""
        return VocabularyDictionary(_LABELS)

    def word_pieces(self, word: str) -> Pieces:
        """Split a source `word` into the ids of BERT's subwords."""
        return self.model.inputs.pieces(label_tokens(word, lowercase=False))

    def load_dataset(self, split: str, *args: Any, **kwargs: Any) -> None:
        """Load `split` with a label for each prefix that --look-ahead more words follow."""
        sentences, ahead = read_units(Path(self.cfg.data or "."), split), self.cfg.look_ahead
        if isinstance(self.model, BoundaryLstm):
            long_enough = [units for units in sentences if sum(map(len, units)) > ahead + 1]
            self.datasets[split] = TaggedSentences(list(map(self._tagged, long_enough)))
        else:
            self.datasets[split] = BertPrefixes(map(self._prefixes, sentences), self.model.inputs, ahead)
        if not len(self.datasets[split]):
            raise UserError(f"{self.cfg.data}: no {split} sentence is longer than the look-ahead.")

    def _learn_words(self) -> dict[str, Any]:
        """Leave out the words that come only once, so that training meets unknown words too."""
        sentences = read_units(Path(self.cfg.data or "."), "train")
        counts = Counter(word for units in sentences for unit in units for word in unit)
        return {"kind": "words", "symbols": [word for word in by_frequency(counts) if counts[word] > 1]}

    def _tagged(self, units: Units) -> tuple[Tensor, Tensor]:
        """Label each word with the place --look-ahead words back. The last is left out, as no segmenter reads it."""
        words = self.words.encode(" ".join(word for unit in units for word in unit))[:-1]
        ends, places = set(accumulate(map(len, units))), range(1 - self.cfg.look_ahead, len(words) + 1)
        targets = [PAD if place < 1 else BOUNDARY if place in ends else INSIDE for place in places]
        return torch.tensor(words), torch.tensor(targets[: len(words)])

    def _prefixes(self, units: Units) -> LabelledPrefixes:
        words = [self.word_pieces(word) for unit in units for word in unit]
        ends = set(accumulate(map(len, units)))
        lengths = range(1, len(words) - self.cfg.look_ahead + 1)
        return LabelledPrefixes(words, [(length, BOUNDARY if length in ends else INSIDE) for length in lengths])
