"""Registers the criterions that `fairseq-train --criterion` can name.

Stage 1 trains by label-smoothed cross-entropy over every reference, and a recogniser by its CTC losses alone. Stage 2
trains by REINFORCE: a sample's reward is its highest sentence BLEU over the clip's references. In pre-training (Zhou et
al. 2023), clips learn to match their sentences, and the decoder to restore masked ones. Clips without sentences
pre-train an encoder by masked poses.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from fairseq import utils
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from omegaconf import II
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from fairseq_divslt.compat.flags import check_flags, choice, flag
from fairseq_divslt.decoding import sampling
from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.errors import UserError
from fairseq_divslt.metrics.bleu import Sentence, max_rewards
from fairseq_divslt.models.sign.base import mean_state
from fairseq_divslt.models.sign.encoder import CAUSAL
from fairseq_divslt.models.sign.points import choose_points, skeleton_for
from fairseq_divslt.text.vocabulary import BOS, EOS, PAD

Loss = tuple[Tensor, int, dict[str, Any]]  # the summed loss, what to divide it by, and what to log
Tokens = tuple[int, ...]

_MASK = BOS  # no text holds it
_FIRST_TEMPERATURE, _LOWEST_TEMPERATURE = 0.07, 0.01
_CANDIDATES_AT_ONCE = 256
_MASKED_SPAN = 3  # frames
_EXTRA = "extra_"  # marks the model's own losses among what is logged
_BITS = 1 / math.log(2)
_LOGGED = {  # what any of our criterions logs: the count that it is divided by, and its scale
    "loss": ("sample_size", _BITS),
    "nll_loss": ("ntokens", _BITS),
    "reward": ("nsentences", 1),
    "contrastive_loss": ("nsentences", _BITS),
    "retrieval": ("nsentences", 100),
}


@dataclass
class CrossEntropyConfig(FairseqDataclass):
    """Declares the one option of Stage 1."""

    label_smoothing: float = flag(0.2, "share of the probability that goes to the other tokens", least=0, below=1)


@register_criterion("multi_ref_cross_entropy", dataclass=CrossEntropyConfig)
class MultiRefCrossEntropy(FairseqCriterion):
    """Encodes each clip once, and scores all its references. Our other criterions replace its `objective`."""

    declaration: type = CrossEntropyConfig  # of its flags
    adds_extra_losses = True  # the model's own, such as CTC
    translates = True  # whether validation should search, and report BLEU
    metric = "bleu_mr"  # chooses the best checkpoint, unless the user names another

    def __init__(self, task: Any, cfg: Any) -> None:
        super().__init__(task)
        check_flags(cfg, self.declaration)
        self.label_smoothing = cfg.label_smoothing
        if not self.translates and cfg.best_checkpoint_metric == "bleu_mr":
            raise UserError(f"--criterion {cfg._name} does not translate. Give --best-checkpoint-metric {self.metric}.")

    def load_state_dict(self, state_dict: Any, strict: bool = True) -> None:
        """Load a criterion's own weights. A model to fine-tune may have none, or those of another corpus or stage."""
        origin = getattr(self.task.model_in_training, "origin", None)
        is_same_corpus = not origin or origin[0].stored() == self.task.spec.stored()
        if state_dict is not None and is_same_corpus and (not origin or state_dict.keys() == self.state_dict().keys()):
            super().load_state_dict(state_dict, strict)

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> Loss:
        """Encode the batch `sample`, and return its summed loss, what to divide that by, and what to log."""
        objective = partial(self.objective, model, sample=sample)
        if "encoded" in sample:  # validation encodes once, for the loss and for the search
            loss, size, log = objective(sample["encoded"])
        else:
            loss, size, log = model(**sample["net_input"], clip_weights=sample["reference_counts"], objective=objective)
        counts = {"sample_size": size, "ntokens": sample["ntokens"], "nsentences": sample["nsentences"]}
        return loss, size, {"loss": loss.detach(), **counts, **log}

    def objective(self, model: Any, encoded: Encoded, sample: dict[str, Any]) -> Loss:
        """Return the cross-entropy of the references, plus the model's extra losses once for each reference."""
        smoothed, nll, _ = self.token_losses(model, encoded, sample)
        extra, log = self.extra_losses(model, encoded, sample)
        loss = smoothed.sum() + (extra * sample["reference_counts"]).sum()
        return loss, sample["ntokens"], log | {"nll_loss": nll.sum().detach()}

    def clip_losses(
        self, model: Any, encoded: Encoded, sample: dict[str, Any], by_reference: Encoded | None = None
    ) -> tuple[Tensor, dict[str, Any]]:
        """Return each clip's share of Stage 1's loss, divided by its number of reference tokens, and what to log."""
        smoothed, nll, clip_of_token = self.token_losses(model, encoded, sample, by_reference)
        extra, log = self.extra_losses(model, encoded, sample)
        summed = (extra * sample["reference_counts"]).index_add(0, clip_of_token, smoothed.flatten())
        return summed / clip_of_token.bincount(), {**log, "nll_loss": nll.sum().detach()}

    def token_losses(
        self, model: Any, encoded: Encoded, sample: dict[str, Any], by_reference: Encoded | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return, for each reference token, the smoothed loss, the plain one, and its clip's place in the batch.

        Given `by_reference`, which has a source for each reference, the decoder reads that and not the clips.
        """
        references, clips = sample["references"], torch.repeat_interleave(sample["reference_counts"])
        real = references != PAD
        sources = torch.arange(len(clips), device=clips.device) if by_reference else clips
        losses = [
            label_smoothed_nll_loss(logits.float().log_softmax(1), references[real], self.label_smoothing, reduce=False)
            for logits in model.translator_logits(by_reference or encoded, references, sources)
        ]
        smoothed, nll = (torch.stack(by_translator).mean(0) for by_translator in zip(*losses, strict=True))
        return smoothed, nll, clips.repeat_interleave(real.sum(1))

    def extra_losses(self, model: Any, encoded: Encoded, sample: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
        """Return each clip's weighted sum of the losses that the model adds, such as CTC, and what to log."""
        total, log = torch.zeros_like(sample["reference_counts"], dtype=torch.float32), {}
        if self.adds_extra_losses:
            for name, (weight, losses) in model.extra_losses(encoded, sample).items():
                total = total + weight * losses
                log[_EXTRA + name] = losses.sum().detach()
        return total, log

    @staticmethod
    def reduce_metrics(logging_outputs: list[dict[str, Any]]) -> None:
        """Log the mean losses over all batches and workers, with the cross-entropies in bits."""
        extra = sorted({key for log in logging_outputs for key in log if key.startswith(_EXTRA)})
        for name, (per, scale) in (_LOGGED | dict.fromkeys(extra, ("nsentences", 1))).items():
            logs = [log for log in logging_outputs if name in log]
            if count := sum(float(log[per]) for log in logs):
                mean = scale * sum(float(log[name]) for log in logs) / count
                metrics.log_scalar(name.removeprefix(_EXTRA), mean, count, round=3)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        """Tell fairseq that it may add up the workers' logs, which is faster than gathering them."""
        return True


@dataclass
class RecognitionConfig(FairseqDataclass):
    """Accepts the option of Stage 1, so that all steps can share their flags."""

    label_smoothing: float = flag(0.0, "has no effect here")
    best_checkpoint_metric: str = II("checkpoint.best_checkpoint_metric")


@register_criterion("gloss_recognition", dataclass=RecognitionConfig)
class GlossRecognition(MultiRefCrossEntropy):
    """A clip's loss is the weighted sum of the losses that the model puts on its glosses. Its texts are not read."""

    declaration, translates, metric = RecognitionConfig, False, "gloss_wer"

    def __init__(self, task: Any, cfg: RecognitionConfig) -> None:
        super().__init__(task, cfg)
        if (model := getattr(task, "model_in_training", None)) is None or model.translates:
            raise UserError("--criterion gloss_recognition trains --arch mmtlb or two_stream, at --step sign_to_gloss.")

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> Loss:
        """Count each clip once, however many references it has."""
        return super().forward(model, {**sample, "reference_counts": sample["reference_counts"].clamp(max=1)}, reduce)

    def objective(self, model: Any, encoded: Encoded, sample: dict[str, Any]) -> Loss:
        """Return the sum of the clips' losses, and their number."""
        losses, log = self.extra_losses(model, encoded, sample)
        return losses.sum(), sample["nsentences"], log | {"ntokens": len(" ".join(sample["glosses"]).split())}


@dataclass
class MaxRewardConfig(CrossEntropyConfig):
    """Adds the options of sampling and of the reward to those of Stage 1."""

    rl_samples: int = flag(8, "translations drawn for each clip", least=1)
    rl_baseline: str = choice(
        "mean",
        ("mean", "greedy", "none"),
        "what is taken from a reward: the other samples' mean, the greedy translation's, or nothing, as in the paper",
    )
    rl_beta: float = flag(1.0, "the loss is (1 - beta) * cross-entropy + beta * REINFORCE's", least=0, most=1)
    rl_temperature: float = flag(1.0, "temperature of the distribution that is sampled and trained")
    rl_max_length: int = flag(0, "most tokens in a sample (0: 1.5 times the clip's longest reference)", least=0)


@register_criterion("max_reward_rl", dataclass=MaxRewardConfig)
class MaxRewardRl(MultiRefCrossEntropy):
    """A clip's loss is (1 - β) times its Stage 1 loss per token, less β times its expected reward (0 to 1).

    Validation draws no samples, and reports the cross-entropy.
    """

    declaration = MaxRewardConfig

    def __init__(self, task: Any, cfg: MaxRewardConfig) -> None:
        super().__init__(task, cfg)
        if cfg.rl_samples < 2 and cfg.rl_baseline == "mean":
            raise UserError("--rl-samples must be at least 2 with --rl-baseline mean.")
        if not cfg.rl_temperature > 0:
            raise UserError(f"--rl-temperature must be above 0, not {cfg.rl_temperature}.")
        self.cfg = cfg
        self.adds_extra_losses = cfg.rl_beta < 1

    def objective(self, model: Any, encoded: Encoded, sample: dict[str, Any]) -> Loss:
        """Draw and reward samples of each clip, and return the loss whose gradient raises their expected reward."""
        if not model.training:
            return super().objective(model, encoded, sample)
        cfg, clips = self.cfg, sample["nsentences"]
        answers = [self.task.scoring_tokens(texts) for texts in sample["reference_texts"]]
        caps = [min(self._length_cap(texts), model.max_decoder_positions()) for texts in sample["reference_texts"]]
        with torch.no_grad():
            decoder = model.start_decoding(encoded, cfg.rl_temperature)
            drawn = _cut(sampling.sample(decoder, cfg.rl_samples, max(caps)), caps)
            rewards = self._rewards(drawn, answers)
            baseline: Tensor | float = 0.0
            if cfg.rl_baseline == "mean":
                baseline = (rewards.sum(1, keepdim=True) - rewards) / (cfg.rl_samples - 1)
            elif cfg.rl_baseline == "greedy":
                greedy = sampling.sample(model.start_decoding(encoded), 1, max(caps), greedy=True)
                baseline = self._rewards(_cut(greedy, caps), answers)
        torch.clear_autocast_cache()  # under --amp it holds the casts of the weights just made, which have no gradient

        loss = -cfg.rl_beta * ((rewards - baseline) * self._log_probabilities(model, encoded, drawn)).mean(1).sum()
        log = {"reward": rewards.mean(1).sum()}
        if cfg.rl_beta < 1:
            supervised, supervised_log = self.clip_losses(model, encoded, sample)
            loss = loss + (1 - cfg.rl_beta) * supervised.sum()
            log |= supervised_log
        return loss, clips, log

    def _length_cap(self, references: Sequence[str]) -> int:
        """Return the most tokens that a sample of the clip with these `references` may have, whatever its batch."""
        encode = self.task.spec.encode
        return self.cfg.rl_max_length or math.ceil(1.5 * max(len(encode(text)) + 1 for text in references))

    def _rewards(self, drawn: Tensor, answers: Sequence[Sequence[Sentence]]) -> Tensor:
        """Return the rewards (clips, samples), on words, or characters in unspaced text, and never on subwords."""
        decode = self.task.spec.vocabulary.decode
        samples = [self.task.scoring_tokens(map(decode, rows)) for rows in drawn.tolist()]
        rewards = np.stack(max_rewards(zip(samples, answers, strict=True)))
        return torch.tensor(rewards, dtype=torch.float32, device=drawn.device)

    def _log_probabilities(self, model: Any, encoded: Encoded, drawn: Tensor) -> Tensor:
        """Return each sample's log-probability under exactly the distribution that drew it: without dropout or PAD."""
        texts = drawn.flatten(0, 1)
        clips = torch.arange(len(drawn), device=drawn.device).repeat_interleave(drawn.size(1))
        with utils.model_eval(model.decoder):
            logits = model.token_logits(encoded, texts, clips).float() / self.cfg.rl_temperature
        logits[:, PAD] = -math.inf
        real = texts != PAD
        chosen = -torch.nn.functional.cross_entropy(logits, texts[real], reduction="none")
        return chosen.new_zeros(texts.shape).masked_scatter(real, chosen).sum(1).view(drawn.shape[:2])


def _cut(drawn: Tensor, caps: Sequence[int]) -> Tensor:
    """Replace with padding what the samples (clips, samples, length) of each clip hold beyond that clip's cap."""
    beyond = torch.arange(drawn.size(2)) >= torch.tensor(caps)[:, None, None]
    return drawn.masked_fill(beyond.to(drawn.device), PAD)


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
        log = {"loss": loss.detach() / _BITS, "sample_size": size, "ntokens": size, "nsentences": len(poses)}
        return loss, max(size, 1), log
