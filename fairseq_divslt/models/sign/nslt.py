"""NSLT (Camgöz et al. 2018) reads the frames in reverse with residual GRU layers, and writes with Luong attention."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fairseq_divslt.compat.flags import flag
from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.decoding.decoders import Decoder, Encoded, RecurrentDecoder
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.base import SignDecoder, SignModel, register_architecture
from fairseq_divslt.models.sign.config import SignModelConfig
from fairseq_divslt.models.sign.encoder import SignEncoder
from fairseq_divslt.models.sign.front_ends import Glosses
from fairseq_divslt.text.vocabulary import PAD


@dataclass
class NsltConfig(SignModelConfig):
    """Adds the choice of attention to the options that all sign models have."""

    unscaled_attention: bool = flag(
        False, "do not divide attention scores by the root of the width; a checkpoint keeps what it was trained with"
    )


class GruEncoder(SignEncoder):
    """Reads a clip from its last step to its first, with a residual connection around each layer but the lowest."""

    def __init__(self, cfg: SignModelConfig, spec: CorpusSpec, layers: int | None = None) -> None:
        super().__init__(cfg, spec)
        self.dropout = nn.Dropout(cfg.dropout)
        layers = layers or cfg.encoder_layers
        self.layers = nn.ModuleList(nn.GRU(cfg.embed_dim, cfg.embed_dim, batch_first=True) for _ in range(layers))

    def encode(self, x: Tensor, real: Tensor) -> Encoded:
        """Return the states in the clip's order and, as `final_states` (layers, clips, width), each layer's last."""
        last = real.sum(1)[:, None, None] - 1
        reverse = (last - torch.arange(x.size(1), device=x.device)[:, None]).clamp(min=0)  # padding stays at the end
        x, finals = x.take_along_dim(reverse, 1), []
        for depth, layer in enumerate(self.layers):
            states, _ = layer(self.dropout(x))
            finals.append(states.take_along_dim(last, 1)[:, 0])
            x = x + states if depth else states
        return {
            "encoder_out": [x.take_along_dim(reverse, 1).transpose(0, 1)],
            "encoder_padding_mask": [~real],
            "final_states": [torch.stack(finals)],
        }


class GruTextEncoder(GruEncoder):
    """Reads sentences in pre-training, as a model of glosses reads glosses."""

    def build_front_end(self, cfg: SignModelConfig, spec: CorpusSpec) -> Glosses:
        """Embed the corpus's vocabulary, whatever its clips hold."""
        return Glosses(len(spec.vocabulary), cfg.embed_dim)


class GruDecoder(SignDecoder):
    """Writes a sentence with GRU layers that attend to the encoder's states.

    Its own state is (layers + 1, sentences, width): each layer's, and then the attention's output, which feeds the next
    step.
    """

    scaled_attention: Tensor
    attention_layers = 1

    def __init__(self, cfg: NsltConfig, dictionary: Any) -> None:
        super().__init__(dictionary)
        width = cfg.embed_dim
        self._dropout, self._max_positions = cfg.dropout, cfg.max_target_positions
        self.embed_tokens = nn.Embedding(len(dictionary), width, PAD)
        self.layers = nn.ModuleList(nn.GRUCell(width if n else 2 * width, width) for n in range(cfg.decoder_layers))
        self.query = nn.Linear(width, width, bias=False)
        self.combine = nn.Linear(2 * width, width, bias=False)
        self.output_projection = nn.Linear(width, len(dictionary), bias=False)
        # It is kept among the weights, since fairseq-train takes a resumed model's options from the command line.
        self.register_buffer("scaled_attention", torch.tensor(int(not cfg.unscaled_attention)))

    def upgrade_state_dict_named(self, state_dict: dict[str, Any], name: str) -> None:
        """Mark a checkpoint of the first release, which does not say so, as one with unscaled attention."""
        state_dict.setdefault(f"{name}.scaled_attention", torch.tensor(0))

    def start_decoding(self, encoded: Encoded, temperature: float = 1.0, attention_layer: int | None = None) -> Decoder:
        """Begin a search, as `SignDecoder` describes. It always shows its one attention."""
        return RecurrentDecoder(self, encoded, temperature)

    def first_state(self, encoded: Encoded) -> Tensor:
        """Start each layer where the encoder's layer of its depth ended, or else where the encoder's top one did."""
        finals = encoded["final_states"][0]
        layers = [finals[min(depth, len(finals) - 1)] for depth in range(len(self.layers))]
        return torch.stack([*layers, torch.zeros_like(finals[0])])

    def step(
        self, tokens: Tensor, state: Tensor, source: Tensor, padding: Tensor, dropout: bool
    ) -> tuple[Tensor, Tensor]:
        """Return the state after one more token of each sentence, and the attention (clips, sentences of each, source).

        All clips of `source` have equally many sentences.
        """
        x, layers = torch.cat([self.embed_tokens(tokens), state[-1]], 1), []
        for depth, cell in enumerate(self.layers):
            layers.append(cell(functional.dropout(x, self._dropout, dropout), state[depth]))
            x = x + layers[-1] if depth else layers[-1]
        queries = self.query(x) * x.size(1) ** (-0.5 * self.scaled_attention)
        scores = queries.unflatten(0, (len(source), -1)) @ source.transpose(1, 2)
        weights = scores.float().masked_fill(padding[:, None], -math.inf).softmax(2).to(source.dtype)
        return torch.stack([*layers, self.combine(torch.cat([(weights @ source).flatten(0, 1), x], 1)).tanh()]), weights

    def forward(
        self,
        prev_output_tokens: Tensor,
        encoder_out: Encoded,
        incremental_state: dict[str, Any] | None = None,
        features_only: bool = False,
    ) -> tuple[Tensor, None]:
        """Return the logits after each of `prev_output_tokens` that `incremental_state` has not yet seen."""
        source, padding = encoder_out["encoder_out"][0].transpose(0, 1), encoder_out["encoder_padding_mask"][0]
        stored = self.get_incremental_state(incremental_state, "gru")
        state, done = (stored["state"], stored["length"]) if stored else (self.first_state(encoder_out), 0)
        outputs = []
        for tokens in prev_output_tokens[:, done:].T:
            state, _ = self.step(tokens, state, source, padding, self.training)
            outputs.append(state[-1])
        self.set_incremental_state(incremental_state, "gru", {"state": state, "length": prev_output_tokens.size(1)})
        features = torch.stack(outputs, 1)
        return features if features_only else self.output_layer(features), None

    def output_layer(self, features: Tensor) -> Tensor:
        """Turn the attention's output into logits."""
        return self.output_projection(features)

    def reorder_incremental_state(self, incremental_state: dict[str, Any], new_order: Tensor) -> None:
        """Keep the states of the hypotheses that fairseq's own search goes on with."""
        if stored := self.get_incremental_state(incremental_state, "gru"):
            stored["state"] = stored["state"].index_select(1, new_order)

    def max_positions(self) -> int:
        """Return the most tokens that a sentence may have."""
        return self._max_positions


class NsltModel(SignModel):
    """Joins the recurrent encoder and decoder."""

    @classmethod
    def build_decoder(cls, cfg: NsltConfig, dictionary: Any) -> GruDecoder:
        """Build the recurrent decoder, or refuse options that only a Transformer can follow."""
        if min(cfg.encoder_layers, cfg.decoder_layers) < 1:
            raise UserError("--arch nslt needs --encoder-layers and --decoder-layers of at least 1.")
        if cfg.mbart_init == "decoder":
            raise UserError("--arch nslt has a recurrent decoder, and mBART has not. Give --mbart-init embeddings.")
        return GruDecoder(cfg, dictionary)

    def build_text_encoder(self, layers: int) -> SignEncoder:
        """Build a recurrent encoder of sentences, for pre-training."""
        encoder = GruTextEncoder(self.cfg, replace(self.spec, glosses=self.spec.vocabulary), layers)
        if mbart := self.open_mbart():
            mbart.start_text_encoder(encoder, encoder.front_end.embedding)
        return encoder


_SIZES = {"embed_dim": 1000, "encoder_layers": 4, "decoder_layers": 4, "temporal_blocks": 0}
register_architecture("nslt", NsltModel, NsltConfig, GruEncoder, **_SIZES, dropout=0.2)
