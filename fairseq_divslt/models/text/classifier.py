"""What the label and boundary models have in common."""

from typing import Any

from fairseq.models import BaseFairseqModel
from torch import Tensor

from fairseq_divslt.models.vocabulary_check import check_vocabulary
from fairseq_divslt.text.vocabulary import SPECIALS


class Classifier(BaseFairseqModel):
    """`forward` gives logits (examples, places, labels) first. The labels are those of the task's dictionary."""

    def upgrade_state_dict_named(self, state_dict: dict[str, Any], name: str) -> None:
        check_vocabulary(self, state_dict)

    def get_normalized_probs(self, net_output: tuple[Tensor, Any], log_probs: bool, sample: Any = None) -> Tensor:
        logits = net_output[0].float()
        return logits.log_softmax(-1) if log_probs else logits.softmax(-1)


def best_labels(logits: Tensor) -> Tensor:
    """The likeliest real label at each place."""
    return logits[..., len(SPECIALS) :].argmax(-1) + len(SPECIALS)
