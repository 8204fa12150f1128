"""A one-way LSTM that predicts, from the words or signs so far, where a Meaningful Unit ends."""

from dataclasses import dataclass
from typing import Any

from fairseq.dataclass import FairseqDataclass
from fairseq.models import register_model

from fairseq_divslt.compat.options import option
from fairseq_divslt.models.text.iclp_lstm import IclpLstm


@dataclass
class BoundaryLstmConfig(FairseqDataclass):
    """The flags of `boundary_lstm`. It is small, since it learns from few sentences and from no pretrained model."""

    embed_dim: int = option(64, "width of the embeddings")
    hidden_size: int = option(64, "width of the LSTM")
    layers: int = option(1, "number of LSTM layers")
    dropout: float = option(0.3, "dropout probability before, between and after the layers")


@register_model("boundary_lstm", dataclass=BoundaryLstmConfig)
class BoundaryLstm(IclpLstm):
    """Is ICLP's network, over whole words, with the two labels of a boundary model."""

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> "BoundaryLstm":
        """Build the model for the words and the labels of `task`."""
        return cls(cfg, task.words, task.labels)
