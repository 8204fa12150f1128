"""The paper's two ways to correct a raw XSTS score for its raters' bias. Each takes numbers or arrays."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from fairseq_divslt.human_eval.protocols import XSTS


def shift(raw: ArrayLike, bias: ArrayLike) -> np.ndarray:
    """Subtract `bias` from `raw`. The result can leave the scale."""
    return np.subtract(raw, bias)


def moderated(raw: ArrayLike, bias: ArrayLike) -> np.ndarray:
    """Shift `raw` against `bias` by under one point, and by less near the end of the scale that it moves toward."""
    raw, bias = np.asarray(raw), np.asarray(bias)
    room = np.where(bias <= 0, XSTS.scale[-1] - raw, raw - XSTS.scale[0])
    return raw + np.tanh(room) * np.tanh(-bias)


CALIBRATIONS: dict[str, Callable[[ArrayLike, ArrayLike], np.ndarray]] = {"shift": shift, "moderated": moderated}
