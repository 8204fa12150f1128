"""LSTMs and BERTs that label a *prefix*: the source words that have arrived so far.

They predict the label of the next constituent (incremental constituent label prediction, ICLP), or whether a
Meaningful Unit ends.
"""

from dataclasses import dataclass
from typing import Any

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.models import BaseFairseqModel, register_model
from torch import Tensor, nn

from fairseq_divslt.compat.flags import flag
from fairseq_divslt.compat.pretrained import load_tokenizer, loading_pretrained
from fairseq_divslt.errors import import_extra, logger
from fairseq_divslt.models.weights import check_vocabulary, load_whole, mark_vocabulary
from fairseq_divslt.text.label_tokens import MARKS, BertInputs
from fairseq_divslt.text.vocabulary import PAD, SPECIALS, Vocabulary

LstmState = tuple[Tensor, Tensor]
_DEFAULT_BERT = "google-bert/bert-base-uncased"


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


@dataclass
class IclpLstmConfig(FairseqDataclass):
    """The flags of `iclp_lstm`. The default sizes are the ICLP paper's."""

    embed_dim: int = flag(512, "width of the embeddings")
    hidden_size: int = flag(512, "width of the LSTM")
    layers: int = flag(2, "number of LSTM layers")
    dropout: float = flag(0.3, "dropout probability before, between and after the layers")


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


@dataclass
class BoundaryLstmConfig(FairseqDataclass):
    """The flags of `boundary_lstm`. It is small, since it learns from few sentences and from no pretrained model."""

    embed_dim: int = flag(64, "width of the embeddings")
    hidden_size: int = flag(64, "width of the LSTM")
    layers: int = flag(1, "number of LSTM layers")
    dropout: float = flag(0.3, "dropout probability before, between and after the layers")


@register_model("boundary_lstm", dataclass=BoundaryLstmConfig)
class BoundaryLstm(IclpLstm):
    """Is ICLP's network, over whole words, with the two labels of a boundary model."""

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> "BoundaryLstm":
        """Build the model for the words and the labels of `task`."""
        return cls(cfg, task.words, task.labels)


@dataclass
class BertClassifierConfig(FairseqDataclass):
    """The flags of `iclp_bert` and `boundary_bert`."""

    pretrained_bert: str = flag(_DEFAULT_BERT, "a Hugging Face model of BERT's architecture, or its folder")
    dropout: float = flag(0.1, "dropout probability, in BERT and before the classifier")


class BertClassifier(Classifier):
    """Labels a prefix from BERT's [CLS] token. `stored` holds BERT's configuration and tokenizer, as plain data."""

    def __init__(self, bert: Any, stored: dict[str, Any], labels: list[str], dropout: float) -> None:
        super().__init__()
        self.bert, self.inputs = bert, BertInputs(stored)
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Linear(bert.config.hidden_size, len(labels))
        mark_vocabulary(self, labels)

    @classmethod
    def build_model(cls, cfg: BertClassifierConfig, task: Any) -> "BertClassifier":
        """Build the model from a checkpoint's description of BERT or, in training, from --pretrained-bert.

        The task's state gets BERT's configuration and tokenizer, so that a checkpoint needs no download.
        """
        dropouts = {"hidden_dropout_prob": cfg.dropout, "attention_probs_dropout_prob": cfg.dropout}
        if stored := task.state.state_dict.get("bert"):
            transformers = import_extra("transformers", "pretrained")
            config = transformers.BertConfig(**{**stored["config"], **dropouts})
            bert = transformers.BertModel(config, add_pooling_layer=False)
        else:
            bert, stored = load_bert(cfg.pretrained_bert, dropouts)
            task.state.merge_state_dict({"bert": stored})
        return cls(bert, stored, task.target_dictionary.symbols, cfg.dropout)

    def forward(self, src_tokens: Tensor, src_lengths: Tensor) -> tuple[Tensor, None]:
        """Return the logits (prefixes, 1, labels) for `src_tokens` (prefixes, pieces), which are padded at the end."""
        real = torch.arange(src_tokens.size(1), device=src_tokens.device) < src_lengths[:, None]
        separators = src_tokens.eq(self.inputs.separator).long()
        segments = (separators.cumsum(1) - separators).clamp(max=1)
        states = self.bert(input_ids=src_tokens, attention_mask=real, token_type_ids=segments).last_hidden_state
        return self.classifier(self.dropout(states[:, :1])), None


@register_model("iclp_bert", dataclass=BertClassifierConfig)
class IclpBert(BertClassifier):
    """Predicts the label of the constituent that follows a prefix (ICLP)."""


@register_model("boundary_bert", dataclass=BertClassifierConfig)
class BoundaryBert(BertClassifier):
    """Predicts whether a Meaningful Unit ends after a prefix."""


_SHAPE = (
    *("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "hidden_act"),
    *("max_position_embeddings", "type_vocab_size", "layer_norm_eps", "pad_token_id"),
)


def load_bert(name: str, dropouts: dict[str, float]) -> tuple[Any, dict[str, Any]]:
    """Return the pretrained BERT `name`, and its configuration and tokenizer as plain data."""
    with loading_pretrained("BERT", name, _DEFAULT_BERT) as transformers:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False, **dropouts)
        if config.model_type != "bert":
            raise ValueError(f"it is a model of type {config.model_type}")
        backend = getattr(load_tokenizer(transformers, name), "backend_tokenizer", None)
        if backend is None or None in map(backend.token_to_id, MARKS):
            raise ValueError(f"it needs a fast tokenizer with {', '.join(MARKS)}")
        bert = load_whole(transformers.BertModel, name, config=config, add_pooling_layer=False)
    logger.info("loaded BERT from %s", name)
    return bert, {"config": {key: getattr(config, key) for key in _SHAPE}, "tokenizer": backend.to_str()}
