"""The translators: for each head a mapper, a text encoder and a text decoder, whose probabilities are averaged."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_divslt.decoding.decoders import Decoder, Encoded, Ensemble
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.base import SignDecoder
from fairseq_divslt.models.sign.ctc import mean_log_probs
from fairseq_divslt.models.sign.encoder import ClipEncoder
from fairseq_divslt.models.sign.gloss_systems.recogniser import Recogniser
from fairseq_divslt.models.sign.temporal import real_steps, shortened
from fairseq_divslt.models.sign.text_model import Mapper

_TRANSLATOR_KEYS = ("encoder_out", "encoder_padding_mask")  # an encoding has one of each for each translator


class GlossSystemEncoder(ClipEncoder):
    """Maps the states of each head of `recogniser` into the one of `texts` that has its name, if there is one.

    Without a recogniser, the one text encoder reads glosses.
    """

    def __init__(self, cfg: Any, recogniser: Recogniser | None, texts: Mapping[str, Any]) -> None:
        super().__init__(cfg)
        self.recogniser = recogniser
        self.texts: Any = nn.ModuleDict(texts)
        self.mappers = nn.ModuleDict({name: Mapper(cfg.head_dim, texts[name].width) for name in texts if recogniser})

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor,
        clip_weights: Tensor | None = None,
        ended: Tensor | None = None,
        poses: Tensor | None = None,
    ) -> Encoded:
        """Encode (clips, frames, ...), and the `poses` of the same frames, as `SignEncoder` does."""
        encoded: Encoded = {}
        if self.recogniser is None:
            real = real_steps(src_lengths, src_tokens.size(1))
            sources = [text.read_glosses(src_tokens, real) for text in self.texts.values()]
        else:
            settings = self.batch_settings(clip_weights)
            encoded = self.recogniser([src_tokens] if poses is None else [src_tokens, poses], src_lengths, settings)
            states = dict(zip(self.recogniser.heads, encoded["head_states"], strict=True))
            real = ~encoded["step_padding"][0]
            sources = [
                text(self.mappers[name](states[name].transpose(0, 1)), real) for name, text in self.texts.items()
            ]
        if not sources:
            sources = [{"encoder_out": encoded["head_states"], "encoder_padding_mask": encoded["step_padding"]}]
        return encoded | {key: [source[key][0] for source in sources] for key in sources[0]}

    def output_lengths(self, frames: Tensor) -> Tensor:
        """Return how many steps the heads have for clips with these numbers of `frames`."""
        return shortened(frames, self.recogniser.stride if self.recogniser else 1)


def mixture(logits: Sequence[Tensor]) -> Tensor:
    """Return logits of the mean of the distributions that `logits` give."""
    return logits[0] if len(logits) == 1 else mean_log_probs([one.float().log_softmax(-1) for one in logits])


class _TemperedEnsemble(Ensemble):
    """Applies a temperature to the mean, and not to each member, since Stage 2 scores its samples so."""

    def __init__(self, members: Sequence[Decoder], temperature: float) -> None:
        super().__init__(members)
        self._temperature = temperature

    def advance(self, tokens: Tensor, scored: int | None = None) -> Tensor:
        lprobs = super().advance(tokens, scored)
        return lprobs if self._temperature == 1 else (lprobs / self._temperature).log_softmax(-1)


class Decoders(SignDecoder):
    """Holds the translators' decoders by their heads' names. A model that only recognises has none."""

    def __init__(self, dictionary: Any, members: Mapping[str, nn.Module]) -> None:
        super().__init__(dictionary)
        self.members: Any = nn.ModuleDict(members)

    def with_sources(self, encoded: Encoded) -> list[tuple[Any, Encoded]]:
        """Pair each decoder with its own translator's part of `encoded`."""
        return [
            (member, {key: [encoded[key][index]] for key in _TRANSLATOR_KEYS})
            for index, member in enumerate(self.members.values())
        ]

    def forward(
        self, prev_output_tokens: Tensor, encoder_out: Encoded, incremental_state: Any = None
    ) -> tuple[Tensor, None]:
        """Return the ensemble's logits, as fairseq's own generator and scorer ask for them."""
        logits = [
            member(prev_output_tokens, encoder_out=source, incremental_state=incremental_state)[0]
            for member, source in self.with_sources(encoder_out)
        ]
        return mixture(logits), None

    @property
    def attention_layers(self) -> int:
        """The number of layers that attend to the source in each member."""
        return min((member.attention_layers for member in self.members.values()), default=0)

    def start_decoding(self, encoded: Encoded, temperature: float = 1.0, attention_layer: int | None = None) -> Decoder:
        """Begin a search with the ensemble, which shows the mean of its members' attention."""
        pairs = self.with_sources(encoded)
        if not pairs:
            raise UserError("a model of --step sign_to_gloss only recognises. Use `divslt translate --glosses`.")
        if len(pairs) == 1:
            return pairs[0][0].start_decoding(pairs[0][1], temperature, attention_layer)
        members = [member.start_decoding(source, 1.0, attention_layer) for member, source in pairs]
        return _TemperedEnsemble(members, temperature)

    def frozen(self, device: torch.device, precision: str) -> "Decoders":
        """Return an ensemble of the members' frozen copies."""
        return Decoders(self.dictionary, {name: one.frozen(device, precision) for name, one in self.members.items()})

    def max_positions(self) -> int:
        """Return the most tokens that every member can write."""
        return min((member.max_positions() for member in self.members.values()), default=super().max_positions())
