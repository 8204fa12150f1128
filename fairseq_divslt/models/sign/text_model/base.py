"""Defines a text model's options, what every text encoder does before its layers, and one that starts at random."""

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
from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.temporal import real_steps
from fairseq_divslt.models.sign.transformer import DivsltConfig, DivsltDecoder, DivsltModel
from fairseq_divslt.text.vocabulary import EOS, PAD, SPECIALS, UNK, Vocabulary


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


def build_from_scratch(cfg: TextModelConfig, dictionary: Any, glosses: Vocabulary | None) -> tuple[TextEncoder, Any]:
    """Build the encoder and the decoder, of the sizes in `cfg`."""
    plain = DivsltModel.build_decoder(cfg, dictionary)
    decoder = DivsltDecoder(plain.cfg, dictionary, plain.embed_tokens)  # a second draw, as the recipes' seeds expect
    return ScratchEncoder(cfg, decoder, glosses), decoder
