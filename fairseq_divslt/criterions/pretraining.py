"""Pre-trains a sign model, with or without translations.

As in Zhou et al. (2023), clips learn to match their sentences, and the decoder to restore masked ones. Clips without
sentences pre-train an encoder by masked poses.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.criterions import register_criterion
from omegaconf import II
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from fairseq_divslt.compat.flags import flag
from fairseq_divslt.criterions.supervised import BITS, CrossEntropyConfig, Loss, MultiRefCrossEntropy, RecognitionConfig
from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.base import mean_state
from fairseq_divslt.models.sign.encoder import CAUSAL
from fairseq_divslt.models.sign.points import choose_points, skeleton_for
from fairseq_divslt.text.vocabulary import BOS, EOS, PAD

Tokens = tuple[int, ...]

_MASK = BOS  # no text holds it
_FIRST_TEMPERATURE, _LOWEST_TEMPERATURE = 0.07, 0.01
_CANDIDATES_AT_ONCE = 256
_MASKED_SPAN = 3  # frames


@dataclass
class PretrainingConfig(CrossEntropyConfig):
    """Adds the options of the sentence encoder and of masking to those of Stage 1."""

    text_encoder_layers: int = flag(3, "layers of the sentence encoder, which only pre-training has", least=1)
    mask_ratio: float = flag(0.15, "share of the tokens that are masked for the decoder to restore", least=0, most=1)
    best_checkpoint_metric: str = II("checkpoint.best_checkpoint_metric")


@register_criterion("vision_language_pretraining", dataclass=PretrainingConfig)
class VisionLanguagePretraining(MultiRefCrossEntropy):
    """A clip's loss is its contrastive loss, plus the cross-entropy per token of restoring its sentences.

    --reference-strategy grouped makes it one-to-many, and first makes it one-to-one. The sentence encoder and the
    temperature belong to the criterion, so the model in the checkpoint is just the one that Stage 1 trains.
    """

    declaration, translates, metric = PretrainingConfig, False, "retrieval"

    def __init__(self, task: Any, cfg: PretrainingConfig) -> None:
        super().__init__(task, cfg)
        if not (model := getattr(task, "model_in_training", None)):
            raise UserError("pre-training runs and is validated under fairseq-train --task diverse_sign_translation.")
        self._mask_ratio, width = cfg.mask_ratio, model.cfg.embed_dim
        self.text_encoder = model.build_text_encoder(cfg.text_encoder_layers)
        self.clip_head, self.text_head = nn.Linear(width, width, bias=False), nn.Linear(width, width, bias=False)
        self.log_temperature = nn.Parameter(torch.tensor([math.log(_FIRST_TEMPERATURE)]))
        self._candidates: dict[str, tuple[list[Tokens], Tensor]] = {}  # by split, until the next training step

    def objective(self, model: Any, encoded: Encoded, sample: dict[str, Any]) -> Loss:
        """Return the contrastive loss between the clips and the references, plus that of restoring masked ones."""
        references, counts = sample["references"], sample["reference_counts"]
        clip_of_reference = torch.repeat_interleave(counts)
        texts_by_clip = [{self._tokens(text) for text in texts} for texts in sample["reference_texts"]]
        rows = [tuple(token for token in row if token != PAD) for row in references.tolist()]
        positive = torch.tensor([[row in texts for row in rows] for texts in texts_by_clip], device=references.device)

        clips = functional.normalize(self.clip_head(mean_state(encoded)).float(), dim=1)
        temperature = self.log_temperature.float().exp().clamp(min=_LOWEST_TEMPERATURE)
        scores = (clips @ self._sentence_vectors(references).T).float() / temperature
        to_text, to_clip = (-(scores.log_softmax(axis) * positive).sum(axis) / positive.sum(axis) for axis in (1, 0))
        contrastive = (to_text.sum() + (to_clip / counts[clip_of_reference]).sum()) / 2

        with torch.no_grad():
            masked = self._encode_texts(self._masked(references))
        restoring, log = self.clip_losses(model, encoded, sample, by_reference=masked)
        log["contrastive_loss"] = contrastive.detach()
        if model.training:
            self._candidates.clear()
        else:
            log["retrieval"] = self._count_retrieved(clips, texts_by_clip, sample["split"])
        return contrastive + restoring.sum(), sample["nsentences"], log

    def _tokens(self, text: str) -> Tokens:
        return *self.task.spec.encode(text), EOS

    def _encode_texts(self, texts: Tensor) -> Encoded:
        return self.text_encoder(texts, (texts != PAD).sum(1))

    def _sentence_vectors(self, texts: Tensor) -> Tensor:
        return functional.normalize(self.text_head(mean_state(self._encode_texts(texts))).float(), dim=1)

    def _masked(self, texts: Tensor) -> Tensor:
        """Mask a random share of the tokens. Validation masks the same ones each time."""
        draws = torch.rand(texts.shape, generator=None if self.training else torch.Generator().manual_seed(0))
        return texts.masked_fill((draws.to(texts.device) < self._mask_ratio) & (texts != PAD) & (texts != EOS), _MASK)

    def _count_retrieved(self, clips: Tensor, texts_by_clip: list[set[Tokens]], split: str) -> int:
        """Count the `clips` for which the nearest of the split's original sentences is one of their references."""
        if split not in self._candidates:
            sentences = sorted({self._tokens(clip.references[0]) for clip in self.task.dataset(split).clips})
            texts = pad_sequence([torch.tensor(sentence) for sentence in sentences], True, PAD).to(clips.device)
            vectors = torch.cat([self._sentence_vectors(part) for part in texts.split(_CANDIDATES_AT_ONCE)])
            self._candidates[split] = sentences, vectors
        sentences, vectors = self._candidates[split]
        nearest = (clips @ vectors.T).argmax(1).tolist()
        return sum(sentences[index] in answers for index, answers in zip(nearest, texts_by_clip, strict=True))


@dataclass
class MaskedPosesConfig(RecognitionConfig):
    """Adds the option of masking."""

    mask_ratio: float = flag(0.3, "share of the frames, and of the other points, that is masked", least=0.01, below=1)


@register_criterion("masked_poses", dataclass=MaskedPosesConfig)
class MaskedPoses(MultiRefCrossEntropy):
    """The encoder learns to restore masked points and frames. The loss is their mean error, in shoulder widths.

    A masked point looks like one that the estimator lost: it is marked as unseen, and stays where it was last seen.
    """

    declaration, translates, metric, adds_extra_losses = MaskedPosesConfig, False, "loss", False

    def __init__(self, task: Any, cfg: MaskedPosesConfig) -> None:
        super().__init__(task, cfg)
        if not (model := getattr(task, "model_in_training", None)) or model.cfg._name not in CAUSAL:
            raise UserError(f"--criterion masked_poses trains --arch {', '.join(CAUSAL)}, under fairseq-train.")
        skeleton = skeleton_for("--criterion masked_poses", model.spec)
        self._mask_ratio, self._values = cfg.mask_ratio, skeleton.values_per_point
        self._points = choose_points(skeleton, model.cfg.points)
        self._frames = model.encoder.frames_per_step
        self.head = nn.Linear(model.cfg.embed_dim, self._frames * len(self._points) * skeleton.axes)
        model.decoder.requires_grad_(False)

    def mask(self, poses: Tensor) -> tuple[Tensor, Tensor]:
        """Return (clips, frames, points, values) with spans masked, and where. Validation repeats its draws."""
        (clips, frames, points, _), draw = poses.shape, None if self.training else torch.Generator().manual_seed(0)
        spans = torch.rand(clips, -(-frames // _MASKED_SPAN), 1 + points, generator=draw) < self._mask_ratio
        masked = (spans[..., :1] | spans[..., 1:]).repeat_interleave(_MASKED_SPAN, 1)[:, :frames].to(poses.device)
        masked[:, 0] = False
        last_seen = (torch.arange(frames, device=poses.device)[:, None] * ~masked).cummax(1).values
        held = poses.take_along_dim(last_seen[..., None], 1)
        held[..., -1] *= ~masked
        return held, masked

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> Loss:
        """Encode the masked clips of the batch `sample`, and return the summed error and the number of its terms."""
        poses = sample["net_input"]["src_tokens"].unflatten(2, (-1, self._values))
        held, masked = self.mask(poses)
        scored = (masked & (poses[..., -1] > 0))[:, :, self._points]  # padding is unseen

        def error(encoded: Encoded) -> Tensor:
            steps = self.head(encoded["encoder_out"][0].transpose(0, 1)).float()
            places = steps.reshape(len(poses), -1, len(self._points), self._values - 1)[:, : poses.size(1)]
            return (places - poses[:, :, self._points, :-1].float()).abs().mean(3)[scored].sum()

        loss, size = model(**sample["net_input"] | {"src_tokens": held.flatten(2)}, objective=error), int(scored.sum())
        log = {"loss": loss.detach() / BITS, "sample_size": size, "ntokens": size, "nsentences": len(poses)}
        return loss, max(size, 1), log
