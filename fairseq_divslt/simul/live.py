"""Simultaneous translation from Python: words or frames go in, and text comes out as it is committed."""

from collections.abc import Callable
from os import PathLike
from typing import Any

import numpy as np
from PIL import Image

from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.captioner import Caption, Captioner
from fairseq_divslt.simul.live_model import keyword_values, loader_for
from fairseq_divslt.simul.source_checks import check_times


class LiveTranslator:
    """One stream of text or signing. The `options` are the agent's flags, with underscores, as in `chunk_size=2`.

    Joined together, the texts that `read`, `read_frame` and `finish` return are the translation. Translators with the
    same model, `mt_` options and device share one loaded copy of it. Each may run in a thread of its own.
    """

    def __init__(self, mt_checkpoint: str | PathLike[str], *, device: str = "cpu", **options: Any) -> None:
        backend, policy = loader_for(device).open({**keyword_values(options), "mt_checkpoint": mt_checkpoint})
        check_times(policy, timed=backend.input != "text")
        self._captioner = Captioner(backend, policy, top=0)

    @property
    def tentative(self) -> str:
        """The rest of the latest draft. It follows the committed text, and may yet change."""
        return self._captioner.tentative

    def read(self, words: str, time_ms: float | None = None) -> str:
        """Take one or more whole words or glosses, and return the text that they let us commit, which is often none.

        A sentence that outgrows the model raises a UserError, and the next call starts a new one.
        """
        return self._committed(lambda: self._captioner.push_text(words, time_ms))

    def read_frame(self, frame: Any, time_ms: float) -> str:
        """Take a sign model's next frame, and return the text that it lets us commit.

        The frame is a picture, as a Pillow image or 8-bit RGB (height, width, 3), or the model's keypoints or features.
        """
        is_picture = isinstance(frame, Image.Image) or (isinstance(frame, np.ndarray) and frame.ndim == 3)
        push = self._captioner.push_picture if is_picture else self._captioner.push_frame
        return self._committed(lambda: push(frame, time_ms))

    def finish(self, words: str = "") -> str:
        """Take the last words of the sentence or talk, if any are left, and return the rest of its translation."""
        return self._committed(lambda: self._captioner.finish(words))

    def alternatives(self, top: int = 3) -> list[str]:
        """Return `top` different translations of the sentence that ended last, best first, whatever was committed."""
        return self._captioner.alternatives(top)

    def _committed(self, push: Callable[[], list[Caption]]) -> str:
        try:
            return "".join(caption.text for caption in push())
        except UserError:
            self._captioner.reset()
            raise
