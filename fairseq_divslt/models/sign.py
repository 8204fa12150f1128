"""The DivSLT model: a front end, temporal blocks, and a Transformer. `divslt_base` and `divslt_tiny` size it."""

from collections.abc import Callable
from dataclasses import dataclass, fields, make_dataclass
from typing import Any

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.dataclass.constants import StrEnum
from fairseq.models import FairseqEncoder, FairseqEncoderDecoderModel, register_model
from fairseq.models.transformer import Embedding, TransformerConfig, TransformerDecoderBase
from fairseq.modules import PositionalEmbedding
from fairseq.modules.transformer_layer import TransformerEncoderLayerBase
from torch import Tensor, nn

from fairseq_divslt.data.corpus import CorpusSpec
from fairseq_divslt.decoding.decoders import Decoder, Encoded, TransformerDecoder
from fairseq_divslt.errors import UserError
from fairseq_divslt.models import front_ends
from fairseq_divslt.models.batch_norm import weigh_rows
from fairseq_divslt.models.temporal import TemporalBlocks, real_steps
from fairseq_divslt.models.vocabulary_check import check_vocabulary, mark_vocabulary
from fairseq_divslt.options import option
from fairseq_divslt.text.vocabulary import EOS, PAD


class Cnn(StrEnum):
    resnet18 = "resnet18"
    small = "small"


class Positions(StrEnum):
    learned = "learned"
    sinusoidal = "sinusoidal"


@dataclass
class SignModelConfig(FairseqDataclass):
    """The defaults are the paper's."""

    embed_dim: int = option(1024, "width of the temporal blocks and the Transformer")
    ffn_embed_dim: int = option(4096, "width of the feed-forward layers")
    attention_heads: int = option(8, "number of attention heads")
    encoder_layers: int = option(3, "number of Transformer encoder layers")
    decoder_layers: int = option(3, "number of Transformer decoder layers")
    dropout: float = option(0.1, "dropout probability")
    positions: Positions = option("learned", "kind of position embeddings")
    temporal_blocks: int = option(2, "number of temporal blocks; each halves the frame rate (not for glosses)")
    cnn: Cnn = option("resnet18", "the network that reads video frames")
    pretrained_cnn: str = option("microsoft/resnet-18", "Hugging Face name or folder of ResNet-18 weights, or none")
    frame_size: int = option(224, "side of the crop that the CNN sees; frames are first resized to 8/7 of it")
    max_frames: int = option(300, "longer clips are subsampled to this many frames")
    max_target_positions: int = option(1024, "most tokens in a reference or a translation")


class SignEncoder(FairseqEncoder):
    def __init__(self, cfg: SignModelConfig, spec: CorpusSpec, transformer: TransformerConfig) -> None:
        super().__init__(None)
        self.front_end: front_ends.FrontEnd
        if spec.glosses:
            self.front_end = front_ends.Glosses(len(spec.glosses), cfg.embed_dim)
        elif spec.feature_size:
            self.front_end = front_ends.Features(spec.feature_size)
        else:
            self.front_end = front_ends.ResNet18() if cfg.cnn == "resnet18" else front_ends.SmallCnn(cfg.embed_dim)
        self.temporal = (
            None if spec.glosses else TemporalBlocks(self.front_end.width, cfg.embed_dim, cfg.temporal_blocks)
        )
        self.embed_positions = PositionalEmbedding(cfg.max_frames, cfg.embed_dim, PAD, cfg.positions == "learned")
        self.dropout = nn.Dropout(cfg.dropout)
        self.layers = nn.ModuleList(TransformerEncoderLayerBase(transformer) for _ in range(cfg.encoder_layers))
        self.layer_norm = nn.LayerNorm(cfg.embed_dim)

    def forward(self, src_tokens: Tensor, src_lengths: Tensor, clip_weights: Tensor | None = None) -> Encoded:
        """src_tokens: (clips, frames, ...), padded at the end. `clip_weights` are for batch statistics."""
        if clip_weights is not None and (not self.training or (clip_weights == clip_weights[0]).all()):
            clip_weights = None
        weigh_rows(self.front_end, clip_weights, src_lengths)
        steps, lengths = self.front_end(src_tokens[real_steps(src_lengths, src_tokens.size(1))]), src_lengths
        if self.temporal is not None:
            steps, lengths = self.temporal(steps, lengths, clip_weights)
        real = real_steps(lengths, int(lengths.max()))
        x = steps.new_zeros(*real.shape, steps.size(1)).masked_scatter(real[:, :, None], steps)
        x = self.dropout(x + self.embed_positions(torch.where(real, EOS, PAD))).transpose(0, 1)
        for layer in self.layers:
            x = layer(x, ~real)
        return {"encoder_out": [self.layer_norm(x)], "encoder_padding_mask": [~real]}

    def reorder_encoder_out(self, encoder_out: Encoded, new_order: Tensor) -> Encoded:
        return {
            "encoder_out": [encoder_out["encoder_out"][0].index_select(1, new_order)],
            "encoder_padding_mask": [encoder_out["encoder_padding_mask"][0].index_select(0, new_order)],
        }


class SignModel(FairseqEncoderDecoderModel):
    def __init__(self, cfg: SignModelConfig, spec: CorpusSpec, dictionary: Any) -> None:
        if cfg.embed_dim % cfg.attention_heads:
            raise UserError(f"--embed-dim {cfg.embed_dim} is no multiple of --attention-heads {cfg.attention_heads}.")
        transformer = _transformer_config(cfg)
        decoder = TransformerDecoderBase(transformer, dictionary, Embedding(len(dictionary), cfg.embed_dim, PAD))
        super().__init__(SignEncoder(cfg, spec, transformer), decoder)
        self.cfg = cfg
        mark_vocabulary(self, spec.vocabulary.symbols + (spec.glosses.symbols if spec.glosses else []))

    @classmethod
    def build_model(cls, cfg: SignModelConfig, task: Any) -> "SignModel":
        return cls(cfg, task.spec, task.target_dictionary)

    def load_pretrained(self) -> None:
        """Fetch the weights that training starts from. A model that is loaded from a checkpoint needs none."""
        if isinstance(self.encoder.front_end, front_ends.ResNet18) and self.cfg.pretrained_cnn.lower() != "none":
            self.encoder.front_end.load_pretrained(self.cfg.pretrained_cnn)

    def upgrade_state_dict_named(self, state_dict: dict[str, Any], name: str) -> None:
        check_vocabulary(self, state_dict)
        super().upgrade_state_dict_named(state_dict, name)

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor,
        prev_output_tokens: Tensor | None = None,
        clip_weights: Tensor | None = None,
        objective: Callable[[Encoded], Any] | None = None,
    ) -> Any:
        """fairseq's usual forward pass or, given `objective`, its value on the encoder's output.

        Our criterions decode several texts from one encoding. They do it in here, because DistributedDataParallel
        must see every use of a parameter inside `forward`.
        """
        encoded = self.encoder(src_tokens, src_lengths, clip_weights)
        return objective(encoded) if objective else self.decoder(prev_output_tokens, encoder_out=encoded)

    def token_logits(self, encoded: Encoded, texts: Tensor, clips: Tensor) -> Tensor:
        """Logits (tokens, V) for each real token of the padded `texts` (N, length), which translate `clips` (N)."""
        previous = torch.cat([torch.full_like(texts[:, :1], EOS), texts[:, :-1]], 1).masked_fill(texts == PAD, PAD)
        states, _ = self.decoder(previous, self.encoder.reorder_encoder_out(encoded, clips), features_only=True)
        return self.decoder.output_layer(states[texts != PAD])

    def start_decoding(self, encoded: Encoded, temperature: float = 1.0) -> Decoder:
        return TransformerDecoder(self.decoder, encoded, temperature)


def _transformer_config(cfg: SignModelConfig) -> TransformerConfig:
    config = TransformerConfig(
        dropout=cfg.dropout,
        share_decoder_input_output_embed=True,
        max_target_positions=cfg.max_target_positions,
        adaptive_softmax_cutoff=None,
    )
    for side in (config.encoder, config.decoder):
        side.embed_dim, side.ffn_embed_dim, side.attention_heads = cfg.embed_dim, cfg.ffn_embed_dim, cfg.attention_heads
        side.normalize_before, side.learned_pos = True, cfg.positions == "learned"
    config.decoder.layers = cfg.decoder_layers
    config.decoder.input_dim = config.decoder.output_dim = cfg.embed_dim
    return config


def _register(name: str, **defaults: Any) -> None:
    """An architecture is a model of its own to fairseq, which has no other way to vary a dataclass's defaults."""
    changed = [
        (f.name, f.type, option(defaults[f.name], f.metadata["help"]))
        for f in fields(SignModelConfig)
        if f.name in defaults
    ]
    config = make_dataclass(f"{name}_config", changed, bases=(SignModelConfig,))
    register_model(name, dataclass=config)(type(name, (SignModel,), {"__module__": __name__}))


_register("divslt_base")
_register(
    "divslt_tiny",
    embed_dim=128,
    ffn_embed_dim=512,
    attention_heads=4,
    encoder_layers=2,
    decoder_layers=2,
    positions="sinusoidal",
    cnn="small",
    frame_size=32,
)
