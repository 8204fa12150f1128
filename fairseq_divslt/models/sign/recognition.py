"""Recognises the glosses of clips, with their times, by any sign model that has a CTC head."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from fairseq_divslt.corpora.sign.augmentation import choose_frames
from fairseq_divslt.corpora.sign.prefixes import kept_frames
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.frames import USUAL_RATE
from fairseq_divslt.models.sign.base import SignModel
from fairseq_divslt.models.sign.ctc import best_path, mean_log_probs


@dataclass(frozen=True)
class TimedGloss:
    """One recognised gloss. Its times are those of the steps at which it is the likeliest symbol."""

    gloss: str
    start: float  # seconds from the clip's start
    end: float
    score: float  # its highest log-probability in those steps, in nats


@torch.no_grad()
def recognise(models: Sequence[SignModel], sample: dict[str, Any], rate: float | None = None) -> list[list[TimedGloss]]:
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
        most = first.cfg.max_frames
        frames = kept_frames(length, most) if first.cfg.streaming else choose_frames(length, most, None)
        glosses = []
        for symbol, first_step, end_step in best_path(lprobs):
            start = frames[min(first_step * per_step, len(frames) - 1)]
            end = frames[end_step * per_step] if end_step * per_step < len(frames) else length
            score = float(lprobs[first_step:end_step, symbol].max())
            glosses.append(TimedGloss(first.ctc.glosses.symbols[symbol], start / rate, end / rate, score))
        clips.append(glosses)
    return clips
