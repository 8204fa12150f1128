"""A one-way LSTM for incremental constituent label prediction (ICLP), from the subwords read so far."""

from dataclasses import dataclass
from typing import Any

from fairseq.dataclass import FairseqDataclass
from fairseq.models import register_model
from torch import Tensor, nn

from fairseq_divslt.compat.options import option
from fairseq_divslt.models.text.classifier import Classifier
from fairseq_divslt.models.vocabulary_check import mark_vocabulary
from fairseq_divslt.text.vocabulary import PAD, Vocabulary

LstmState = tuple[Tensor, Tensor]


@dataclass
class IclpLstmConfig(FairseqDataclass):
    """The flags of `iclp_lstm`. The default sizes are the ICLP paper's."""

    embed_dim: int = option(512, "width of the embeddings")
    hidden_size: int = option(512, "width of the LSTM")
    layers: int = option(2, "number of LSTM layers")
    dropout: float = option(0.3, "dropout probability before, between and after the layers")


@register_model("iclp_lstm", dataclass=IclpLstmConfig)
class IclpLstm(Classifier):
    """Predicts a constituent label after each subword, so that a stream can feed it one word at a time."""

    def __init__(self, cfg: IclpLstmConfig, vocabulary: Vocabulary, labels: Vocabulary) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(vocabulary), cfg.embed_dim, PAD)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.dropout = nn.Dropout(cfg.dropout)
        between = cfg.dropout if cfg.layers > 1 else 0.0
        self.lstm = nn.LSTM(cfg.embed_dim, cfg.hidden_size, cfg.layers, batch_first=True, dropout=between)
        self.classifier = nn.Linear(cfg.hidden_size, len(labels))
        mark_vocabulary(self, vocabulary.symbols + labels.symbols)

    @classmethod
    def build_model(cls, cfg: IclpLstmConfig, task: Any) -> "IclpLstm":
        """Build the model for the vocabulary and the labels of `task`."""
        return cls(cfg, task.spec.vocabulary, task.spec.labels)

    def forward(self, src_tokens: Tensor, state: LstmState | None = None) -> tuple[Tensor, LstmState]:
        """Read `src_tokens` (sentences, subwords), padded at the end, going on from the LSTM's earlier `state`.

        Return the logits (sentences, subwords, labels) and the new state.
        """
        outputs, after = self.lstm(self.dropout(self.embedding(src_tokens)), state)
        return self.classifier(self.dropout(outputs)), after
