"""Builds a text model from transformers' layers, and loads pretrained weights, cut to the corpus's vocabulary."""

import logging
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fairseq_divslt.compat.pretrained import load_tokenizer, loading_pretrained
from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.decoding.decoders import GAP, Decoder, Encoded
from fairseq_divslt.decoding.layers import T5_TYPES, Stack
from fairseq_divslt.decoding.linear import make_ready
from fairseq_divslt.decoding.transformer import PretrainedDecoder
from fairseq_divslt.errors import UserError, import_extra
from fairseq_divslt.models.sign.base import SignDecoder
from fairseq_divslt.models.sign.text_model.base import TextEncoder, TextModelConfig
from fairseq_divslt.models.weights import load_whole
from fairseq_divslt.text.pretrained_model import EXAMPLE, TextModelSpec, describe_sizes, find_piece
from fairseq_divslt.text.vocabulary import BOS, EOS, PAD, SPECIALS, Vocabulary

logger = logging.getLogger(__name__)

_HINT = "If it has moved, give its place as --pretrained-text. To go on from a checkpoint without it, give none."


class SearchStack(Stack):
    """Lays out the decoder `transformer` of the text model `spec`, and its `output` layer, as our searches run them."""

    def __init__(self, transformer: Any, output: nn.Linear, spec: TextModelSpec) -> None:
        super().__init__(transformer, spec.model_type)
        self.output_layer, self.output_scale, self.start = output, spec.output_scale, list(spec.start)

    def start_decoding(self, encoded: Encoded, temperature: float, attention_layer: int | None) -> "TextSearchDecoder":
        """Begin a search, as `SignDecoder` describes."""
        return TextSearchDecoder(self, encoded, temperature, attention_layer=attention_layer)


class TextSearchDecoder(PretrainedDecoder):
    """Runs a `SearchStack`, and gives it the tokens that its model starts with in place of our first one."""

    def advance(self, tokens: Tensor, scored: int | None = None) -> Tensor:
        """Append `tokens` and return log-probabilities, as `Decoder` describes. The first may follow padding."""
        if self._length:
            return super().advance(tokens, scored)
        gaps = (tokens == PAD).cumprod(2).sum(2, keepdim=True)
        started = functional.pad(tokens, (len(self._module.start) - 1, 0))
        started = started.masked_fill(torch.arange(started.size(2), device=self.device) < gaps, GAP)
        for offset, token in enumerate(self._module.start):
            started.scatter_(2, gaps + offset, token)
        return super().advance(started, scored or tokens.size(2))

    def _lprobs(self, x: Tensor) -> Tensor:
        lprobs = super()._lprobs(x)
        return lprobs if self._temperature == 1 else (lprobs / self._temperature).log_softmax(-1)


def layers_of(transformer: Any) -> list[nn.Module]:
    """Return the layers of an encoder or a decoder, of transformers or of fairseq, lowest first."""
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
        return self.transformer(inputs_embeds=x, attention_mask=real.long()).last_hidden_state.transpose(0, 1)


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
        return len(layers_of(self.transformer))

    def start_decoding(self, encoded: Encoded, temperature: float = 1.0, attention_layer: int | None = None) -> Decoder:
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
        """Keep the beams that fairseq's own generator has chosen. Those that trade places have the same source."""
        if stored := self.get_incremental_state(incremental_state, "search"):
            stored["decoder"].select(new_order, torch.zeros_like(new_order)[:, None])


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


@torch.no_grad()
def load_text_model(cfg: TextModelConfig, spec: CorpusSpec, encoder: Any, decoder: Any) -> None:
    """Fetch the pretrained weights into what `build_text_model` built, unless it starts at random."""
    text_spec = TextModelSpec.of(spec.vocabulary)
    if not text_spec or cfg.pretrained_text.lower() == "none":
        return
    name = cfg.pretrained_text or text_spec.name
    model, ids = _fetch(name, text_spec)
    pieces: Any = spec.vocabulary.subwords
    names = [*text_spec.specials, *map(pieces.original, spec.vocabulary.symbols[len(SPECIALS) :])]
    rows = [find_piece(piece, ids) for piece in names]
    if cfg.pretrained_text and any(row is None and len(piece) > 1 for piece, row in zip(names, rows, strict=True)):
        raise UserError(f"{name} has other pieces than {text_spec.name}. Prepare the data with the one to train.")

    for ours, theirs in ((encoder, model.get_encoder()), (decoder, model.get_decoder())):
        ours.transformer.load_state_dict({**theirs.state_dict(), "embed_tokens.weight": decoder.embed_tokens.weight})
    _copy_rows(decoder.embed_tokens.weight, model.get_input_embeddings().weight, rows)
    _copy_rows(decoder.output_projection.weight, model.get_output_embeddings().weight, rows)
    if decoder.output_projection.bias is not None:
        _copy_rows(decoder.output_projection.bias, model.final_logits_bias[0], rows)
    encoder.follow_embeddings()
    logger.info("loaded the text model from %s, with %d of its pieces", name, len(rows) - rows.count(None))


def _fetch(name: str, prepared: TextModelSpec) -> tuple[Any, dict[str, int]]:
    """Return the model `name`, which must have the `prepared` one's sizes, and the ids of its pieces."""
    with loading_pretrained("the text model", name, EXAMPLE, _HINT) as transformers:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        sizes = describe_sizes(config)
        if (config.model_type, *sizes) != (prepared.model_type, prepared.sizes, prepared.output_scale):
            raise UserError(
                f"{name} has other sizes than {prepared.name}, for which the data was prepared. "
                f"Prepare it with --pretrained-text {name}."
            )
        model = load_whole(transformers.AutoModelForSeq2SeqLM, name, trust_remote_code=False)
        return model, load_tokenizer(transformers, name).get_vocab()


def _copy_rows(ours: Tensor, theirs: Tensor, rows: list[int | None]) -> None:
    """Copy the `rows` of `theirs`. A piece that has none is drawn with the mean and the spread of the others."""
    known = theirs[[row for row in rows if row is not None]]
    ours.copy_(known.mean(0) + known.std(0) * torch.randn_like(ours))
    ours[torch.tensor([row is not None for row in rows])] = known
