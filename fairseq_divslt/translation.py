"""Translates one's own clips and recordings with a sign model's checkpoint, and nothing else."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from fairseq import utils

from fairseq_divslt.backends.sign_checkpoint import SignCheckpoint
from fairseq_divslt.backends.sign_recordings import between_pauses, within_cuts
from fairseq_divslt.corpora.sign.clips import recorded_rate
from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.corpora.sign.dataset import InputLimits, SignDataset
from fairseq_divslt.corpora.sign.file_frames import states_its_rate
from fairseq_divslt.corpora.sign.prefixes import ArrivingClips
from fairseq_divslt.corpora.sign.readers.cuts import read_cuts
from fairseq_divslt.errors import UserError, raise_problems
from fairseq_divslt.media.pauses import Pauses
from fairseq_divslt.models.sign.recognition import TimedGloss, recognise

__all__ = ["Pauses", "Sentence", "SignTranslator", "TimedGloss", "Translation"]

logger = logging.getLogger(__name__)

_SHORTEST_JUDGED = 1.0  # seconds of a clip, for a warning that it shows no signing


@dataclass(frozen=True)
class Translation:
    """One translation of a clip."""

    text: str
    score: float  # the model's mean log-probability a token, in nats


@dataclass(frozen=True)
class Sentence:
    """A sentence of a recording, from `start` to `end` in seconds, with its translations, best first."""

    start: float
    end: float
    translations: list[Translation]


class SignTranslator:
    """Translates clips with the sign model in `checkpoint`.

    A clip is the path of what the model was trained on, or of a video if its poses or features were made from video.
    For a model of glosses it is the glosses themselves. `encoder` names the frozen encoder behind the model's features,
    if that has moved since they were cached.
    """

    def __init__(self, checkpoint: str | PathLike[str], device: str = "cpu", encoder: str | None = None) -> None:
        self._sign = sign = SignCheckpoint(checkpoint, device, encoder)
        self._model, self._spec, self._opener = sign.model, sign.spec, sign.opener

    def translate(
        self, clips: Iterable[str | PathLike[str]], top: int = 3, consensus: float | None = None
    ) -> list[list[Translation]]:
        """Return each clip's `top` different translations, best first.

        The search is the paper's diverse beam search or, given its diversity as `consensus`, diverse consensus search.
        All clips are checked before any is translated.
        """
        if isinstance(clips, str | PathLike):
            raise TypeError("give a list of clips, even for one")
        search, translations = self._sign.search(top, consensus), []
        for clip in self._open(clips):
            dataset = self._dataset(clip if self._spec.glosses else self._opener.extract(clip))
            batch = dataset.collater([dataset[0]])
            self._warn_of_doubts(clip, batch["net_input"]["src_tokens"][0].numpy())
            (found,) = search.generate([self._model], utils.apply_to_sample(self._to_device, batch))
            translations.append([Translation(search.to_text(h["tokens"].tolist()), h["score"]) for h in found[:top]])
        return translations

    def recognise(self, clips: Iterable[str | PathLike[str]]) -> list[list[TimedGloss]]:
        """Return the glosses that the model's CTC head finds in each clip, with their times."""
        if isinstance(clips, str | PathLike):
            raise TypeError("give a list of clips, even for one")
        if self._model.ctc is None:
            raise UserError("the model recognises no glosses. Train one with --ctc-weight, or with --arch mmtlb.")
        glosses = []
        for clip in self._open(clips):
            dataset = self._dataset(self._opener.extract(clip))
            batch = utils.apply_to_sample(self._to_device, dataset.collater([dataset[0]]))
            glosses += recognise([self._model], batch, recorded_rate(clip))
        return glosses

    def translate_recording(
        self,
        recording: str | PathLike[str],
        top: int = 3,
        consensus: float | None = None,
        *,
        pauses: Pauses | None = None,
        cuts: str | PathLike[str] | None = None,
        cuts_tier: str | None = None,
        frame_rate: float | None = None,
    ) -> Iterator[Sentence]:
        """Yield the sentences of a recording of any length, each with its `top` translations, as they are found.

        They are found from `pauses`, unless `cuts` names subtitles, an ELAN file or a table that has their times. Rest
        gives none. `frame_rate` is for a recording that states none, such as keypoints.
        """
        sign, path, pauses = self._sign, Path(recording), pauses or Pauses()
        sign.search(top, consensus)  # which refuses bad options before any work
        if frame_rate is not None and states_its_rate(path):
            raise UserError(f"{path} states its own frame rate. Leave --frame-rate out.")
        if pauses.trim is not None and "pose" not in self._spec.inputs:
            raise UserError("--trim and --no-trim need a model of poses, which show where the hands are.")
        if cuts_tier is not None and cuts is None:
            raise UserError("--cuts-tier needs an ELAN file as --cuts.")
        if not (frame_rate or self._spec.frame_rate or self._spec.glosses or states_its_rate(path)) and path.exists():
            logger.warning(
                "%s counts as %g frames a second. If it has another rate, give --frame-rate.", path, sign.rate
            )
        frames = sign.frames_of(path, frame_rate)
        if cuts is None:
            found = between_pauses(sign, frames, pauses, frame_rate)
        else:
            found = within_cuts(sign, frames, read_cuts(Path(cuts), cuts_tier), pauses.sensitivity)
        for sentence in found:
            ranked = [Translation(*one) for one in sign.alternatives(sentence.encoded, top, consensus)]
            yield Sentence(round(sentence.start, 3), round(sentence.end, 3), ranked)

    def _warn_of_doubts(self, clip: Clip, source: np.ndarray) -> None:
        """A model translates whatever it is given, and with confidence. `source` is its input for the clip."""
        sign, name = self._sign, clip.path or clip.origin
        cure = "Cut it into sentences." if self._spec.glosses else "To translate each sentence, give --subtitles."
        sign.warn_if_long(clip.length, name, cure)
        seconds = clip.length / sign.rate
        can_tell = self._spec.input in ("video", "features") or self._spec.skeleton is not None
        if can_tell and seconds >= _SHORTEST_JUDGED and not sign.shows_signing(source, seconds):
            logger.warning("%s: no signing is seen in it, so its translation is a guess", name)

    def _dataset(self, clip: Clip) -> SignDataset:
        cfg, streaming = self._model.cfg, self._model.encoder.streaming
        arguments = [clip], self._spec, InputLimits(cfg.frame_size, cfg.max_frames, cfg.max_target_positions), None
        return ArrivingClips(streaming.arrival, *arguments) if streaming else SignDataset(*arguments)

    def _to_device(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self._sign.device)

    def _open(self, clips: Iterable[str | PathLike[str]]) -> list[Clip]:
        opened, problems = [], []
        for given in clips:
            try:
                clip = self._glosses(str(given)) if self._spec.glosses else self._opener.check(Path(given))
            except UserError as error:
                problems.append(str(error).replace("cut it into sentences", "cut it, or give --subtitles"))
                continue
            clip.references, clip.origin = [""], clip.origin or str(given)
            opened.append(clip)
        raise_problems(problems)
        return opened

    def _glosses(self, text: str) -> Clip:
        known = set(self._spec.glosses.symbols)
        unknown = [gloss for gloss in text.split() if gloss not in known]
        if unknown == text.split():
            examples = " ".join(self._spec.glosses.stored["symbols"][:3])
            raise UserError(f"this model reads glosses, such as {examples!r}, and knows none of {text!r}.")
        if unknown:
            logger.warning("%s: the model does not know %s (letter case counts)", text, ", ".join(unknown))
        return Clip(text, [], gloss=text, length=len(text.split()))
