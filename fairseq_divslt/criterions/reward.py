"""Stage 2 trains by REINFORCE: a sample's reward is its highest sentence BLEU over the clip's references."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from fairseq import utils
from fairseq.criterions import register_criterion
from torch import Tensor

from fairseq_divslt.compat.flags import choice, flag
from fairseq_divslt.criterions.supervised import CrossEntropyConfig, Loss, MultiRefCrossEntropy
from fairseq_divslt.decoding import sampling
from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.errors import UserError
from fairseq_divslt.metrics.bleu import Sentence, max_rewards
from fairseq_divslt.text.vocabulary import PAD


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
