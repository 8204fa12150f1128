"""Loads a sign model with all that turns a recording into its input, frame by frame."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from fairseq.dataclass.configs import GenerationConfig
from PIL import Image

from fairseq_divslt.compat.checkpoints import Checkpoint
from fairseq_divslt.compat.devices import find_device
from fairseq_divslt.corpora.sign.corpus_spec import Extractor
from fairseq_divslt.corpora.sign.file_frames import file_frames
from fairseq_divslt.corpora.sign.frame_reader import FrameReader
from fairseq_divslt.corpora.sign.new_clips import ClipOpener
from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.decoding.generator import Generator
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.frames import USUAL_RATE, Frame, RawFrame
from fairseq_divslt.media.motion import MotionMeter, thumbnail_of
from fairseq_divslt.media.pauses import Pauses, SentenceFinder
from fairseq_divslt.models.sign.front_ends import Features
from fairseq_divslt.models.sign.frozen_cnn import FrozenCnn
from fairseq_divslt.models.sign.sentences import GrowingSentence, start_sentence
from fairseq_divslt.tasks.sign_search import NOT_GIVEN, SearchConfig, build_search

logger = logging.getLogger(__name__)

MAX_TOP = 64
_PAPER_BEAM, _PAPER_STRENGTH = 5, 0.5
_LONGEST_FACTOR = 1.5  # a sentence is cut at this many times the length of the longest training clip
_LEAST_LONGEST = 2.0  # seconds
_FAR_LONGER = 2  # times the length of that clip, for a warning


class SignCheckpoint:
    """Holds a sign `model` and no state, so any number of recordings can share it.

    Each recording takes a `reader` and, unless it is one sentence, a `finder`. Each sentence takes `start_sentence`.
    `encoder` names the frozen encoder behind the model's features, if that has moved since they were cached.
    """

    def __init__(self, path: str | PathLike[str] | Checkpoint, device: str = "cpu", encoder: str | None = None) -> None:
        stored = path if isinstance(path, Checkpoint) else Checkpoint(Path(path))
        if stored.task_config._name != "diverse_sign_translation":
            raise UserError(f"{stored.path} was not trained with --task diverse_sign_translation.")
        self.model, self.task = stored.build()
        self.spec, self._encoder_source = self.task.spec, encoder
        self.to(find_device(device))
        self.rate: float = self.spec.frame_rate or USUAL_RATE
        self.streams: bool = self.model.cfg.streaming
        # In frames, or glosses. The first release did not record it.
        self.longest_clip: int | None = self.task.state.state_dict.get("longest_clip")

    def to(self, device: torch.device) -> None:
        """Move the model to `device`. Readers that are made from now on use a frozen encoder there too."""
        self.device, self.opener = device, ClipOpener(self.spec, self._load_encoder)
        self.model.to(device)

    def frames_of(self, path: str | PathLike[str], rate: float | None = None) -> Iterator[RawFrame]:
        """Yield a recording's raw frames, in bounded memory. `rate` is for a file that states no frame rate."""
        return file_frames(Path(path), self.spec, rate)

    def reader(self) -> FrameReader:
        """Return what turns one recording's raw frames into the model's."""
        return FrameReader(self.spec, self.model.cfg.frame_size, self.opener)

    def finder(self, pauses: Pauses | None = None, rate: float | None = None) -> SentenceFinder:
        """Return what finds the sentences among one recording's frames. Their `rate` counts if the model has none."""
        pauses, rate = pauses or Pauses(), self.spec.frame_rate or rate or USUAL_RATE
        longest = max(_LONGEST_FACTOR * (self.longest_clip or self.model.cfg.max_frames) / rate, _LEAST_LONGEST)
        trim = not self.task.state.state_dict.get("clips_start_at_rest") if pauses.trim is None else pauses.trim
        return SentenceFinder(
            self.meter(pauses.sensitivity), replace(pauses, longest=pauses.longest or longest, trim=trim)
        )

    def meter(self, sensitivity: float = 1.0) -> MotionMeter:
        """Return what tells signing from rest in one recording's frames."""
        return MotionMeter(sensitivity, self._feature_deviations())

    def shows_signing(self, source: np.ndarray, seconds: float) -> bool:
        """Tell whether there is motion in `source`, which is the model's input for a whole clip of `seconds`."""
        meter, skeleton, step = self.meter(), self.spec.skeleton, seconds / len(source)
        for number, values in enumerate(source):
            thumbnail = thumbnail_of(Image.fromarray(values)) if self.spec.input == "video" else None
            if skeleton:
                points = values.reshape(len(skeleton), -1)
                values = np.where(points[:, -1:] > 0, points[:, :-1], np.nan)
            if meter(Frame(number * step, (number + 1) * step, values, skeleton, thumbnail)).moves:
                return True
        return False

    def warn_if_long(self, length: int, what: str, cure: str) -> None:
        """Warn if a sentence of `length` frames, or glosses, is far longer than any that the model was trained on."""
        longest, unit = self.longest_clip or self.model.cfg.max_frames, "glosses" if self.spec.glosses else "frames"
        if length > _FAR_LONGER * longest:
            logger.warning(
                "%s has %d %s, and the model was trained on no more than %d at a time, so much of it may be lost. %s",
                *(what, length, unit, longest, cure),
            )

    def start_sentence(self) -> GrowingSentence:
        """Return an empty sentence, which encodes the frames, or glosses, that it is given."""
        return start_sentence(self.model)

    def encode(self, frames: Sequence[Frame] | Sequence[str], ended: bool) -> Encoded | None:
        """Return the encoding of a sentence's `frames`, or of its glosses, as `start_sentence` would give it."""
        sentence = self.start_sentence()
        sentence.add(frames)
        if ended:
            sentence.finish()
        return sentence.encoded()

    def search(self, top: int, consensus: float | None = None) -> Generator:
        """Return the paper's diverse beam search or, given its diversity as `consensus`, diverse consensus search."""
        if not 1 <= top <= MAX_TOP:
            raise UserError(f"ask for 1 to {MAX_TOP} translations a clip, not {top}.")
        beam = max(top, _PAPER_BEAM)
        options = GenerationConfig(beam=beam, nbest=top, diverse_beam_strength=_PAPER_STRENGTH)
        options.max_len_b = NOT_GIVEN
        if consensus is None:
            options.diverse_beam_groups = beam
        search = build_search(SearchConfig(consensus=consensus, seed=1), options, self.spec)
        assert search
        return search

    @torch.no_grad()
    def alternatives(self, encoded: Encoded, top: int = 3, consensus: float | None = None) -> list[tuple[str, float]]:
        """Return a sentence's `top` different translations with their scores, best first."""
        search = self.search(top, consensus)
        (found,) = search.search([self.model], [encoded], [search.max_length_b])
        return [(search.to_text(hypothesis.tokens), hypothesis.score) for hypothesis in found[:top]]

    def _feature_deviations(self) -> np.ndarray | None:
        """Return each feature's standard deviation in training, which the model keeps to standardise its input."""
        for module in self.model.modules():
            if isinstance(module, Features) and module.width == self.spec.feature_size:
                return (module.norm.running_var + module.norm.eps).sqrt().cpu().numpy()
        return None

    def _load_encoder(self, extractor: Extractor) -> FrozenCnn:
        assert extractor.frame_size
        try:
            return FrozenCnn(self._encoder_source or extractor.source, extractor.frame_size, str(self.device), False)
        except UserError as error:
            raise UserError(
                f"the model's features came from {extractor.describe()}: {error} If it has moved, give --encoder."
            ) from None
