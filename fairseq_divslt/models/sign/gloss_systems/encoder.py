"""The encoder of a gloss-based system: its recogniser, and each translator's mapper and text encoder."""

from collections.abc import Mapping
from typing import Any

from fairseq.models import FairseqEncoder
from torch import Tensor, nn

from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.models.sign.clip_maps import shortened
from fairseq_divslt.models.sign.encoder import batch_settings
from fairseq_divslt.models.sign.gloss_systems.recogniser import Recogniser
from fairseq_divslt.models.sign.temporal import real_steps
from fairseq_divslt.models.sign.text_model import Mapper

_CLIP_AXES = {"encoder_out": 1, "encoder_padding_mask": 0, "head_states": 1, "step_padding": 0}


class GlossSystemEncoder(FairseqEncoder):
    """Maps the states of each head of `recogniser` into the one of `texts` that has its name, if there is one.

    Without a recogniser, the one text encoder reads glosses.
    """

    streaming = None

    def __init__(self, cfg: Any, recogniser: Recogniser | None, texts: Mapping[str, Any]) -> None:
        super().__init__(None)
        self._sync_batch_norm = cfg.sync_batch_norm
        self.recogniser = recogniser
        self.texts: Any = nn.ModuleDict(texts)
        self.mappers = nn.ModuleDict({name: Mapper(cfg.head_dim, texts[name].width) for name in texts if recogniser})
        self.frames_per_step = recogniser.stride if recogniser else 1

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
            settings = batch_settings(clip_weights, self.training, self._sync_batch_norm)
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
        return shortened(frames, self.frames_per_step)

    def reorder_encoder_out(self, encoder_out: Encoded, new_order: Tensor) -> Encoded:
        """Return the encodings of the clips at the positions `new_order`, which may repeat."""
        return {
            key: [tensor.index_select(axis, new_order) for tensor in encoder_out[key]]
            for key, axis in _CLIP_AXES.items()
            if key in encoder_out
        }
