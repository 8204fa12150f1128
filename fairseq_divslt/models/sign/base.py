"""Defines what all sign models share: their options, their encoders' first stages, and what a criterion calls.

A clip's *frames* become vectors in a front end. Temporal blocks turn those into fewer *steps*, and the architecture's
own layers turn the steps into the *states* that the decoder attends to.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, make_dataclass
from typing import Any, Optional

import torch
from fairseq.dataclass.constants import StrEnum
from fairseq.models import FairseqEncoder, FairseqEncoderDecoderModel, register_model
from torch import Tensor, nn

from fairseq_divslt.compat.options import option
from fairseq_divslt.corpora.sign.corpus import Clip, CorpusSpec
from fairseq_divslt.decoding.decoders import Decoder, Encoded
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign import front_ends
from fairseq_divslt.models.sign.batch_norm import NormSettings
from fairseq_divslt.models.sign.clip_maps import ClipMaps, shortened
from fairseq_divslt.models.sign.ctc import GlossCtc
from fairseq_divslt.models.sign.front_end_choice import build_front_end, load_front_end
from fairseq_divslt.models.sign.front_end_choice import skeleton_for as skeleton_for
from fairseq_divslt.models.sign.mbart import Mbart
from fairseq_divslt.models.sign.streaming import Streaming, StreamingConfig, check_streaming, match_checkpoint
from fairseq_divslt.models.sign.temporal import TemporalBlocks, real_steps
from fairseq_divslt.models.vocabulary_check import check_vocabulary, mark_vocabulary
from fairseq_divslt.text.mbart import DEFAULT_MBART
from fairseq_divslt.text.vocabulary import EOS, PAD, Vocabulary

ARCHITECTURES: list[str] = []  # filled by `register_architecture`
ExtraLosses = dict[str, tuple[float, Tensor]]  # by the name that it is logged under: a weight, and a loss for each clip


class Cnn(StrEnum):
    """Lists the choices of --cnn."""

    resnet18 = "resnet18"
    small = "small"
    s3d = "s3d"


class MbartInit(StrEnum):
    """Lists the choices of --mbart-init."""

    none = "none"
    embeddings = "embeddings"
    decoder = "decoder"


@dataclass
class SignModelConfig(StreamingConfig):
    """Declares the options that all sign models have. The defaults are the DivSLT paper's."""

    inputs: Optional[str] = option(  # noqa: UP045 - fairseq cannot read `|`
        None, "which of a clip's inputs to read, with commas between: video, features, pose or gloss"
    )
    embed_dim: int = option(1024, "width of the temporal blocks, the encoder and the decoder")
    encoder_layers: int = option(3, "number of encoder layers")
    decoder_layers: int = option(3, "number of decoder layers")
    dropout: float = option(0.1, "dropout probability")
    temporal_blocks: int = option(2, "number of temporal blocks; each halves the frame rate (not for glosses)")
    cnn: Cnn = option("resnet18", "the network that reads video frames")
    pretrained_cnn: str = option("microsoft/resnet-18", "Hugging Face name or folder of ResNet-18 weights, or none")
    pretrained_s3d: str = option("", "file of S3D's Kinetics weights, or none")
    frame_size: int = option(224, "side of the crop that the CNN sees; frames are first resized to 8/7 of it")
    cnn_slice: int = option(
        100, "in training, the CNN takes more frames than this in slices, each with its own batch statistics; 0: never"
    )
    sync_batch_norm: bool = option(False, "with several workers, take batch statistics over the batches of all")
    points: str = option("all", "the points of a pose to read: all, signing, parts or points, with commas between")
    max_frames: int = option(300, "longer clips are subsampled to this many frames")
    max_target_positions: int = option(1024, "most tokens in a reference or a translation")
    ctc_weight: float = option(0.0, "weight of a CTC loss on the clips' glosses")
    mbart_init: MbartInit = option("none", "what starts from mBART's weights")
    pretrained_mbart: str = option(DEFAULT_MBART, "Hugging Face name or folder of the mBART for --mbart-init")


def batch_settings(clip_weights: Tensor | None, training: bool, sync_batch_norm: bool) -> NormSettings:
    """Say how a pass gathers its batch statistics, in which each clip counts `clip_weights` times."""
    synchronised = sync_batch_norm and training and torch.distributed.is_initialized()
    if not training or (clip_weights is not None and not synchronised and len(clip_weights.unique()) == 1):
        clip_weights = None  # they would change nothing, and torch's own BatchNorm is faster
    return NormSettings(clip_weights, synchronised)


class SignEncoder(FairseqEncoder):
    """Brings any input to steps of width --embed-dim. An architecture says how to `encode` those."""

    def __init__(self, cfg: SignModelConfig, spec: CorpusSpec) -> None:
        super().__init__(None)
        self._sync_batch_norm = cfg.sync_batch_norm
        self.front_end = self.build_front_end(cfg, spec)
        self.temporal = self.build_temporal(cfg, spec)
        self.streaming = Streaming.build(cfg, spec, self.temporal)

    def build_front_end(self, cfg: SignModelConfig, spec: CorpusSpec) -> front_ends.FrontEnd:
        """Build what reads one frame, or gloss, of the corpus's input."""
        return build_front_end(cfg, spec, cfg.points)

    def build_temporal(self, cfg: SignModelConfig, spec: CorpusSpec) -> TemporalBlocks | None:
        """Build what brings the front end's vectors to fewer steps of width --embed-dim. Glosses need nothing."""
        return None if spec.glosses else TemporalBlocks(self.front_end.width, cfg.embed_dim, cfg.temporal_blocks)

    def forward(
        self, src_tokens: Tensor, src_lengths: Tensor, clip_weights: Tensor | None = None, ended: Tensor | None = None
    ) -> Encoded:
        """Encode (clips, frames, ...), padded at the end. A clip counts `clip_weights` times in batch statistics.

        `ended` is false for a clip of which only the start has arrived.
        """
        settings = batch_settings(clip_weights, self.training, self._sync_batch_norm)
        frames = src_tokens[real_steps(src_lengths, src_tokens.size(1))]
        if self.front_end.reads_clips:
            return self.encode_vectors(*self.front_end(ClipMaps(frames, src_lengths), settings), settings, ended)
        return self.encode_vectors(self.front_end(frames, settings.for_rows(src_lengths)), src_lengths, settings, ended)

    def encode_vectors(
        self, steps: Tensor, lengths: Tensor, settings: NormSettings, ended: Tensor | None = None
    ) -> Encoded:
        """Encode the front end's vectors, which are laid end to end for clips of these `lengths`."""
        if self.temporal is not None:
            steps, lengths = self.temporal(steps, lengths, settings)
        real = real_steps(lengths, int(lengths.max()))
        x = steps.new_zeros(*real.shape, steps.size(1)).masked_scatter(real[:, :, None], steps)
        return self.encode(*self.streaming.mark_end(x, real, ended)) if self.streaming else self.encode(x, real)

    def encode(self, x: Tensor, real: Tensor) -> Encoded:
        """Turn `x` (clips, steps, width) into states. `real` is false at padding, which must change nothing."""
        raise NotImplementedError

    def output_lengths(self, frames: Tensor) -> Tensor:
        """Return how many states clips with these numbers of `frames` give."""
        steps = shortened(frames, self.front_end.stride)
        steps = steps if self.temporal is None else self.temporal.output_lengths(steps)
        return steps + 1 if self.streaming and self.streaming.end is not None else steps

    @property
    def frames_per_step(self) -> int:
        """The number of frames k by which states advance: state s stands for the frames from s * k to (s + 1) * k."""
        frames = 1 << 20  # so many that what is rounded at a clip's end counts for nothing
        return round(frames / int(self.output_lengths(torch.tensor([frames]))))

    def reorder_encoder_out(self, encoder_out: Encoded, new_order: Tensor) -> Encoded:
        """Return the encodings of the clips at the positions `new_order`, which may repeat."""
        axes = {"encoder_out": 1, "encoder_padding_mask": 0, "final_states": 1}
        return {
            key: [encoder_out[key][0].index_select(axis, new_order)] for key, axis in axes.items() if key in encoder_out
        }


def mean_state(encoded: Encoded) -> Tensor:
    """Return the mean of each clip's states, as (clips, width)."""
    padding = encoded["encoder_padding_mask"][0].T[:, :, None]
    return encoded["encoder_out"][0].masked_fill(padding, 0).div((~padding).sum(0)).sum(0)


class SignModel(FairseqEncoderDecoderModel):
    """Joins a sign encoder to a text decoder. An architecture fills in the methods that raise NotImplementedError."""

    translates = True  # false in a model that only recognises glosses

    def __init__(self, cfg: Any, spec: CorpusSpec, dictionary: Any, ctc_glosses: Vocabulary | None = None) -> None:
        super().__init__(*self.build_parts(cfg, spec, dictionary, ctc_glosses))
        self.cfg, self.spec = cfg, spec
        self.ctc = self.build_ctc(ctc_glosses) if ctc_glosses else None
        mark_vocabulary(self, spec.vocabulary.symbols + (spec.glosses.symbols if spec.glosses else []))

    @classmethod
    def build_model(cls, cfg: SignModelConfig, task: Any) -> "SignModel":
        """Check the options, and build the model for the task's corpus."""
        for name in ("max_frames", "frame_size", "max_target_positions", "embed_dim"):
            if getattr(cfg, name) < 1:
                raise UserError(f"--{name.replace('_', '-')} must be at least 1, not {getattr(cfg, name)}.")
        for name in ("ctc_weight", "cnn_slice"):
            if getattr(cfg, name) < 0:
                raise UserError(f"--{name.replace('_', '-')} cannot be negative ({getattr(cfg, name)}).")
        task.read_inputs(cls.choose_inputs(cfg, task.spec))
        check_streaming(cfg, task.spec)
        return cls(cfg, task.spec, task.target_dictionary, task.ctc_glosses if cls.has_ctc(cfg) else None)

    @classmethod
    def choose_inputs(cls, cfg: Any, spec: CorpusSpec) -> list[str]:
        """Name the inputs to read. No name stands for the corpus's first input."""
        names = named_inputs(cfg)
        if len(names) > 1:
            raise UserError(f"--inputs {cfg.inputs}: only --arch two_stream reads two inputs. Name one.")
        return names or ["pose"] * (spec.poses is not None and cfg.points != "all")

    @classmethod
    def has_ctc(cls, cfg: Any) -> bool:
        """Tell whether the model recognises glosses."""
        return bool(cfg.ctc_weight)

    @classmethod
    def build_parts(
        cls, cfg: Any, spec: CorpusSpec, dictionary: Any, ctc_glosses: Vocabulary | None
    ) -> tuple[FairseqEncoder, Any]:
        """Build the encoder and the decoder. An architecture whose halves share weights builds both here."""
        decoder = cls.build_decoder(cfg, dictionary)  # first, so that a seed gives the weights that it always gave
        return cls.build_encoder(cfg, spec), decoder

    def build_ctc(self, glosses: Vocabulary) -> GlossCtc:
        """Build the layer that recognises `glosses` from the encoder's output."""
        return GlossCtc(self.cfg.embed_dim, glosses)

    @classmethod
    def build_encoder(cls, cfg: Any, spec: CorpusSpec) -> SignEncoder:
        """Build the encoder for the input that `spec` describes."""
        raise NotImplementedError

    @classmethod
    def build_decoder(cls, cfg: Any, dictionary: Any) -> Any:
        """Build a fairseq decoder that has `embed_tokens` and `output_layer`, and takes `features_only`."""
        raise NotImplementedError

    def build_text_encoder(self, layers: int) -> FairseqEncoder:
        """Build an encoder of sentences, whose output this model's decoder can read. Pre-training needs one."""
        raise NotImplementedError

    def start_decoding(self, encoded: Encoded, temperature: float = 1.0) -> Decoder:
        """Return the decoder, ready for a search to step through translations of the `encoded` clips."""
        raise NotImplementedError

    def load_pretrained(self) -> None:
        """Fetch the weights that training starts from. A model that is loaded from a checkpoint needs none."""
        load_front_end(self.encoder.front_end, self.cfg)
        if mbart := self.open_mbart():
            mbart.start_decoder(self.decoder)

    def open_mbart(self) -> Mbart | None:
        """Load the mBART that --mbart-init starts from, or return None if it asks for none."""
        return None if self.cfg.mbart_init == "none" else Mbart(self.cfg, self.spec)

    def prepare_extra_losses(self, clips: Sequence[Clip], device: str = "cpu") -> None:
        """Get ready, once, to give `extra_losses` on the training `clips`. The trainer will run on `device`."""
        if self.ctc:
            frames = torch.tensor([min(clip.length, self.cfg.max_frames) for clip in clips])
            self.ctc.check(clips, self.encoder.output_lengths(frames).tolist())

    def drop_extra_losses(self) -> None:
        """Freeze what only `extra_losses` trains, since DistributedDataParallel would wait for its gradient."""
        if self.ctc:
            self.ctc.requires_grad_(False)

    def extra_losses(self, encoded: Encoded, sample: dict[str, Any]) -> ExtraLosses:
        """Return the losses on the encoder's output, on the scale of one reference's summed cross-entropy."""
        return {"ctc_loss": (self.cfg.ctc_weight, self.ctc(encoded, sample["glosses"]))} if self.ctc else {}

    def upgrade_state_dict_named(self, state_dict: dict[str, Any], name: str) -> None:
        """Check a checkpoint's vocabulary, and let a stage of training add the CTC layer or drop it."""
        check_vocabulary(self, state_dict)
        match_checkpoint(self.encoder.streaming, state_dict, "encoder.streaming")
        stored = {key.removeprefix("ctc."): state_dict.pop(key) for key in list(state_dict) if key.startswith("ctc.")}
        if self.ctc:
            check_vocabulary(self.ctc, stored)
            state_dict.update({f"ctc.{key}": value for key, value in (stored or self.ctc.state_dict()).items()})
        super().upgrade_state_dict_named(state_dict, name)

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor,
        prev_output_tokens: Tensor | None = None,
        clip_weights: Tensor | None = None,
        objective: Callable[[Encoded], Any] | None = None,
        ended: Tensor | None = None,
        **second_input: Tensor,
    ) -> Any:
        """Run fairseq's usual forward pass or, given `objective`, return its value on the encoder's output.

        Our criterions decode several texts from one encoding. They do it in here, because DistributedDataParallel
        must see every use of a parameter inside `forward`.
        """
        encoded = self.encoder(src_tokens, src_lengths, clip_weights, ended, **second_input)
        return objective(encoded) if objective else self.decoder(prev_output_tokens, encoder_out=encoded)

    def encode(self, net_input: dict[str, Tensor]) -> Encoded:
        """Encode a batch's `net_input`, with all the inputs that it holds."""
        return self.encoder(**{key: value for key, value in net_input.items() if key != "prev_output_tokens"})

    def gloss_log_probs(self, encoded: Encoded) -> Tensor:
        """Return the CTC head's log-probabilities (clips, steps, symbols). At padding, the blank is certain."""
        if self.ctc is None:
            raise UserError("the model recognises no glosses. Train one with --ctc-weight, or with --arch mmtlb.")
        return self.ctc.log_probs(encoded)

    def token_logits(self, encoded: Encoded, texts: Tensor, clips: Tensor) -> Tensor:
        """Return logits (tokens, vocabulary) for the tokens of the padded `texts`, given the tokens before each.

        `clips` says, for each text, which of the `encoded` clips it translates.
        """
        return forced_logits(self.decoder, self.encoder.reorder_encoder_out(encoded, clips), texts)

    def translator_logits(self, encoded: Encoded, texts: Tensor, clips: Tensor) -> list[Tensor]:
        """Return those logits for each of the model's translators, which Stage 1 trains apart. Most have one."""
        return [self.token_logits(encoded, texts, clips)]

    def learning_rate_scales(self) -> dict[nn.Parameter, float]:
        """Return the parameters that learn at another rate than --lr, each with the factor."""
        return {}


def forced_logits(decoder: Any, encoded: Encoded, texts: Tensor) -> Tensor:
    """Return the logits (tokens, vocabulary) of `decoder` for the padded `texts`, one for each of `encoded`."""
    previous = torch.cat([torch.full_like(texts[:, :1], EOS), texts[:, :-1]], 1).masked_fill(texts == PAD, PAD)
    states, _ = decoder(previous, encoded, features_only=True)
    return decoder.output_layer(states[texts != PAD])


def named_inputs(cfg: Any) -> list[str]:
    """Return the names in --inputs."""
    return list(dict.fromkeys((cfg.inputs or "").lower().replace(",", " ").split()))


def register_architecture(name: str, model: type[SignModel], config: type[SignModelConfig], **defaults: Any) -> None:
    """Register `model` as `--arch name`, with `defaults` in place of those of `config`.

    Each architecture becomes a model class of its own, since fairseq has no other way to vary a dataclass's defaults.
    """
    declared = {field.name: field for field in fields(config)}
    changed = [(key, declared[key].type, option(new, declared[key].metadata["help"])) for key, new in defaults.items()]
    architecture_config = make_dataclass(f"{name}_config", changed, bases=(config,))
    register_model(name, dataclass=architecture_config)(type(name, (model,), {"__module__": model.__module__}))
    ARCHITECTURES.append(name)
