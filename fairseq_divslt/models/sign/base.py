"""Defines what all sign models share: how they are built and registered, and what criterions and searches call."""

from collections.abc import Callable, Sequence
from dataclasses import field, fields, make_dataclass
from typing import Any

import torch
from fairseq.models import FairseqEncoderDecoderModel, FairseqIncrementalDecoder, register_model
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from fairseq_divslt.compat.flags import check_flags
from fairseq_divslt.corpora.sign.corpus import Clip, CorpusSpec
from fairseq_divslt.corpora.sign.dataset import InputLimits, SourceArrival
from fairseq_divslt.decoding.decoders import Decoder, Encoded
from fairseq_divslt.decoding.layers import freeze
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.config import SignModelConfig
from fairseq_divslt.models.sign.ctc import GlossCtc
from fairseq_divslt.models.sign.encoder import (
    ClipEncoder,
    SignEncoder,
    check_streaming,
    load_front_end,
    match_checkpoint,
)
from fairseq_divslt.models.sign.mbart import Mbart
from fairseq_divslt.models.sign.transfer import Trained, transfer
from fairseq_divslt.models.weights import check_vocabulary, mark_vocabulary
from fairseq_divslt.text.vocabulary import EOS, PAD, Vocabulary

ARCHITECTURES: dict[str, type] = {}  # by each one's name, the dataclass of its flags
NO_GLOSSES = "the model recognises no glosses. Train one with --ctc-weight, or with --arch mmtlb."
ExtraLosses = dict[str, tuple[float, Tensor]]  # by the name that it is logged under: a weight, and a loss for each clip


class SignDecoder(FairseqIncrementalDecoder):
    """Is a decoder of fairseq's that our searches can step through too.

    It starts and ends a text with `</s>`, and takes `<pad>` for a gap in front of a prefix. One whose pretrained model
    starts otherwise makes that change itself. For training it also needs `embed_tokens` and `output_layer`,
    and a `forward` that takes `features_only`.
    """

    @property
    def attention_layers(self) -> int:
        """The number of its layers that attend to the source, of which AlignAtt reads one. By default, all do."""
        return len(self.layers)

    def start_decoding(self, encoded: Encoded, temperature: float = 1.0, attention_layer: int | None = None) -> Decoder:
        """Begin a search of the `encoded` clips. It shows the attention of the layer with that index, if given one."""
        raise NotImplementedError

    def frozen(self, device: torch.device, precision: str) -> Any:
        """Return a copy of which only `start_decoding` works, on `device` in `precision`, and faster."""
        return freeze(self, device, precision)


class FrozenDecoder:
    """Holds a copy of a model's `decoder` in a `precision` of --mt-precision, which any number of streams may share."""

    def __init__(self, decoder: SignDecoder, device: torch.device, precision: str) -> None:
        self._module = decoder.frozen(device, precision)
        self._dtype = next(self._module.parameters()).dtype

    def start(self, encodings: Sequence[Encoded], attention_layer: int | None = None) -> Decoder:
        """Begin one search of several sources of any lengths. Each of the `encodings` is a batch of one."""
        joined: Encoded = {}
        for key in encodings[0].keys() & {"encoder_out", "final_states", "encoder_padding_mask"}:
            parts = zip(*(encoded[key] for encoded in encodings), strict=True)  # a model may have several translators
            if key == "encoder_padding_mask":
                joined[key] = [pad_sequence([mask[0] for mask in masks], True, True) for masks in parts]
            else:
                joined[key] = [pad_sequence([x[:, 0] for x in states]).to(self._dtype) for states in parts]
        return self._module.start_decoding(joined, 1.0, attention_layer)


def mean_state(encoded: Encoded) -> Tensor:
    """Return the mean of each clip's states, as (clips, width)."""
    padding = encoded["encoder_padding_mask"][0].T[:, :, None]
    return encoded["encoder_out"][0].masked_fill(padding, 0).div((~padding).sum(0)).sum(0)


class SignModel(FairseqEncoderDecoderModel):
    """Joins a sign encoder to a text decoder. An architecture names its encoder, and builds its decoder."""

    translates = True  # false in a model that only recognises glosses
    origin: tuple[CorpusSpec, Vocabulary | None] | None = None  # of --finetune-from-model: corpus, and CTC glosses
    encoder_class: Callable[[Any, CorpusSpec], SignEncoder]  # set by `register_architecture`

    def __init__(self, cfg: Any, spec: CorpusSpec, dictionary: Any, ctc_glosses: Vocabulary | None = None) -> None:
        super().__init__(*self.build_parts(cfg, spec, dictionary, ctc_glosses))
        self.cfg, self.spec = cfg, spec
        self.ctc = self.build_ctc(ctc_glosses) if ctc_glosses else None
        mark_vocabulary(self, spec.vocabulary.symbols + (spec.glosses.symbols if spec.glosses else []))

    @classmethod
    def build_model(cls, cfg: SignModelConfig, task: Any) -> "SignModel":
        """Check the options, and build the model for the task's corpus."""
        check_flags(cfg, ARCHITECTURES[cfg._name])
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
    ) -> tuple[ClipEncoder, Any]:
        """Build the encoder and the decoder. An architecture whose halves share weights builds both here."""
        decoder = cls.build_decoder(cfg, dictionary)  # first, so that a seed gives the weights that it always gave
        return cls.encoder_class(cfg, spec), decoder

    def build_ctc(self, glosses: Vocabulary) -> GlossCtc:
        """Build the layer that recognises `glosses` from the encoder's output."""
        return GlossCtc(self.cfg.embed_dim, glosses)

    @classmethod
    def build_decoder(cls, cfg: Any, dictionary: Any) -> SignDecoder:
        """Build the decoder that writes the symbols of `dictionary`."""
        raise NotImplementedError

    def build_text_encoder(self, layers: int) -> nn.Module:
        """Build an encoder of sentences, whose output this model's decoder can read. Pre-training needs one."""
        raise UserError(f"{self.cfg._name} has no vision-language pre-training. Use multi_ref_cross_entropy.")

    @property
    def input_limits(self) -> InputLimits:
        """The options by which a dataset cuts and thins its clips for this model."""
        arrival = self.encoder.streaming.arrival if self.encoder.streaming else SourceArrival()
        return InputLimits(self.cfg.frame_size, self.cfg.max_frames, self.cfg.max_target_positions, arrival)

    def start_decoding(self, encoded: Encoded, temperature: float = 1.0) -> Decoder:
        """Return the decoder, ready for a search to step through translations of the `encoded` clips."""
        return self.decoder.start_decoding(encoded, temperature)

    def last_frames(self, encoded: Encoded, frames: int) -> list[int | None]:
        """Return, for each state of one clip of so many `frames` or glosses, the index of the last that it stands for.

        A text model's tags and its end of sentence stand for none.
        """
        streaming = self.encoder.streaming
        counts = self.encoder.output_lengths(torch.arange(1, frames + 1))  # of steps, after each frame
        if streaming and streaming.end is not None:
            counts = counts - 1
        states = len(encoded["encoder_out"][0])
        steps = encoded["state_steps"][0][0].cpu() if "state_steps" in encoded else torch.arange(states)
        last = (torch.searchsorted(counts, steps + 1, right=True) - 1).clamp(min=0)
        return [frame if step >= 0 else None for step, frame in zip(steps.tolist(), last.tolist(), strict=True)]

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
        """Check a checkpoint's vocabulary, or adapt it, and let a stage of training add the CTC layer or drop it."""
        if self.origin:
            ours = Trained(self.spec, self.ctc.glosses if self.ctc else None, self.state_dict())
            adapted = transfer(Trained(*self.origin, state_dict), ours)
            state_dict.clear()
            state_dict.update(adapted)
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
            raise UserError(NO_GLOSSES)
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


def register_architecture(
    name: str, model: type[SignModel], config: type[SignModelConfig], encoder: Any = None, **defaults: Any
) -> None:
    """Register `model` as `--arch name`, with this class of `encoder`, and `defaults` in place of those of `config`.

    Each architecture becomes a model class of its own, since fairseq has no other way to vary a dataclass's defaults.
    """
    old = {declared.name: declared for declared in fields(config)}
    changed = [(key, old[key].type, field(default=new, metadata=old[key].metadata)) for key, new in defaults.items()]
    architecture = type(name, (model,), {"__module__": model.__module__, "encoder_class": encoder})
    ARCHITECTURES[name] = make_dataclass(f"{name}_config", changed, bases=(config,))
    register_model(name, dataclass=ARCHITECTURES[name])(architecture)
