"""Recognises the signs of a clip as a stream would, so that its Meaningful Units can be found among them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from fairseq_divslt.backends.base import TextPrefix
from fairseq_divslt.simul.intake import FrameIntake
from fairseq_divslt.simul.prefixes import FramePrefixes
from fairseq_divslt.simul.sources.clips import ClipUnits, arriving
from fairseq_divslt.simul.sources.units import Unit

if TYPE_CHECKING:
    from fairseq_divslt.backends.sign_backend import SignBackend

CLIP_END = "</s>"  # stands for the frames after the last recognised sign


@dataclass(frozen=True)
class RecognisedClip:
    """A clip's `signs`, which end in `CLIP_END`, and the `prefixes` that had arrived when each was recognised."""

    signs: list[str]
    prefixes: list[TextPrefix]


def recognise_clip(backend: "SignBackend", clip: ClipUnits) -> RecognisedClip:
    """Read `clip` frame by frame, and note each sign that the model's CTC layer finds before its last frame."""
    intake, watching = FrameIntake(backend.checkpoint, long_form=False), FramePrefixes(backend)
    units: list[Unit] = []
    signs, ends = [], []
    for number, raw in enumerate(arriving(clip), 1):
        for unit, is_last in intake.read(raw, number == len(clip)):
            units += [unit] if unit else []
            new = [CLIP_END] if is_last else watching.with_signs(units).text.split()
            signs += new
            ends += [len(units)] * len(new)
    translating = FramePrefixes(backend)
    return RecognisedClip(signs, [translating.of(units[:end]) for end in ends])
