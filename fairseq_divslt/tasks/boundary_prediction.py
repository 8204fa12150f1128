"""The task behind `--task boundary_prediction`: whether a Meaningful Unit ends after a source prefix.

A Meaningful Unit is a shortest run of source words whose translation the later words do not change.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, Optional

from fairseq.dataclass import FairseqDataclass
from fairseq.tasks import register_task

from fairseq_divslt.compat.options import option
from fairseq_divslt.corpora.dictionary import VocabularyDictionary
from fairseq_divslt.corpora.text.prefix_dataset import LabelledPrefixes, PrefixDataset
from fairseq_divslt.corpora.text.unit_corpus import Units, read_units
from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.manifests import check_version
from fairseq_divslt.tasks.classification import ClassificationTask
from fairseq_divslt.text.bert import Pieces
from fairseq_divslt.text.label_tokens import label_tokens
from fairseq_divslt.text.vocabulary import Vocabulary

_LABELS = Vocabulary({"kind": "words", "symbols": ["inside", "boundary"]})
INSIDE, BOUNDARY = _LABELS.encode("inside boundary")
_VERSION = 1


@dataclass
class BoundaryTaskConfig(FairseqDataclass):
    """The flags of `--task boundary_prediction`."""

    data: Optional[str] = option(None, "folder made by `divslt simul prepare-units`")  # noqa: UP045 - as fairseq needs
    look_ahead: int = option(2, "words after a boundary that are read before it is predicted: 1 or 2")


@register_task("boundary_prediction", dataclass=BoundaryTaskConfig)
class BoundaryTask(ClassificationTask):
    """Labels each prefix of a sentence as ending `inside` a unit, or at a `boundary`."""

    cfg: BoundaryTaskConfig
    architectures = ("boundary_bert",)
    reported = ("boundary",)

    def __init__(self, cfg: BoundaryTaskConfig, **kwargs: Any) -> None:
        if cfg.look_ahead not in (1, 2):
            raise UserError(f"--look-ahead is 1 or 2, not {cfg.look_ahead}.")
        super().__init__(cfg)
        self.state.merge_state_dict({"version": _VERSION})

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
        """Load `split` as one example for each prefix that --look-ahead more words follow."""
        sentences = map(self._prefixes, read_units(Path(self.cfg.data or "."), split))
        self.datasets[split] = PrefixDataset(sentences, self.model.inputs, self.cfg.look_ahead)
        if not len(self.datasets[split]):
            raise UserError(f"{self.cfg.data}: no {split} sentence is longer than the look-ahead.")

    def _prefixes(self, units: Units) -> LabelledPrefixes:
        words = [self.word_pieces(word) for unit in units for word in unit]
        ends = set(accumulate(map(len, units)))
        lengths = range(1, len(words) - self.cfg.look_ahead + 1)
        return LabelledPrefixes(words, [(length, BOUNDARY if length in ends else INSIDE) for length in lengths])
