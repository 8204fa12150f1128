"""A *text model* is a Transformer encoder and decoder that turn glosses, or vectors in their place, into text.

It is the pretrained model that the corpus's vocabulary was cut from or, with any other vocabulary, a new one. A
pretrained one is built from transformers' layers, and its weights are cut to that vocabulary.
"""

import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.models.transformer import TransformerEncoderBase
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from fairseq_divslt.compat.flags import choice, flag
from fairseq_divslt.compat.pretrained import load_tokenizer, loading_pretrained
from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.decoding.decoders import GAP, Decoder, Encoded
from fairseq_divslt.decoding.layers import T5_TYPES, Stack, make_ready
from fairseq_divslt.decoding.transformer import PretrainedDecoder
from fairseq_divslt.errors import UserError, import_extra, logger
from fairseq_divslt.models.sign.base import SignDecoder
from fairseq_divslt.models.sign.temporal import real_steps
from fairseq_divslt.models.sign.transformer import DivsltConfig, DivsltDecoder, DivsltModel
from fairseq_divslt.models.weights import load_whole
from fairseq_divslt.text.pretrained_model import EXAMPLE, TextModelSpec, describe_sizes, find_piece
from fairseq_divslt.text.vocabulary import BOS, EOS, PAD, SPECIALS, UNK, Vocabulary

_HINT = "If it has moved, give its place as --pretrained-text. To go on from a checkpoint without it, give none."


@dataclass
class TextModelConfig(DivsltConfig):
    """Adds the text model's options to a Transformer's, whose sizes count only if it is not a pretrained one."""

    pretrained_text: str = flag(
        "", "Hugging Face name or folder of the text model's weights, or none (default: the prepared data's)"
    )
    freeze_text: str = flag(
        "",
        "parts of the text model that are not trained, with commas between: embeddings, encoder, decoder, or the "
        "lowest N layers, as in encoder:4",
    )
    gloss_input: str = choice(
        "spellings",
        ("spellings", "pieces"),
        "the text model reads a gloss by an embedding that starts from those of its spelling, or as their pieces",
    )


class Mapper(nn.Sequential):
    """Maps visual features to the text encoder's input, by a perceptron with one hidden layer."""

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__(nn.Linear(input_width, width), nn.ReLU(), nn.Linear(width, width))


class TextEncoder(nn.Module):
    """Encodes vectors or glosses, between the tokens `before` and `after`. A subclass has the `transformer`.

    Vectors, and the embeddings of glosses, are of about unit size in each dimension. They are multiplied by
    `input_scale`, the size of the model's own embeddings, which differs greatly between families.
    """

    input_scale: Tensor
    max_states: int | None = None

    def __init__(
        self,
        cfg: TextModelConfig,
        width: int,
        vocabulary: Vocabulary,
        glosses: Vocabulary | None,
        before: Sequence[int] = (),
        after: Sequence[int] = (EOS,),
    ) -> None:
        super().__init__()
        self.width, self.added_states = width, len(before) + len(after)
        self._before, self._around, self._pieces = len(before), [*before, *after], len(vocabulary)
        self.register_buffer("input_scale", torch.ones(1))
        names = glosses.symbols[len(SPECIALS) :] if glosses else []
        self._spellings = [[UNK]] * len(SPECIALS) + [vocabulary.spell(gloss) for gloss in names]
        by_gloss = glosses and cfg.gloss_input == "spellings"
        if not by_gloss and (unspelled := [gloss for gloss in names if UNK in vocabulary.spell(gloss)]):
            raise UserError(
                f"the text's vocabulary cannot spell {len(unspelled)} glosses, such as {unspelled[0]}. "
                "Give --gloss-input spellings, or prepare the data with --vocab pretrained."
            )
        self.gloss_embedding = nn.Embedding(len(self._spellings), width) if by_gloss else None

    def embed(self, tokens: Tensor) -> Tensor:
        """Return the embeddings of pieces, as the layers take them."""
        raise NotImplementedError

    def run_layers(self, x: Tensor, real: Tensor) -> Tensor:
        """Turn embeddings (clips, states, width) into states (states, clips, width)."""
        raise NotImplementedError

    def forward(self, vectors: Tensor, real: Tensor) -> Encoded:
        """Encode `vectors` (clips, steps, width), which are padded at the end, where `real` is false."""
        return self._encode(vectors * self.input_scale, real.sum(1), real.cumsum(1) - 1)

    def read_glosses(self, glosses: Tensor, real: Tensor) -> Encoded:
        """Encode the ids `glosses` (clips, glosses), which are padded in the same way. A last `</s>` is left out."""
        real = real & (glosses != EOS)
        if self.gloss_embedding is not None:
            return self(self.gloss_embedding(glosses), real)
        rows = [row[:count] for row, count in zip(glosses.tolist(), real.sum(1).tolist(), strict=True)]
        spelled = [[(piece, n) for n, gloss in enumerate(row) for piece in self._spellings[gloss]] for row in rows]
        pieces, owners = pad_sequence([glosses.new_tensor(row).view(-1, 2) for row in spelled], True, PAD).unbind(2)
        return self._encode(self.embed(pieces), glosses.new_tensor(list(map(len, spelled))), owners)

    @torch.no_grad()
    def follow_embeddings(self) -> None:
        """Take the scale of the pieces' embeddings, and start each gloss from the mean of those that spell it."""
        table = self.embed(torch.arange(self._pieces, device=self.input_scale.device))
        self.input_scale.fill_(table[len(SPECIALS) :].square().mean().sqrt())
        if self.gloss_embedding is not None:
            means = [table[pieces].mean(0) for pieces in self._spellings]
            self.gloss_embedding.weight.copy_(torch.stack(means) / self.input_scale)

    def _encode(self, x: Tensor, lengths: Tensor, steps: Tensor) -> Encoded:
        """Encode the first `lengths` of each row of `x`. `steps` says which step or gloss of the clip each came from.

        The result's `state_steps` says so for each state, with -1 for the tokens around the clip.
        """
        longest = int(lengths.max())
        if self.max_states and longest + self.added_states > self.max_states:
            raise UserError(
                f"a clip gives the text model {longest} steps, and it takes {self.max_states - self.added_states}. "
                "Lower --max-frames, or use shorter clips."
            )
        around = self.embed(lengths.new_tensor(self._around)).to(x.dtype).expand(len(x), -1, -1)
        x = torch.cat([around[:, : self._before], x[:, :longest], around[:, self._before :]], 1)
        # The last tokens move forward, to follow each clip's own last step.
        places, ends = torch.arange(x.size(1), device=x.device), (self._before + lengths)[:, None]
        places = torch.where(places < ends, places, places + longest - lengths[:, None]).clamp(max=x.size(1) - 1)
        real = real_steps(lengths + self.added_states, x.size(1))
        states = self.run_layers(x.gather(1, places[:, :, None].expand_as(x)), real)
        steps = functional.pad(steps[:, :longest], (self._before, self.added_states - self._before), value=-1)
        return {"encoder_out": [states], "encoder_padding_mask": [~real], "state_steps": [steps.gather(1, places)]}


class ScratchEncoder(TextEncoder):
    """Runs fairseq's Transformer encoder, of the `decoder`'s sizes and with its embeddings."""

    def __init__(self, cfg: TextModelConfig, decoder: DivsltDecoder, glosses: Vocabulary | None) -> None:
        super().__init__(cfg, cfg.embed_dim, decoder.dictionary.vocabulary, glosses)
        config = deepcopy(decoder.cfg)
        config.encoder.layers = cfg.encoder_layers
        config.max_source_positions = self.max_states = max(cfg.max_frames + 1, cfg.max_target_positions)
        self.transformer = TransformerEncoderBase(config, decoder.dictionary, decoder.embed_tokens)

    def embed(self, tokens: Tensor) -> Tensor:
        """Return the embeddings of pieces, at unit size."""
        return self.transformer.embed_tokens(tokens) * self.transformer.embed_scale

    def run_layers(self, x: Tensor, real: Tensor) -> Tensor:
        """Turn embeddings into states. fairseq takes the padding from tokens, and scales the embeddings itself."""
        tokens = torch.where(real, EOS, PAD)
        return self.transformer(tokens, token_embeddings=x / self.transformer.embed_scale)["encoder_out"][0]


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


def _build_pretrained(
    cfg: TextModelConfig, spec: TextModelSpec, dictionary: Any, glosses: Vocabulary | None
) -> tuple[TextEncoder, Any]:
    """Build the encoder and the decoder that `spec` describes, with random weights."""
    transformers = import_extra("transformers", "pretrained")
    dropout = {"dropout_rate" if spec.model_type in T5_TYPES else "dropout": cfg.dropout}
    ids = {"pad_token_id": PAD, "eos_token_id": EOS, "bos_token_id": BOS, "decoder_start_token_id": spec.start[0]}
    config = transformers.AutoConfig.for_model(spec.model_type, **spec.sizes, **dropout, **ids)
    config.vocab_size = len(dictionary)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    encoder, decoder = model.get_encoder(), model.get_decoder()
    encoder.embed_tokens = decoder.embed_tokens
    text = PretrainedTextEncoder(cfg, spec, encoder, dictionary.vocabulary, glosses)
    return text, PretrainedTextDecoder(cfg, spec, decoder, dictionary)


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


def build_text_model(
    cfg: TextModelConfig, spec: CorpusSpec, dictionary: Any, glosses: Vocabulary | None
) -> tuple[TextEncoder, Any]:
    """Build the encoder, which can read `glosses` if those are given, and the decoder. Nothing is downloaded."""
    if cfg.mbart_init != "none":
        raise UserError(
            "--mbart-init is for architectures without a text model. To start this one from mBART, prepare the data "
            f"with --vocab pretrained --pretrained-text {cfg.pretrained_mbart}."
        )
    if text_spec := TextModelSpec.of(spec.vocabulary):
        encoder, decoder = _build_pretrained(cfg, text_spec, dictionary, glosses)
    elif cfg.pretrained_text and cfg.pretrained_text.lower() != "none":
        raise UserError(
            "--pretrained-text needs that model's pieces. "
            f"Prepare the data with --vocab pretrained --pretrained-text {cfg.pretrained_text}."
        )
    else:
        drawn = DivsltModel.build_decoder(cfg, dictionary)
        decoder = DivsltDecoder(drawn.cfg, dictionary, drawn.embed_tokens)  # drawn twice, as the recipes' seeds expect
        encoder = ScratchEncoder(cfg, decoder, glosses)
    _freeze(cfg.freeze_text, encoder, decoder)
    return encoder, decoder


def _freeze(parts: str, encoder: Any, decoder: Any) -> None:
    """Freeze `parts`, such as "embeddings,encoder:4". The embeddings of glosses are new, and always train."""
    embeddings = [*decoder.embed_tokens.parameters(), *decoder.output_projection.parameters()]
    for part in filter(None, re.split(r"[,\s]+", parts.lower())):
        if part == "embeddings":
            weights = embeddings
        elif side := re.fullmatch(r"(encoder|decoder)(?::(\d+))?", part):
            whole = encoder.transformer if side[1] == "encoder" else getattr(decoder, "transformer", decoder)
            layers = layers_of(whole)
            if side[2] and int(side[2]) > len(layers):
                raise UserError(f"--freeze-text {part}: the text model's {side[1]} has only {len(layers)} layers.")
            modules = layers[: int(side[2])] if side[2] else [whole]
            weights = list({weight for module in modules for weight in module.parameters()} - set(embeddings))
        else:
            raise UserError(
                f"--freeze-text takes embeddings, encoder, decoder, encoder:N and decoder:N, and not {part!r}."
            )
        for weight in weights:
            weight.requires_grad_(False)
