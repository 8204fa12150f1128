"""Translates one's own clips and recordings with a sign model's checkpoint, and nothing else."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import chain, takewhile
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from fairseq import utils
from PIL import Image
from torch import no_grad

from fairseq_divslt.backends.base import Continuation, Request, Unit
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.backends.sign import SignBackend, Translation
from fairseq_divslt.compat.devices import find_device
from fairseq_divslt.corpora.sign.clips import recorded_rate
from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.corpora.sign.dataset import SignDataset
from fairseq_divslt.corpora.sign.file_frames import states_its_rate
from fairseq_divslt.corpora.sign.readers.annotations import read_cuts
from fairseq_divslt.errors import UserError, logger, raise_problems
from fairseq_divslt.media.frames import SLACK, Cut, Frame, check_cut
from fairseq_divslt.media.pauses import Pauses, thumbnail_of
from fairseq_divslt.media.subtitles import Cue
from fairseq_divslt.models.sign.base import NO_GLOSSES
from fairseq_divslt.models.sign.ctc import TimedGloss, recognise
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.sentences.finder import Ending, Extent, Finder, load_sentence_model
from fairseq_divslt.simul.sentences.signing import SHORTEST_JUDGED, AtPauses, TrimmedClip, WholeClip, longest_clip
from fairseq_divslt.simul.sources.signing import SigningInput
from fairseq_divslt.simul.sources.words import GlossInput
from fairseq_divslt.simul.stream import Stream

__all__ = ["Pauses", "Sentence", "SignTranslator", "TimedGloss", "Translation"]

Clips = Iterable[str | PathLike[str]]
_SHORTEST_REST = 0.5  # seconds; a shorter cut may hold a sign, though it shows no motion
_NO_SIGNING = "%s: no signing is seen, so it gets no text. If there is some, %s."


@dataclass(frozen=True)
class Sentence:
    """A sentence of a recording, from `start` to `end` in seconds, with its translations, best first.

    It is `cut_by_length` if no pause came in time, so that it may end in mid-sentence. Glosses count in place of time.
    """

    start: float
    end: float
    translations: list[Translation]
    cut_by_length: bool = False


class _Uncaptioned(Stream):
    """A stream that writes nothing itself, since each sentence gets a diverse search."""

    def translate(self, request: Request) -> Continuation:
        return Continuation(())


class SignTranslator:
    """Translates clips with the sign model in `checkpoint`.

    A clip is the path of what the model was trained on, or of a video if its poses or features were made from video.
    For a model of glosses it is the glosses themselves. `encoder` names the frozen encoder behind the model's features,
    if that has moved since they were cached. `sentence_checkpoint` finds the sentences of fluent signing.
    """

    def __init__(
        self,
        checkpoint: str | PathLike[str],
        device: str = "cpu",
        encoder: str | None = None,
        sentence_checkpoint: str | PathLike[str] | None = None,
    ) -> None:
        self._sign = SignBackend(TranslatorOptions(str(checkpoint), encoder=encoder))
        self._sign.to(find_device(device))
        self._model, self._spec, self._kind = self._sign.model, self._sign.spec, SigningInput(self._sign)
        if sentence_checkpoint:
            self._sign.sentence_model = load_sentence_model(Path(sentence_checkpoint), self._sign)

    def translate(
        self,
        clips: Clips,
        top: int = 3,
        consensus: float | None = None,
        *,
        one_sentence: bool = False,
        trim: bool | None = None,
    ) -> list[list[Translation]]:
        """Return each clip's `top` different translations, best first. All clips are checked before any is translated.

        The search is the paper's diverse beam search or, given its diversity as `consensus`, diverse consensus search.
        Unless each is declared `one_sentence`, a clip that is far longer than those in training is a recording, whose
        sentences are joined rank by rank, and a clip without signing gets no translation. The raising and
        lowering of the hands are then left out too if the training clips lacked them, or as `trim` says.
        """
        return list(map(self.joined, self.sentences(clips, top, consensus, one_sentence, trim)))

    def sentences(
        self, clips: Clips, top: int, consensus: float | None, one_sentence: bool, trim: bool | None
    ) -> list[list[Sentence]]:
        """Do what `translate` does, but keep each clip's sentences apart."""
        self._check(top, consensus, trim)
        trims, found = self._sign.trims_clips and not one_sentence if trim is None else trim, []
        for name, clip in self._open(clips, may_be_recordings=not one_sentence):
            if clip is None and self._spec.glosses:
                finder = GlossInput(self._sign).finder(Extent.LONG)
                found.append(list(self._stream(map(Unit, name.split()), finder, top, consensus)))
            elif clip is None:
                frames = self._kind.prepared(self._kind.frames(Path(name)))
                found.append(list(self._stream(frames, AtPauses(self._sign, Pauses(trim=trim)), top, consensus)))
            elif trims and (signed := self._trimmed(Path(name))):
                found.append(list(self._stream(signed, Finder(), top, consensus)))
            elif self._shows_signing(batch := self._batch(clip)) or one_sentence:
                with no_grad():
                    ranked = self._sign.ranked(self._model.encode(batch["net_input"]), top, consensus)
                found.append([Sentence(0, clip.length / (1 if self._spec.glosses else self._sign.rate), ranked)])
            else:
                found.append([])
            if not found[-1]:
                logger.warning(_NO_SIGNING, name, "add --one-sentence")
        return found

    def joined(self, sentences: Sequence[Sentence]) -> list[Translation]:
        """Join the translations of `sentences` by rank, as sure as the weakest. One with fewer lends its last."""
        ranks = range(max((len(sentence.translations) for sentence in sentences), default=0))
        rows = [[one.translations[min(rank, len(one.translations) - 1)] for one in sentences] for rank in ranks]
        texts = [(" " * self._sign.writes_spaces).join(one.text for one in row) for row in rows]
        weakest = [min(row, key=lambda one: (not one.unsure, one.confidence or 0)) for row in rows]
        return [replace(weakest[n], text=texts[n], score=fmean(one.score for one in rows[n])) for n in ranks]

    def recognise(self, clips: Clips) -> list[list[TimedGloss]]:
        """Return the glosses that the model's CTC head finds in each clip, with their times."""
        if self._model.ctc is None:
            raise UserError(NO_GLOSSES)
        opened = [clip for _, clip in self._open(clips, may_be_recordings=False) if clip]
        return [recognise([self._model], self._batch(clip), recorded_rate(clip))[0] for clip in opened]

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
        self._check(top, consensus, pauses.trim)
        if frame_rate is not None and states_its_rate(path):
            raise UserError(f"{path} states its own frame rate. Leave --frame-rate out.")
        if not (frame_rate or self._spec.frame_rate or self._spec.glosses or states_its_rate(path)) and path.exists():
            raise UserError(f"neither {path} nor the model states a frame rate, so times need --frame-rate.")
        if cuts_tier is not None and cuts is None:
            raise UserError("--cuts-tier needs an ELAN file as --cuts.")
        frames = self._kind.frames(path, frame_rate)
        if cuts is None:
            yield from self._stream(self._kind.prepared(frames), AtPauses(sign, pauses, frame_rate), top, consensus)
            return
        for cut, within in _cut_up(frames, read_cuts(Path(cuts), cuts_tier)):
            if 1000 * (cut.end - cut.start) > longest_clip(sign):
                found = list(self._stream(within, AtPauses(sign, pauses, frame_rate), top, consensus))
            else:
                whole = WholeClip(sign, sign.meter(pauses.sensitivity))
                sentences = self._stream(within, whole, top, consensus)
                found = [replace(one, start=cut.start, end=cut.end) for one in sentences]
                found = found if whole.moves or cut.end - cut.start < _SHORTEST_REST else []
            if not found:
                logger.warning(_NO_SIGNING, cut.origin, "raise --sensitivity")
            yield from found

    def _check(self, top: int, consensus: float | None, trim: bool | None) -> None:
        """Refuse bad options before any work."""
        self._sign.check_translates()
        if trim is not None and "pose" not in self._spec.inputs:
            raise UserError("--trim and --no-trim need a model of poses, which show where the hands are.")
        self._sign.diverse_search(top, consensus)

    def _trimmed(self, path: Path) -> list[Unit]:
        """Return the frames that trimming leaves of a checked clip, or none if it stays whole."""
        with closing(TrimmedClip(self._sign)) as finder, suppress(UserError):  # a stream cannot read two files as one
            units = takewhile(lambda _: finder.starts_at_rest is not False, self._kind.frames(path))
            return [frame for unit in units for frame, _ in finder.read(unit, False) if frame and finder.starts_at_rest]
        return []

    def _stream(self, units: Iterable[Unit], finder: Finder, top: int, consensus: float | None) -> Iterator[Sentence]:
        """Yield the sentences that `finder` finds, as a stream does under the policy `none`."""
        stream = _Uncaptioned(self._sign, ModelLoader(None).policy({"segmenter": "none"}, self._sign))
        stream.start(finder=finder)
        per_second = 1 if self._spec.glosses else 1000
        with closing(stream):
            for event in (event for unit in chain(units, [None]) for event in stream.read(unit, last=unit is None)):
                if ranked := self._sign.ranked(event.source.encoded, top, consensus):
                    start, end = (round(time / per_second, 3) for time in (event.start, event.end))
                    yield Sentence(start, end, ranked, event.ending is Ending.LENGTH)

    def _open(self, clips: Clips, may_be_recordings: bool) -> list[tuple[str, Clip | None]]:
        """Check all `clips`, and return each one's name and the clip, or None for a recording."""
        if isinstance(clips, str | PathLike):
            raise TypeError("give a list of clips, even for one")
        opened, problems = [], []
        for name in map(str, clips):
            try:
                clip = (self._glosses if self._spec.glosses else self._clip)(name, may_be_recordings)
                opened.append((name, clip and replace(clip, references=[""], origin=clip.origin or name)))
            except UserError as error:
                problems.append(str(error))
        raise_problems(problems)
        return opened

    def _clip(self, name: str, may_be_recording: bool) -> Clip | None:
        if may_be_recording:
            longest, began = longest_clip(self._sign), None
            with suppress(UserError):  # the opener then says what is wrong with the clip
                for unit in self._kind.frames(Path(name)):
                    began = (unit.start or 0) if began is None else began
                    if (unit.time or 0) - began > longest:
                        return None
        return self._sign.opener.check(Path(name))

    def _glosses(self, text: str, may_be_recording: bool) -> Clip | None:
        kind, policy = GlossInput(self._sign), ModelLoader(None).policy({"segmenter": "none"}, self._sign)
        (source,) = kind.read_argument(text)
        kind.check([source], Path(repr(text)), policy)
        if not source:
            raise UserError(f"this model reads glosses, such as {kind.examples!r}, and a clip has none.")
        if may_be_recording and kind.is_long(source):
            return None
        spelled = " ".join(self._sign.known_gloss(unit.text) or unit.text for unit in source)
        return Clip(text, [], gloss=spelled, length=len(source))

    def _batch(self, clip: Clip) -> dict[str, Any]:
        """Return `clip` as `fairseq-generate` would give it to the model."""
        clips = [clip if self._spec.glosses else self._sign.opener.extract(clip)]
        dataset = SignDataset(clips, self._spec, self._model.input_limits, None)
        batch: dict[str, Any] = utils.apply_to_sample(lambda x: x.to(self._sign.device), dataset.collater([dataset[0]]))
        return batch

    def _shows_signing(self, batch: dict[str, Any]) -> bool:
        """Tell whether a clip has motion, or cannot be judged. A model translates whatever it is given."""
        source, skeleton = batch["net_input"]["src_tokens"][0].cpu().numpy(), self._spec.skeleton
        meter, step = self._sign.meter(), 1 / self._sign.rate
        if 1000 * step * len(source) < SHORTEST_JUDGED or not (skeleton or self._spec.input in ("video", "features")):
            return True
        for number, values in enumerate(source):
            thumbnail = thumbnail_of(Image.fromarray(values)) if self._spec.input == "video" else None
            if skeleton:
                points = values.reshape(len(skeleton), -1)
                values = np.where(points[:, -1:] > 0, points[:, :-1], np.nan)
            if meter(Frame(number * step, (number + 1) * step, values, skeleton, thumbnail)).moves:
                return True
        return False


def _cut_up(frames: Iterator[Unit], cuts: Sequence[Cue]) -> Iterator[tuple[Cue, Iterator[Unit]]]:
    """Yield each of the ascending `cuts` with its frames, which must be read before the next cut is asked for."""
    coming, reached = next(frames, None), 0.0

    def within(cut: Cue) -> Iterator[Unit]:
        nonlocal coming, reached
        while coming and coming.value.time + SLACK < cut.end:
            if coming.value.time + SLACK >= cut.start:
                yield coming
            reached, coming = coming.value.end, next(frames, None)
        try:
            check_cut(Cut(start=cut.start, end=cut.end), coming.value.end if coming else reached)
        except ValueError:
            raise UserError(
                f"{cut.origin}: it ends at {cut.end:g} seconds, and the recording at {reached:.2f}. "
                "Give this recording's own cuts, in seconds."
            ) from None

    return ((cut, within(cut)) for cut in cuts)
