"""Registers `mmtlb`, which has one stream, and `two_stream`, which has one for video and one for poses."""

import logging
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_divslt.compat.flags import flag_name
from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.base import ExtraLosses, SignModel, forced_logits, named_inputs, register_architecture
from fairseq_divslt.models.sign.encoder import load_front_end
from fairseq_divslt.models.sign.gloss_systems import config
from fairseq_divslt.models.sign.gloss_systems.earlier_steps import check_same_parts, start_from
from fairseq_divslt.models.sign.gloss_systems.recogniser import HeadsCtc, Recogniser, pyramid_weight
from fairseq_divslt.models.sign.gloss_systems.translators import Decoders, GlossSystemEncoder, mixture
from fairseq_divslt.models.sign.text_model import build_text_model, load_text_model
from fairseq_divslt.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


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
        return super().choose_inputs(cfg, spec) if named_inputs(cfg) else []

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
            frozen = config.frozen_blocks(cfg, name)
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
        return [forced_logits(decoder, source, texts) for decoder, source in pairs]

    def token_logits(self, encoded: Encoded, texts: Tensor, clips: Tensor) -> Tensor:
        """Return the logits of the translators' mean probabilities, from which Stage 2 draws its samples."""
        return mixture(self.translator_logits(encoded, texts, clips))


class TwoStreamModel(MmtlbModel):
    """Has a stream for each of a clip's two inputs, a joint head, and a translator for each of the three heads."""

    @classmethod
    def choose_streams(cls, cfg: Any, spec: CorpusSpec) -> list[str]:
        """Name both inputs, unless --inputs asks for one alone."""
        return named_inputs(cfg) or list(dict.fromkeys([spec.input if spec.input != "pose" else "video", "pose"]))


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
register_architecture("mmtlb", MmtlbModel, config.GlossSystemConfig, **_PAPER, **_ONE_STREAM)
register_architecture("mmtlb_tiny", MmtlbModel, config.GlossSystemConfig, **_TINY, **_ONE_STREAM)
register_architecture("two_stream", TwoStreamModel, config.GlossSystemConfig, **_PAPER)
register_architecture("two_stream_tiny", TwoStreamModel, config.GlossSystemConfig, **_TINY)
