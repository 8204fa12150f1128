"""Builds a text model from transformers' layers, with a row of its embeddings for each piece of the corpus."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_divslt.decoding.decoders import Encoded, PrefixDecoder
from fairseq_divslt.decoding.linear import make_ready
from fairseq_divslt.decoding.pretrained_layers import T5_TYPES
from fairseq_divslt.errors import import_extra
from fairseq_divslt.models.sign.decoder import SignDecoder
from fairseq_divslt.models.sign.text_model.config import TextModelConfig
from fairseq_divslt.models.sign.text_model.encoder import TextEncoder
from fairseq_divslt.models.sign.text_model.searching import SearchStack
from fairseq_divslt.text.pretrained_model import TextModelSpec
from fairseq_divslt.text.vocabulary import BOS, EOS, PAD, Vocabulary


def _layers(transformer: Any) -> Sequence[nn.Module]:
    return list(transformer.block if hasattr(transformer, "block") else transformer.layers)


class PretrainedTextEncoder(TextEncoder):
    """Runs the encoder `transformer` of a transformers model."""

    def __init__(
        self, cfg: TextModelConfig, spec: TextModelSpec, transformer: Any, text: Vocabulary, glosses: Vocabulary | None
    ) -> None:
        super().__init__(cfg, spec.sizes["d_model"], text, glosses, spec.before_source, spec.after_source)
        self.transformer, self.max_states = transformer, spec.sizes.get("max_position_embeddings")

    def embed(self, tokens: Tensor) -> Tensor:
        """Return the embeddings of pieces, which the module scales if the model does."""
        return self.transformer.embed_tokens(tokens)

    def run_layers(self, x: Tensor, real: Tensor) -> Tensor:
        """Turn embeddings (clips, states, width) into states (states, clips, width)."""
        return self.transformer(inputs_embeds=x, attention_mask=real.long()).last_hidden_state.transpose(0, 1)

    def parts(self) -> tuple[nn.Module, Sequence[nn.Module]]:
        """Return the module that holds the Transformer, and its layers, lowest first."""
        return self.transformer, _layers(self.transformer)


class PretrainedTextDecoder(SignDecoder):
    """Runs the decoder `transformer` of a transformers model. It takes the `</s>` that starts a text as its own start.

    The output layer has its own weights, also where the model ties them to the embeddings: transformers 5 no longer
    says in a model's options whether it does.
    """

    def __init__(self, cfg: TextModelConfig, spec: TextModelSpec, transformer: Any, dictionary: Any) -> None:
        super().__init__(dictionary)
        self.transformer, self._spec = transformer, spec
        self.output_projection = nn.Linear(spec.sizes["d_model"], len(dictionary), spec.model_type not in T5_TYPES)
        self._positions = cfg.max_target_positions
        if positions := spec.sizes.get("max_position_embeddings"):
            self._positions = min(self._positions, positions - len(spec.start) + 1)

    @property
    def embed_tokens(self) -> nn.Embedding:
        """Give the embeddings of the pieces, which the encoder shares."""
        return self.transformer.embed_tokens

    def parts(self) -> tuple[nn.Module, Sequence[nn.Module]]:
        """Return the module that holds the Transformer, and its layers, lowest first."""
        return self.transformer, _layers(self.transformer)

    def max_positions(self) -> int:
        """Return the most tokens that a text may have."""
        return self._positions

    def output_layer(self, features: Tensor) -> Tensor:
        """Turn the last layer's states into logits."""
        return self.output_projection(features * self._spec.output_scale)

    def forward(
        self,
        prev_output_tokens: Tensor,
        encoder_out: Encoded,
        incremental_state: dict[str, Any] | None = None,
        features_only: bool = False,
    ) -> tuple[Tensor, None]:
        """Return the logits, or states, after each token; with fairseq's `incremental_state`, only after the last."""
        if incremental_state is not None:
            return self._step(prev_output_tokens, encoder_out, incremental_state), None
        start = prev_output_tokens.new_tensor(self._spec.start).expand(len(prev_output_tokens), -1)
        states = self.transformer(
            input_ids=torch.cat([start, prev_output_tokens[:, 1:]], 1),
            encoder_hidden_states=encoder_out["encoder_out"][0].transpose(0, 1),
            encoder_attention_mask=(~encoder_out["encoder_padding_mask"][0]).long(),
            use_cache=False,
        ).last_hidden_state[:, start.size(1) - 1 :]
        return states if features_only else self.output_layer(states), None

    @property
    def attention_layers(self) -> int:
        """The number of its layers, which all attend to the source."""
        return len(_layers(self.transformer))

    def start_decoding(
        self, encoded: Encoded, temperature: float = 1.0, attention_layer: int | None = None
    ) -> PrefixDecoder:
        """Begin a search, as `SignDecoder` describes. The stack is made anew, since it copies weights that train."""
        stack = SearchStack(self.transformer, self.output_projection, self._spec)
        return stack.start_decoding(encoded, temperature, attention_layer)

    def frozen(self, device: torch.device, precision: str) -> nn.Module:
        """Return a copy of the stack, which decodes on `device` in `precision`."""
        stack = SearchStack(self.transformer, self.output_projection, self._spec)
        return make_ready(deepcopy(stack), device, precision)

    def _step(self, tokens: Tensor, encoded: Encoded, state: dict[str, Any]) -> Tensor:
        """Take a step of fairseq's own generator, with each beam as a sentence. Log-probabilities serve as logits."""
        if not (stored := self.get_incremental_state(state, "search")):
            stored = {"decoder": self.start_decoding(encoded)}
            self.set_incremental_state(state, "search", stored)
        return stored["decoder"].advance(tokens[:, None, -1:])[:, 0]

    def reorder_incremental_state(self, incremental_state: dict[str, Any], new_order: Tensor) -> None:
        """Keep the beams that fairseq's own generator has chosen."""
        if stored := self.get_incremental_state(incremental_state, "search"):
            stored["decoder"].keep_rows(new_order)


def build_pretrained(
    cfg: TextModelConfig, spec: TextModelSpec, dictionary: Any, glosses: Vocabulary | None
) -> tuple[TextEncoder, Any]:
    """Build the encoder and the decoder that `spec` describes, with random weights."""
    transformers = import_extra("transformers", "pretrained")
    dropout = {"dropout_rate" if spec.model_type in T5_TYPES else "dropout": cfg.dropout}
    ids = {"pad_token_id": PAD, "eos_token_id": EOS, "bos_token_id": BOS, "decoder_start_token_id": spec.start[0]}
    config = transformers.AutoConfig.for_model(
        spec.model_type, **spec.sizes, **dropout, **ids, vocab_size=len(dictionary)
    )
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    encoder, decoder = model.get_encoder(), model.get_decoder()
    encoder.embed_tokens = decoder.embed_tokens
    return (
        PretrainedTextEncoder(cfg, spec, encoder, dictionary.vocabulary, glosses),
        PretrainedTextDecoder(cfg, spec, decoder, dictionary),
    )
