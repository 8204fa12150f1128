"""BERT with a classifier on its [CLS] token, which reads the source words that have arrived so far: a prefix."""

import logging
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.models import register_model
from torch import Tensor, nn

from fairseq_divslt.compat.options import option
from fairseq_divslt.compat.pretrained import load_tokenizer, loading_pretrained
from fairseq_divslt.errors import import_extra
from fairseq_divslt.models.text.classifier import Classifier
from fairseq_divslt.models.vocabulary_check import mark_vocabulary
from fairseq_divslt.text.label_tokens import MARKS, BertInputs

logger = logging.getLogger(__name__)

_DEFAULT_BERT = "google-bert/bert-base-uncased"


@dataclass
class BertClassifierConfig(FairseqDataclass):
    """The flags of `iclp_bert` and `boundary_bert`."""

    pretrained_bert: str = option(_DEFAULT_BERT, "a Hugging Face model of BERT's architecture, or its folder")
    dropout: float = option(0.1, "dropout probability, in BERT and before the classifier")


class BertClassifier(Classifier):
    """Gives a prefix one of `labels`. `stored` holds BERT's configuration and tokenizer, as plain data."""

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
            bert, stored = _load(cfg.pretrained_bert, dropouts)
            task.state.merge_state_dict({"bert": stored})
        return cls(bert, stored, task.target_dictionary.symbols, cfg.dropout)

    def forward(self, src_tokens: Tensor, src_lengths: Tensor) -> tuple[Tensor, None]:
        """Return the logits (prefixes, 1, labels) for `src_tokens` (prefixes, pieces), which are padded at the end."""
        real = torch.arange(src_tokens.size(1), device=src_tokens.device) < src_lengths[:, None]
        separators = (src_tokens == self.inputs.separator).long()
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


def _load(name: str, dropouts: dict[str, float]) -> tuple[Any, dict[str, Any]]:
    with loading_pretrained("BERT", name, _DEFAULT_BERT) as transformers, torch.random.fork_rng(devices=[]):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False, **dropouts)
        if config.model_type != "bert":
            raise ValueError(f"it is a model of type {config.model_type}")
        backend = getattr(load_tokenizer(transformers, name), "backend_tokenizer", None)
        if backend is None or None in map(backend.token_to_id, MARKS):
            raise ValueError(f"it needs a fast tokenizer with {', '.join(MARKS)}")
        bert, report = transformers.BertModel.from_pretrained(
            name, config=config, add_pooling_layer=False, output_loading_info=True
        )
        if missing := sorted(report["missing_keys"]):
            raise ValueError(f"it lacks {missing[0]}")
    logger.info("loaded BERT from %s", name)
    return bert.float(), {"config": {key: getattr(config, key) for key in _SHAPE}, "tokenizer": backend.to_str()}
