"""Recognises glosses and their times from the encoder's states, by connectionist temporal classification (CTC)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from fairseq_divslt.corpora.sign.augmentation import choose_frames
from fairseq_divslt.corpora.sign.corpus import Clip, CorpusSpec
from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.media.frames import USUAL_RATE
from fairseq_divslt.metrics.edits import edit_distance
from fairseq_divslt.models.weights import mark_vocabulary
from fairseq_divslt.text.vocabulary import BOS, SPECIALS, Vocabulary

BLANK = BOS
_IMPOSSIBLE = -1e4  # as a log-probability; minus infinity would turn gradients into NaN


class Spike(NamedTuple):
    """A run of steps at which one gloss is the likeliest symbol."""

    symbol: int
    first_step: int
    end_step: int  # the step after its last


def best_path(lprobs: Tensor) -> list[Spike]:
    """Return the glosses along the likeliest symbols of one clip's `lprobs` (steps, symbols)."""
    spikes, step = [], 0
    for symbol, run in groupby(lprobs.argmax(1).tolist()):
        first, step = step, step + len(list(run))
        if symbol >= len(SPECIALS):  # the blank is one of those, and the others are no glosses either
            spikes.append(Spike(symbol, first, step))
    return spikes


def mean_log_probs(lprobs: Sequence[Tensor]) -> Tensor:
    """Return the logarithm of the mean of the probabilities whose logarithms are `lprobs`."""
    return lprobs[0] if len(lprobs) == 1 else torch.stack(list(lprobs)).logsumexp(0) - math.log(len(lprobs))


def step_log_probs(logits: Tensor, padding: Tensor) -> Tensor:
    """Turn `logits` (steps, clips, symbols) into log-probabilities (clips, steps, symbols), blank at `padding`."""
    lprobs = logits.float().log_softmax(2).transpose(0, 1)
    only_blank = torch.full_like(lprobs[0, 0], _IMPOSSIBLE)
    only_blank[BLANK] = 0
    return torch.where(padding[:, :, None], only_blank, lprobs)


def learn_glosses(spec: CorpusSpec, clips: Sequence[Clip]) -> Vocabulary:
    """Return the vocabulary of the training `clips`' glosses, or refuse a corpus that cannot train CTC."""
    if spec.glosses:
        raise UserError("--ctc-weight learns to recognise glosses, and those are this corpus's input. Leave it out.")
    if not any(clip.gloss.strip() for clip in clips):
        raise UserError(
            "--ctc-weight needs glosses, and no training clip has any. Prepare the data with them, or set it to 0."
        )
    return Vocabulary.learn([clip.gloss for clip in clips], "words")


class GlossCtc(nn.Module):
    """Gives each state a distribution over the glosses and the blank, which stands for no gloss."""

    def __init__(self, width: int, glosses: Vocabulary) -> None:
        super().__init__()
        self.glosses = glosses
        self.output = nn.Linear(width, len(glosses))
        mark_vocabulary(self, glosses.symbols)

    def check(self, clips: Sequence[Clip], states: Sequence[int]) -> None:
        """Say which clips will add no loss. A gloss needs a state, and a repeated one a blank before it too."""
        glosses = [clip.gloss.split() for clip in clips]
        if bare := [clip for clip, words in zip(clips, glosses, strict=True) if not words]:
            logger.warning("%d clips have no glosses, and add no CTC loss: %s, ...", len(bare), bare[0].origin)
        needed = [len(words) + sum(a == b for a, b in pairwise(words)) for words in glosses]
        if short := [clip for clip, need, count in zip(clips, needed, states, strict=True) if need > count]:
            problem = (
                f"{len(short)} clips have more glosses than the encoder has states for them, and add no CTC loss: "
                f"{short[0].origin}, ... For more states, lower --temporal-blocks, or in tspnet --windows."
            )
            if len(short) + len(bare) == len(clips):
                raise UserError(problem)
            logger.warning(problem)

    def log_probs(self, encoded: Encoded) -> Tensor:
        """Return the log-probabilities (clips, steps, symbols), in float32. At padding, the blank is certain."""
        return step_log_probs(self.output(encoded["encoder_out"][0]), encoded["encoder_padding_mask"][0])

    def forward(self, encoded: Encoded, glosses: Sequence[str]) -> Tensor:
        """Return each clip's negative log-likelihood of its glosses: 0 if it has none, or too many for its states."""
        return self.loss(self.log_probs(encoded), encoded["encoder_padding_mask"][0], glosses)

    def loss(self, lprobs: Tensor, padding: Tensor, glosses: Sequence[str]) -> Tensor:
        """Return that loss for any `lprobs` (clips, steps, symbols), of which `padding` marks the steps to ignore."""
        targets = [self.glosses.encode(line) for line in glosses]
        joined = torch.tensor([gloss for target in targets for gloss in target], dtype=torch.long, device=lprobs.device)
        counts = torch.tensor([len(target) for target in targets], device=lprobs.device)
        losses = functional.ctc_loss(lprobs.transpose(0, 1), joined, (~padding).sum(1), counts, BLANK, "none", True)
        return losses * (counts > 0)

    def recognise(self, encoded: Encoded) -> list[list[str]]:
        """Return each clip's glosses: the likeliest symbol of each state, without repeats and blanks."""
        return [[self.glosses.symbols[spike.symbol] for spike in best_path(clip)] for clip in self.log_probs(encoded)]

    def count_errors(self, encoded: Encoded, glosses: Sequence[str]) -> tuple[int, int]:
        """Return the word errors of recognition and the number of true glosses, over the clips that have any."""
        pairs = [(found, line.split()) for found, line in zip(self.recognise(encoded), glosses, strict=True)]
        return sum(edit_distance(found, true) for found, true in pairs if true), sum(len(true) for _, true in pairs)


@dataclass(frozen=True)
class TimedGloss:
    """One recognised gloss. Its times are those of the steps at which it is the likeliest symbol."""

    gloss: str
    start: float  # seconds from the clip's start
    end: float
    score: float  # its highest log-probability in those steps, in nats


@torch.no_grad()
def recognise(models: Sequence[Any], sample: dict[str, Any], rate: float | None = None) -> list[list[TimedGloss]]:
    """Return the glosses of each clip in the batch `sample`: the best path of the `models`' mean probabilities.

    `rate` is the clips' own number of frames a second, which counts if the models' corpus had none.
    """
    for model in models:
        model.eval()  # it returns None once fairseq has prepared the model for inference
    by_model = [model.gloss_log_probs(model.encode(sample["net_input"])) for model in models]
    if len({(model.encoder.frames_per_step, lprobs.shape) for model, lprobs in zip(models, by_model, strict=True)}) > 1:
        raise UserError("to recognise together, the checkpoints must agree in their glosses and --temporal-blocks.")
    first = models[0]
    assert first.ctc
    per_step, rate = first.encoder.frames_per_step, first.spec.frame_rate or rate or USUAL_RATE
    clips = []
    for lprobs, length in zip(mean_log_probs(by_model).cpu(), sample["clip_lengths"], strict=True):
        frames, glosses = choose_frames(length, first.cfg.max_frames, None, first.cfg.streaming), []
        for symbol, first_step, end_step in best_path(lprobs):
            start = frames[min(first_step * per_step, len(frames) - 1)]
            end = frames[end_step * per_step] if end_step * per_step < len(frames) else length
            score = float(lprobs[first_step:end_step, symbol].max())
            glosses.append(TimedGloss(first.ctc.glosses.symbols[symbol], start / rate, end / rate, score))
        clips.append(glosses)
    return clips
