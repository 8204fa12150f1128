"""Corrects a raw XSTS score for the bias of the raters who gave it. Each function takes numbers or arrays."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from fairseq_divslt.human_eval.protocols import XSTS


def shift(raw: ArrayLike, bias: ArrayLike) -> np.ndarray:
    """Take the bias off. The result can leave the scale."""
    return np.subtract(raw, bias)


def moderated(raw: ArrayLike, bias: ArrayLike) -> np.ndarray:
    """A shift of under one point, which fades near the end of the scale that it moves toward."""
    raw, bias = np.asarray(raw), np.asarray(bias)
    room = np.where(bias <= 0, XSTS.scale[-1] - raw, raw - XSTS.scale[0])
    return raw + np.tanh(room) * np.tanh(-bias)


CALIBRATIONS: dict[str, Callable[[ArrayLike, ArrayLike], np.ndarray]] = {"shift": shift, "moderated": moderated}
