"""The base class of the models that predict constituent labels and unit boundaries."""

from typing import Any

from fairseq.models import BaseFairseqModel
from torch import Tensor

from fairseq_divslt.models.vocabulary_check import check_vocabulary
from fairseq_divslt.text.vocabulary import SPECIALS


class Classifier(BaseFairseqModel):
    """A model whose `forward` returns a tuple that starts with logits (examples, positions, labels).

    The labels are the symbols of the task's target dictionary.
    """

    def upgrade_state_dict_named(self, state_dict: dict[str, Any], name: str) -> None:
        """Refuse weights that were trained with another vocabulary. fairseq calls this before it loads them."""
        check_vocabulary(self, state_dict)

    def get_normalized_probs(self, net_output: tuple[Tensor, Any], log_probs: bool, sample: Any = None) -> Tensor:
        """Turn what `forward` returned into probabilities, or their logarithms, for fairseq's cross-entropy."""
        logits = net_output[0].float()
        return logits.log_softmax(-1) if log_probs else logits.softmax(-1)


def best_labels(logits: Tensor) -> Tensor:
    """Return the likeliest label at each position of `logits`, leaving out special symbols such as padding."""
    return logits[..., len(SPECIALS) :].argmax(-1) + len(SPECIALS)
