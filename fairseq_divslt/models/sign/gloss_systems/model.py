"""Registers `mmtlb`, which has one stream, and `two_stream`, which has one for video and one for poses.

Each head's translator is a mapper, a text encoder and a text decoder. The decoders' probabilities are averaged.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Optional

import torch
from torch import Tensor, nn

from fairseq_divslt.compat.flags import choice, flag, flag_name
from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.decoding.decoders import Decoder, Encoded, Ensemble
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.models.sign import base
from fairseq_divslt.models.sign.base import ExtraLosses, SignDecoder, SignModel, register_architecture
from fairseq_divslt.models.sign.ctc import mean_log_probs
from fairseq_divslt.models.sign.encoder import ClipEncoder, load_front_end
from fairseq_divslt.models.sign.gloss_systems.earlier_steps import check_same_parts, start_from
from fairseq_divslt.models.sign.gloss_systems.recogniser import (
    BLOCKS,
    HeadsCtc,
    Recogniser,
    frozen_blocks,
    pyramid_weight,
)
from fairseq_divslt.models.sign.graph import GraphConfig
from fairseq_divslt.models.sign.temporal import real_steps, shortened
from fairseq_divslt.models.sign.text_model import Mapper, TextModelConfig, build_text_model, load_text_model
from fairseq_divslt.text.vocabulary import Vocabulary

_TRANSLATOR_KEYS = ("encoder_out", "encoder_padding_mask")  # an encoding has one of each for each translator


@dataclass
class GlossSystemConfig(TextModelConfig, GraphConfig):
    """Adds the options of the streams, the heads and the steps of training. The defaults are TwoStream-SLT's."""

    step: str = choice("joint", ("sign_to_gloss", "gloss_to_text", "joint"), "what is built and trained")
    start_from: Optional[str] = flag(  # noqa: UP045
        None, "checkpoints of earlier steps, joined by ':', each of which gives the parts that it has"
    )
    temporal_blocks: int = flag(2, "blocks of a stream that halve the frame rate", least=0, most=BLOCKS)
    text_lr_scale: float = flag(1.0, "the text models learn at --lr times this", least=0)
    pose_network: str = choice("s3d", ("s3d", "graph", "plain"), "what reads poses; S3D reads them as heat maps")
    heat_map_size: int = flag(112, "side of the heat map in which each point is drawn for S3D", least=1)
    head_dim: int = flag(512, "width of the heads, and of a stream that is not S3D", least=1)
    head_ffn_dim: int = flag(2048, "inner width of a head's two convolutions", least=1)
    head_dropout: float = flag(0.1, "dropout probability in the heads", least=0, below=1)
    freeze_video_blocks: int = flag(0, "blocks over video or features that stay as they start", least=0, most=BLOCKS)
    freeze_pose_blocks: int = flag(0, "the same for the blocks that read poses", least=0, most=BLOCKS)
    video_pyramid_weight: float = flag(0.2, "weight of the CTC losses of the pyramid over video or features", least=0)
    pose_pyramid_weight: float = flag(0.5, "the same for poses; 0 builds no pyramid", least=0)
    no_lateral: bool = flag(False, "with two inputs, leave out the connections between their streams")
    no_joint_head: bool = flag(False, "with two inputs, leave out the head that reads both streams")
    distillation_weight: float = flag(1.0, "weight of the loss by which the heads' mean teaches each head", least=0)
    translators: Optional[str] = flag(  # noqa: UP045
        None, "the heads that get a translator, with commas between: video, features, pose or joint (default: all)"
    )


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
            mapped = {name: mapper(states[name].transpose(0, 1)) for name, mapper in self.mappers.items()}
            sources = [text(mapped[name], real) for name, text in self.texts.items()]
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
        members = enumerate(self.members.values())
        return [(member, {key: [encoded[key][index]] for key in _TRANSLATOR_KEYS}) for index, member in members]

    def forward(
        self, prev_output_tokens: Tensor, encoder_out: Encoded, incremental_state: Any = None
    ) -> tuple[Tensor, None]:
        """Return the ensemble's logits, as fairseq's own generator and scorer ask for them."""
        pairs = self.with_sources(encoder_out)
        outputs = [member(prev_output_tokens, source, incremental_state=incremental_state) for member, source in pairs]
        return mixture([logits for logits, _ in outputs]), None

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


class MmtlbModel(SignModel):
    """Recognises glosses, and translates the states that they are recognised from. --step says which half it has."""

    _frozen_at_random = ""  # the name of a stream whose frozen blocks still wait for a checkpoint's weights

    @property
    def translates(self) -> bool:  # type: ignore[override]
        """Whether the model has a translator."""
        return bool(self.decoder.members)

    @classmethod
    def choose_inputs(cls, cfg: Any, spec: CorpusSpec) -> list[str]:
        """Read the glosses in the step gloss_to_text, and else the signing."""
        if cfg.step == "sign_to_gloss" and not cfg.ctc_weight:
            raise UserError("--step sign_to_gloss trains by CTC alone, and so needs a --ctc-weight above 0.")
        if cfg.step == "gloss_to_text":
            return ["gloss"]
        if "gloss" in (names := cls.choose_streams(cfg, spec)) or spec.glosses:
            raise UserError(f"{cfg._name} reads glosses only in --step gloss_to_text. Give that, or a corpus of clips.")
        return names

    @classmethod
    def choose_streams(cls, cfg: Any, spec: CorpusSpec) -> list[str]:
        """Name the one input that --inputs names or, by no name, the corpus's first."""
        return super().choose_inputs(cfg, spec) if base.named_inputs(cfg) else []

    @classmethod
    def has_ctc(cls, cfg: Any) -> bool:
        return bool(cfg.ctc_weight) and cfg.step != "gloss_to_text"

    @classmethod
    def build_parts(
        cls, cfg: Any, spec: CorpusSpec, dictionary: Any, ctc_glosses: Vocabulary | None
    ) -> tuple[GlossSystemEncoder, Decoders]:
        """Build the recogniser and the translators that this step has."""
        recogniser = None if spec.glosses else Recogniser(cfg, spec, len(ctc_glosses) if ctc_glosses else 0)
        names = _translators(cfg, list(recogniser.heads)) if recogniser else ["gloss"]
        if recogniser and not ctc_glosses:
            recogniser.keep_only_for(names)
        halves = {name: build_text_model(cfg, spec, dictionary, spec.glosses) for name in names}
        encoders, decoders = ({name: pair[half] for name, pair in halves.items()} for half in (0, 1))
        return GlossSystemEncoder(cfg, recogniser, encoders), Decoders(dictionary, decoders)

    def build_ctc(self, glosses: Vocabulary) -> HeadsCtc:
        """Build a CTC layer for each head."""
        return HeadsCtc(self.cfg.head_dim, glosses, list(self.encoder.recogniser.heads))

    def load_pretrained(self) -> None:
        """Take the parts that --start-from has, and fetch pretrained weights for the streams and text models left."""
        cfg, streams = self.cfg, self.encoder.recogniser.streams if self.encoder.recogniser else {}
        started = start_from(self, cfg.start_from or "")
        for name, stream in streams.items():
            frozen = frozen_blocks(cfg, name)
            idle = ["no_lateral", "no_joint_head", *(() if frozen else ("freeze_video_blocks", "freeze_pose_blocks"))]
            for option in idle if len(streams) == 1 else ():
                if getattr(cfg, option):  # it is not refused, since the steps share their options
                    logger.warning("%s has no effect on a model that reads only %s", flag_name(option), name)
            if f"encoder.recogniser.streams.{name}" not in started:
                load_front_end(stream.s3d if stream.is_spatial else stream.blocks[0].front_end, cfg)
                if frozen and (name == "pose" or not stream.is_spatial or cfg.pretrained_s3d.lower() == "none"):
                    self._frozen_at_random = name
        for name, text in self.encoder.texts.items():
            if f"encoder.texts.{name}" not in started:
                load_text_model(self.cfg, self.spec, text, self.decoder.members[name])

    def upgrade_state_dict_named(self, state_dict: dict[str, Any], name: str) -> None:
        """Check that a checkpoint is of this step, before the checks that all sign models make."""
        check_same_parts(self, state_dict)
        super().upgrade_state_dict_named(state_dict, name)
        self._frozen_at_random = ""

    def set_num_updates(self, num_updates: int) -> None:
        """Refuse to train behind frozen random weights. fairseq calls this after it has loaded any checkpoint."""
        if name := self._frozen_at_random:
            raise UserError(
                f"the frozen blocks that read {name} would keep random weights. Start them from a checkpoint with "
                f"--start-from, or leave out --freeze-{'pose' if name == 'pose' else 'video'}-blocks."
            )
        super().set_num_updates(num_updates)

    def extra_losses(self, encoded: Encoded, sample: dict[str, Any]) -> ExtraLosses:
        """Return the heads' CTC losses, their self-distillation and, in training, the pyramids' CTC losses."""
        losses, cfg, ctc = super().extra_losses(encoded, sample), self.cfg, self.ctc
        if not isinstance(ctc, HeadsCtc):
            return losses
        if cfg.distillation_weight and len(encoded["head_states"]) > 1:
            losses["distillation_loss"] = cfg.ctc_weight * cfg.distillation_weight, ctc.distillation_loss(encoded)
        for name in self.encoder.recogniser.pyramids:
            if levels := encoded.get(f"{name}_pyramid_log_probs"):
                pairs = zip(levels, encoded[f"{name}_pyramid_padding"], strict=True)
                summed = torch.stack([ctc.loss(*level, sample["glosses"]) for level in pairs]).sum(0)
                losses[f"{name}_pyramid_loss"] = cfg.ctc_weight * pyramid_weight(cfg, name), summed
        return losses

    def drop_extra_losses(self) -> None:
        """Freeze what only recognition trains: the CTC layers, the pyramids, and any head without a translator."""
        super().drop_extra_losses()
        if recogniser := self.encoder.recogniser:
            recogniser.keep_only_for(list(self.encoder.texts))

    def learning_rate_scales(self) -> dict[nn.Parameter, float]:
        """Give the text models' parameters the factor --text-lr-scale."""
        if self.cfg.text_lr_scale == 1:
            return {}
        return dict.fromkeys([*self.encoder.texts.parameters(), *self.decoder.parameters()], self.cfg.text_lr_scale)

    def translator_logits(self, encoded: Encoded, texts: Tensor, clips: Tensor) -> list[Tensor]:
        """Return each translator's own logits."""
        pairs = self.decoder.with_sources(self.encoder.reorder_encoder_out(encoded, clips))
        return [base.forced_logits(decoder, source, texts) for decoder, source in pairs]

    def token_logits(self, encoded: Encoded, texts: Tensor, clips: Tensor) -> Tensor:
        """Return the logits of the translators' mean probabilities, from which Stage 2 draws its samples."""
        return mixture(self.translator_logits(encoded, texts, clips))


class TwoStreamModel(MmtlbModel):
    """Has a stream for each of a clip's two inputs, a joint head, and a translator for each of the three heads."""

    @classmethod
    def choose_streams(cls, cfg: Any, spec: CorpusSpec) -> list[str]:
        """Name both inputs, unless --inputs asks for one alone."""
        return base.named_inputs(cfg) or list(dict.fromkeys([spec.input if spec.input != "pose" else "video", "pose"]))


def _translators(cfg: Any, heads: list[str]) -> list[str]:
    """Name the `heads` that get a translator."""
    if cfg.step == "sign_to_gloss":
        return []
    chosen = (cfg.translators or "").lower().replace(",", " ").split() or heads
    if unknown := [name for name in chosen if name not in heads]:
        raise UserError(f"--translators names {unknown[0]!r}, and the model's heads are {', '.join(heads)}.")
    return [name for name in heads if name in chosen]


_PAPER = {"cnn": "s3d", "points": "signing", "ctc_weight": 1.0, "dropout": 0.3, "max_frames": 400}
_ONE_STREAM = {"video_pyramid_weight": 0.0, "pose_pyramid_weight": 0.0}
_TINY = _PAPER | {"cnn": "small", "frame_size": 32, "cnn_slice": 0, "pose_network": "graph", "dropout": 0.1}
_TINY |= {"head_dim": 64, "head_ffn_dim": 128, "embed_dim": 64, "ffn_embed_dim": 128, "attention_heads": 4}
_TINY |= {"encoder_layers": 1, "decoder_layers": 1, "positions": "sinusoidal"}
register_architecture("mmtlb", MmtlbModel, GlossSystemConfig, **_PAPER, **_ONE_STREAM)
register_architecture("mmtlb_tiny", MmtlbModel, GlossSystemConfig, **_TINY, **_ONE_STREAM)
register_architecture("two_stream", TwoStreamModel, GlossSystemConfig, **_PAPER)
register_architecture("two_stream_tiny", TwoStreamModel, GlossSystemConfig, **_TINY)
