"""Calibrates a sign model's confidence on its validation split.

A translation's *overlap* is the F1 of its words against the closest reference, so 1 or 0 for a single sign. Its
*confidence* is the overlap to expect, given its *signal*: how far the model preferred its tokens.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit
from torch.nn.utils.rnn import pad_sequence

from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.metrics.bleu import Sentence
from fairseq_divslt.models.sign.base import SignModel
from fairseq_divslt.text.vocabulary import PAD

_LEAD = 0.1  # the weight of a token's lead over its best rival, which label smoothing does not cap
_FEWEST_CLIPS, _KNOTS = 10, 21
_MARKED_SHARE = 0.25  # of the right translations, since an unknown sign often looks much like a known one


@torch.no_grad()
def signals(model: SignModel, encoded: Encoded, texts: Sequence[Sequence[int]]) -> list[float]:
    """Return the signal, above 0, of each of the whole `texts` as a translation of its `encoded` clip."""
    padded = pad_sequence(list(map(torch.tensor, texts)), True, PAD).to(encoded["encoder_out"][0].device)
    lprobs = model.token_logits(encoded, padded, torch.arange(len(texts), device=padded.device)).float().log_softmax(-1)
    tokens = padded[padded != PAD][:, None]
    own, rival = lprobs.gather(1, tokens)[:, 0], lprobs.scatter(1, tokens, -torch.inf).amax(1)
    return [float(part.mean().exp()) for part in (own + _LEAD * (own - rival)).split(list(map(len, texts)))]


def overlap(words: Sentence, references: Sequence[Sentence]) -> float:
    """Return the F1 of `words` against the closest of the `references`."""
    return max(2 * (Counter(words) & Counter(one)).total() / max(len(words) + len(one), 1) for one in references)


def calibrate(judged: Collection[tuple[float, float]]) -> dict[str, Any] | None:
    """Return plain data for `confidence`, from each clip's signal and overlap, or None if the clips are too few.

    The curve is logistic in a signal's rank, since signals crowd at the top. As in Platt's method, no target is 0 or 1.
    """
    found, overlaps = np.array(sorted(one for one in judged if np.isfinite(one[0]))).reshape(-1, 2).T
    if (count := len(found)) < _FEWEST_CLIPS:
        return None
    ranks, targets, knots = np.linspace(0, 1, count), (count * overlaps + 1) / (count + 2), np.linspace(0, 1, _KNOTS)

    def loss(line: np.ndarray) -> float:
        logits = np.polyval(line, ranks)
        return float(np.sum(np.logaddexp(0, logits) - targets * logits))

    values = expit(np.polyval(minimize(loss, [1, 0], bounds=[(0.1, None), (None, None)]).x, knots))
    least = float(found[np.searchsorted(overlaps.cumsum(), _MARKED_SHARE * overlaps.sum())])
    return {"signals": [0, *np.quantile(found, knots).tolist()], "values": [0, *values.tolist()], "least": least}


def confidence(calibration: Mapping[str, Any], signal: float) -> tuple[float, bool]:
    """Return the confidence at `signal`, and whether that is unsure: under a half, or low among the right ones."""
    value = float(np.interp(signal, calibration["signals"], calibration["values"]))
    return value, bool(value < 0.5 or signal < calibration["least"])
